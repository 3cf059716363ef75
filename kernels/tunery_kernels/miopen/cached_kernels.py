"""Reading kernels out of the databases in which a running MIOpen keeps them.

Another process does the reading. MIOpen may have its own copy of SQLite, and POSIX locks belong to a process: if ours
closed the file here, MIOpen would lose its locks on a cache that all the machine's devices write to.
"""

import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tunery.errors import InputError
from tunery.formats.miopen.kernel_db import Key, read_kernels


def read_apart(databases: Sequence[Path], keys: Sequence[Key]) -> dict[Key, bytes]:
    """Each kernel's code, from the first of the databases that has it. Raises InputError if none has."""
    if not keys:
        return {}
    command = [sys.executable, "-P", "-m", __name__]
    done = subprocess.run(command, input=pickle.dumps((databases, keys)), capture_output=True, check=False)
    if done.returncode:
        raise InputError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    found: dict[Key, bytes] = pickle.loads(done.stdout)
    return found


def _read(databases: Sequence[Path], keys: Sequence[Key]) -> dict[Key, bytes]:
    found: dict[Key, bytes] = {}
    for path in databases:
        if lacking := [key for key in keys if key not in found]:
            found.update(read_kernels(path, lacking))
    for key in keys:
        if key not in found:
            raise InputError(f"MIOpen has loaded {key[0]}, which is in none of its databases of kernels")
    return found


if __name__ == "__main__":
    try:
        pickle.dump(_read(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    except InputError as error:
        sys.exit(str(error))

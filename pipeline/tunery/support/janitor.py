"""A temporary folder, and the processes that work in it, removed even if their owner is killed outright."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_MARK = "TUNERY_OWNER"


class Janitor:
    """A process that waits for the end of a pipe, which comes with `close` or with the owner's death."""

    def __init__(self, parent: str | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="tunery-", dir=parent))
        # Ray retitles its processes, which would overwrite the mark.
        self.mark = {_MARK: str(self.folder), "SPT_NOENV": "1"}
        """The variables by which it knows the processes to end."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, self.folder],
            env=os.environ | {_MARK: ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        if self._process.returncode is None:
            self._process.communicate(b"\n")  # a fork of the owner may hold the pipe open


def _sweep(folder: str) -> None:
    import psutil

    sys.stdin.readline()
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get(_MARK) == folder:
            with suppress(psutil.Error):
                process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _sweep(sys.argv[1])

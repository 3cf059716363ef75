"""Removing a temporary folder and the processes that work in it, even if their owner is killed outright.

This file is also the janitor's program. It imports nothing of Tunery's, so that it starts quickly.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_OWNER_VARIABLE = "TUNERY_OWNER"


class Janitor:
    """Makes a temporary `folder`, and starts a process that will clean up after the owner.

    That process waits on a pipe until `close` is called or the owner dies. It then kills every process that has the
    variables of `mark` in its environment, and removes the folder. `parent` is where the folder is made.
    """

    def __init__(self, parent: str | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="tunery-", dir=parent))
        # Ray retitles its processes. Without SPT_NOENV, the title would overwrite the environment that holds the mark.
        self.mark = {_OWNER_VARIABLE: str(self.folder), "SPT_NOENV": "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, self.folder],
            # An inherited mark is cleared, or another janitor would kill this one before it has done its work.
            env=os.environ | {_OWNER_VARIABLE: ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        """Clean up now, and wait until that is done."""
        if self._process.returncode is None:
            # A line is sent because closing the pipe is not enough: a fork of the owner may hold it open.
            self._process.communicate(b"\n")


def _wait_and_clean_up(folder: str) -> None:
    import psutil

    sys.stdin.readline()
    for process in psutil.process_iter(["environ"]):
        environment = process.info["environ"]  # None if we may not read it
        if environment is not None and environment.get(_OWNER_VARIABLE) == folder:
            with suppress(psutil.Error):
                process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _wait_and_clean_up(sys.argv[1])

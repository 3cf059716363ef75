"""The lock by which writers of one folder take turns, and telling whether a lock is held."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tunery.errors import TuneryError

_LOCK_WAIT_S = 600


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock for the block. Readers need no lock. Raises TuneryError if the wait is too long."""
    lock = FileLock(folder / ".lock", timeout=_LOCK_WAIT_S)
    try:
        with lock:
            yield
    except Timeout:
        raise TuneryError(f"{folder} has been locked by another process for {_LOCK_WAIT_S} s") from None


def is_locked(lock_file: Path) -> bool:
    """It writes nothing. Its own lock is a shared one, so that two who ask at once do not see each other's."""
    try:
        with lock_file.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False

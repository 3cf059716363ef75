"""The lock by which writers of one folder take turns."""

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

"""Finding the files in a folder that hold data."""

import os
from collections.abc import Iterable
from pathlib import Path

from tunery.errors import InputError

StrPath = str | os.PathLike[str]

# Libraries keep lock files and time stamps beside their databases.
_BOOKKEEPING_SUFFIXES = (".lock", ".time")


def is_sqlite_scratch(path: Path) -> bool:
    """Whether this is a file without data that SQLite leaves beside a database, even one that was only read.

    These are the shared-memory index (`-shm`), and the write-ahead log (`-wal`) if it is empty. The database's suffix
    must end in `db`, so that a user's file with a name such as `run-shm` is not taken for one.
    """
    if path.suffix.endswith("db-shm"):
        return True
    return path.suffix.endswith("db-wal") and path.stat().st_size == 0


def _holds_data(path: Path, folder: Path) -> bool:
    if not path.is_file():
        return False
    if path.suffix in _BOOKKEEPING_SUFFIXES or is_sqlite_scratch(path):
        return False
    is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
    return not is_hidden


def as_path(given: object, expected: str = "a path") -> Path:
    """A caller's argument as a path. Raises InputError, which says what was `expected`."""
    if isinstance(given, str | os.PathLike):
        return Path(given)
    advice = ". Give each as an argument of its own, and not a list of them" if isinstance(given, Iterable) else ""
    raise InputError(f"expected {expected}, got a {type(given).__name__}{advice}")


def files_in(name: StrPath) -> list[StrPath]:
    """The files in a folder and its subfolders, sorted. A name that is not a folder's is returned alone, unchanged.

    Hidden files, lock files, time stamps and SQLite's scratch files are left out.
    """
    folder = as_path(name)
    if not folder.is_dir():
        return [name]
    return [path for path in sorted(folder.rglob("*")) if _holds_data(path, folder)]

"""MIOpen's databases of compiled kernels: `BASE.kdb` in its system folder, and `BASE.ukdb` in its cache.

Both are SQLite files with one table. MIOpen looks a kernel up by its file's name and its compiler options, and not by
its source. So it would load a kernel of another build as if it were its own.
"""

import bz2
import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tunery.errors import InputError
from tunery.formats.miopen.names import base_in

Key = tuple[str, str]
"""A kernel's name and its compiler options."""

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS kern_db (
        id INTEGER PRIMARY KEY ASC, kernel_name TEXT NOT NULL, kernel_args TEXT NOT NULL, kernel_blob BLOB NOT NULL,
        kernel_hash TEXT NOT NULL, uncompressed_size INT NOT NULL);
    CREATE UNIQUE INDEX IF NOT EXISTS idx_kern_db ON kern_db (kernel_name, kernel_args);
"""
_HAS_KEY = "kernel_name = ? AND kernel_args = ?"
_SELECT = f"SELECT kernel_blob, kernel_hash, uncompressed_size FROM kern_db WHERE {_HAS_KEY}"
_INSERT = """
    INSERT INTO kern_db (kernel_name, kernel_args, kernel_blob, kernel_hash, uncompressed_size)
    VALUES (?, ?, ?, ?, ?)"""
# This `uncompressed_size` says that the code is stored as it is, and not compressed with bzip2.
_NOT_COMPRESSED = 0


def target_of(db_name: str) -> str | None:
    """What a device's kernels are compiled for: its name without the count of compute units, such as `gfx90a_xnack`."""
    base = base_in(db_name)
    if base is None:
        return None
    features = [feature for feature in ("_nosramecc", "_xnack") if feature in db_name]
    return base.arch + "".join(features)


def system_names(db_name: str) -> list[str]:
    """MIOpen reads the first of these files that its system folder has, and no other."""
    return [f"{stem}.kdb" for stem in (db_name, target_of(db_name)) if stem]


def _md5(code: bytes) -> str:
    return hashlib.md5(code, usedforsecurity=False).hexdigest()


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True)) as db:
            yield db
    except sqlite3.Error as error:
        raise InputError(f"{path.name}: not a usable database of kernels: {error}") from None


def _code(blob: bytes, md5: str, uncompressed_size: int) -> bytes | None:
    """None if it is damaged."""
    try:
        code = blob if uncompressed_size == _NOT_COMPRESSED else bz2.decompress(blob)
    except (OSError, ValueError):
        return None
    return code if _md5(code) == md5 else None


def read_kernels(path: Path, keys: Iterable[Key]) -> Iterator[tuple[Key, bytes]]:
    """The code of those kernels that the file has. Raises InputError wherever MIOpen would fail."""
    with _opened(path, "ro") as db:
        for key in keys:
            row = db.execute(_SELECT, key).fetchone()
            if row is None:
                continue
            code = _code(*row)
            if code is None:
                raise InputError(f"{path.name}: the kernel {key[0]} does not match its checksum")
            yield key, code


def newest_keys(path: Path, count: int) -> list[Key]:
    """Those of the kernels that were added last."""
    with _opened(path, "ro") as db:
        return db.execute("SELECT kernel_name, kernel_args FROM kern_db ORDER BY id DESC LIMIT ?", [count]).fetchall()


def add_kernels(path: Path, kernels: Iterable[tuple[Key, bytes]]) -> int:
    """Add to a file in place, or make it. A kernel replaces one with its key. Returns how many the file then holds.

    The other kernels are not read. Raises InputError, after which the file is of no use.
    """
    with _opened(path, "rwc") as db:
        # This also ends write-ahead logging, under which even a reader must write beside the file.
        db.execute("PRAGMA journal_mode = OFF")
        db.executescript(_SCHEMA)
        for key, code in kernels:
            db.execute(f"DELETE FROM kern_db WHERE {_HAS_KEY}", key)
            # Compressing thousands of kernels would add minutes to each publishing.
            db.execute(_INSERT, [*key, code, _md5(code), _NOT_COMPRESSED])
        db.commit()
        [(count,)] = db.execute("SELECT count(*) FROM kern_db").fetchall()
    return int(count)

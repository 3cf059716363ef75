"""Reading users' files, and writing ours whole or not at all."""

import hashlib
import io
import lzma
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import webencodings
from xopen import xopen

from tunery.errors import InputError, MachineFault
from tunery.support.diagnostics import Diagnostics

StrPath = str | os.PathLike[str]

MAX_LINE_CHARS = 1 << 20
_BYTE_ORDER_MARK = "\ufeff"
_MIN_FREE_BYTES = 4 << 20
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_READ_ERRORS = (OSError, EOFError, ImportError, lzma.LZMAError, zlib.error)


@dataclass(frozen=True)
class Source:
    """An input file, compressed or not, under the name that the user knows it by."""

    path: Path
    name: str

    @property
    def plain_name(self) -> str:
        """The file's name without folder and compression suffix."""
        name = Path(self.name)
        return name.stem if name.suffix.lower() in COMPRESSED_SUFFIXES else name.name

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            with xopen(self.path, "rb", threads=0) as file:
                yield file
        except _READ_ERRORS as error:
            raise InputError(f"{self.name}: cannot be read: {error}") from error

    def _start(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    @cached_property
    def _encoding(self) -> str:
        """UTF-8, unless a byte-order mark names another, as in the logs of Windows PowerShell."""
        _, encoding = webencodings.decode(self._start(4), webencodings.UTF8)
        return str(encoding.name)

    def _as_utf8(self, data: bytes) -> bytes:
        return data if self._encoding == "utf-8" else data.decode(self._encoding, errors="replace").encode()

    def head(self, size: int = 1 << 16) -> bytes:
        """The file's first bytes. Text comes as UTF-8."""
        return self._as_utf8(self._start(size))

    def read(self, limit_bytes: int) -> bytes:
        """The whole file. Text comes as UTF-8."""
        data = self._start(limit_bytes + 1)
        if len(data) > limit_bytes:
            raise InputError(f"{self.name}: larger than the limit of {limit_bytes >> 20} MiB for its kind")
        return self._as_utf8(data)

    def lines(self, diagnostics: Diagnostics) -> Iterator[tuple[int, str]]:
        """Numbered lines, in constant memory however long the file or its lines are."""
        with self.open() as file:
            text = io.TextIOWrapper(file, encoding=self._encoding, errors="replace")
            pieces = iter(partial(text.readline, MAX_LINE_CHARS), "")
            number = 0
            try:
                for number, line in enumerate(pieces, 1):
                    if len(line) < MAX_LINE_CHARS or line[-1] == "\n":
                        yield number, line.removeprefix(_BYTE_ORDER_MARK)  # files joined by `cat` have several
                    else:
                        diagnostics.damaged(f"{self.name}:{number}", "the line is longer than 1 MiB")
                        next((piece for piece in pieces if piece[-1] == "\n"), None)
            except EOFError:
                diagnostics.damaged(f"{self.name}:{number + 1}", "the compressed file is cut off here")


@contextmanager
def source(name: StrPath) -> Iterator[Source]:
    """A file, or `-` for standard input. Pipes are spooled, because readers look at a head first."""
    path = Path(name)
    if name != "-" and not path.exists():
        raise InputError(f"{name}: no such file")
    if path.is_dir():
        raise InputError(f"{name}: is a folder, and a file is needed")
    if name != "-" and path.is_file():
        yield Source(path, str(name))
        return
    with tempfile.NamedTemporaryFile(prefix="tunery-") as spool:
        if name == "-":
            shutil.copyfileobj(sys.stdin.buffer, spool)
        else:
            with path.open("rb") as pipe:
                shutil.copyfileobj(pipe, spool)
        spool.flush()
        yield Source(Path(spool.name), "stdin" if name == "-" else str(name))


def is_sqlite_scratch(path: Path) -> bool:
    """SQLite leaves these beside a database of compiled kernels that MIOpen has only read."""
    return path.name.endswith(".kdb-shm") or (path.name.endswith(".kdb-wal") and not path.stat().st_size)


def files_in(name: StrPath) -> list[StrPath]:
    """A folder's files, without hidden ones and MIOpen's side files; anything else as it is."""
    folder = Path(name)
    if not folder.is_dir():
        return [name]
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and path.suffix not in (".time", ".lock")
        and not is_sqlite_scratch(path)
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Staged beside the target, because a rename is atomic only within one file system.
    staged = path.with_name(f".{uuid4().hex}.tmp")
    try:
        yield staged
        with staged.open("rb") as file:
            os.fsync(file.fileno())
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with replacing(path) as staged, staged.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def need_room(folder: Path) -> None:
    if shutil.disk_usage(folder).free < _MIN_FREE_BYTES:
        raise MachineFault(f"the disk of {folder} is full")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

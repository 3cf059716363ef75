"""Reading users' files, which may be compressed, piped, huge or damaged."""

import hashlib
import io
import lzma
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

import webencodings

from tunery.errors import InputError
from tunery.support.diagnostics import Diagnostics
from tunery.support.files.listing import StrPath

MAX_LINE_CHARS = 1 << 20
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")

_BYTE_ORDER_MARK = "\ufeff"
# ImportError means that the library for a compression format is not installed.
_READ_ERRORS = (OSError, EOFError, ImportError, lzma.LZMAError, zlib.error)


@dataclass(frozen=True)
class Source:
    """An input file, compressed or not. It can be read any number of times."""

    path: Path
    """Where its bytes are. For a pipe, this is a temporary copy."""
    name: str
    """What the user calls it, for messages."""

    @property
    def plain_name(self) -> str:
        """The file's name without folder and compression suffix."""
        name = Path(self.name)
        if name.suffix.lower() in COMPRESSED_SUFFIXES:
            return name.stem
        return name.name

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Gives the decompressed bytes. A failure to read them within the block becomes an InputError."""
        from xopen import xopen  # slow to import, and many commands read no user's file

        try:
            with xopen(self.path, "rb", threads=0) as file:
                yield file
        except _READ_ERRORS as error:
            raise InputError(f"{self.name}: cannot be read: {error}") from error

    def _first_bytes(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    @cached_property
    def _encoding(self) -> str:
        """UTF-8, unless a byte-order mark names another encoding, as in the logs of Windows PowerShell."""
        _, encoding = webencodings.decode(self._first_bytes(4), webencodings.UTF8)
        return str(encoding.name)

    def _as_utf8(self, data: bytes) -> bytes:
        if self._encoding == "utf-8":
            return data
        return data.decode(self._encoding, errors="replace").encode()

    def head(self, size: int = 1 << 16) -> bytes:
        """The file's first bytes. Text in another encoding is converted to UTF-8."""
        return self._as_utf8(self._first_bytes(size))

    def read(self, limit_bytes: int) -> bytes:
        """The whole file, or an InputError if it is over the limit. Text in another encoding is converted to UTF-8."""
        data = self._first_bytes(limit_bytes + 1)
        if len(data) > limit_bytes:
            raise InputError(f"{self.name}: larger than the limit of {limit_bytes >> 20} MiB for its kind")
        return self._as_utf8(data)

    def lines(self, diagnostics: Diagnostics) -> Iterator[tuple[int, str]]:
        """Each line with its number, in constant memory however long the file or its lines are.

        A line that is too long is reported to `diagnostics` and skipped. A file that is cut off is reported there too.
        """
        with self.open() as file:
            text = io.TextIOWrapper(file, encoding=self._encoding, errors="replace")
            # A piece is a whole line, or else MAX_LINE_CHARS of a longer one.
            pieces = iter(partial(text.readline, MAX_LINE_CHARS), "")
            number = 0
            try:
                for number, line in enumerate(pieces, 1):
                    if len(line) < MAX_LINE_CHARS or line.endswith("\n"):
                        # Any line may begin with a mark, because files that were joined by `cat` have one each.
                        yield number, line.removeprefix(_BYTE_ORDER_MARK)
                    else:
                        diagnostics.damaged(f"{self.name}:{number}", "the line is longer than 1 MiB")
                        _skip_rest_of_line(pieces)
            except EOFError:
                diagnostics.damaged(f"{self.name}:{number + 1}", "the compressed file is cut off here")


def _skip_rest_of_line(pieces: Iterator[str]) -> None:
    for piece in pieces:
        if piece.endswith("\n"):
            return


@contextmanager
def _spooled(pipe: BinaryIO, name: str) -> Iterator[Source]:
    """A pipe can be read only once, but readers look at a file's head first. So it is copied to a temporary file."""
    with tempfile.NamedTemporaryFile(prefix="tunery-") as spool:
        shutil.copyfileobj(pipe, spool)
        spool.flush()
        yield Source(Path(spool.name), name)


@contextmanager
def source(name: StrPath) -> Iterator[Source]:
    """Gives the input that a user has named: a file, a pipe, or `-` for standard input."""
    path = Path(name)
    if path.is_dir():
        raise InputError(f"{name}: is a folder, and a file is needed")
    if name == "-":
        with _spooled(sys.stdin.buffer, "stdin") as spooled:
            yield spooled
    elif path.is_file():
        yield Source(path, str(name))
    elif path.exists():
        with path.open("rb") as pipe, _spooled(pipe, str(name)) as spooled:
            yield spooled
    else:
        raise InputError(f"{name}: no such file")


def sha256(path: Path) -> str:
    """The checksum of a file as it is on disk, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

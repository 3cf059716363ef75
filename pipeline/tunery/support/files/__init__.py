"""Reading users' files, listing their folders, and writing our own files whole or not at all."""

from tunery.support.files.listing import StrPath, as_path, files_in, is_sqlite_scratch
from tunery.support.files.reading import COMPRESSED_SUFFIXES, MAX_LINE_CHARS, Source, sha256, source
from tunery.support.files.writing import need_room, replacing, write_lines

__all__ = [
    "COMPRESSED_SUFFIXES",
    "MAX_LINE_CHARS",
    "Source",
    "StrPath",
    "as_path",
    "files_in",
    "is_sqlite_scratch",
    "need_room",
    "replacing",
    "sha256",
    "source",
    "write_lines",
]

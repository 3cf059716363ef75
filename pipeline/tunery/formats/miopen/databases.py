"""Telling MIOpen's databases apart by what they hold."""

import re
from collections.abc import Iterator
from typing import Literal

from tunery.errors import InputError
from tunery.formats.miopen import sqlite
from tunery.formats.miopen.names import base_in
from tunery.formats.miopen.records import PerfRecord, read_perf_db
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

DatabaseKind = Literal["find-db", "perf-db", "fin"]

_LINE_START = rb"(?:^|\r|\xef\xbb\xbf)[ \t]*"
# A key of numbers that are joined by `-`, or by `x`, up to the record's `=`.
_FIND_RECORD = re.compile(_LINE_START + rb"[0-9]+(?:-[0-9x]+){9}[\w-]*=", re.MULTILINE)
_PERF_RECORD = re.compile(_LINE_START + rb"(?:[0-9]+x){9}\w*=", re.MULTILINE)
_JSON_ARRAY_OF_OBJECTS = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*\{\s*\"")
_FIN_FIELD = re.compile(rb'"(?:db_key|config_tuna_id|process_env|applicable_solvers|miopen_\w+_result)"\s*:')


def database_kind(file: Source, head: bytes) -> DatabaseKind | None:
    """None for any other file. Raises InputError for one of MIOpen's that holds nothing which Tunery can use."""
    name = file.plain_name.lower()
    if _JSON_ARRAY_OF_OBJECTS.match(head):
        return "fin" if _FIN_FIELD.search(head) else None
    if name.endswith((".kdb", ".ukdb")):
        raise InputError(f"{file.name}: compiled kernels, which say nothing of problems or times")
    if head.startswith(sqlite.MAGIC):
        # The first page of an SQLite file names its tables.
        return "perf-db" if b"perf_db" in head or base_in(name) else None
    if b"MIOpenDriver" in head:
        return None
    if name.endswith((".pdb.txt", ".updb.txt")):
        raise InputError(f"{file.name}: a perf-db in the form of before 2020, which MIOpen no longer reads")
    if ".fusion." in name:
        raise InputError(f"{file.name}: a find-db of fused convolutions, whose keys do not say what was fused")
    if _PERF_RECORD.search(head):
        return "perf-db"
    if _FIND_RECORD.search(head) or name.endswith("fdb.txt"):
        return "find-db"
    if name.endswith((".db.txt", ".udb.txt")):
        return "perf-db"
    return None


def read_any_perf_db(file: Source, diagnostics: Diagnostics) -> Iterator[PerfRecord]:
    if sqlite.is_sqlite(file):
        return sqlite.read_sqlite_perf_db(file, diagnostics)
    return read_perf_db(file, diagnostics)


def written_keys(file: Source) -> Iterator[str]:
    """The keys of a find-db or a perf-db that Tunery wrote. Its lines need no checks, which would take far longer."""
    if sqlite.is_sqlite(file):
        for record in sqlite.read_sqlite_perf_db(file, Diagnostics()):
            yield record.key
        return
    with file.path.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            yield line.partition("=")[0]


def described_device(db_name: str) -> str:
    """For messages, as in `gfx90a68 (gfx90a with 104 CUs)`."""
    base = base_in(db_name)
    return f"{db_name} ({base.arch} with {base.compute_units} CUs)" if base else db_name

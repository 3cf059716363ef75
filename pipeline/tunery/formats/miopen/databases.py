"""Telling MIOpen's databases apart by what they hold."""

import re
from collections.abc import Iterator
from typing import Literal

from tunery.errors import InputError
from tunery.formats.miopen import sqlite
from tunery.formats.miopen.records import PerfRecord, read_perf_db
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

Kind = Literal["find-db", "perf-db", "fin"]

_START = rb"(?:^|\r|\xef\xbb\xbf)[ \t]*"
_FIND_RECORD = re.compile(_START + rb"[0-9]+(?:-[0-9x]+){9}[\w-]*=", re.MULTILINE)
_PERF_RECORD = re.compile(_START + rb"(?:[0-9]+x){9}\w*=", re.MULTILINE)
_FIN = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*\{\s*\"")


def database_kind(file: Source, head: bytes) -> Kind | None:
    name = file.plain_name.lower()
    if _FIN.match(head):
        return "fin"
    if name.endswith((".kdb", ".ukdb")):
        raise InputError(f"{file.name}: compiled kernels, which say nothing of problems or times")
    if head.startswith(sqlite.MAGIC):
        return "perf-db"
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
    return "perf-db" if name.endswith((".db.txt", ".udb.txt")) else None


def read_any_perf_db(file: Source, diagnostics: Diagnostics) -> Iterator[PerfRecord]:
    return (sqlite.read_sqlite_perf_db if sqlite.is_sqlite(file) else read_perf_db)(file, diagnostics)

"""The SQLite perf-db, which default builds of MIOpen read up to ROCm 6.1."""

import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import groupby
from pathlib import Path

from tunery.errors import InputError
from tunery.formats.miopen.keys import parse_perf_key
from tunery.formats.miopen.records import PerfRecord, shape_of, why_unwritable
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, replacing

MAGIC = b"SQLite format 3\0"

_TEXTS = ("layout", "data_type", "direction")
_NUMBERS = (
    *("spatial_dim", "in_channels", "in_h", "in_w", "in_d", "fil_h", "fil_w", "fil_d", "out_channels", "batchsize"),
    *(f"{name}_{axis}" for name in ("pad", "conv_stride", "dilation") for axis in "hwd"),
    *("bias", "group_count"),
)
# Of the three words, the data type alone may hold an `x`.
_KEY = re.compile(rf"((?:[0-9]+x){{{len(_NUMBERS)}}})([A-Za-z]+?)x(\w+)x([FBW])")
_KEY_COLUMNS = ", ".join(_NUMBERS + _TEXTS)
_SCHEMA = f"""
    CREATE TABLE config (
        id INTEGER PRIMARY KEY ASC,
        {", ".join([*(f"{name} TEXT NOT NULL" for name in _TEXTS), *(f"{name} INT NOT NULL" for name in _NUMBERS)])});
    CREATE TABLE perf_db (
        id INTEGER PRIMARY KEY ASC, solver TEXT NOT NULL, config INTEGER NOT NULL, params TEXT NOT NULL);
    CREATE UNIQUE INDEX idx_config ON config ({", ".join(_TEXTS + _NUMBERS)});
    CREATE UNIQUE INDEX idx_perf_db ON perf_db (solver, config);
"""
_ROWS = f"""
    SELECT config.id, solver, params, {_KEY_COLUMNS}
    FROM perf_db JOIN config ON config.id = perf_db.config ORDER BY config.id, perf_db.id
"""


def is_sqlite(file: Source) -> bool:
    return file.head(len(MAGIC)) == MAGIC


def read_sqlite_perf_db(file: Source, diagnostics: Diagnostics) -> Iterator[PerfRecord]:
    # From a copy: the file may be compressed, and SQLite writes beside a database that it opens.
    with tempfile.TemporaryDirectory(prefix="tunery-") as folder:
        copy = Path(folder, "perf.db")
        with file.open() as original, copy.open("wb") as target:
            shutil.copyfileobj(original, target)
        if (journal := Path(f"{file.path}-wal")).exists():  # a user database's latest rows
            shutil.copyfile(journal, f"{copy}-wal")
        try:
            with closing(sqlite3.connect(copy)) as db:
                rows = db.execute(_ROWS).fetchall()
        except sqlite3.Error as error:
            raise InputError(f"{file.name}: not a readable MIOpen perf-db: {error}") from None
    for (config, *fields), entries in groupby(rows, key=lambda row: (row[0], *row[3:])):
        key = "x".join(map(str, fields))
        where, params = f"{file.name}: config {config}", {}
        for _, solver, values, *_ in entries:
            if reason := why_unwritable(str(solver), str(values)):
                diagnostics.damaged(where, reason)
            else:
                params[str(solver)] = str(values)
        try:
            shape = shape_of(key, parse_perf_key, where, diagnostics)
        except InputError as error:
            diagnostics.damaged(where, error)
            continue
        if params:
            yield PerfRecord(key, shape, params)


def _fields(key: str) -> list[str] | None:
    match = _KEY.fullmatch(key)
    return [*match[1].split("x")[:-1], *match.groups()[1:]] if match else None


def fits_sqlite(key: str) -> bool:
    """The tables have no place for batch norm or TF32."""
    return _fields(key) is not None


def write_sqlite_perf_db(path: Path, records: Mapping[str, Mapping[str, str]]) -> None:
    keys = dict(enumerate(sorted(key for key in records if records[key] and fits_sqlite(key)), 1))
    with replacing(path) as staged, closing(sqlite3.connect(staged)) as db, db:
        db.executescript(_SCHEMA)
        db.executemany(
            f"INSERT INTO config (id, {_KEY_COLUMNS}) VALUES (?{', ?' * len(_NUMBERS + _TEXTS)})",
            ((config, *(_fields(key) or ())) for config, key in keys.items()),
        )
        db.executemany(
            "INSERT INTO perf_db (solver, config, params) VALUES (?, ?, ?)",
            ((solver, config, params) for config, key in keys.items() for solver, params in records[key].items()),
        )

"""The SQLite perf-db, which default builds of MIOpen read up to ROCm 6.1.

Its table `config` has a row for each key, with a column for each field, and `perf_db` has a row for each entry.
"""

import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from tunery.errors import InputError
from tunery.formats.miopen.keys import parse_perf_key
from tunery.formats.miopen.records import PerfRecord, shape_of, why_unwritable
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, replacing

MAGIC = b"SQLite format 3\0"

# A perf key is the values of these columns, the numbers first, joined by `x`.
_NUMBER_COLUMNS = (
    "spatial_dim",
    "in_channels",
    "in_h",
    "in_w",
    "in_d",
    "fil_h",
    "fil_w",
    "fil_d",
    "out_channels",
    "batchsize",
    "pad_h",
    "pad_w",
    "pad_d",
    "conv_stride_h",
    "conv_stride_w",
    "conv_stride_d",
    "dilation_h",
    "dilation_w",
    "dilation_d",
    "bias",
    "group_count",
)
_TEXT_COLUMNS = ("layout", "data_type", "direction")
_KEY_COLUMNS = _NUMBER_COLUMNS + _TEXT_COLUMNS

# A key that fits the columns, such as `2x64x56x56x1x3x3x1x128x8x1x1x0x2x2x0x1x1x0x0x1xNCHWxFP16xF`.
_KEY = re.compile(
    rf"""
    (?P<numbers>(?:[0-9]+x){{{len(_NUMBER_COLUMNS)}}})
    (?P<layout>[A-Za-z]+?) x
    (?P<data_type>\w+) x        # of the three words, only this may hold an `x`, as INT8x4 does
    (?P<direction>[FBW])
    """,
    re.VERBOSE,
)

_TEXT_DEFINITIONS = ", ".join(f"{name} TEXT NOT NULL" for name in _TEXT_COLUMNS)
_NUMBER_DEFINITIONS = ", ".join(f"{name} INT NOT NULL" for name in _NUMBER_COLUMNS)
# SQLite keeps this text in the file, so even its spacing is part of a release's bytes.
_SCHEMA = f"""
    CREATE TABLE config (
        id INTEGER PRIMARY KEY ASC,
        {_TEXT_DEFINITIONS}, {_NUMBER_DEFINITIONS});
    CREATE TABLE perf_db (
        id INTEGER PRIMARY KEY ASC, solver TEXT NOT NULL, config INTEGER NOT NULL, params TEXT NOT NULL);
    CREATE UNIQUE INDEX idx_config ON config ({", ".join(_TEXT_COLUMNS + _NUMBER_COLUMNS)});
    CREATE UNIQUE INDEX idx_perf_db ON perf_db (solver, config);
"""
_SELECT_ENTRIES = f"""
    SELECT config.id, solver, params, {", ".join(_KEY_COLUMNS)}
    FROM perf_db JOIN config ON config.id = perf_db.config ORDER BY config.id, perf_db.id
"""
_PLACEHOLDERS = ", ".join("?" for _ in _KEY_COLUMNS)
_INSERT_CONFIG = f"INSERT INTO config (id, {', '.join(_KEY_COLUMNS)}) VALUES (?, {_PLACEHOLDERS})"
_INSERT_ENTRY = "INSERT INTO perf_db (solver, config, params) VALUES (?, ?, ?)"


class _StoredEntry(NamedTuple):
    """A row of `perf_db`, with the key that it belongs to."""

    config_id: int
    key_fields: tuple[object, ...]
    solver: str
    params: str


def is_sqlite(file: Source) -> bool:
    return file.head(len(MAGIC)) == MAGIC


def read_sqlite_perf_db(file: Source, diagnostics: Diagnostics) -> Iterator[PerfRecord]:
    """The records that have a sound entry. Damaged keys and entries are reported, and left out."""
    by_config = groupby(_stored_entries(file), key=attrgetter("config_id", "key_fields"))
    for (config_id, key_fields), entries in by_config:
        where = f"{file.name}: config {config_id}"
        key = "x".join(map(str, key_fields))
        params: dict[str, str] = {}
        for entry in entries:
            if reason := why_unwritable(entry.solver, entry.params):
                diagnostics.damaged(where, reason)
            else:
                params[entry.solver] = entry.params
        try:
            shape = shape_of(key, parse_perf_key, where, diagnostics)
        except InputError as error:
            diagnostics.damaged(where, error)
            continue
        if params:
            yield PerfRecord(key, shape, params)


def _stored_entries(file: Source) -> Iterator[_StoredEntry]:
    # A copy is read, because the file may be compressed, and SQLite writes beside a database that it opens.
    with tempfile.TemporaryDirectory(prefix="tunery-") as folder:
        copy = Path(folder, "perf.db")
        with file.open() as original, copy.open("wb") as target:
            shutil.copyfileobj(original, target)
        journal = Path(f"{file.path}-wal")  # it holds a user database's latest rows
        if journal.exists():
            shutil.copyfile(journal, f"{copy}-wal")
        try:
            with closing(sqlite3.connect(copy)) as db:
                rows = db.execute(_SELECT_ENTRIES).fetchall()
        except sqlite3.Error as error:
            raise InputError(f"{file.name}: not a readable MIOpen perf-db: {error}") from None
    for config_id, solver, params, *key_fields in rows:
        yield _StoredEntry(config_id, tuple(key_fields), str(solver), str(params))


def fits_sqlite(key: str) -> bool:
    """Whether the tables can hold a perf key. They have no place for batch norm or TF32."""
    return _KEY.fullmatch(key) is not None


def write_sqlite_perf_db(path: Path, records: Mapping[str, Mapping[str, str]]) -> None:
    """Write parameters by key and solver. Keys that fail `fits_sqlite` are left out."""
    keys = sorted(key for key in records if records[key] and fits_sqlite(key))
    config_rows = []
    entry_rows = []
    for config_id, key in enumerate(keys, 1):
        config_rows.append((config_id, *_key_fields(key)))
        for solver, params in records[key].items():
            entry_rows.append((solver, config_id, params))
    with replacing(path) as staged, closing(sqlite3.connect(staged)) as db:
        db.executescript(_SCHEMA)
        db.executemany(_INSERT_CONFIG, config_rows)
        db.executemany(_INSERT_ENTRY, entry_rows)
        db.commit()


def _key_fields(key: str) -> list[str]:
    """The values of the key's columns."""
    match = _KEY.fullmatch(key)
    assert match, "the key fits the tables"
    numbers = match["numbers"].removesuffix("x").split("x")
    return [*numbers, match["layout"], match["data_type"], match["direction"]]

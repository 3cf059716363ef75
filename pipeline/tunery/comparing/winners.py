"""What a release or a database makes its consumer pick, as one table."""

from pathlib import Path
from typing import Literal

import duckdb
import pyarrow as pa

from tunery.errors import InputError
from tunery.formats.miopen.databases import database_kind, read_any_perf_db
from tunery.formats.miopen.records import read_find_db
from tunery.release.layout import read_manifest, release_folder
from tunery.release.plans import PLANS_NAME
from tunery.store.store import literal_path
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import StrPath, sha256, source

Kind = Literal["release", "find-db", "perf-db"]

_COLUMNS = """device TEXT, provider TEXT, problem_id TEXT, key TEXT, engine TEXT, solver TEXT, params TEXT,
    time_ms DOUBLE, samples_ms DOUBLE[], basis TEXT, build TEXT, graph TEXT"""
# Where problems share a perf key, the first in the find-db need not be the first of its race.
# Times of different bases say nothing of each other, and synthetic ones have none.
_PLANS = """
    SELECT $device AS device, provider, problem_id, find_key AS key, engine, solver, params, time_ms, samples_ms,
        if(source = 'measured', $method, source) AS basis, if(source = 'measured', $build, NULL) AS build, graph
    FROM (
        SELECT * REPLACE (max(graph) OVER (PARTITION BY problem_id, find_key) AS graph) FROM plans
        WHERE provider = $provider AND (rank = 1 OR source = 'measured')
    ) QUALIFY row_number() OVER (PARTITION BY problem_id, find_key ORDER BY NOT in_find_db, rank) = 1"""


def _load_release(db: duckdb.DuckDBPyConnection, table: str, release: Path) -> None:
    manifest = read_manifest(release)
    for folder in manifest["folders"]:
        name = f"{folder['device']}/{PLANS_NAME}"
        if not (release / name).is_file() or sha256(release / name) != manifest["checksums"].get(name):
            raise InputError(f"{release / name} is not as it was published")
        db.read_parquet(literal_path(release / name), hive_partitioning=False).create_view("plans")
        names = {name: folder[name] for name in ("device", "provider", "build")}
        method = None if folder["synthetic"] else folder["method"]
        db.execute(f"INSERT INTO {table} BY NAME {_PLANS}", names | {"method": method})


def load_winners(db: duckdb.DuckDBPyConnection, table: str, given: StrPath) -> Kind:
    """Makes a table of that name."""
    db.execute(f"CREATE TABLE {table} ({_COLUMNS})")
    if Path(given).is_dir():
        _load_release(db, table, release_folder(given))
        return "release"
    diagnostics = Diagnostics()
    with source(given) as file:
        kind = database_kind(file, file.head())
        if kind == "find-db":
            valid = ((r.key, [entry for entry in r.entries if entry.valid]) for r in read_find_db(file, diagnostics))
            best = ((key, min(entries, key=lambda entry: entry.time_ms)) for key, entries in valid if entries)
            rows = [{"key": key, "solver": e.solver, "time_ms": e.time_ms, "basis": "imported"} for key, e in best]
        elif kind == "perf-db":
            rows = [
                {"key": f"{record.key} {solver}", "solver": solver, "params": params}
                for record in read_any_perf_db(file, diagnostics)
                for solver, params in record.params.items()
            ]
        else:
            raise InputError(f"{given} is neither a release, a find-db nor a perf-db")
    diagnostics.finish()
    if rows:
        db.from_arrow(pa.Table.from_pylist(rows)).create_view("records")
        db.execute(f"INSERT INTO {table} BY NAME FROM records")
    return kind

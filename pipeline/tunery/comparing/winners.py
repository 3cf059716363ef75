"""What a release or a library's file makes its library pick, as one table."""

from pathlib import Path

import duckdb
import pyarrow as pa

from tunery.consumers import Reader
from tunery.errors import InputError
from tunery.inputs.registry import name_of, reader_of_whole_file
from tunery.release.layout import release_folder
from tunery.release.manifest import read_manifest
from tunery.release.plans import PLANS_NAME
from tunery.store.store import literal_path
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, StrPath, sha256, source
from tunery.support.plugins import blamed_on

# Only times of the same `basis` can be compared: a timing method, or `imported`. Made-up ones have none.
_COLUMNS = """device TEXT, provider TEXT, problem_id TEXT, key TEXT, engine TEXT, solver TEXT, params TEXT,
    time_ms DOUBLE, samples_ms DOUBLE[], basis TEXT, build TEXT, graph TEXT, predicted BOOLEAN DEFAULT false"""
# A library picks the best candidate that its files list. Where problems share a key, that may not be the race's winner.
_RELEASE_WINNERS = """
    SELECT $device AS device, provider, problem_id, find_key AS key, engine, solver, params, time_ms, samples_ms,
        CASE source WHEN 'measured' THEN $method WHEN 'imported' THEN source END AS basis,
        if(source = 'measured', $build, NULL) AS build, graph, source = 'predicted' AS predicted
    FROM (
        SELECT * REPLACE (max(graph) OVER (PARTITION BY problem_id, find_key) AS graph) FROM plans
        WHERE provider = $provider AND (rank = 1 OR source = 'measured')
    ) QUALIFY row_number() OVER (PARTITION BY problem_id, find_key ORDER BY NOT in_find_db, rank) = 1"""
_FILE_WINNERS = "SELECT *, if(time_ms IS NULL, NULL, 'imported') AS basis FROM file_winners"
_FILE_SCHEMA = pa.schema({"key": pa.string(), "solver": pa.string(), "params": pa.string(), "time_ms": pa.float64()})


def _load_release(db: duckdb.DuckDBPyConnection, table: str, release: Path) -> None:
    manifest = read_manifest(release)
    for folder in manifest["folders"]:
        name = f"{folder['device']}/{PLANS_NAME}"
        plans = release / name
        if not plans.is_file() or sha256(plans) != manifest["checksums"].get(name):
            raise InputError(f"{plans} is not as it was published")
        db.read_parquet(literal_path(plans), hive_partitioning=False).create_view("plans")
        parameters = {
            "device": folder["device"],
            "provider": folder["provider"],
            "build": folder["build"],
            "method": None if folder["synthetic"] else folder["method"],
        }
        db.execute(f"INSERT INTO {table} BY NAME {_RELEASE_WINNERS}", parameters)


def _file_winners(reader: Reader, file: Source, diagnostics: Diagnostics) -> list[dict[str, object]] | None:
    with blamed_on(name_of(reader)):
        winners = reader.winners(file, diagnostics)
        return None if winners is None else [winner._asdict() for winner in winners]


def _load_file(db: duckdb.DuckDBPyConnection, table: str, given: StrPath) -> str:
    diagnostics = Diagnostics()
    with source(given) as file:
        known = reader_of_whole_file(file)
        rows = _file_winners(known.reader, file, diagnostics) if known else None
        if known is None or rows is None:
            raise InputError(f"{given} is neither a release nor a file from which a library picks kernels")
    diagnostics.finish()
    db.from_arrow(pa.Table.from_pylist(rows, schema=_FILE_SCHEMA)).create_view("file_winners")
    db.execute(f"INSERT INTO {table} BY NAME {_FILE_WINNERS}")
    return known.reader.title


def load_winners(db: duckdb.DuckDBPyConnection, table: str, given: StrPath) -> str:
    """Make a table of that name. Returns what `given` is, as in `a release`."""
    db.execute(f"CREATE TABLE {table} ({_COLUMNS})")
    if Path(given).is_dir():
        _load_release(db, table, release_folder(given))
        return "a release"
    return _load_file(db, table, given)

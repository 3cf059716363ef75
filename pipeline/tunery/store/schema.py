"""The store's tables. A change that old readers would get wrong needs a new FORMAT and a migration."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

FORMAT = 1

MEASURED, IMPORTED = "measured", "imported"
SHAPE_COLUMNS = (
    *("n", "c", "k", "groups"),
    *(f"{name}_{axis}" for name in ("in", "fil", "out", "pad", "stride", "dilation") for axis in "dhw"),
)

_TEXT, _INT, _LONG, _REAL, _FLAG, _TIME = (
    pa.string(),
    pa.int32(),
    pa.int64(),
    pa.float64(),
    pa.bool_(),
    pa.timestamp("us"),
)


def _schema(*groups: tuple[str, Any]) -> pa.Schema:
    return pa.schema([(name, kind) for names, kind in groups for name in names.split()])


TABLES = {
    # A row when a run starts, and another when it ends or is withdrawn.
    "runs": _schema(
        ("run_id kind status", _TEXT),
        ("started_at recorded_at", _TIME),
        ("inputs", pa.list_(_TEXT)),
        ("settings tunery_version", _TEXT),
    ),
    # A provider on a device, as one run found it. `facts` and `files` are JSON objects.
    "builds": _schema(
        ("run_id device product vendor arch db_name", _TEXT),
        ("compute_units", _INT),
        ("synthetic", _FLAG),
        ("provider source build method facts files", _TEXT),
        ("recorded_at", _TIME),
    ),
    # `graph` is hipDNN's JSON, and is null where the find key or perf key says it all.
    "problems": _schema(
        ("problem_id op find_key perf_key dtype layout", _TEXT),
        (" ".join(SHAPE_COLUMNS), _INT),
        ("flops bytes", _REAL),
        ("graph", _TEXT),
    ),
    "workloads": _schema(("run_id workload problem_id", _TEXT), ("calls", _LONG), ("recorded_at", _TIME)),
    # The rows of one race share `finished_at`. `place` counts them from 1, failures last.
    # The `message` of an imported find-db entry is its text, where Tunery would spell it otherwise.
    "results": _schema(
        ("run_id device provider source build method scope", _TEXT),
        ("finished_at", _TIME),
        ("complete", _FLAG),
        ("problem_id find_key perf_key", _TEXT),
        ("place", _INT),
        ("engine solver algorithm params status", _TEXT),
        ("time_ms", _REAL),
        ("workspace_bytes", _LONG),
        ("samples_ms", pa.list_(_REAL)),
        ("error tolerance", _REAL),
        ("checked is_default tied", _FLAG),
        ("clock_mhz", _INT),
        ("throttling math message", _TEXT),
    ),
}
# Results that are out of use: those of withdrawn runs, and those of a device that then failed its probe.
TABLES["withdrawn"] = TABLES["benched"] = TABLES["results"]
# The gate's races of an old and a new winner, which decide no problem.
TABLES["retimed"] = TABLES["results"]
RESULT_TABLES = ("results", "withdrawn", "benched", "retimed")


def table_of(name: str, rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Columns that a row lacks are null."""
    return pa.Table.from_pylist(list(rows), schema=TABLES[name])


def table_of_columns(name: str, columns: Mapping[str, Any], constants: Mapping[str, Any]) -> pa.Table:
    """Columns that are in neither mapping are null."""
    length = len(next(iter(columns.values())))
    arrays = [
        pa.array(columns[f.name], f.type)
        if f.name in columns
        else pa.repeat(pa.scalar(constants.get(f.name), f.type), length)
        for f in TABLES[name]
    ]
    return pa.Table.from_arrays(arrays, schema=TABLES[name])

"""plans.parquet: a device's ranked candidates for each problem."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tunery.consumers.miopen.parameter_choice import Choice
from tunery.publishing.selection import Row, Selection

PLANS_NAME = "plans.parquet"

SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("provider", "problem_id", "find_key", "perf_key")),
        ("rank", pa.int32()),
        *((name, pa.string()) for name in ("engine", "solver", "params", "source")),
        ("time_ms", pa.float64()),
        ("workspace_bytes", pa.int64()),
        ("samples_ms", pa.list_(pa.float64())),
        ("calls", pa.int64()),
        *((name, pa.bool_()) for name in ("checked", "is_default", "tied", "in_find_db")),
        ("math", pa.string()),
        # These two are on a problem's first row: what its override rule names, and the problem itself.
        *((name, pa.string()) for name in ("override_engine", "graph")),
    ]
)
_BATCH_ROWS = 1 << 17
_CARRIED = """
    SELECT $provider AS provider, problem_id, find_key, perf_key,
        row_number() OVER (PARTITION BY find_key ORDER BY place) AS rank,
        engine, solver, p.params, source, time_ms, workspace_bytes, NULL::DOUBLE[] AS samples_ms,
        coalesce(w.calls, 1) AS calls, false AS checked, false AS is_default, false AS tied, true AS in_find_db,
        NULL::TEXT AS math, NULL::TEXT AS override_engine, NULL::TEXT AS graph
    FROM carried LEFT JOIN weights w USING (problem_id) LEFT JOIN (
        SELECT perf_key, solver, arg_max(params, finished_at) AS params FROM stored_results
        WHERE status = 'params_only' AND list_contains($names, device) GROUP BY ALL
    ) p USING (perf_key, solver)
    WHERE problem_id NOT NULL
    ORDER BY find_key, rank"""


def plans_writer(path: Path) -> pq.ParquetWriter:
    path.mkdir(parents=True, exist_ok=True)
    return pq.ParquetWriter(path / PLANS_NAME, SCHEMA, compression="zstd")


def plan_tables(selection: Selection, choice: Choice, engines: Mapping[str, str | None]) -> Iterator[pa.Table]:
    folder = selection.folder
    in_find_db = {id(row) for rows in choice.records.values() for row in rows}
    rows = [
        row
        | {"provider": folder.provider, "rank": rank, "in_find_db": id(row) in in_find_db}
        | ({"override_engine": engines.get(row["problem_id"])} if rank == 1 else {"graph": None})
        for race in selection.races
        for rank, row in enumerate(race.ranked, 1)
    ]
    if rows:
        yield pa.Table.from_pylist(rows, schema=SCHEMA)
    names = {"provider": folder.provider, "names": folder.import_names}
    batches: pa.RecordBatchReader = selection.db.sql(_CARRIED, params=names).to_arrow_reader(_BATCH_ROWS)
    for batch in batches:
        yield pa.Table.from_batches([batch]).cast(SCHEMA)


def read_plans(device: Path, provider: str) -> Iterator[list[Row]]:
    """Each problem's rows, without their measurements."""
    columns = [field.name for field in SCHEMA if field.type == pa.string()] + ["in_find_db"]
    batches = pq.ParquetFile(device / PLANS_NAME).iter_batches(columns=columns)
    rows = (row for batch in batches for row in batch.to_pylist() if row["provider"] == provider)
    return (list(own) for _, own in groupby(rows, key=lambda row: (row["problem_id"], row["find_key"])))

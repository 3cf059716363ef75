"""plans.parquet: a device's ranked candidates for each problem."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TypedDict

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tunery.consumers import Pick, PublishedPlan
from tunery.release.manifest import FIRST_FORMAT
from tunery.store.problem_texts import stored_problem
from tunery.store.schema import IMPORTED, MEASURED, PREDICTED, Int32, schema_of

PLANS_NAME = "plans.parquet"


class PlanRow(TypedDict):
    """One published candidate. The rows of a problem follow each other by rank."""

    provider: str
    problem_id: str
    find_key: str | None
    perf_key: str | None
    rank: Int32
    engine: str
    solver: str
    params: str | None
    source: str
    time_ms: float
    workspace_bytes: int
    samples_ms: list[float] | None
    calls: int
    checked: bool
    is_default: bool
    tied: bool | None
    in_find_db: bool
    """Some consumer's files list the candidate."""
    math: str | None
    override_engine: str | None
    """On a problem's first row: the engine that a consumer's files give it."""
    graph: str | None
    """On a problem's first row: the problem, as the store holds it."""
    listed_by: list[str] | None
    """From format 2: the consumers whose files list the candidate."""


_READ_COLUMNS = [
    "provider",
    "problem_id",
    "find_key",
    "perf_key",
    "source",
    "graph",
    "engine",
    "solver",
    "params",
    "in_find_db",
    "override_engine",
    "listed_by",
]


def plans_schema(release_format: int) -> pa.Schema:
    schema = schema_of(PlanRow)
    if release_format == FIRST_FORMAT:
        return schema.remove(schema.get_field_index("listed_by"))
    return schema


def plans_table(device: Path, columns: Sequence[str] | None = None, **values: str) -> pa.Table:
    """The rows of a device's folder whose columns have these values."""
    filters = [(name, "==", value) for name, value in values.items()]
    # With a file of Python's, Arrow's threads need the GIL to let go of it, and abort a process that is exiting.
    with pa.OSFile(str(device / PLANS_NAME)) as file:
        return pq.read_table(file, columns=columns, filters=filters or None)


def _is_written(batch: pa.RecordBatch) -> pa.Array:
    """For each row, whether a consumer wrote it from a race. The others are imported records, carried as they were."""
    is_our_own = pc.not_equal(batch["source"], IMPORTED)
    if "listed_by" not in batch.schema.names:
        return is_our_own
    return pc.or_(is_our_own, pc.is_valid(batch["listed_by"]))


def _rows(device: Path, provider: str, skip_carried: bool) -> Iterator[PlanRow]:
    with pq.ParquetFile(device / PLANS_NAME) as file:
        columns = [name for name in _READ_COLUMNS if name in file.schema_arrow.names]
        for batch in file.iter_batches(columns=columns):
            is_wanted = pc.equal(batch["provider"], provider)
            if skip_carried:
                is_wanted = pc.and_(is_wanted, _is_written(batch))
            yield from batch.filter(is_wanted).to_pylist()


def _is_listed(row: PlanRow, consumer: str) -> bool:
    listed_by = row.get("listed_by")
    return row["in_find_db"] if listed_by is None else consumer in listed_by


def _plan(rows: Sequence[PlanRow], consumer: str) -> PublishedPlan:
    first = rows[0]
    ranked = [Pick(row["solver"], row["params"], row["engine"]) for row in rows]
    return PublishedPlan(
        problem_id=first["problem_id"],
        find_key=first["find_key"],
        perf_key=first["perf_key"],
        graph=first["graph"],
        is_measured=first["source"] == MEASURED,
        is_predicted=first["source"] == PREDICTED,
        ranked=ranked,
        listed=[pick for pick, row in zip(ranked, rows, strict=True) if _is_listed(row, consumer)],
        engine=first["override_engine"],
        read_problem=partial(stored_problem, first["graph"], first["find_key"], first["perf_key"]),
    )


def read_plans(device: Path, provider: str, consumer: str, *, skip_carried: bool = False) -> Iterator[PublishedPlan]:
    """The plans of one provider, as one of its consumers sees them. `device` is the device's folder."""
    for _, rows in groupby(_rows(device, provider, skip_carried), key=itemgetter("problem_id", "find_key")):
        yield _plan(list(rows), consumer)

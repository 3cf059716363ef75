"""The store's tables. A change that old readers would get wrong needs a new FORMAT and a migration."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, TypedDict, get_args, get_type_hints

import pyarrow as pa

FORMAT = 2

# The sources of a result.
MEASURED = "measured"
IMPORTED = "imported"
# Only in a release's plans. The store has a table apart for these.
PREDICTED = "predicted"

Int32 = Annotated[int, "32 bits"]


class RunRow(TypedDict):
    """One state of a run. A row is added when it starts, and another when it ends or is withdrawn."""

    run_id: str
    kind: str
    status: str
    started_at: datetime
    recorded_at: datetime
    inputs: list[str]
    settings: str
    """A JSON object."""
    tunery_version: str


class BuildRow(TypedDict):
    """A provider on a device, as one run found it."""

    run_id: str
    device: str
    product: str
    vendor: str
    arch: str | None
    db_name: str
    compute_units: Int32 | None
    synthetic: bool
    provider: str
    source: str
    build: str
    method: str
    facts: str
    """A JSON object."""
    files: str | None
    """A JSON object: the digests of the library's installed files, by name."""
    recorded_at: datetime


class ConsumersRow(TypedDict):
    """The consumers that a provider named in one run. A provider that named none has no row."""

    run_id: str
    device: str
    provider: str
    build: str
    consumers: list[str]
    recorded_at: datetime


class ProblemRow(TypedDict, total=False):
    """A problem under one find key. Only a convolution has the columns from `layout` to `dilation_w`."""

    problem_id: str
    op: str
    find_key: str | None
    perf_key: str | None
    dtype: str
    layout: str | None
    n: Int32
    c: Int32
    k: Int32
    groups: Int32
    in_d: Int32
    in_h: Int32
    in_w: Int32
    fil_d: Int32
    fil_h: Int32
    fil_w: Int32
    out_d: Int32
    out_h: Int32
    out_w: Int32
    pad_d: Int32
    pad_h: Int32
    pad_w: Int32
    stride_d: Int32
    stride_h: Int32
    stride_w: Int32
    dilation_d: Int32
    dilation_h: Int32
    dilation_w: Int32
    flops: float | None
    bytes: float
    graph: str | None
    """The problem itself: see `problem_texts`. Null for an imported one whose keys say it all."""


class KeyRow(TypedDict):
    """A key under which a consumer files a problem, other than its find key and perf key."""

    problem_id: str
    consumer: str
    notation: str
    key: str


class WorkloadRow(TypedDict):
    """How often a workload calls a problem."""

    run_id: str
    workload: str
    problem_id: str
    calls: int
    recorded_at: datetime


class ResultRow(TypedDict, total=False):
    """One candidate in one race. The rows of a race share `finished_at`."""

    run_id: str
    device: str
    provider: str
    source: str
    build: str
    method: str
    scope: str
    finished_at: datetime
    complete: bool
    problem_id: str
    find_key: str | None
    perf_key: str | None
    place: Int32 | None
    """From 1, with failures last. Null in the rows of a recheck, which are no race."""
    engine: str
    solver: str
    algorithm: str
    params: str
    status: str
    time_ms: float | None
    workspace_bytes: int | None
    samples_ms: list[float] | None
    error: float | None
    tolerance: float | None
    checked: bool
    is_default: bool
    tied: bool | None
    clock_mhz: Int32 | None
    throttling: str | None
    math: str | None
    message: str | None
    """Why it failed. Of an imported entry, its text where Tunery would spell it otherwise."""
    check_level: str | None
    """`quick` or `thorough`. Null in rows from before there were two, and where nothing was checked."""
    failed_check: str | None
    rejected_ms: float | None
    """How long it takes all the same, for a default that gave a wrong result and for a candidate that was too slow."""
    noise: str | None
    """What disturbed the race, if anything did."""
    skip_reason: str | None
    """`slow`, `slow_before` or `slow_neighbours`, for a candidate that was skipped as too slow."""
    checked_against: str | None
    """`reference`, or `agreement` for the output that most of the problem's candidates give."""
    host: str | None
    gpu: str | None
    """As `Machine` has them. Null where they are not known."""


class CompiledRow(TypedDict):
    """One compiled kernel that a candidate needs for a problem. One that needs none has a row without a kernel."""

    run_id: str
    device: str
    provider: str
    build: str
    recorded_at: datetime
    problem_id: str
    solver: str
    params: str
    name: str | None
    options: str | None
    """With `name`, what the library looks the kernel up by."""
    digest: str | None
    """Of its code, which is among the store's files."""


class PredictedRow(TypedDict):
    """One place in the ranking that `cover` has predicted for a problem."""

    run_id: str
    device: str
    provider: str
    build: str
    method: str
    recorded_at: datetime
    problem_id: str
    find_key: str | None
    perf_key: str | None
    graph: str | None
    """On a problem's first row."""
    calls: int
    rank: Int32
    engine: str
    solver: str
    algorithm: str
    params: str
    time_ms: float
    workspace_bytes: int
    """As the library gave it, or else a learned bound."""
    confirmed: bool
    """A worker has found that the candidate applies. It has neither launched nor checked it."""
    confidence: float


_ARROW_TYPES = {
    str: pa.string(),
    Int32: pa.int32(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    datetime: pa.timestamp("us"),
    list[str]: pa.list_(pa.string()),
    list[float]: pa.list_(pa.float64()),
}


def _arrow_type(hint: object) -> pa.DataType:
    """Every column may hold nulls, so `| None` changes nothing."""
    if hint in _ARROW_TYPES:
        return _ARROW_TYPES[hint]
    return _ARROW_TYPES[get_args(hint)[0]]


def schema_of(row_type: type) -> pa.Schema:
    """The Arrow schema of a TypedDict."""
    hints = get_type_hints(row_type, include_extras=True)
    return pa.schema([(name, _arrow_type(hint)) for name, hint in hints.items()])


TABLES = {
    "runs": schema_of(RunRow),
    "builds": schema_of(BuildRow),
    "consumers": schema_of(ConsumersRow),
    "problems": schema_of(ProblemRow),
    "keys": schema_of(KeyRow),
    "workloads": schema_of(WorkloadRow),
    "results": schema_of(ResultRow),
    # Results that are out of use: those of withdrawn runs, and those of a device that was then quarantined.
    "withdrawn": schema_of(ResultRow),
    "benched": schema_of(ResultRow),
    # The races of a host or a card that was withdrawn.
    "barred": schema_of(ResultRow),
    # The gate's races of an old and a new winner, which decide no problem.
    "retimed": schema_of(ResultRow),
    "predicted": schema_of(PredictedRow),
    "compiled": schema_of(CompiledRow),
}
RESULT_TABLES = ("results", "withdrawn", "benched", "barred", "retimed")


def table_of(name: str, rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Columns that a row lacks are null."""
    return pa.Table.from_pylist(list(rows), schema=TABLES[name])


def table_of_columns(name: str, columns: Mapping[str, Any], constants: Mapping[str, Any]) -> pa.Table:
    """Each of `constants` fills its column. Columns that are in neither mapping are null."""
    length = len(next(iter(columns.values())))
    arrays = []
    for column in TABLES[name]:
        if column.name in columns:
            arrays.append(pa.array(columns[column.name], column.type))
        else:
            arrays.append(pa.repeat(pa.scalar(constants.get(column.name), column.type), length))
    return pa.Table.from_arrays(arrays, schema=TABLES[name])

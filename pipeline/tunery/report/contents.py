"""What the page says, read from the store's views."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from tunery.consumers.notation import FIND_KEY
from tunery.consumers.registry import notation
from tunery.errors import InputError
from tunery.problems.describe import describe
from tunery.store.problem_texts import problem_from_row
from tunery.store.store import Store, records

_TARGET = "device, provider, build, method"
# What the reader chooses among at the top of the page.
_SELECTION_COLUMNS = ("device", "provider", "build", "method", "workload")
_SAME_RACE = """r.device = w.device AND r.provider = w.provider AND r.problem_id = w.problem_id
    AND r.find_key IS NOT DISTINCT FROM w.find_key"""
_FAILED = "status NOT IN ('ok', 'skipped')"

_SELECTIONS = f"""
    SELECT l.*, product, synthetic, source, last_seen::DATE::TEXT AS date, c.covered, c.problems AS wanted
    FROM losses l JOIN (
        SELECT {_TARGET}, source, arg_max(product, recorded_at) AS product, bool_or(synthetic) AS synthetic,
            max(recorded_at) AS last_seen
        FROM stored_builds GROUP BY ALL
    ) USING ({_TARGET})
    LEFT JOIN coverage c USING (workload, device, provider)
    ORDER BY synthetic, source = 'imported', last_seen DESC, {_TARGET}, workload NULLS FIRST"""
_SOLVERS = """
    SELECT r.*, only_solver, extra_share, slowdown FROM solver_results r LEFT JOIN solver_worth w
    ON (r.device, r.provider, r.build, r.method, r.solver) = (w.device, w.provider, w.build, w.method, w.solver)
        AND r.workload IS NOT DISTINCT FROM w.workload
    ORDER BY r.wins DESC, r.solver"""
_FAILURES = f"""
    SELECT w.device, w.provider, w.build, w.method, workload, status, solver, count(*) AS candidates,
        min(message) AS message
    FROM weighted_races w JOIN latest r ON {_SAME_RACE} WHERE status <> 'ok'
    GROUP BY ALL ORDER BY min(status) = 'skipped', count(*) DESC, status, solver"""
_PREDICTIONS = f"""
    SELECT {_TARGET}, problem_id, find_key, perf_key, graph, solver, params, confirmed, confidence
    FROM predictions WHERE rank = 1 ORDER BY problem_id, find_key"""
_NUMBERED = """
    CREATE TABLE numbered AS
    SELECT row_number() OVER (ORDER BY device, provider, find_key, problem_id) - 1 AS race, *
    FROM weighted_races WHERE workload IS NULL"""
# Rows of one problem differ only in their keys. This is quicker than the view `problems`, which chooses among them.
_SIZES = "CREATE TABLE sizes AS SELECT DISTINCT * EXCLUDE (find_key, perf_key, layout, graph) FROM stored_problems"
_MEMBERS = f"""
    SELECT w.device, w.provider, w.build, w.method, w.workload, race::INT AS race, w.calls::DOUBLE AS calls
    FROM weighted_races w JOIN numbered r ON {_SAME_RACE}"""
_CANDIDATES = f"""
    SELECT solver, params, status, message, rank::FLOAT AS rank, time_ms::FLOAT AS time_ms,
        spread(samples_ms)::FLOAT AS spread, error::FLOAT AS error, workspace_bytes::DOUBLE AS workspace_bytes,
        concat_ws(', ', if(is_default, 'default', NULL), if(tied, 'tie', NULL), nullif(math, ''),
            if(status = 'ok' AND NOT r.checked, 'unchecked', NULL)) AS notes
    FROM latest r JOIN numbered w ON {_SAME_RACE} ORDER BY race, place"""

# `describe` in SQL, for problems with a find key: there can be too many to make an object of each. What the shape
# columns lack comes from the key, as `details`.
_CONV_SHAPES = """
    CREATE MACRO axes(is_3d, d, h, w) AS concat_ws('x', if(is_3d, d, NULL), h, w);
    CREATE MACRO unless_plain(letter, plain, is_3d, d, h, w) AS CASE
        WHEN h <> w OR (is_3d AND d <> h) THEN letter || axes(is_3d, d, h, w) WHEN h <> plain THEN letter || h END;
    CREATE VIEW conv_shapes AS
    SELECT race, concat_ws(' ',
        dtype,
        details.layouts,
        'n' || n,
        c || '>' || k,
        axes(details.is_3d, in_d, in_h, in_w),
        'f' || axes(details.is_3d, fil_d, fil_h, fil_w),
        unless_plain('p', 0, details.is_3d, pad_d, pad_h, pad_w),
        unless_plain('s', 1, details.is_3d, stride_d, stride_h, stride_w),
        unless_plain('d', 1, details.is_3d, dilation_d, dilation_h, dilation_w),
        'g' || nullif(groups, 1)
    ) || details.variant AS shape
    FROM (SELECT race, problem_id, {details} AS details FROM numbered WHERE find_key NOT NULL)
    JOIN sizes USING (problem_id)"""
# The key under which a race's own consumers file its problem.
_CONSUMER_KEYS = """
    CREATE VIEW consumer_keys AS
    SELECT race, min(key) AS key
    FROM numbered JOIN builds USING (device, provider, build, method) JOIN keys USING (problem_id)
    WHERE list_contains(consumers, consumer) GROUP BY ALL"""
_KEYLESS = """
    SELECT DISTINCT ON (problem_id) problem_id, find_key, perf_key, graph FROM stored_problems
    SEMI JOIN (FROM numbered WHERE find_key IS NULL) USING (problem_id) ORDER BY problem_id, graph_order(graph)"""
_RACES = f"""
    SELECT problem_id, coalesce(k.key, r.find_key) AS find_key, op, dtype, coalesce(c.shape, o.shape) AS shape,
        best_solver, faults,
        best_ms::FLOAT AS best_ms, default_ms::FLOAT AS default_ms, fallback_ms::FLOAT AS fallback_ms,
        flops::FLOAT AS flops, bytes::FLOAT AS bytes, failures::INT AS failures, row_count::INT AS row_count,
        coalesce(NOT checked, false)::INT AS unchecked
    FROM numbered r JOIN sizes USING (problem_id)
    LEFT JOIN conv_shapes c USING (race) LEFT JOIN other_shapes o USING (problem_id)
    LEFT JOIN consumer_keys k USING (race)
    JOIN (
        SELECT race, count(*) AS row_count,
            string_agg(DISTINCT status, ' ' ORDER BY status) FILTER ({_FAILED}) AS faults
        FROM latest r JOIN numbered w ON {_SAME_RACE} GROUP BY race
    ) USING (race) ORDER BY race"""


@dataclass(frozen=True)
class Contents:
    """All the data of a report."""

    selections: list[dict[str, Any]]
    """A row of `losses` for each device, provider, build, method and workload, with its solvers and failures."""
    members: pa.Table
    """The races of one selection after another, with their calls. A selection has `problems` of them."""
    races: pa.Table
    candidates: pa.Table
    """Those of one race after another. A race has `row_count` of them."""


def _compute_once(db: duckdb.DuckDBPyConnection, view: str) -> None:
    """Replace a view that many queries use by a table of its rows."""
    db.execute(f"CREATE TABLE kept_{view} AS FROM {view}; CREATE OR REPLACE VIEW {view} AS FROM kept_{view}")


def _selection_of(row: Mapping[str, Any]) -> tuple[object, ...]:
    return tuple(row[name] for name in _SELECTION_COLUMNS)


def _by_selection(db: duckdb.DuckDBPyConnection, query: str) -> dict[object, list[dict[str, Any]]]:
    """A query's rows, without the columns that they are grouped by."""
    groups: dict[object, list[dict[str, Any]]] = defaultdict(list)
    for row in records(db, query):
        rest = {name: value for name, value in row.items() if name not in _SELECTION_COLUMNS}
        groups[_selection_of(row)].append(rest)
    return groups


def _predictions(db: duckdb.DuckDBPyConnection) -> dict[object, list[dict[str, Any]]]:
    """By target. They are no races, so they count in no figure."""
    by_target: dict[object, list[dict[str, Any]]] = defaultdict(list)
    for row in records(db, _PREDICTIONS):
        problem = problem_from_row(row)
        shown = {name: row[name] for name in ("problem_id", "solver", "params", "confirmed", "confidence")}
        shown["shape"] = f"{problem.op} {describe(problem)}"
        by_target[row["device"], row["provider"], row["build"], row["method"]].append(shown)
    return by_target


def _selections(db: duckdb.DuckDBPyConnection) -> list[dict[str, Any]]:
    solvers = _by_selection(db, _SOLVERS)
    failures = _by_selection(db, _FAILURES)
    predictions = _predictions(db)
    selections = records(db, _SELECTIONS)
    for selection in selections:
        selection["predictions"] = predictions[_selection_of(selection)[:-1]]
        selection["solvers"] = solvers[_selection_of(selection)]
        selection["failures"] = failures[_selection_of(selection)]
    return selections


def _members(db: duckdb.DuckDBPyConnection, selections: list[dict[str, Any]]) -> pa.Table:
    positions = {"position": pa.array(range(len(selections)), pa.int32())}
    for name in _SELECTION_COLUMNS:
        positions[name] = pa.array([selection[name] for selection in selections], pa.string())
    db.register("positions", pa.table(positions))
    same = " AND ".join(f"m.{name} IS NOT DISTINCT FROM p.{name}" for name in _SELECTION_COLUMNS)
    query = f"SELECT race, calls FROM ({_MEMBERS}) m JOIN positions p ON {same} ORDER BY position, race"
    return db.sql(query).to_arrow_table()


def _shape(row: Mapping[str, Any]) -> str:
    try:
        return describe(problem_from_row(row))
    except InputError:
        return "(its stored form cannot be read)"


def _races(db: duckdb.DuckDBPyConnection) -> pa.Table:
    keyless = records(db, _KEYLESS)
    shapes = {
        "problem_id": pa.array([row["problem_id"] for row in keyless], pa.string()),
        "shape": pa.array([_shape(row) for row in keyless], pa.string()),
    }
    db.register("other_shapes", pa.table(shapes))
    db.execute(_CONV_SHAPES.format(details=notation(FIND_KEY).conv_details_sql))
    db.execute(_CONSUMER_KEYS)
    return db.sql(_RACES).to_arrow_table()


def read_contents(store: Store) -> Contents:
    """Raises InputError if the store has no race."""
    with store.connect() as db:
        _compute_once(db, "latest")
        _compute_once(db, "weighted_races")
        selections = _selections(db)
        if not selections:
            raise InputError(f"{store.path} has no race to report on; `tunery tune` or `tunery import` adds some")
        db.execute(_NUMBERED)
        db.execute(_SIZES)
        return Contents(selections, _members(db, selections), _races(db), db.sql(_CANDIDATES).to_arrow_table())

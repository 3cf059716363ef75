"""The report's long tables, which list problems: raced ones, predicted ones, and imported ones without times."""

from collections.abc import Mapping, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from tunery.consumers.notation import FIND_KEY
from tunery.consumers.registry import notation
from tunery.errors import InputError
from tunery.report.naming import Name, name_of
from tunery.store.problem_texts import problem_from_row
from tunery.store.store import records

TARGET = "device, provider, build, method"
SAME_RACE = """r.device = w.device AND r.provider = w.provider AND r.problem_id = w.problem_id
    AND r.find_key IS NOT DISTINCT FROM w.find_key"""
_UNREADABLE = Name(dtype="", layout="", shape="(its stored form cannot be read)")

# The page refers to a race by its number.
_NUMBERED = """
    CREATE TABLE numbered AS
    SELECT row_number() OVER (ORDER BY device, provider, find_key, problem_id) - 1 AS race, *
    FROM weighted_races WHERE workload IS NULL"""
_UNTIMED = f"""
    CREATE TABLE untimed AS
    SELECT {TARGET}, problem_id, perf_key, find_key, solver, params FROM (
        SELECT {TARGET}, perf_key, solver, arg_max(problem_id, finished_at) AS problem_id,
            arg_max(params, finished_at) AS params
        FROM stored_results WHERE status = 'params_only' GROUP BY ALL
    ) LEFT JOIN (
        SELECT problem_id, perf_key, min(find_key) AS find_key FROM stored_problems
        SEMI JOIN (FROM stored_results WHERE status = 'params_only') USING (problem_id) GROUP BY ALL
    ) USING (problem_id, perf_key)"""
_PREDICTED = f"""
    SELECT {TARGET}, problem_id, find_key, perf_key, graph, solver, params, confirmed::INT AS confirmed, confidence
    FROM predictions WHERE rank = 1 ORDER BY {TARGET}, problem_id, find_key"""

_LISTED = """
    CREATE TABLE listed AS SELECT problem_id, find_key FROM numbered UNION SELECT problem_id, find_key FROM untimed"""
# Rows of one problem differ only in their keys. This is quicker than the view `problems`, which chooses among them.
_SIZES = """
    CREATE TABLE sizes AS SELECT DISTINCT ON (problem_id) * EXCLUDE (find_key, perf_key, layout, graph)
    FROM stored_problems"""
_KEYLESS = """
    SELECT DISTINCT ON (problem_id) problem_id, find_key, perf_key, graph FROM stored_problems
    SEMI JOIN (FROM listed WHERE find_key IS NULL) USING (problem_id) ORDER BY problem_id, graph_order(graph)"""
# `describe` in SQL, for problems with a find key: there can be too many to make an object of each. What the shape
# columns lack comes from the key, as `details`.
_NAMED = """
    CREATE MACRO axes(is_3d, d, h, w) AS concat_ws('x', if(is_3d, d, NULL), h, w);
    CREATE MACRO unless_plain(letter, plain, is_3d, d, h, w) AS CASE
        WHEN h <> w OR (is_3d AND d <> h) THEN letter || axes(is_3d, d, h, w) WHEN h <> plain THEN letter || h END;
    CREATE TABLE named AS
    SELECT problem_id, find_key, op, dtype, flops, bytes, details.layouts AS layout, concat_ws(' ',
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
    FROM (SELECT *, {details} AS details FROM listed WHERE find_key NOT NULL) JOIN sizes USING (problem_id)
    UNION ALL SELECT problem_id, NULL, op, sizes.dtype, flops, bytes, layout, shape
    FROM keyless_names JOIN sizes USING (problem_id)"""
_SAME_NAME = "n.problem_id = r.problem_id AND n.find_key IS NOT DISTINCT FROM r.find_key"

# The keys under which a race's own consumers file its problem.
_CONSUMER_KEYS = f"""
    SELECT race, list(DISTINCT key ORDER BY key) AS keys
    FROM numbered JOIN builds USING ({TARGET}) JOIN keys USING (problem_id)
    WHERE list_contains(consumers, consumer) GROUP BY ALL"""
# The page finds a race's row and candidates by position, so no join here may lose a race or repeat one.
_RACES = f"""
    SELECT r.problem_id, coalesce(r.find_key, keys[1]) AS find_key,
        array_to_string(if(r.find_key IS NULL, keys[2:], keys), chr(10)) AS other_keys,
        op, dtype, layout, shape, best_solver AS solver, best_params AS params, faults,
        best_ms::FLOAT AS best_ms, default_ms::FLOAT AS default_ms, fallback_ms::FLOAT AS fallback_ms,
        flops::FLOAT AS flops, bytes::FLOAT AS bytes, failures::INT AS failures, row_count::INT AS row_count,
        coalesce(NOT checked, false)::INT AS unchecked
    FROM numbered r LEFT JOIN named n ON {_SAME_NAME} LEFT JOIN ({_CONSUMER_KEYS}) USING (race)
    JOIN (
        SELECT race, count(*) AS row_count,
            string_agg(DISTINCT status, chr(10) ORDER BY status) FILTER (status NOT IN ('ok', 'skipped')) AS faults
        FROM latest r JOIN numbered w ON {SAME_RACE} GROUP BY race
    ) USING (race) ORDER BY race"""
_CANDIDATES = f"""
    SELECT solver, params, status, message, rank::FLOAT AS rank, time_ms::FLOAT AS time_ms,
        spread(samples_ms)::FLOAT AS spread, error::FLOAT AS error, workspace_bytes::DOUBLE AS workspace_bytes,
        concat_ws(', ', if(is_default, 'default', NULL), if(tied, 'tie', NULL), nullif(math, ''),
            if(status = 'ok' AND NOT r.checked, 'unchecked', NULL)) AS notes
    FROM latest r JOIN numbered w ON {SAME_RACE} ORDER BY race, place"""
_UNTIMED_ENTRIES = f"""
    SELECT {TARGET}, r.problem_id, perf_key AS find_key, r.find_key AS other_keys, op, dtype, layout, shape, solver,
        params
    FROM untimed r LEFT JOIN named n ON {_SAME_NAME} ORDER BY {TARGET}, op, shape, perf_key, solver"""

_PREDICTED_TEXTS = (*TARGET.split(", "), "problem_id", "find_key", "op", *Name._fields, "solver", "params")
_PREDICTED_SCHEMA = pa.schema(
    [*((name, pa.string()) for name in _PREDICTED_TEXTS), ("confirmed", pa.int32()), ("confidence", pa.float64())]
)


def _with_name(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row that holds a problem, with the problem's `op` and the fields of its Name."""
    try:
        problem = problem_from_row(row)
    except InputError:
        return {**row, **_UNREADABLE._asdict()}
    return {**row, "op": problem.op, **name_of(problem)._asdict()}


def text_table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> pa.Table:
    """Some columns of the rows, which hold text even if there is no row to show it."""
    return pa.Table.from_pylist(list(rows), schema=pa.schema([(name, pa.string()) for name in columns]))


def create_listings(db: duckdb.DuckDBPyConnection) -> None:
    """Make the tables `numbered`, `untimed` and `named`, which the other queries of the report read."""
    for statement in (_NUMBERED, _UNTIMED, _LISTED, _SIZES):
        db.execute(statement)
    keyless = [_with_name(row) for row in records(db, _KEYLESS)]
    db.register("keyless_names", text_table(keyless, ["problem_id", *Name._fields]))
    db.execute(_NAMED.format(details=notation(FIND_KEY).conv_details_sql))


def read_races(db: duckdb.DuckDBPyConnection) -> pa.Table:
    return db.sql(_RACES).to_arrow_table()


def read_candidates(db: duckdb.DuckDBPyConnection) -> pa.Table:
    return db.sql(_CANDIDATES).to_arrow_table()


def read_untimed(db: duckdb.DuckDBPyConnection) -> pa.Table:
    return db.sql(_UNTIMED_ENTRIES).to_arrow_table()


def read_predicted(db: duckdb.DuckDBPyConnection) -> pa.Table:
    rows = [_with_name(row) for row in records(db, _PREDICTED)]
    return pa.Table.from_pylist(rows, schema=_PREDICTED_SCHEMA)

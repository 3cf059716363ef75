"""Working out one ranking for each key, and one set of parameters, from the records of many nodes.

A pool is the records that an import has from the nodes of one device and one version of a library. Their rows are its
members. The pooled rows follow from the members that are in use, and from nothing else. They are dated just after
them, and so decide. Their scope ends in a digest of those members, by which it is seen when they are out of date.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import duckdb
import pyarrow as pa

from tunery.consumers.result_sets import Pool
from tunery.store.changes import Change
from tunery.store.moving import move_rows
from tunery.store.parts import ROW_GROUP
from tunery.store.schema import IMPORTED
from tunery.store.store import reading


class _StoredPool(NamedTuple):
    """A pool, with what its pooled rows must now say."""

    run_id: str
    device: str
    provider: str
    engine: str
    member_scope: str
    scope: str
    finished_at: datetime


_POOLS = """
    SELECT run_id, device, provider, min(engine), scope,
        scope || ' pooled=' || count(*) || '-' || sum(epoch_us(finished_at)) % 1_000_000_007,
        max(finished_at) + INTERVAL 1 MICROSECOND
    FROM pool_members GROUP BY run_id, device, provider, scope ORDER BY ALL"""
_POOLED = "SELECT DISTINCT run_id, scope FROM stored_results WHERE is_pooled(scope)"

_MEMBERS = """
    CREATE OR REPLACE TEMP VIEW members AS FROM pool_members
    WHERE run_id = getvariable('pool').run_id AND device = getvariable('pool').device
        AND provider = getvariable('pool').provider AND scope = getvariable('pool').member_scope"""
_TIMES = "CREATE OR REPLACE TEMP TABLE times AS FROM compared_times(members)"
_NODES = "CREATE OR REPLACE TEMP TABLE nodes AS SELECT host, gpu, slowdown FROM node_slowdowns(times)"
_WITH_NODE = "LEFT JOIN nodes n ON n.host = t.host AND n.gpu IS NOT DISTINCT FROM t.gpu"

# A solver that every record of its key lists takes the median of their times. The times of any other are first divided
# by their record's slowdown. That is a median too, in which the node's overall slowdown has a vote, so that one slow
# entry cannot make its record's other solvers look fast. A key whose usual node is an outlier is scaled as a whole.
_POOLED_TIMES = f"""
    WITH records AS (
        SELECT key, finished_at, coalesce(any_value(slowdown), 1) AS node_slowdown,
            list(ratio) FILTER (ratio NOT NULL) AS ratios
        FROM times t {_WITH_NODE} GROUP BY key, finished_at
    ), scales AS (
        SELECT key, finished_at, low_median(node_slowdown) OVER (PARTITION BY key) AS usual_slowdown,
            list_aggregate(list_append(ratios, node_slowdown / usual_slowdown), 'quantile_disc', 0.5) AS record_scale,
            if(is_outlier(usual_slowdown), usual_slowdown, 1) AS key_scale
        FROM records
    ), scaled AS (
        SELECT key, solver, time_ms, if(is_in_all, 1, record_scale) * key_scale AS scale,
            if(scale = 1, time_ms, printf('%.6g', time_ms / scale)::DOUBLE) AS scaled_ms
        FROM times JOIN scales USING (key, finished_at)
    )
    SELECT key, solver, low_median(scaled_ms) AS pooled_ms, list_sort(list(time_ms)) AS samples
    FROM scaled GROUP BY key, solver"""
# An entry keeps the spelling of a node that has the same numbers. Nodes may have tuned a solver differently, so its
# workspace is the largest that any of them needed.
_RANKINGS = f"""
    WITH timed AS NOT MATERIALIZED (
        FROM members LEFT JOIN ({_POOLED_TIMES}) USING (key, solver)
        WHERE status = 'ok' OR (status = 'invalid_time' AND pooled_ms IS NULL)
    ), entries AS (
        SELECT key, solver, status, pooled_ms, any_value(samples) AS samples_ms, min(place) AS best_place,
            min(problem_id) AS problem_id, min(find_key) AS find_key, min(perf_key) AS perf_key,
            min(algorithm) AS algorithm, max(workspace_bytes) AS largest_bytes,
            min((-workspace_bytes, message)) FILTER (time_ms = pooled_ms) AS spelling
        FROM timed GROUP BY key, solver, status, pooled_ms
    )
    SELECT problem_id, find_key, perf_key, solver, algorithm, status, pooled_ms AS time_ms, samples_ms,
        largest_bytes AS workspace_bytes, if(-spelling[1] = largest_bytes, spelling[2], NULL) AS message,
        row_number() OVER (PARTITION BY key ORDER BY pooled_ms NULLS LAST, best_place, solver) AS place
    FROM entries ORDER BY key, place"""
# The parameters that most nodes have. Among equals, those of the nodes on which the solver was fastest. An outlier has
# a vote only where no other node has parameters.
_PARAMETERS = f"""
    WITH speeds AS (
        SELECT host, gpu, perf_key, solver, median(time_ms / usual_ms) AS ratio FROM times GROUP BY ALL
    ), votes AS (
        SELECT t.problem_id, t.perf_key, t.solver, t.params, s.ratio, coalesce(is_outlier(slowdown), false) AS is_apart
        FROM members t {_WITH_NODE}
        LEFT JOIN speeds s ON (s.host, s.perf_key, s.solver) = (t.host, t.perf_key, t.solver)
            AND s.gpu IS NOT DISTINCT FROM t.gpu AND t.host NOT NULL
        WHERE t.status = 'params_only'
    ), tallies AS (
        SELECT perf_key, solver, params, is_apart, min(problem_id) AS problem_id, count(*) AS voters,
            median(ratio) AS ratio
        FROM votes GROUP BY ALL
    )
    SELECT DISTINCT ON (perf_key, solver) problem_id, perf_key, solver, params, 'params_only' AS status
    FROM tallies ORDER BY perf_key, solver, is_apart, voters DESC, ratio NULLS LAST, params"""
_COMMON_COLUMNS = f"""
    $run_id AS run_id, $device AS device, $provider AS provider, $engine AS engine, $scope AS scope,
    $finished_at AS finished_at, '{IMPORTED}' AS source, '{IMPORTED}' AS build, '{IMPORTED}' AS method,
    true AS complete, false AS checked, false AS is_default"""


def member_scope(pool: Pool) -> str:
    """The scope of a pool's members, as the views expect it."""
    return f"pool={pool.number} version={pool.version or 'unknown'}"


def _pooled_rows(db: duckdb.DuckDBPyConnection, pool: _StoredPool) -> Iterator[pa.RecordBatch]:
    values = pool._asdict()
    db.execute("SET VARIABLE pool = ?", [values])
    for statement in (_MEMBERS, _TIMES, _NODES):
        db.execute(statement)
    del values["member_scope"]
    for query in (_RANKINGS, _PARAMETERS):
        yield from db.sql(f"SELECT *, {_COMMON_COLUMNS} FROM ({query})", params=values).to_arrow_reader(ROW_GROUP)


def refresh_pools(change: Change) -> None:
    """Replace the pooled rows whose members have changed, and work out those that are missing."""
    with reading(change.store, change.catalog) as db:
        pools = [_StoredPool(*row) for row in db.execute(_POOLS).fetchall()]
        stored = set(db.execute(_POOLED).fetchall())
        for pool in pools:
            if (pool.run_id, pool.scope) not in stored:
                # In one file, so that damage takes all of them or none.
                change.add("results", _pooled_rows(db, pool))
    outdated = stored - {(pool.run_id, pool.scope) for pool in pools}
    for run_id, scope in sorted(outdated):
        move_rows(change, "results", None, "run_id = ? AND scope = ?", run_id, scope)

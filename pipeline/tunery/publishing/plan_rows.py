"""A folder's rows of plans.parquet."""

from collections.abc import Iterator, Mapping

import duckdb
import pyarrow as pa

from tunery.consumers import Race, Result, Written
from tunery.publishing.selection import Selection
from tunery.release.plans import PlanRow
from tunery.store.schema import IMPORTED, MEASURED, PREDICTED

_BATCH_ROWS = 1 << 17
# Imported rankings are carried whole, each with the parameters that were imported for its perf key.
_IMPORTED_ROWS = """
    SELECT $provider AS provider, problem_id, find_key, perf_key,
        row_number() OVER (PARTITION BY find_key ORDER BY place) AS rank,
        engine, solver, p.params, source, time_ms, workspace_bytes, NULL::DOUBLE[] AS samples_ms,
        coalesce(w.calls, 1) AS calls, false AS checked, false AS is_default, false AS tied, true AS in_find_db,
        NULL::TEXT AS math, NULL::TEXT AS override_engine, NULL::TEXT AS graph, NULL::TEXT[] AS listed_by
    FROM ({rankings}) LEFT JOIN weights w USING (problem_id) LEFT JOIN (
        SELECT perf_key, solver, arg_max(params, finished_at) AS params FROM stored_results
        WHERE status = 'params_only' AND list_contains($devices, device) GROUP BY ALL
    ) p USING (perf_key, solver)
    WHERE problem_id NOT NULL
    ORDER BY find_key, rank"""


def _row(provider: str, race: Race, source: str, rank: int, result: Result) -> PlanRow:
    """As yet listed by no consumer."""
    return PlanRow(
        provider=provider,
        problem_id=race.problem_id,
        find_key=race.find_key,
        perf_key=race.perf_key,
        rank=rank,
        engine=result.candidate.engine,
        solver=result.candidate.solver,
        params=result.candidate.params,
        source=source,
        time_ms=result.time_ms,
        workspace_bytes=result.workspace_bytes,
        samples_ms=None if result.samples_ms is None else list(result.samples_ms),
        calls=race.calls,
        checked=result.checked,
        is_default=result.is_default,
        tied=result.tied,
        in_find_db=False,
        math=result.math,
        override_engine=None,
        graph=race.graph if rank == 1 else None,
        listed_by=[],
    )


def unshadowed(selection: Selection, written: Mapping[str, Written]) -> list[Race]:
    """The predicted rankings that the folder holds."""
    shadowed = {problem_id for files in written.values() for problem_id in files.shadowed}
    return [race for race in selection.predicted if race.problem_id not in shadowed]


def _race_rows(selection: Selection, written: Mapping[str, Written]) -> Iterator[PlanRow]:
    listed = {consumer: set(files.listed) for consumer, files in written.items()}
    engines: dict[str, str | None] = {}
    for files in written.values():
        engines.update(files.engines)
    sources = [(race, MEASURED if race.is_measured else IMPORTED) for race in selection.races]
    sources += [(race, PREDICTED) for race in unshadowed(selection, written)]
    for race, source in sources:
        for rank, result in enumerate(race.ranked, 1):
            row = _row(selection.build.provider, race, source, rank, result)
            row["listed_by"] = [consumer for consumer, results in listed.items() if result in results]
            row["in_find_db"] = bool(row["listed_by"])
            if rank == 1:
                row["override_engine"] = engines.get(race.problem_id)
            yield row


def plan_tables(
    db: duckdb.DuckDBPyConnection,
    selection: Selection,
    written: Mapping[str, Written],
    schema: pa.Schema,
) -> Iterator[pa.Table]:
    """The rows of the races, and then those of the imported rankings, in pieces of bounded size."""
    rows = list(_race_rows(selection, written))
    if rows:
        yield pa.Table.from_pylist(rows, schema=schema)
    query = _IMPORTED_ROWS.format(rankings=selection.imported.rankings.sql_query())
    parameters = {"provider": selection.build.provider, "devices": selection.build.import_names}
    for batch in db.sql(query, params=parameters).to_arrow_reader(_BATCH_ROWS):
        yield pa.Table.from_batches([batch]).select(schema.names).cast(schema)

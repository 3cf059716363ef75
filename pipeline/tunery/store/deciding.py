"""Queries for the races that decide the problems of one build, and for the imported records that serve it."""

from tunery.store.schema import IMPORTED, MEASURED


def _deciding_rows(columns: str, condition: str, key: str) -> str:
    """A query for the rows of the race that decides each key, among the races that meet a condition."""
    precedence = "precedence(source, complete, finished_at, scope)"
    return f"""
        SELECT {columns} FROM (FROM stored_results WHERE provider = $provider AND {condition})
        SEMI JOIN (
            SELECT {key} AS key, max({precedence}) AS precedence
            FROM stored_results WHERE provider = $provider AND place = 1 AND {condition} GROUP BY ALL
        ) deciding ON {key} = deciding.key AND {precedence} = deciding.precedence"""


MEASURED_ROWS = _deciding_rows(
    columns="*",
    condition=f"source = '{MEASURED}' AND device = $device AND build = $build AND method = $method",
    key="problem_id || coalesce(find_key, '')",
)
# An imported record serves every problem of its find key.
IMPORTED_KEY = "coalesce(find_key, problem_id)"
IMPORTED_ROWS = _deciding_rows(
    columns="""run_id, source, finished_at, problem_id, find_key, perf_key, place, engine, solver, algorithm, params,
        status, time_ms, workspace_bytes, message""",
    condition=f"source = '{IMPORTED}' AND list_contains($devices, device)",
    key=IMPORTED_KEY,
)

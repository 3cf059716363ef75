"""The candidates that a store knows to be wrong. The view `wrong_candidates` has the rule."""

from collections import defaultdict

import duckdb

from tunery.providers import Candidate

_OF_A_BUILD = """
    SELECT problem_id, engine, solver, params FROM wrong_candidates
    WHERE (device, provider, build) = (?, ?, ?) AND NOT (is_basic AND ?) ORDER BY ALL"""


def wrong_candidates(
    db: duckdb.DuckDBPyConnection, device: str, provider: str, build: str, *, but_basic: bool = False
) -> dict[str, list[Candidate]]:
    """By the problem's id. `but_basic` leaves out those that only the basic check rejected, which may yet pass."""
    found = defaultdict(list)
    for problem_id, engine, solver, params in db.execute(_OF_A_BUILD, [device, provider, build, but_basic]).fetchall():
        found[problem_id].append(Candidate(engine, solver, params))
    return dict(found)

"""What a selector adds to a folder of a release: the entries that `cover` has predicted, and made-up problems."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import duckdb

from tunery.consumers import Race, Result
from tunery.options.publishing import PublishOptions
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Status
from tunery.selecting.imagining import problems_like
from tunery.selecting.selector import Selector
from tunery.store.chosen_builds import ChosenBuild
from tunery.store.problem_texts import stored_problem
from tunery.store.store import records

# A solver that is less likely than this to be in a record is taken not to apply.
_LEAST_PRESENCE = 0.5
_PREDICTED = """
    FROM (
        SELECT * REPLACE (max(graph) OVER (PARTITION BY problem_id, find_key) AS graph) FROM predictions
        WHERE (device, provider, build, method) = (?, ?, ?, ?)
    ) WHERE workspace_bytes <= ?
        AND coalesce(find_key, problem_id) NOT IN (SELECT coalesce(find_key, problem_id) FROM ({rankings}))
    ORDER BY problem_id, find_key, rank"""


def _result(candidate: Candidate, place: int, time_ms: float, workspace_bytes: int) -> Result:
    return Result(candidate, place, Status.OK, time_ms, workspace_bytes)


def _race(rows: Sequence[Mapping[str, Any]]) -> Race:
    results = []
    for place, row in enumerate(rows, 1):
        candidate = Candidate(row["engine"], row["solver"], row["params"], row["algorithm"])
        results.append(_result(candidate, place, row["time_ms"], row["workspace_bytes"]))
    first = rows[0]
    return Race(
        problem=stored_problem(first["graph"], first["find_key"]),
        **{name: first[name] for name in ("problem_id", "find_key", "perf_key", "graph", "run_id", "calls")},
        is_measured=False,
        finished_at=first["recorded_at"],
        results=results,
        ranked=results,
        is_confirmed=first["confirmed"],
    )


def predicted_races(
    db: duckdb.DuckDBPyConnection, build: ChosenBuild, options: PublishOptions, rankings: duckdb.DuckDBPyRelation
) -> list[Race]:
    """None unless the options ask for them. `rankings` are the folder's imported ones."""
    if not options.predicted or (build.synthetic and not options.allow_unverified):
        return []
    query = _PREDICTED.format(rankings=rankings.sql_query())
    limit = float("inf") if options.max_workspace_bytes is None else options.max_workspace_bytes
    by_problem = defaultdict(list)
    for row in records(db, query, [*build.target, limit]):
        by_problem[row["problem_id"], row["find_key"]].append(row)
    return list(map(_race, by_problem.values()))


def imagined_races(selector: Selector, measured: Sequence[Problem]) -> list[Race]:
    races = []
    for problem in problems_like(measured):
        results = []
        for place, guess in enumerate(selector.rank(problem).ranking, 1):
            if guess.presence >= _LEAST_PRESENCE:
                candidate = Candidate(guess.engine, guess.solver, guess.params or "", guess.algorithm)
                results.append(_result(candidate, place, guess.time_ms, guess.workspace_bytes))
        if results:
            unstored: dict[str, Any] = {"find_key": None, "perf_key": None, "graph": None, "run_id": ""}
            unstored |= {"is_measured": False, "finished_at": datetime.min, "calls": 1}
            races.append(Race(problem=problem, problem_id=problem.id, results=results, ranked=results, **unstored))
    return races

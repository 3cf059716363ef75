"""Extra races for problems that share a perf key.

A library loads one parameter set for all problems of a perf key, but a search gives each problem sets of its own. So
each problem must also be timed with the others' sets before one can be chosen for all.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tunery.consumers.registry import perf_key
from tunery.inputs.workload import Entry, Identity
from tunery.measure.jobs import SEARCH_PARAMS, Job
from tunery.providers import Candidate, ProviderInfo, Status
from tunery.store.problem_texts import problem_from_row
from tunery.store.store import Store, reading, records

_SHARERS = """
    SELECT DISTINCT ON (problem_id, find_key) problem_id, find_key, perf_key, graph FROM stored_problems
    WHERE find_key NOT NULL AND perf_key IN (SELECT unnest(?::TEXT[])) ORDER BY problem_id, find_key, graph IS NULL"""
# These races are recorded under the run's scope, so a full run must not build on a narrowed race, nor the reverse.
_LATEST_CANDIDATES = """
    SELECT problem_id, find_key, engine, solver, params, algorithm, status FROM stored_results
    WHERE (device, provider, build, method) = ($device, $provider, $build, $method) AND complete
        AND perf_key IN (SELECT unnest($keys::TEXT[]))
        AND if(is_narrowed($scope), scope = $scope, NOT is_narrowed(scope))
    QUALIFY finished_at = max(finished_at) OVER (PARTITION BY problem_id, find_key) ORDER BY place"""


class _Sharer(NamedTuple):
    """One of the problems of a perf key."""

    row: dict[str, Any]
    raced: dict[Candidate, bool]
    """The candidates of its latest race by place, each with whether it was sound."""

    @property
    def sound(self) -> list[Candidate]:
        return [candidate for candidate, is_sound in self.raced.items() if is_sound]

    @property
    def finalists(self) -> list[Candidate]:
        """The best tuned candidate of each solver."""
        best_by_solver: dict[str, Candidate] = {}
        for candidate in self.sound:
            best_by_solver.setdefault(candidate.solver, candidate)
        return [candidate for candidate in best_by_solver.values() if candidate.params]


def _groups(store: Store, keys: list[str], info: ProviderInfo, scope: str) -> list[list[_Sharer]]:
    """For each perf key, every problem of the store that has it."""
    parameters = info.target.parameters | {"keys": keys, "scope": scope}
    with reading(store.path) as db:
        problem_rows = records(db, _SHARERS, [keys])
        result_rows = db.execute(_LATEST_CANDIDATES, parameters).fetchall()
    raced: dict[Identity, dict[Candidate, bool]] = defaultdict(dict)
    for problem_id, find_key, engine, solver, params, algorithm, status in result_rows:
        raced[problem_id, find_key][Candidate(engine, solver, params, algorithm)] = status == Status.OK
    groups = defaultdict(list)
    for row in problem_rows:
        groups[row["perf_key"]].append(_Sharer(row, raced[row["problem_id"], row["find_key"]]))
    return list(groups.values())


def _group_jobs(group: Sequence[_Sharer], provider: str) -> Iterator[Job]:
    finalists: set[Candidate] = set()
    sound: list[Candidate] = []
    for sharer in group:
        finalists.update(sharer.finalists)
        sound += sharer.sound
    if all(finalists.issubset(sharer.raced) for sharer in group):
        return
    # A new race may have other finalists, so each problem meets every sound set at once.
    for sharer in group:
        if all(candidate in sharer.raced for candidate in sound):
            continue
        # Its own failures run again too, or the new race would forget them.
        entrants = dict.fromkeys([*sound, *sharer.raced])
        candidates = [candidate for candidate in entrants if candidate.solver and candidate.params != SEARCH_PARAMS]
        yield Job(
            provider,
            problem_from_row(sharer.row),
            sharer.row["find_key"],
            candidates=tuple(candidates),
            checks_all=True,
        )


def sharer_jobs(store: Store, entries: Iterable[Entry], info: ProviderInfo, scope: str = "") -> list[Job]:
    """The races that the entries' perf keys still need, also on problems from the rest of the store."""
    keys = {perf_key(entry.problem) for entry in entries}
    jobs: list[Job] = []
    for group in _groups(store, [key for key in keys if key], info, scope):
        jobs += _group_jobs(group, info.provider)
    return jobs

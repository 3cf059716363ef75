"""Which candidates' compiled kernels a release may need, and which of those the store lacks.

A library runs the first entry of a record whose workspace fits. So a candidate is needed unless another is sure to
stand before it and needs no more workspace. That holds under any `--max-workspace`, so a later `publish` needs no GPU.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tunery.consumers import Race, Result
from tunery.options.publishing import PublishOptions
from tunery.problems.problem import Problem
from tunery.providers import Candidate, ProviderInfo
from tunery.publishing.selection import selected
from tunery.store.chosen_builds import ChosenBuild
from tunery.store.compiled import StoredKernels
from tunery.store.deciding import MEASURED_ROWS
from tunery.store.store import Store, reading

_WINNERS_HOSTS = f"SELECT problem_id, host FROM ({MEASURED_ROWS}) WHERE place = 1"


class Order(NamedTuple):
    """The candidates of one problem whose kernels are to be collected."""

    problem: Problem
    candidates: Sequence[Candidate]
    host: str | None
    """Where its winner was raced. The library's cache there has the kernels already."""


def _unsettled_solvers(sharers: Sequence[Race]) -> set[str]:
    """The solvers whose entries may give way, because these problems must agree on one parameter set for each."""
    if len(sharers) == 1:
        return set()
    published: dict[str, set[str]] = defaultdict(set)
    for race in sharers:
        for result in race.ranked:
            published[result.candidate.solver].add(result.candidate.params)
    unsettled = {solver for solver, sets in published.items() if len(sets) > 1}
    for race in sharers:
        unsettled.update(result.candidate.solver for result in race.results if math.isinf(result.time_ms))
    return unsettled


def _may_come_first(race: Race, unsettled: set[str]) -> Iterator[Result]:
    """The results that the library takes for some size of the workspace, and some choice of shared parameters."""
    least_bytes = math.inf  # the least workspace of the results so far that are sure to be in the record
    seen_solvers = set()
    for result in race.ranked:
        solver = result.candidate.solver
        if result.workspace_bytes < least_bytes:
            yield result
            # A record holds a solver once, so its second parameter set is there only if the first is over the limit.
            if solver not in unsettled and solver not in seen_solvers:
                least_bytes = result.workspace_bytes
        seen_solvers.add(solver)


def needed_results(races: Sequence[Race]) -> Iterator[tuple[Race, list[Result]]]:
    """Each measured race, with those of its results whose kernels a release may need."""
    by_key: dict[str, list[Race]] = defaultdict(list)
    for race in races:
        by_key[race.perf_key or race.problem_id].append(race)
    for sharers in by_key.values():
        unsettled = _unsettled_solvers(sharers)
        for race in sharers:
            if race.is_measured:
                yield race, list(_may_come_first(race, unsettled))


def open_orders(store: Store, info: ProviderInfo, options: PublishOptions) -> list[Order]:
    """For all the store's problems of a target, the latest raced first."""
    options = replace(options, max_workspace_bytes=None, predicted=False)
    orders = []
    with reading(store.path) as db, selected(db, ChosenBuild.of(info), options) as selection:
        hosts = dict(db.execute(_WINNERS_HOSTS, info.target.parameters).fetchall())
        stored = StoredKernels(store, db, info.device.name, info.provider, info.build)
        latest_first = sorted(selection.races, key=lambda race: race.finished_at, reverse=True)
        for race, results in needed_results(latest_first):
            lacking = [result.candidate for result in results if stored.of(race, result) is None]
            if lacking:
                orders.append(Order(race.problem, lacking, hosts.get(race.problem_id)))
    return orders

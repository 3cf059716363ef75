"""Telling each job, as it is sent, what like problems have shown: their winners, and what was hopeless on them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tunery.measure.hopeless import HOPELESS, Family, Outlook, Precedent
from tunery.measure.jobs import Job, RaceResult
from tunery.problems.costs import cost_of
from tunery.providers import Candidate
from tunery.runtime import Array
from tunery.tuning.hints import HINTS, LIKE_PROBLEMS
from tunery.tuning.likeness import Kind, place
from tunery.tuning.past_races import PastRace, StoredRaces, findings_of

# Of this run's races of one kind, so that the driver's memory is bounded. Jobs come by size, so like ones are recent.
_MAX_RECENT = 128
# Stored races that are kept ready, since jobs that follow each other share many.
_CACHED = 512
# A family may gain on the best as a problem's sizes change. It is taken to gain by their ratio to this power at most.
_GAIN_EXPONENT = 1 / 3
# A timeout may be an accident, so it takes this many to skip a family. They then count as this slowdown.
_MIN_TIMEOUTS = 2
_TIMEOUT_SLOWDOWN = 1000.0


class _Recent(NamedTuple):
    race: PastRace
    winner: Candidate


class _RecentRaces:
    """This run's latest races of one kind."""

    def __init__(self) -> None:
        self._races: list[_Recent] = []
        self._points: Array | None = None

    def add(self, point: Array, race: _Recent) -> None:
        self._races = [race, *self._races][:_MAX_RECENT]
        self._points = np.vstack([point] if self._points is None else [point, self._points])[:_MAX_RECENT]

    def nearest(self, point: Array) -> list[tuple[float, _Recent]]:
        if self._points is None:
            return []
        distances = np.abs(self._points - point).sum(axis=1)
        return [(distances[index], self._races[index]) for index in distances.argsort(kind="stable")[:LIKE_PROBLEMS]]


def _precedent(family: Family, like_races: Sequence[tuple[float, PastRace]], cost: float) -> Precedent | None:
    """The like race that speaks most strongly against a family. None if any speaks for it. `cost` is the job's."""
    launched = [(distance, race, race.fastest[family]) for distance, race in like_races if family in race.fastest]
    if any(finding.slowdown <= HOPELESS for _, _, finding in launched):
        return None
    timeout_slowdown = _TIMEOUT_SLOWDOWN if len(launched) >= _MIN_TIMEOUTS else 0.0
    least_slowdowns = []
    for distance, _, finding in launched:
        slowdown = timeout_slowdown if finding.slowdown == math.inf else finding.slowdown
        least_slowdowns.append(slowdown * math.exp(-_GAIN_EXPONENT * distance))
    least_slowdown = max(least_slowdowns)
    _, race, finding = launched[least_slowdowns.index(least_slowdown)]
    return Precedent(
        problem_id=race.problem_id,
        slowdown=finding.slowdown,
        winner=race.winning_solver,
        expected_ms=finding.slowdown * race.ms_per_cost * cost,
        needs_workspace=finding.needs_workspace,
        is_near=least_slowdown > HOPELESS,
    )


class History:
    """The races of one target: the store's, and this run's as they end."""

    def __init__(self, stored: StoredRaces, *, with_timeouts: bool) -> None:
        self._stored_race = lru_cache(_CACHED)(stored.get)
        self._with_timeouts = with_timeouts
        self._recent: dict[Kind, _RecentRaces] = defaultdict(_RecentRaces)

    def learn(self, job: Job, result: RaceResult) -> None:
        if not (job.is_timed and result.timed and result.complete) or result.noise or job.candidates:
            return
        winner = result.timed[0].candidate
        ms_per_cost = result.timed[0].time_ms / max(1, cost_of(job.problem))
        findings = findings_of(result, with_timeouts=self._with_timeouts)
        race = PastRace(job.problem.id, winner.solver, ms_per_cost, findings)
        kind, point = place(job.problem)
        self._recent[kind].add(point, _Recent(race, winner))

    def advised(self, job: Job) -> Job:
        """The job with its hints and its outlook, from its nearest problems."""
        kind, point = place(job.problem)
        recent = self._recent[kind].nearest(point)
        if not recent and not job.like_problems:
            return job

        winners = [(distance, past.winner) for distance, past in recent]
        winners += [(like.distance, hint) for like, hint in zip(job.like_problems, job.hints, strict=False)]
        winners.sort(key=lambda pair: pair[0])
        hints = tuple(winner for _, winner in winners[:HINTS])

        races = {past.race.problem_id: (distance, past.race) for distance, past in recent}
        for like in job.like_problems:
            if like.problem_id not in races and (race := self._stored_race(like.problem_id)):
                races[like.problem_id] = like.distance, race
        like_races = sorted(races.values(), key=lambda pair: pair[0])[:LIKE_PROBLEMS]
        cost = cost_of(job.problem)
        precedents = {}
        for family in {family for _, race in like_races for family in race.hopeless}:
            if precedent := _precedent(family, like_races, cost):
                precedents[family] = precedent
        return replace(job, hints=hints, outlook=Outlook(precedents))

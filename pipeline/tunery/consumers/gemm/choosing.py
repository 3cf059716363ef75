"""Choosing one solution for all the problems that a library files under one key."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Generic, TypeVar

from tunery.consumers import Draft, Notation, Race, Result
from tunery.problems.gemm.call import Gemm
from tunery.problems.gemm.problems import gemm_of
from tunery.providers import Candidate, Status

KeyT = TypeVar("KeyT")
_NO_DEFAULT = Candidate("", "")


def _default_of(race: Race) -> Candidate:
    return race.default.candidate if race.default else _NO_DEFAULT


def _times_ms(race: Race) -> dict[Candidate, float]:
    """A candidate that lost a tie to the default is ranked behind it, and must not look like a gain."""
    times_ms = {}
    slowest_so_far_ms = 0.0
    for result in race.ranked:
        slowest_so_far_ms = max(slowest_so_far_ms, result.time_ms)
        times_ms[result.candidate] = slowest_so_far_ms
    return times_ms


def best_for_all(races: Sequence[Race], can_name: Callable[[Candidate], bool]) -> Candidate | None:
    """Of those that passed on every problem, the one with the least call-weighted time. None if defaults are better."""
    times_ms = list(map(_times_ms, races))

    def total_ms(candidate: Candidate | None) -> float:
        members = zip(races, times_ms, strict=True)
        return sum(race.calls * times.get(candidate or _default_of(race), math.inf) for race, times in members)

    common = [one for one in times_ms[0] if can_name(one) and all(one in times for times in times_ms)]
    return min([*common, None], key=total_ms)


@dataclass(frozen=True)
class Choice(Generic[KeyT]):
    """What the measured problems of one key get."""

    key: KeyT
    call: Gemm
    """The first problem's."""
    races: Sequence[Race]
    candidate: Candidate | None
    """None leaves each problem to its default."""

    @property
    def results(self) -> list[Result]:
        """What then runs on each problem, as far as that may be published."""
        chosen = []
        for race in self.races:
            candidate = self.candidate or _default_of(race)
            chosen += [result for result in race.ranked if result.candidate == candidate]
        return chosen

    @property
    def out_of_reach(self) -> Iterator[Result]:
        chosen = self.results
        for race in self.races:
            yield from takewhile(lambda result: result not in chosen, race.ranked)

    @property
    def is_default(self) -> bool:
        return all(result.is_default for result in self.results)

    def overrules(self, params: str) -> bool:
        """Whether an imported row with these parameters must go: measuring has decided the key, or found it wrong."""
        if any(race.ranked for race in self.races):
            return True
        failed = [result for race in self.races for result in race.results if result.status is Status.WRONG_RESULT]
        return any(result.candidate.params == params for result in failed)


def choices(
    draft: Draft, notation: Notation, key_of: Callable[[Gemm], KeyT | None], can_name: Callable[[Candidate], bool]
) -> list[Choice[KeyT]]:
    """One for each key of the measured races, in the order of the keys.

    A key gets no candidate while the store has a problem with it that was not raced on this device and build.
    """
    measured = [race for race in draft.races if race.is_measured]
    raced_ids = {race.problem_id for race in measured}
    sharers = draft.sharers(notation.name)
    groups: dict[KeyT, list[Race]] = defaultdict(list)
    calls: dict[KeyT, Gemm] = {}
    for race in measured:
        call = gemm_of(race.problem)
        key = key_of(call) if call else None
        if call and key is not None:
            groups[key].append(race)
            calls.setdefault(key, call)
    found = []
    for key in sorted(groups, key=str):
        races = groups[key]
        all_raced = all(raced_ids.issuperset(sharers.get(notation.write(race.problem) or "", ())) for race in races)
        found.append(Choice(key, calls[key], races, best_for_all(races, can_name) if all_raced else None))
    return found

"""Choosing one candidate for several problems, which a library files under one key."""

import math
from collections.abc import Callable, Sequence

from tunery.consumers.draft import Race
from tunery.providers import Candidate

_NO_DEFAULT = Candidate("", "")


def default_of(race: Race) -> Candidate:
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
        return sum(race.calls * times.get(candidate or default_of(race), math.inf) for race, times in members)

    common = [one for one in times_ms[0] if can_name(one) and all(one in times for times in times_ms)]
    return min([*common, None], key=total_ms)

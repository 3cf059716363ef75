"""How much faster a folder's winners are than the defaults."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from statistics import geometric_mean

from tunery.consumers import Race, Result, Written
from tunery.release.manifest import Gain


def _out_of_reach(races: Sequence[Race], written: Written) -> Collection[Result]:
    """See `Written.out_of_reach`."""
    if written.out_of_reach is not None:
        return written.out_of_reach
    listed = set(written.listed)
    above_the_listed: list[Result] = []
    for race in races:
        if not listed.isdisjoint(race.ranked):
            above_the_listed += takewhile(lambda result: result not in listed, race.ranked)
    return above_the_listed


def gain_of(races: Sequence[Race], written: Collection[Written]) -> Gain | None:
    """By the winners that the libraries can be made to pick. None if no default was timed."""
    out_of_reach: set[Result] = set()
    for files in written:
        out_of_reach.update(_out_of_reach(races, files))

    weighted_default_ms = []
    weighted_tuned_ms = []
    ratios = []
    for race in races:
        default = race.default
        winner = next((result for result in race.ranked if result not in out_of_reach), None)
        if winner is None or default is None or default.status != "ok":
            continue
        weighted_default_ms.append(race.calls * default.time_ms)
        weighted_tuned_ms.append(race.calls * winner.time_ms)
        ratios.append(default.time_ms / winner.time_ms)
    if not ratios:
        return None
    default_ms = sum(weighted_default_ms)
    tuned_ms = sum(weighted_tuned_ms)
    return Gain(
        problems=len(ratios),
        default_ms=default_ms,
        tuned_ms=tuned_ms,
        weighted=default_ms / tuned_ms,
        geomean=geometric_mean(ratios),
    )

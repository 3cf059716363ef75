"""Telling whether a race was disturbed, so that its times should not be trusted."""

from collections.abc import Sequence

import numpy as np

from tunery.measure.candidate_runner import Entrant
from tunery.measure.hopeless import CLEAR_LOSS
from tunery.measure.jobs import Timed
from tunery.measure.race import Standing
from tunery.runtime import Conditions, HostRuntime

_MAX_CONTENTION = 0.25
# The samples of a quiet GPU scatter by about 1%. Those of a quiet CPU mostly do by 5%, and now and then by 20%.
_MAX_SCATTER = 0.10
_MAX_HOST_SCATTER = 0.25
# The leaders' samples are pooled, since a few samples say little about their own noise.
_LEADERS = 4
_MIN_SAMPLES = 5
# A GPU under its power limit changes its clock by a quarter with the kernel that it runs.
_MAX_CLOCK_RATIO = 1.5
_USUAL_THROTTLING = ("power",)


def _scatter(ranking: Sequence[Timed]) -> float:
    """The median distance of the leaders' samples from their own medians, as a share of those."""
    distances: list[float] = []
    for timed in ranking[:_LEADERS]:
        if len(timed.samples_ms) >= _MIN_SAMPLES:
            by_distance = np.sort(np.abs(np.log(np.divide(timed.samples_ms, timed.time_ms))))
            distances += by_distance[1:].tolist()  # the nearest is the median itself
    return float(np.expm1(np.median(distances))) if distances else 0.0


def why_noisy(ranking: Sequence[Timed], before: Conditions, after: Conditions, method: str) -> str | None:
    """What disturbed a race, from its samples and from the device's conditions at its start and its end."""
    if not ranking:
        return None
    contention = after.contention or 0.0
    if contention > _MAX_CONTENTION:
        return f"other processes took {contention:.0%} of the device's time"
    throttling = [reason for reason in (after.throttling or "").split() if reason not in _USUAL_THROTTLING]
    if throttling:
        return f"the device was throttled ({', '.join(throttling)})"
    if before.clock_mhz and after.clock_mhz:
        slower_mhz, faster_mhz = sorted([before.clock_mhz, after.clock_mhz])
        if faster_mhz > _MAX_CLOCK_RATIO * slower_mhz:
            return f"the clock went from {before.clock_mhz} to {after.clock_mhz} MHz"
    scatter = _scatter(ranking)
    limit = _MAX_HOST_SCATTER if method.startswith(HostRuntime.timing) else _MAX_SCATTER
    if scatter > limit:
        return f"its samples scatter by {scatter:.0%}"
    return None


def why_held_up(standings: Sequence[Standing[Entrant]]) -> str | None:
    """Names an entrant whose clear loss is mostly due to waiting for a core.

    A kernel with several threads suffers far more from that than others do, and soon leaves the race. So the race as a
    whole can look quiet.
    """
    winner_ms = standings[0].time_ms
    for standing in standings:
        if standing.entrant.was_held_up and min(standing.samples_ms) > CLEAR_LOSS * winner_ms:
            return f"{standing.entrant.candidate.solver} was kept waiting for a core"
    return None

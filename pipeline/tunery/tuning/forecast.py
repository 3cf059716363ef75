"""Estimating how long a run's remaining races will take, from those that it has done."""

import time
from collections import deque
from statistics import StatisticsError, linear_regression, mean

# Jobs come by size, so the latest say the most about those that are left.
_RACES_KEPT = 512


class Forecast:
    """Takes a race's time to be a constant plus a multiple of its problem's cost.

    The wall time that a second of races has taken so far accounts for the number of devices, and for their waiting.
    """

    def __init__(self) -> None:
        self._races: deque[tuple[float, float, float]] = deque(maxlen=_RACES_KEPT)
        """Each with its cost, its seconds, and the wall time since the race before it ended."""
        self._last_at = time.monotonic()
        self._count_left = 0
        self._cost_left = 0.0

    def expect(self, cost: float) -> None:
        self._count_left += 1
        self._cost_left += cost

    def learn(self, cost: float, seconds: float, *, is_typical: bool = True) -> None:
        """One of the expected races has ended. One in which nothing could be timed says little of the others."""
        moment = time.monotonic()
        if is_typical:
            self._races.append((cost, seconds, moment - self._last_at))
        self._last_at = moment
        self._count_left -= 1
        self._cost_left -= cost

    def ends_at(self) -> float | None:
        """On the monotonic clock. None until a race has ended."""
        if not self._races:
            return None
        costs, seconds, waits_s = zip(*self._races, strict=True)
        if not sum(seconds):
            return None
        per_cost = _slope(costs, seconds)
        constant_s = mean(seconds) - per_cost * mean(costs)
        left_s = max(0.0, self._count_left * constant_s + per_cost * self._cost_left)
        return self._last_at + left_s * sum(waits_s) / sum(seconds)


def _slope(costs: tuple[float, ...], seconds: tuple[float, ...]) -> float:
    """Within the range in which neither it nor the constant is negative."""
    try:
        slope = linear_regression(costs, seconds).slope
    except StatisticsError:  # all costs are equal
        return 0.0
    return min(max(slope, 0.0), sum(seconds) / sum(costs))

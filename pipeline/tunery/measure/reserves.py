"""Entrants that are tried only if one that is nearly the same proves fast."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from heapq import nsmallest

import numpy as np

from tunery.measure.candidate_runner import Entrant
from tunery.measure.grid import Points, differing_axes, grid_points

# Rough times are a few percent off, so the neighbours of this many of the fastest are tried.
_LEADERS = 5


class Reserves:
    """Holds entrants back, and hands out those that differ in one parameter from one of the fastest."""

    def __init__(self, entrants: Sequence[Entrant]) -> None:
        """`entrants` are all of the job's, whether or not they will be held back."""
        self._entrants = entrants
        self.waiting: dict[Entrant, None] = {}
        """An ordered set."""

    @cached_property
    def _points(self) -> Points:
        return grid_points([entrant.candidate for entrant in self._entrants])

    def take_neighbours(self, launched: Iterable[Entrant], time_ms: Callable[[Entrant], float]) -> list[Entrant]:
        """Those of the fastest entrant that has any left."""
        if not self.waiting:
            return []
        for leader in nsmallest(_LEADERS, launched, key=time_ms):
            distances = differing_axes(self._points, self._points[self._entrants.index(leader)])
            neighbours = (self._entrants[index] for index in np.flatnonzero(distances == 1).tolist())
            if taken := [entrant for entrant in neighbours if entrant in self.waiting]:
                for entrant in taken:
                    del self.waiting[entrant]
                return taken
        return []

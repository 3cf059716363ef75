"""Choosing which candidates of a large space to try next."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunery.measure.grid import Points, differing_axes, grid_points
from tunery.measure.speed_model import SpeedModel
from tunery.providers import Candidate

Indices = NDArray[np.intp]


class _Move(NamedTuple):
    """One way to pick a candidate."""

    optimism: float
    """By how many standard deviations a candidate is assumed to beat its prediction. More explores further."""
    neighbours_only: bool = False
    """Whether to pick among those that differ in one parameter from one of the fastest."""


# The moves take turns. Caution refines the best region, optimism finds other regions, and trying neighbours finds a
# lone fast candidate that no model would predict.
_MOVES = (_Move(2), _Move(5), _Move(2), _Move(2, neighbours_only=True))
# Neighbours are those of the fastest candidate that has any left, among this many.
_LEADERS = 8
# Until this many results are in, candidates are only spread over the space.
_RESULTS_TO_START = 4
# Each solver is tried once at the start, or one with few candidates could be overlooked. With more solvers than this,
# that would take too much of a short search.
_SOLVERS_TO_OPEN = 32

# These bound the cost of a pick. A model serves for one round of picks. It sees a limited number of untried
# candidates and of results. Half of either are the nearest to the fastest, and the others are drawn at random.
_UNTRIED_PER_ROUND = 1536
_RESULTS_PER_ROUND = 160
# Rounds grow with the number of results, since the fastest then changes more rarely and a model costs more to build.
_FEWEST_PICKS_PER_ROUND = 32
_MOST_PICKS_PER_ROUND = 160
# Smaller than any difference in time or distance that matters.
_TIE_BREAKER = 1e-9


def _one_of_each_solver(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The first that is listed of each, or none if there is only one solver or there are very many."""
    by_solver: dict[str, Candidate] = {}
    for candidate in candidates:
        by_solver.setdefault(candidate.solver, candidate)
    return list(by_solver.values()) if 1 < len(by_solver) <= _SOLVERS_TO_OPEN else []


class _Round:
    """A model of a part of the space, which makes a limited number of picks. Candidates are named by their index."""

    def __init__(self, points: Points, untried: Indices, started: Sequence[int], picks: int) -> None:
        """`untried` are those that it may pick. Of equally good ones, it takes the earliest."""
        self.picks_left = min(picks, len(untried))
        self._indices = np.array([*started, *untried])
        self._place_of = {index: place for place, index in enumerate(self._indices.tolist())}
        self._points = np.asfortranarray(points[self._indices])
        self._model = SpeedModel(self._points, capacity=len(started) + self.picks_left)
        self._is_open = np.ones(len(self._indices), dtype=bool)
        self._gaps = np.full(len(self._indices), points.shape[1])
        """On how many axes each differs from the nearest that was started."""
        self._timed: list[tuple[float, int]] = []
        """The time and the place of each success."""
        for place in range(len(started)):
            self._start(place)

    def _start(self, place: int) -> None:
        self._model.start(place)
        self._is_open[place] = False
        self._gaps = np.minimum(self._gaps, differing_axes(self._points, self._points[place]))

    def tell(self, index: int, time_ms: float | None) -> None:
        place = self._place_of[index]
        self._model.finish(place, time_ms)
        if time_ms is not None:
            self._timed.append((time_ms, place))

    def pick_far_away(self) -> int:
        """By turns, one with new values on most axes, and the least predictable, which has extreme values."""
        scores = self._gaps if self.picks_left % 2 else self._model.uncertainty()
        return self._pick(scores, allowed=self._is_open)

    def pick_promising(self, move: _Move) -> int:
        allowed = self._open_neighbours() if move.neighbours_only else self._is_open
        return self._pick(self._model.promise(move.optimism), allowed)

    def _open_neighbours(self) -> NDArray[np.bool_]:
        """If the leaders have none left, all that are open."""
        for _, leader in sorted(self._timed)[:_LEADERS]:
            neighbours = self._is_open & (differing_axes(self._points, self._points[leader]) <= 1)
            if neighbours.any():
                return neighbours
        return self._is_open

    def _pick(self, scores: NDArray[np.number], allowed: NDArray[np.bool_]) -> int:
        place = int(np.argmax(np.where(allowed, scores, -np.inf)))
        self._start(place)
        self.picks_left -= 1
        return int(self._indices[place])


class Guide:
    """Hands out each candidate once, and learns from their times which of the rest are promising.

    Several may be handed out before their times are told. The same seed and the same calls give the same order.
    """

    def __init__(self, candidates: Sequence[Candidate], first: Iterable[Candidate], seed: int = 0) -> None:
        """The candidates in `first` are handed out before any that the guide picks."""
        self._candidates = list(candidates)
        self._index_of = {candidate: index for index, candidate in enumerate(candidates)}
        self._first = deque(self._indices([*first, *_one_of_each_solver(candidates)]))
        self._is_untried = np.ones(len(candidates), dtype=bool)
        self._pending: list[int] = []
        """Those that are handed out, and whose times are not yet told."""
        self._results: dict[int, float | None] = {}
        self._random = np.random.default_rng(seed)
        self._moves = cycle(_MOVES)
        self._points: Points | None = None
        self._round: _Round | None = None

    def ask(self) -> Candidate | None:
        """The next candidate to try, or None when none is left."""
        if not self._is_untried.any():
            return None
        index = self._next_of_first()
        if index is None:
            index = self._pick()
        self._is_untried[index] = False
        self._pending.append(index)
        return self._candidates[index]

    def tell(self, candidate: Candidate, time_ms: float | None) -> None:
        """Learn a candidate's time. None is a failure.

        It may come from another device, and need not be among this guide's candidates. It is never handed out later.
        """
        if time_ms is not None and not 0 < time_ms < math.inf:
            time_ms = None
        if candidate not in self._index_of:
            self._add_foreign(candidate)
        index = self._index_of[candidate]
        self._results[index] = time_ms
        if index not in self._pending:
            self.exclude([candidate])
            return
        self._pending.remove(index)
        if self._round is not None:
            self._round.tell(index, time_ms)

    def untried(self) -> list[Candidate]:
        """Those that may still be handed out, in the order in which they were given."""
        return [self._candidates[index] for index in np.flatnonzero(self._is_untried)]

    def exclude(self, candidates: Iterable[Candidate]) -> None:
        """Never hand these out."""
        indices = [index for index in self._indices(candidates) if index < len(self._is_untried)]
        self._is_untried[indices] = False
        self._round = None

    def _indices(self, candidates: Iterable[Candidate]) -> list[int]:
        return [self._index_of[candidate] for candidate in candidates if candidate in self._index_of]

    def _add_foreign(self, candidate: Candidate) -> None:
        """It gets a point, to be learnt from, but no place in `_is_untried`."""
        self._index_of[candidate] = len(self._candidates)
        self._candidates.append(candidate)
        self._points = None  # it may bring new values, and so change the ranks of others

    def _next_of_first(self) -> int | None:
        while self._first:
            index = self._first.popleft()
            if self._is_untried[index]:
                return index
        return None

    def _pick(self) -> int:
        if self._points is None:
            self._points = grid_points(self._candidates)
        if self._points.shape[1] == 0:  # without an axis there is nothing to learn
            return int(np.argmax(self._is_untried))
        if self._round is None or self._round.picks_left == 0:
            self._round = self._new_round(self._points)
        if len(self._results) < _RESULTS_TO_START:
            return self._round.pick_far_away()
        return self._round.pick_promising(next(self._moves))

    def _new_round(self, points: Points) -> _Round:
        finished = np.array(list(self._results), dtype=np.intp)
        times_ms = np.array([time_ms or math.inf for time_ms in self._results.values()])
        remembered = self._sample(finished, times_ms, _RESULTS_PER_ROUND).tolist()

        untried = np.flatnonzero(self._is_untried)
        if np.isfinite(times_ms).any():
            fastest = finished[np.argmin(times_ms)]
            distances = differing_axes(points, points[fastest])[untried]
        else:
            distances = np.zeros(len(untried), dtype=np.int32)
        offered = self._sample(untried, distances, _UNTRIED_PER_ROUND)

        picks = int(np.clip(len(self._results), _FEWEST_PICKS_PER_ROUND, _MOST_PICKS_PER_ROUND))
        new_round = _Round(points, offered, started=[*remembered, *self._pending], picks=picks)
        for index in remembered:
            new_round.tell(index, self._results[index])
        return new_round

    def _sample(self, indices: Indices, costs: NDArray[np.number], count: int) -> Indices:
        """At most `count` of the indices, shuffled. Half are those of the lowest cost, and the others are random."""
        if len(indices) <= count:
            return self._random.permutation(indices)
        half = count // 2
        tie_breakers = _TIE_BREAKER * self._random.random(len(indices))
        by_cost = np.argpartition(costs + tie_breakers, half)
        others = self._random.choice(by_cost[half:], count - half, replace=False)
        return self._random.permutation(indices[np.concatenate([by_cost[:half], others])])

"""Choosing which candidates of a large space to try next, with Optuna's TPE sampler."""

import logging
import math
import re
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from uuid import uuid4

import numpy as np
import optuna
from numpy.typing import NDArray

from tunery.providers import Candidate

# The sampler proposes at random until it has been told this many times.
_RANDOM_TRIALS = 16
# Asking takes longer with every trial that the sampler has seen, and a GPU tries many a second.
_PICKS_PER_ASK = 3
# A comma or a semicolon with any spaces round it, or spaces alone.
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")


def _axis_order(word: str) -> tuple[int, str, float, str]:
    """A sort key that puts `8` before `16` and `M=8` before `M=16`. Other words follow, in alphabetical order."""
    name, _, value = word.rpartition("=")
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        return 1, "", 0.0, word
    return 0, name, number, word


def grid_points(candidates: Sequence[Candidate]) -> NDArray[np.int64]:
    """A row of coordinates for each candidate, such that similar candidates lie close together.

    The solver's name is one axis, and so is each word of the parameters, by its position. A coordinate is the word's
    rank among the words of its axis. An axis on which all candidates agree is left out, so there may be none.
    """
    rows = [[candidate.solver, *_SEPARATOR.split(candidate.params.strip())] for candidate in candidates]
    axes = []
    for column in zip_longest(*rows, fillvalue=""):
        words = sorted(set(column), key=_axis_order)
        if len(words) > 1:
            rank_of = {word: rank for rank, word in enumerate(words)}
            axes.append([rank_of[word] for word in column])
    return np.array(axes, dtype=np.int64).reshape(len(axes), len(candidates)).T


def _quiet_study(seed: int) -> optuna.Study:
    """A study that Optuna does not announce on stderr. How it logs the caller's studies is left alone."""
    name = f"tunery-{uuid4().hex}"

    def is_about_another_study(record: logging.LogRecord) -> bool:
        return name not in record.getMessage()

    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
    logger = logging.getLogger(optuna.storages.InMemoryStorage.__module__)
    logger.addFilter(is_about_another_study)
    try:
        return optuna.create_study(study_name=name, sampler=sampler)
    finally:
        logger.removeFilter(is_about_another_study)


class Guide:
    """Hands out each candidate once, and learns from their times which of the rest are promising.

    The candidates are only some points of their grid, because a provider lists only those that meet its constraints.
    So the sampler proposes any point of the grid, and the nearest untried candidates are taken.
    """

    def __init__(self, candidates: Sequence[Candidate], first: Iterable[Candidate], seed: int = 0) -> None:
        """The candidates in `first` are handed out before any that the sampler picks."""
        self._candidates = candidates
        self._index_of = {candidate: index for index, candidate in enumerate(candidates)}
        self._points = grid_points(candidates)
        self._axis_lengths = self._points.max(axis=0, initial=0)
        self._space: dict[str, optuna.distributions.BaseDistribution] = {
            str(axis): optuna.distributions.IntDistribution(0, int(length))
            for axis, length in enumerate(self._axis_lengths)
        }
        self._study = _quiet_study(seed)
        self._slowest_ms = 0.0
        self._unpicked = np.ones(len(candidates), dtype=bool)
        self._picked: deque[int] = deque()
        """The indices of the candidates to hand out next."""
        self._pick([self._index_of[candidate] for candidate in dict.fromkeys(first) if candidate in self._index_of])

    def _pick(self, indices: list[int]) -> None:
        self._picked.extend(indices)
        self._unpicked[indices] = False

    def ask(self) -> Candidate | None:
        """The next candidate to try, or None when all have been handed out."""
        if not self._picked and self._unpicked.any():
            self._pick(self._most_promising())
        if not self._picked:
            return None
        return self._candidates[self._picked.popleft()]

    def _most_promising(self) -> list[int]:
        """The unpicked candidates nearest to a new proposal. Without an axis all are as near, and keep their order."""
        trial = self._study.ask(self._space)
        proposal = np.array([trial.params[axis] for axis in self._space])
        # The proposal itself is never run. The sampler learns from the candidates that are, through `tell`.
        self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
        unpicked = np.flatnonzero(self._unpicked)
        offsets = np.abs(self._points[unpicked] - proposal) / self._axis_lengths
        nearest_first = unpicked[np.argsort(offsets.sum(axis=1), kind="stable")]
        return [int(index) for index in nearest_first[:_PICKS_PER_ASK]]

    def tell(self, candidate: Candidate, time_ms: float | None) -> None:
        """Learn a candidate's time. None is a failure, which counts as slower than all so far."""
        if time_ms is not None:
            self._slowest_ms = max(self._slowest_ms, time_ms)
            value = time_ms
        elif self._slowest_ms > 0:
            value = 2 * self._slowest_ms
        else:
            value = math.inf
        point = self._points[self._index_of[candidate]].tolist()
        coordinates = dict(zip(self._space, point, strict=True))
        self._study.add_trial(optuna.trial.create_trial(params=coordinates, distributions=self._space, value=value))

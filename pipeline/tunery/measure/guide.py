"""Choosing which candidates of a large space to try next, with Optuna's TPE."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import optuna

from tunery.providers import Candidate

_RANDOM_TRIALS = 16
# Asking takes longer with every trial that the sampler has seen, and a GPU tries many a second.
_PICKS_PER_ASK = 3


def _order(word: str) -> tuple[float, str]:
    try:
        return float(word), ""
    except ValueError:
        return math.inf, word


class Guide:
    """The space is a list, with constraints already applied. Each comma-separated word is an axis.

    The sampler proposes a point of the whole grid, and the nearest candidates that are still untried are taken.
    """

    def __init__(self, candidates: Sequence[Candidate], first: Iterable[Candidate], seed: int = 0) -> None:
        self._candidates, self._number = candidates, {candidate: i for i, candidate in enumerate(candidates)}
        words = [[candidate.solver, *candidate.params.split(",")] for candidate in candidates]
        columns = [[own[axis] if axis < len(own) else "" for own in words] for axis in range(max(map(len, words)))]
        ranks = [{word: rank for rank, word in enumerate(sorted(set(column), key=_order))} for column in columns]
        axes = [[rank[word] for word in column] for rank, column in zip(ranks, columns, strict=True) if len(rank) > 1]
        self._points = np.array(axes).T
        self._tops = self._points.max(axis=0)
        self._space: dict[str, optuna.distributions.BaseDistribution] = {
            str(axis): optuna.distributions.IntDistribution(0, int(top)) for axis, top in enumerate(self._tops)
        }
        self._untried = np.ones(len(candidates), dtype=bool)
        self._queue = [self._number[candidate] for candidate in dict.fromkeys(first) if candidate in self._number]
        self._untried[self._queue] = False
        self._worst = 0.0
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        )

    def ask(self) -> Candidate | None:
        """None when all have been handed out."""
        if not self._queue and self._untried.any():
            trial = self._study.ask(self._space)
            proposal = np.array([trial.params[axis] for axis in self._space])
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)  # what is really tried is told instead
            untried = np.flatnonzero(self._untried)
            distances = (np.abs(self._points[untried] - proposal) / self._tops).sum(axis=1)
            self._queue = untried[np.argsort(distances, kind="stable")[:_PICKS_PER_ASK]].tolist()
            self._untried[self._queue] = False
        return self._candidates[self._queue.pop(0)] if self._queue else None

    def tell(self, candidate: Candidate, time_ms: float | None) -> None:
        """A failure counts as slower than all so far."""
        self._worst = max(self._worst, time_ms or 0)
        point = dict(zip(self._space, self._points[self._number[candidate]].tolist(), strict=True))
        value = time_ms or 2 * self._worst or math.inf
        self._study.add_trial(optuna.trial.create_trial(params=point, distributions=self._space, value=value))

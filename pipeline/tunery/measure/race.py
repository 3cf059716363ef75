"""Finding the fastest of several candidates with few samples. It is handed a clock, and needs no device.

Heats drop clear losers. Those left, and the default, then run a final on fresh samples, so that a
recorded time is not the lucky one that got a candidate there. In every round each runner takes one
sample, in shuffled order, so that drift hits all alike; comparisons are between samples of one round.
"""

import math
import random
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from tunery.options.measuring import RaceRules

Entrant = TypeVar("Entrant", bound=Hashable)

# The median's standard error for normal noise, in units of MAD / sqrt(n).
_MEDIAN_ERROR = 1.253 * 1.483
_USUAL_RULES = RaceRules()


@dataclass(frozen=True)
class Standing(Generic[Entrant]):
    entrant: Entrant
    samples_ms: tuple[float, ...]
    """A finalist's are those of the final alone."""
    finalist: bool
    tied: bool
    """It cannot be told from the winner; or it is the winner, and another cannot."""

    @property
    def time_ms(self) -> float:
        return float(np.median(self.samples_ms))


def _lag(samples: Sequence[float], leader: Sequence[float]) -> tuple[float, float]:
    """How much slower than the leader, as a log ratio, and the standard error of that."""
    ratios = np.log(np.divide(samples, leader))
    lag = float(np.median(ratios))
    return lag, _MEDIAN_ERROR * float(np.median(np.abs(ratios - lag))) / math.sqrt(len(ratios))


class _Stage(Generic[Entrant]):
    def __init__(self, runners: Sequence[Entrant], clock: Callable[[Entrant], float | None], seed: int) -> None:
        self.running = list(runners)
        self.samples: dict[Entrant, list[float]] = {runner: [] for runner in runners}
        self.rounds, self.spent_ms = 0, 0.0
        self._clock, self._random = clock, random.Random(seed)

    def run_round(self) -> None:
        for runner in self._random.sample(self.running, len(self.running)):
            sample = self._clock(runner)
            if sample is None:
                self.running.remove(runner)
                del self.samples[runner]
            else:
                self.samples[runner].append(sample)
                self.spent_ms += sample
        self.rounds += 1
        # Noise only ever adds time, so of two samples the lower is the better guess.
        self.running.sort(key=lambda runner: sorted(self.samples[runner])[(self.rounds - 1) // 2])

    def lag(self, runner: Entrant, behind: Entrant) -> tuple[float, float]:
        rounds = min(len(self.samples[runner]), len(self.samples[behind]))
        return _lag(self.samples[runner][:rounds], self.samples[behind][:rounds])


def _heats(stage: _Stage[Entrant], rules: RaceRules) -> None:
    while stage.rounds < rules.first_heats or (
        len(stage.running) > 1 and stage.rounds < rules.max_heats and stage.spent_ms < rules.stage_ms
    ):
        stage.run_round()
        if stage.rounds < rules.first_heats or not stage.running:
            continue
        leader = stage.running[0]
        leader_ms = sorted(stage.samples[leader])[stage.rounds // 2]
        margin = rules.min_gain + rules.clear_loss / stage.rounds
        # Even a runner's best sample loses, or its typical one does beyond doubt.
        stage.running = [r for r in stage.running if min(stage.samples[r]) <= leader_ms * (1 + margin)]
        if stage.rounds >= rules.min_final_rounds:
            lags = {runner: stage.lag(runner, leader) for runner in stage.running}
            stage.running = [r for r, (lag, error) in lags.items() if lag - rules.sigmas * error <= margin / 2]


def _final(stage: _Stage[Entrant], rules: RaceRules) -> None:
    while stage.rounds < rules.min_final_rounds or (
        len(stage.running) > 1 and stage.rounds < rules.max_final_rounds and stage.spent_ms < rules.stage_ms
    ):
        stage.run_round()
        if stage.rounds >= rules.min_final_rounds and stage.running:
            margin = rules.clear_loss / stage.rounds / 2
            lags = {runner: stage.lag(runner, stage.running[0]) for runner in stage.running}
            stage.running = [r for r, (lag, error) in lags.items() if lag - rules.sigmas * error <= margin]


class Screen(Generic[Entrant]):
    """A first look at each of many entrants, one after another. It drops only those that no drift could excuse."""

    def __init__(self, clock: Callable[[Entrant], float | None], rules: RaceRules) -> None:
        self._clock, self._rules = clock, rules
        self.samples_ms: dict[Entrant, tuple[float, ...]] = {}

    def add(self, entrant: Entrant) -> float | None:
        """Its best sample, or None if it fails."""
        samples = []
        for _ in range(self._rules.first_heats):
            if (sample := self._clock(entrant)) is None:
                return None
            samples.append(sample)
        self.samples_ms[entrant] = tuple(samples)
        return min(samples)

    def best_ms(self, entrant: Entrant) -> float | None:
        return min(self.samples_ms.get(entrant, ()), default=None)

    def contenders(self, entrants: Sequence[Entrant]) -> list[Entrant]:
        """Those that are near the best, and those that have not been seen."""
        limit = (1 + self._rules.screen_loss) * min(filter(None, map(self.best_ms, entrants)), default=0)
        return [entrant for entrant in entrants if (self.best_ms(entrant) or 0) <= limit]


def race(
    entrants: Sequence[Entrant],
    clock: Callable[[Entrant], float | None],
    *,
    favourites: Sequence[Entrant] = (),
    rules: RaceRules = _USUAL_RULES,
    seed: int = 0,
) -> list[Standing[Entrant]]:
    """The entrants from first to last. `clock` gives one sample, or None for an entrant that has failed.

    Favourites, such as the default, always run in the final. The first that is not really beaten wins.
    """
    heats = _Stage(entrants, clock, seed)
    if len(entrants) > 1:
        _heats(heats, rules)

    def by_time(stage: _Stage[Entrant]) -> list[Entrant]:
        return sorted(stage.samples, key=lambda runner: float(np.median(stage.samples[runner] or [0])))

    favourites = [runner for runner in favourites if runner in heats.samples]
    finalists = list(dict.fromkeys([*heats.running[: rules.max_finalists], *favourites]))
    final = _Stage(finalists, clock, seed + 1)
    _final(final, rules)
    others = [runner for runner in by_time(heats) if runner not in finalists]
    if len(final.samples) < len(finalists) and others:  # a finalist failed, and may have hidden a better one
        return race([*final.samples, *others], clock, favourites=favourites, rules=rules, seed=seed + 2)
    if not final.samples:
        return []

    order = by_time(final)
    lags = {runner: final.lag(runner, order[0]) for runner in order}
    tied = [r for r, (lag, error) in lags.items() if lag <= max(math.log1p(rules.min_gain), rules.sigmas * error)]
    winner = next((runner for runner in favourites if runner in tied), order[0])
    standings = [
        *(Standing(r, tuple(final.samples[r]), True, r in tied and len(tied) > 1) for r in order),
        *(Standing(r, tuple(heats.samples[r]), False, False) for r in others),
    ]
    return sorted(standings, key=lambda standing: (standing.entrant != winner, standing.time_ms))

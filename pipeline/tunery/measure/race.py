"""Finding the fastest of several entrants with few samples. It is handed a clock, and needs no device.

A race has two stages. The heats drop clear losers. Those left, and the default, then run a final on fresh samples, so
that a recorded time is not the lucky one that got an entrant there. In every round each entrant takes one sample, in
shuffled order, so that drift hits all alike. Samples are compared with those of the same round.
"""

import math
import random
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from statistics import median, median_high, median_low
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tunery.options.measuring import RaceRules

EntrantT = TypeVar("EntrantT", bound=Hashable)
Clock = Callable[[EntrantT], float | None]
"""Takes one sample of an entrant, in milliseconds. None means that the entrant has failed."""
RoundClock = Callable[[Sequence[EntrantT]], Sequence[float | None]]
"""The same for several entrants in turn."""

# For normal noise, the standard deviation is 1.483 median absolute deviations (MAD), and a median's standard error is
# 1.253 times a mean's. So this is the median's standard error in units of MAD / sqrt(n).
_MEDIAN_ERROR = 1.253 * 1.483
_USUAL_RULES = RaceRules()


@dataclass(frozen=True)
class Standing(Generic[EntrantT]):
    """How one entrant did in a race."""

    entrant: EntrantT
    samples_ms: tuple[float, ...]
    """A finalist's are those of the final alone."""
    finalist: bool
    tied: bool
    """It cannot be told from the winner; or it is the winner, and another cannot."""

    @property
    def time_ms(self) -> float:
        return median(self.samples_ms)


class _Lag(NamedTuple):
    """How much slower one entrant is than another."""

    log_ratio: float
    standard_error: float


class _Stage(Generic[EntrantT]):
    """The heats or the final: rounds of samples."""

    def __init__(self, entrants: Sequence[EntrantT], clock: RoundClock[EntrantT], rules: RaceRules, seed: int) -> None:
        self._clock = clock
        self._rules = rules
        self._random = random.Random(seed)
        self._spent_ms = 0.0
        self.rounds = 0
        self.running = list(entrants)
        """Those that have neither failed nor been dropped. After a round, the leader is first."""
        self.samples_ms: dict[EntrantT, list[float]] = {entrant: [] for entrant in entrants}
        """Of all that have not failed."""

    def needs_round(self, min_rounds: int, max_rounds: int) -> bool:
        if self.rounds < min_rounds:
            return True
        if len(self.running) <= 1 or self.rounds >= max_rounds or self._spent_ms >= self._rules.stage_ms:
            return False
        return not self._is_precise_enough()

    def _is_precise_enough(self) -> bool:
        """Whether every lag is known so well that more samples could change it only by less than a tie."""
        if self.rounds < max(2, self._rules.min_final_rounds):
            return False
        log_samples = np.log([self.samples_ms[entrant] for entrant in self.running])
        # Not a robust measure, on purpose: one outlier among few samples is a reason to go on.
        deviations = np.std(log_samples - log_samples[0], axis=1, ddof=1)
        return bool(self._rules.sigmas * deviations.max() / math.sqrt(self.rounds) <= self._rules.min_gain)

    def run_round(self) -> None:
        shuffled = self._random.sample(self.running, len(self.running))
        samples_ms = self._clock(shuffled) if shuffled else []
        for entrant, sample_ms in zip(shuffled, samples_ms, strict=True):
            if sample_ms is None:
                self.running.remove(entrant)
                del self.samples_ms[entrant]
            else:
                self.samples_ms[entrant].append(sample_ms)
                self._spent_ms += sample_ms
        self.rounds += 1
        # Noise only ever adds time, so of the two middle samples the lower is the better guess.
        self.running.sort(key=lambda entrant: median_low(self.samples_ms[entrant]))

    def lag(self, entrant: EntrantT, behind: EntrantT) -> _Lag:
        """The median over the rounds that both have run."""
        pairs = zip(self.samples_ms[entrant], self.samples_ms[behind], strict=False)
        log_ratios = [math.log(own_ms / other_ms) for own_ms, other_ms in pairs]
        typical = median(log_ratios)
        deviation = median(abs(log_ratio - typical) for log_ratio in log_ratios)
        return _Lag(typical, _MEDIAN_ERROR * deviation / math.sqrt(len(log_ratios)))

    def drop_if_best_sample_loses(self, leader: EntrantT, margin: float) -> None:
        """Drop those of which even the best sample is behind the leader's typical one by more than the margin."""
        limit_ms = median_high(self.samples_ms[leader]) * (1 + margin)
        self.running = [entrant for entrant in self.running if min(self.samples_ms[entrant]) <= limit_ms]

    def drop_if_surely_behind(self, leader: EntrantT, margin: float) -> None:
        """Drop those that lag by more than the margin, even if the noise has been against them."""
        kept = []
        for entrant in self.running:
            lag = self.lag(entrant, behind=leader)
            if lag.log_ratio - self._rules.sigmas * lag.standard_error <= margin:
                kept.append(entrant)
        self.running = kept

    def is_tied(self, entrant: EntrantT, fastest: EntrantT) -> bool:
        """Whether the entrant's lag is too small to matter, or too small to tell from noise."""
        lag = self.lag(entrant, behind=fastest)
        return lag.log_ratio <= max(math.log1p(self._rules.min_gain), self._rules.sigmas * lag.standard_error)

    def by_time(self) -> list[EntrantT]:
        """All that have not failed, the fastest first."""
        if self.rounds == 0:
            return list(self.samples_ms)
        return sorted(self.samples_ms, key=lambda entrant: median(self.samples_ms[entrant]))


def _run_heats(
    entrants: Sequence[EntrantT], clock: RoundClock[EntrantT], rules: RaceRules, seed: int
) -> _Stage[EntrantT]:
    heats = _Stage(entrants, clock, rules, seed)
    if len(entrants) <= 1:
        return heats
    while heats.needs_round(rules.first_heats, rules.max_heats):
        heats.run_round()
        if heats.rounds < rules.first_heats or not heats.running:
            continue
        leader = heats.running[0]
        margin = rules.min_gain + rules.clear_loss / heats.rounds
        heats.drop_if_best_sample_loses(leader, margin)
        if heats.rounds >= rules.min_final_rounds:  # there are now enough samples to estimate the noise
            heats.drop_if_surely_behind(leader, margin / 2)
    return heats


def _run_final(
    entrants: Sequence[EntrantT], clock: RoundClock[EntrantT], rules: RaceRules, seed: int
) -> _Stage[EntrantT]:
    final = _Stage(entrants, clock, rules, seed)
    while final.needs_round(rules.min_final_rounds, rules.max_final_rounds):
        final.run_round()
        if final.rounds >= rules.min_final_rounds and final.running:
            margin = rules.clear_loss / final.rounds
            final.drop_if_surely_behind(final.running[0], margin / 2)
    return final


def race(
    entrants: Sequence[EntrantT],
    clock: Clock[EntrantT],
    *,
    favourites: Sequence[EntrantT] = (),
    rules: RaceRules = _USUAL_RULES,
    seed: int = 0,
) -> list[Standing[EntrantT]]:
    """The winner, and then the others by time. An entrant that fails is left out.

    Favourites, such as the default, always run in the final. The first of them that ties with the fastest wins.
    """
    return race_in_rounds(entrants, lambda some: list(map(clock, some)), favourites=favourites, rules=rules, seed=seed)


def race_in_rounds(
    entrants: Sequence[EntrantT],
    clock: RoundClock[EntrantT],
    *,
    favourites: Sequence[EntrantT] = (),
    rules: RaceRules = _USUAL_RULES,
    seed: int = 0,
) -> list[Standing[EntrantT]]:
    """`race`, with a clock that takes a whole round's samples at once."""
    heats = _run_heats(entrants, clock, rules, seed)
    favourites = [entrant for entrant in favourites if entrant in heats.samples_ms]
    finalists = list(dict.fromkeys([*heats.running[: rules.max_finalists], *favourites]))
    final = _run_final(finalists, clock, rules, seed + 1)

    eliminated = [entrant for entrant in heats.by_time() if entrant not in finalists]
    a_finalist_failed = len(final.samples_ms) < len(finalists)
    if a_finalist_failed and eliminated:  # the one that failed may have knocked out the best of the rest
        others = [*final.samples_ms, *eliminated]
        return race_in_rounds(others, clock, favourites=favourites, rules=rules, seed=seed + 2)

    finishers = final.by_time()
    if not finishers:
        return []
    fastest = finishers[0]
    tied = [entrant for entrant in finishers if final.is_tied(entrant, fastest)]  # the fastest is among them
    tied_favourites = [entrant for entrant in favourites if entrant in tied]
    winner = tied_favourites[0] if tied_favourites else fastest

    standings = []
    for entrant in finishers:
        is_tied = len(tied) > 1 and entrant in tied
        standings.append(Standing(entrant, tuple(final.samples_ms[entrant]), finalist=True, tied=is_tied))
    for entrant in eliminated:
        standings.append(Standing(entrant, tuple(heats.samples_ms[entrant]), finalist=False, tied=False))
    return sorted(standings, key=lambda standing: (standing.entrant != winner, standing.time_ms))


class Screen(Generic[EntrantT]):
    """A first look at each of many entrants, which keeps clear losers out of the race.

    They are sampled one after another and not in rounds, so only a loss that no drift could explain counts.
    """

    def __init__(self, clock: Clock[EntrantT], loss: float) -> None:
        """An entrant contends unless it is slower than the best by more than the share `loss`."""
        self._clock = clock
        self.loss = loss
        self.samples_ms: dict[EntrantT, tuple[float, ...]] = {}

    def add(self, entrant: EntrantT) -> bool:
        """Take one more sample of an entrant. Returns False if it fails."""
        sample_ms = self._clock(entrant)
        if sample_ms is None:
            return False
        self.record(entrant, sample_ms)
        return True

    def record(self, entrant: EntrantT, sample_ms: float) -> None:
        self.samples_ms[entrant] = (*self.samples_ms.get(entrant, ()), sample_ms)

    def best_ms(self, entrant: EntrantT) -> float | None:
        """None if the entrant has not been screened."""
        return min(self.samples_ms.get(entrant, ()), default=None)

    def contenders(self, entrants: Sequence[EntrantT]) -> list[EntrantT]:
        """Those of the entrants that are near the best of them, and those that have not been screened."""
        best_ms = {entrant: min(self.samples_ms[entrant]) for entrant in entrants if entrant in self.samples_ms}
        limit_ms = (1 + self.loss) * min(best_ms.values(), default=0)
        return [entrant for entrant in entrants if entrant not in best_ms or best_ms[entrant] <= limit_ms]

"""The race beside 30 fixed samples of every candidate, on a seeded simulated clock. No time here is a measurement.

    python benchmarks/racing.py

Each race has 100 candidates, spread log-evenly over a factor of 8. The clock has 2% noise, outliers of up to 3x in
2% of the samples, and a drift that wanders by about 3%.
"""

import math
import random
from statistics import mean, median, quantiles

from tunery.measure.race import race

RACES = 500
CANDIDATES = 100
FIXED_SAMPLES = 30


class Clock:
    """Gives noisy samples of the candidates' true times, and adds up the device time that they would take."""

    def __init__(self, times_ms, seed):
        self.times_ms = times_ms
        self.random = random.Random(seed)
        self.drift = 0.0
        self.spent_ms = 0.0

    def __call__(self, candidate):
        self.drift = 0.998 * self.drift + self.random.gauss(0, 0.002)
        outlier = self.random.uniform(1, 3) if self.random.random() < 0.02 else 1
        noise = self.random.gauss(0, 0.02)
        sample_ms = self.times_ms[candidate] * outlier * math.exp(self.drift + noise)
        self.spent_ms += sample_ms
        return sample_ms


def raced(clock):
    return race(range(CANDIDATES), clock)[0].entrant


def fixed(clock):
    """All samples of one candidate, and then all of the next."""

    def median_ms(candidate):
        return median(clock(candidate) for _ in range(FIXED_SAMPLES))

    return min(range(CANDIDATES), key=median_ms)


def fixed_interleaved(clock):
    """The same number of samples, taken in rounds."""
    samples_ms = [[] for _ in range(CANDIDATES)]
    for _ in range(FIXED_SAMPLES):
        for candidate in range(CANDIDATES):
            samples_ms[candidate].append(clock(candidate))
    return min(range(CANDIDATES), key=lambda candidate: median(samples_ms[candidate]))


def main():
    spent_ms = {}
    for pick_winner in (fixed, fixed_interleaved, raced):
        losses = []
        spent_ms[pick_winner] = 0.0
        for seed in range(RACES):
            generator = random.Random(seed)
            times_ms = [8 ** generator.random() for _ in range(CANDIDATES)]
            clock = Clock(times_ms, seed + RACES)
            winner = pick_winner(clock)
            losses.append(times_ms[winner] / min(times_ms) - 1)
            spent_ms[pick_winner] += clock.spent_ms
        relative_time = spent_ms[pick_winner] / spent_ms[fixed]
        print(
            f"{pick_winner.__name__:18} device time {relative_time:.3f}x; the winner is behind the best by "
            f"{mean(losses):.3%} on average, {quantiles(losses, n=100)[98]:.2%} at the 99th percentile"
        )


if __name__ == "__main__":
    main()

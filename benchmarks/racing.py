"""The race beside 30 fixed samples of every candidate, on a seeded simulated clock. No time here is a measurement.

    python benchmarks/racing.py

Each race has 100 candidates, spread log-evenly over a factor of 8. The clock has 2% noise, outliers of up to 3x in
2% of the samples, and a drift that wanders by about 3%.
"""

import math
import random
from statistics import mean, median, quantiles

from tunery.measure.race import race

RACES, CANDIDATES, FIXED_SAMPLES = 500, 100, 30


class Clock:
    def __init__(self, times, seed):
        self.times, self.random, self.drift, self.spent_ms = times, random.Random(seed), 0.0, 0.0

    def __call__(self, candidate):
        self.drift = 0.998 * self.drift + self.random.gauss(0, 0.002)
        outlier = self.random.uniform(1, 3) if self.random.random() < 0.02 else 1
        sample = self.times[candidate] * outlier * math.exp(self.drift + self.random.gauss(0, 0.02))
        self.spent_ms += sample
        return sample


def raced(clock):
    return race(range(CANDIDATES), clock)[0].entrant


def fixed(clock):
    return min(range(CANDIDATES), key=lambda candidate: median(clock(candidate) for _ in range(FIXED_SAMPLES)))


def fixed_interleaved(clock):
    rounds = [list(map(clock, range(CANDIDATES))) for _ in range(FIXED_SAMPLES)]
    return min(range(CANDIDATES), key=lambda candidate: median(samples[candidate] for samples in rounds))


def main():
    spent = {}
    for method in (fixed, fixed_interleaved, raced):
        losses, spent[method] = [], 0.0
        for seed in range(RACES):
            generator = random.Random(seed)
            clock = Clock([8 ** generator.random() for _ in range(CANDIDATES)], seed + RACES)
            losses.append(clock.times[method(clock)] / min(clock.times) - 1)
            spent[method] += clock.spent_ms
        print(
            f"{method.__name__:18} device time {spent[method] / spent[fixed]:.3f}x; the winner is behind the best by "
            f"{mean(losses):.3%} on average, {quantiles(losses, n=100)[98]:.2%} at the 99th percentile"
        )


if __name__ == "__main__":
    main()

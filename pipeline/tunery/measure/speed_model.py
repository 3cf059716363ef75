"""Predicting the speed of untried candidates from those that were tried, with a Gaussian process.

The process has fixed settings, so nothing is fitted and each try adds only one row to its matrices. Products use
`einsum` and not `@`, which would wake the threads of a BLAS library while the compilers need every core.
"""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from tunery.measure.grid import Points

Values = NDArray[np.float64]

# How much each kind of difference makes two points unalike. They were chosen with benchmarks/replay_search.py.
# Values that lie far apart on their axis.
_DISTANCE_WEIGHT = 3.5
# Values that differ at all. Speed is often not smooth in a parameter, and some parameters have no order.
_MISMATCH_WEIGHT = 0.25
# Products of two parameters, such as the threads of a block or the size of a tile, often matter more than either.
# Most parameters double from one value to the next, so the sum of two ranks stands for their product.
_PRODUCT_WEIGHT = 0.6
# Only the longest axes are paired, because the number of pairs grows with the square of theirs.
_PAIRED_AXES = 8
# An axis with fewer values is a switch, and no size.
_VALUES_OF_A_SIZE = 3

# Variances, relative to that of the speeds. All points share an unknown level.
_LEVEL_VARIANCE = 1.0
# What similar points do not explain: the noise of a timing, and each candidate's own quirks.
_NOISE_VARIANCE = 0.01

# A failure says something only about points that are very near. This power of the similarity narrows it to those.
_FAILURE_SHARPNESS = 4
# Each point starts with this much evidence of success, where one try at the point itself gives 1.
_TRUST = 0.5


class _Similarity:
    """How alike the speeds of two points are expected to be, from 1 for the same point down to 0."""

    def __init__(self, points: Points) -> None:
        axes = points.T.astype(np.float64, order="C")
        value_counts = axes.max(axis=1) + 1
        self._positions = axes / value_counts[:, np.newaxis]

        longest_first = np.argsort(-value_counts, kind="stable")[:_PAIRED_AXES]
        sizes = [axis for axis in longest_first if value_counts[axis] >= _VALUES_OF_A_SIZE]
        pairs = [list(pair) for pair in combinations(sizes, 2)]
        products = [axes[pair].sum(axis=0) / (value_counts[pair].sum() - 1) for pair in pairs]
        self._products = np.array(products).reshape(len(pairs), len(points))

    def to(self, index: int) -> Values:
        """That of every point to the point with this index."""
        offsets = self._positions - self._positions[:, [index]]
        unlikeness: Values = _DISTANCE_WEIGHT * np.mean(offsets**2, axis=0)
        unlikeness += _MISMATCH_WEIGHT * np.mean(offsets != 0, axis=0)
        if len(self._products):
            product_offsets = self._products - self._products[:, [index]]
            unlikeness += _PRODUCT_WEIGHT * np.mean(np.abs(product_offsets), axis=0)
        return np.exp(-unlikeness)


class _GaussianProcess:
    """A Gaussian process on a fixed set of points, which are observed one by one.

    If `L` is the Cholesky factor of the observed points' covariance, it keeps the inverse of `L`, and that inverse
    times the covariance between the observed points and all points. An observation adds a row to each.
    """

    def __init__(self, point_count: int, capacity: int) -> None:
        self.variances = np.full(point_count, 1 + _LEVEL_VARIANCE)
        """What is still unknown about each point. It depends on where was observed, and not on the values."""
        self._inverse_factor = np.zeros((capacity, capacity))
        self._projections = np.zeros((capacity, point_count))
        self._count = 0

    def observe(self, index: int, similarities: Values) -> None:
        row = self._count
        overlap = self._projections[:row, index]
        explained = np.einsum("i,ij->j", overlap, self._projections[:row])
        deviation = np.sqrt(self.variances[index] + _NOISE_VARIANCE)
        self._projections[row] = (similarities + _LEVEL_VARIANCE - explained) / deviation
        self._inverse_factor[row] = -np.einsum("i,ij->j", overlap, self._inverse_factor[:row]) / deviation
        self._inverse_factor[row, row] = 1 / deviation
        self.variances -= self._projections[row] ** 2
        self._count += 1

    def predict(self, values: Values) -> tuple[Values, float]:
        """From the observed values in their order, each point's expected value, and the scale of the deviations."""
        count = self._count
        level = values.mean()
        surprises = np.einsum("ij,j->i", self._inverse_factor[:count, :count], values - level)
        expected = level + np.einsum("i,ij->j", surprises, self._projections[:count])
        return expected, float(np.sqrt(np.mean(surprises**2)))


class SpeedModel:
    """Says how promising each of a few thousand points is. Points are named by their index.

    It models speed and not time, so that all very slow candidates look alike and the fast ones stand apart.
    """

    def __init__(self, points: Points, capacity: int) -> None:
        """At most `capacity` points may be started."""
        self._similarity = _Similarity(points)
        self._started = _GaussianProcess(len(points), capacity)
        self._timed = _GaussianProcess(len(points), capacity)
        self._times_ms: list[float] = []
        self._pending: dict[int, Values] = {}
        """The similarities of each point that is started and not finished."""
        self._nearby_successes = np.full(len(points), _TRUST)
        self._nearby_failures = np.zeros(len(points))

    def start(self, index: int) -> None:
        """Note that a point is being tried. That alone makes its surroundings less worth exploring."""
        self._pending[index] = self._similarity.to(index)
        self._started.observe(index, self._pending[index])

    def finish(self, index: int, time_ms: float | None) -> None:
        """Learn the time of a point that was started. None is a failure."""
        similarities = self._pending.pop(index)
        if time_ms is None:
            self._nearby_failures += similarities**_FAILURE_SHARPNESS
            return
        self._nearby_successes += similarities**_FAILURE_SHARPNESS
        self._timed.observe(index, similarities)
        self._times_ms.append(time_ms)

    def uncertainty(self) -> Values:
        """Each point's standard deviation, in no particular unit, once all that were started have finished."""
        variances: Values = np.maximum(self._started.variances, 0)  # rounding may leave some below zero
        return np.sqrt(variances)

    def promise(self, optimism: float) -> Values:
        """The speed that each point would have if it were `optimism` standard deviations better than expected.

        The fastest so far has the speed 1. The result is scaled by the chance that the point does not fail.
        """
        deviations = self.uncertainty()
        success_chances: Values = self._nearby_successes / (self._nearby_successes + self._nearby_failures)
        if len(set(self._times_ms)) < 2:  # nothing says yet which way is up
            return deviations * success_chances
        speeds = min(self._times_ms) / np.array(self._times_ms)
        expected, scale = self._timed.predict(speeds)
        return (expected + optimism * scale * deviations) * success_chances

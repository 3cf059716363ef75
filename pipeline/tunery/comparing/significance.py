"""Which of many differences stand out of their samples' noise."""

import numpy as np
from scipy import optimize, special, stats

from tunery.runtime import Array

# Where nothing has changed beyond the threshold, at most this share of comparisons names anything at all.
_FALSE_DISCOVERIES = 0.01
# The variance of a median, over that of a mean.
_MEDIAN_VARIANCE = np.pi / 2
# What clipping the slowest quarter leaves of normal noise's variance, and of the degrees of freedom.
_CLIPPED_VARIANCE, _CLIPPED_FREEDOM = 0.6, 0.7
# No clock repeats better than this, whatever a few samples say.
_LEAST_VARIANCE = 0.001**2
_FEWEST_TO_LEARN_FROM, _MOST_BORROWED = 10, 100.0


def _moderated(variance: Array, freedom: Array) -> tuple[Array, Array]:
    """A few samples say little of a problem's noise, so each borrows from all, as far as their noises are alike.

    This is Smyth's empirical Bayes estimate. Returns variances, and their degrees of freedom.
    """
    if len(variance) < _FEWEST_TO_LEARN_FROM:
        return variance, freedom
    logs = np.log(variance) - special.digamma(freedom / 2) + np.log(freedom / 2)
    unexplained = logs.var(ddof=1) - special.polygamma(1, freedom / 2).mean()
    borrowed = _MOST_BORROWED
    if unexplained > special.polygamma(1, borrowed / 2):
        borrowed = optimize.brentq(lambda count: special.polygamma(1, count / 2) - unexplained, 1e-3, borrowed)
    typical = np.exp(logs.mean() + special.digamma(borrowed / 2) - np.log(borrowed / 2))
    return (borrowed * typical + freedom * variance) / (borrowed + freedom), borrowed + freedom


def beyond(threshold: float, shift: Array, counts: tuple[Array, Array], variances: tuple[Array, Array]) -> Array:
    """Whether each log ratio of medians surely exceeds the threshold, in either direction.

    `counts` and `variances` are those of each side's log samples, with the slowest quarter clipped to the next.
    """
    freedom = counts[0] + counts[1] - 2.0
    pooled = sum((count - 1) * variance for count, variance in zip(counts, variances, strict=True)) / freedom
    variance, freedom = _moderated(np.maximum(pooled / _CLIPPED_VARIANCE, _LEAST_VARIANCE), _CLIPPED_FREEDOM * freedom)
    error = np.sqrt(_MEDIAN_VARIANCE * variance * (1 / counts[0] + 1 / counts[1]))
    chance = stats.t.sf((np.abs(shift) - np.log1p(threshold)) / error, freedom)
    sure: Array = stats.false_discovery_control(chance) <= _FALSE_DISCOVERIES
    return sure

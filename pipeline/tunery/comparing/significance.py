"""Deciding which of many differences in time are larger than the noise of their samples can explain.

Each problem gets a one-sided t-test on the logarithms of its times. The tests are then corrected for their number.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special, stats

# One number for each problem.
_Vector = NDArray[np.number[Any]]

# The false discovery rate. If no problem has changed beyond the threshold, this is the chance that any is reported.
_FALSE_DISCOVERY_RATE = 0.01
# The variance of the median of normal samples, divided by that of their mean.
_MEDIAN_VARIANCE = np.pi / 2
# Clipping the slowest quarter of normal samples leaves these shares of their variance and of their degrees of freedom.
_CLIPPED_VARIANCE = 0.6
_CLIPPED_FREEDOM = 0.7
# No timing repeats better than to 0.1%, whatever a few samples suggest.
_MIN_VARIANCE = 0.001**2
# With fewer problems than this, nothing is inferred about one problem's noise from that of the others.
_MIN_PROBLEMS_FOR_PRIOR = 10
# The range of the degrees of freedom that the other problems may add to a problem's estimate.
_MIN_PRIOR_FREEDOM = 1e-3
_MAX_PRIOR_FREEDOM = 100.0


def _prior_freedom(excess_variance: float) -> float:
    """How much weight the typical variance gets, in degrees of freedom. The more alike the problems are, the more.

    `excess_variance` is how much more their log variances differ than sampling alone would make them.
    """

    def mismatch(freedom: float) -> float:
        return float(special.polygamma(1, freedom / 2) - excess_variance)

    if mismatch(_MAX_PRIOR_FREEDOM) < 0:
        return float(optimize.brentq(mismatch, _MIN_PRIOR_FREEDOM, _MAX_PRIOR_FREEDOM))
    return _MAX_PRIOR_FREEDOM


def _moderated(variance: _Vector, freedom: _Vector) -> tuple[_Vector, _Vector]:
    """Pull each problem's variance towards the typical one. Returns the new variances and their degrees of freedom.

    A few samples say little about a problem's noise, but all problems together say a lot. This is the empirical Bayes
    estimate of Smyth (2004), "Linear models and empirical Bayes methods for assessing differential expression".
    """
    if len(variance) < _MIN_PROBLEMS_FOR_PRIOR:
        return variance, freedom
    unbiased_logs = np.log(variance) - special.digamma(freedom / 2) + np.log(freedom / 2)
    sampling_variance = special.polygamma(1, freedom / 2).mean()
    prior_freedom = _prior_freedom(unbiased_logs.var(ddof=1) - sampling_variance)
    prior_variance = np.exp(unbiased_logs.mean() + special.digamma(prior_freedom / 2) - np.log(prior_freedom / 2))
    total_freedom = prior_freedom + freedom
    return (prior_freedom * prior_variance + freedom * variance) / total_freedom, total_freedom


def beyond(
    threshold: float,
    shift: _Vector,
    counts: tuple[_Vector, _Vector],
    variances: tuple[_Vector, _Vector],
) -> NDArray[np.bool_]:
    """For each problem, whether its time has surely changed by more than the threshold, in either direction.

    Args:
        threshold: The relative change that matters, such as 0.05.
        shift: The logarithm of the ratio of the new median time to the old.
        counts: The numbers of old and of new samples.
        variances: The variances of the logarithms of the old and of the new samples. The slowest quarter of the
            samples must have been clipped to the slowest of the rest.
    """
    old_count, new_count = counts
    old_variance, new_variance = variances
    pooled_freedom = old_count + new_count - 2.0
    pooled_variance = ((old_count - 1) * old_variance + (new_count - 1) * new_variance) / pooled_freedom
    unclipped_variance = np.maximum(pooled_variance / _CLIPPED_VARIANCE, _MIN_VARIANCE)
    variance, freedom = _moderated(unclipped_variance, _CLIPPED_FREEDOM * pooled_freedom)

    standard_error = np.sqrt(_MEDIAN_VARIANCE * variance * (1 / old_count + 1 / new_count))
    excess_shift = np.abs(shift) - np.log1p(threshold)
    p_values = stats.t.sf(excess_shift / standard_error, freedom)
    significant: NDArray[np.bool_] = stats.false_discovery_control(p_values) <= _FALSE_DISCOVERY_RATE
    return significant

"""How far a right kernel may be from the reference. All limits follow the rounding unit of the least precise type."""

import math
from dataclasses import dataclass
from functools import lru_cache

from tunery.measure.checking.sums import sums_of
from tunery.measure.problem_data import rounding_types, single_precision_tolerance, tolerance
from tunery.problems.dtypes import DTYPES, SIXTEEN_BIT_FLOATS
from tunery.problems.problem import Problem

_FP32_BITS = 24
# A sum that is rounded after each of n steps errs by up to about 2 units times sqrt(n), on the worst of many elements.
_UNITS_PER_ROOT_OF_TERMS = 3
# An output of zeros errs by about 0.8.
_MAX_TOLERANCE = 0.5
# Where nothing cancels, a kernel rounds an element a few times at most.
_NEARLY_EXACT_UNITS = 4
# Hard inputs are large, so that even in FP32 their rounding shows this much.
_NEARLY_EXACT_FLOOR = 2.0**-10
# Rounding towards zero shrinks a value by 0.7 units on average. This leaves room for doing so three times.
_GAIN_UNITS = 2.25
# A softmax magnifies that. This covers it in FP16 and TF32.
_MIN_ROUNDED_GAIN = 2.0**-8
# A normalisation that rounds its mean shifts a whole row.
_OFFSET_UNITS = 3
# A random sum is practically never this many of its deviations from zero.
_DEVIATIONS = 8
# Every candidate of a problem needs them, and working them out takes longer than a short kernel does.
_RECENT_LIMITS = 8


def significant_bits(dtype: str) -> int:
    known = DTYPES.get(dtype)
    return (known and known.significant_bits) or _FP32_BITS


def rounding_unit(dtype: str) -> float:
    """The largest relative error of one rounding to this type."""
    return 2.0 ** -significant_bits(dtype)


def least_precise(problem: Problem, math_type: str = "") -> str:
    """Among the types of the problem's buffers, and the one that a kernel says it computes in."""
    return min([*rounding_types(problem), math_type or "fp32"], key=significant_bits)


def exact_terms(dtype: str) -> int:
    """A sum of this many random terms of 1 or -1 stays among the integers that the type holds, in any order."""
    return int((2 ** significant_bits(dtype) / _DEVIATIONS) ** 2)


@dataclass(frozen=True)
class Limits:
    """The limits for one kernel on one problem, in the measure of `largest_error`."""

    dtype: str
    """The least precise type."""
    unit: float
    usual: float
    """For a kernel that sums in FP32."""
    with_16_bit_sums: float
    """A kernel that needs more than `usual` must prove on integers that only rounding is the cause."""
    single_precision: float

    @classmethod
    @lru_cache(_RECENT_LIMITS)
    def of(cls, problem: Problem, math_type: str) -> "Limits":
        dtype = least_precise(problem, math_type)
        unit = rounding_unit(dtype)
        usual = tolerance(problem, math_type)
        with_16_bit_sums = usual
        sums = sums_of(problem)
        if sums and dtype in SIXTEEN_BIT_FLOATS:
            with_16_bit_sums = min(_MAX_TOLERANCE, usual + _UNITS_PER_ROOT_OF_TERMS * unit * math.sqrt(sums.terms))
        return cls(dtype, unit, usual, with_16_bit_sums, single_precision_tolerance(problem))

    @property
    def nearly_exact(self) -> float:
        return max(_NEARLY_EXACT_UNITS * self.unit, _NEARLY_EXACT_FLOOR) + self.single_precision

    @property
    def gain(self) -> float:
        """By which share the whole output may be too large or too small."""
        if self.unit == 2.0**-_FP32_BITS:
            return self.single_precision
        return max(_GAIN_UNITS * self.unit, _MIN_ROUNDED_GAIN) + self.single_precision

    @property
    def offset(self) -> float:
        """By which share of its root mean square the whole output may be shifted."""
        return _OFFSET_UNITS * self.unit + self.single_precision

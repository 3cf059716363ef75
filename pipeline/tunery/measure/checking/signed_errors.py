"""What the errors of many elements say together: how much a kernel rounds, and whether it leans one way."""

import math

import numpy as np

from tunery.measure.checking.limits import Limits
from tunery.problems.dtypes import SIXTEEN_BIT_FLOATS
from tunery.runtime import Array, numpy_type

# Of a large output, this many runs of this many elements are looked at.
_WINDOWS = 4
_WINDOW_ELEMENTS = 2048
# Fewer elements say too little about the noise.
MIN_ELEMENTS = 16
# A gain or an offset must be this many of its standard errors beyond its limit.
_SIGMAS = 6


def sample_windows(span: int) -> list[slice]:
    """Runs of an output's storage, evenly spread from its start to its end."""
    if span <= _WINDOWS * _WINDOW_ELEMENTS:
        return [slice(0, span)]
    starts = np.linspace(0, span - _WINDOW_ELEMENTS, _WINDOWS).astype(int).tolist()
    return [slice(start, start + _WINDOW_ELEMENTS) for start in starts]


class SignedErrors:
    """The errors of a sample of one output, as shares of the whole output's root mean square."""

    def __init__(self, values: Array, expected: Array, scale: float, dtype: str) -> None:
        is_element = np.isfinite(expected) & np.isfinite(values)
        self._dtype = dtype
        self._scale = scale
        self._expected = expected[is_element].astype(np.float64)
        self._errors = values[is_element] - self._expected

    @property
    def deviation(self) -> float:
        """Their root mean square."""
        if not len(self._errors):
            return 0.0
        return math.sqrt(np.mean(self._errors**2)) / self._scale

    @property
    def roundings(self) -> float:
        """The median error of a 16-bit output, as a multiple of what rounding the right result once would give."""
        is_nonzero = self._expected != 0
        if self._dtype not in SIXTEEN_BIT_FLOATS or np.count_nonzero(is_nonzero) < MIN_ELEMENTS:
            return 1.0
        expected = self._expected[is_nonzero]
        rounded = expected.astype(np.float32).astype(numpy_type(self._dtype)).astype(np.float64)
        unavoidable = float(np.median(np.abs(rounded - expected)))
        if unavoidable == 0:
            return 1.0
        return float(np.median(np.abs(self._errors[is_nonzero]))) / unavoidable

    def _standard_error(self, residuals: Array) -> float:
        return float(np.std(residuals)) / math.sqrt(len(residuals))

    def wrong_gain(self, limits: Limits) -> str | None:
        """A sentence if the output is too large or too small as a whole."""
        power = float(np.mean(self._expected**2)) if len(self._expected) >= MIN_ELEMENTS else 0.0
        if power == 0:
            return None
        gain = float(np.mean(self._errors * self._expected)) / power
        noise = self._standard_error((self._errors - gain * self._expected) * self._expected) / power
        if abs(gain) > limits.gain + _SIGMAS * noise:
            return f"its output is off by a factor of {1 + gain:.4g}"
        return None

    def wrong_offset(self, limits: Limits) -> str | None:
        """A sentence if the output is shifted as a whole."""
        if len(self._errors) < MIN_ELEMENTS:
            return None
        offset = float(np.mean(self._errors))
        by_gain = limits.offset * abs(float(np.mean(self._expected)))
        if abs(offset) > limits.offset * self._scale + by_gain + _SIGMAS * self._standard_error(self._errors):
            return f"its output is shifted by {offset:.3g}"
        return None

"""The check on inputs of 1 and -1, whose sums are integers. One term that is missing then shows in any type.

Most kernels are exact on them. One that is not has one of three reasons:

- It transforms its inputs, as Winograd does, and rounds on the way. Nearly all its errors are fractions.
- It rounds partial sums that are too large for 16 bits. It is exact when the sum is taken in short parts.
- It is wrong. Its errors stay when the sum is taken in parts.
"""

import math
import time
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from tunery.measure.checking.limits import Limits, exact_terms, rounding_unit
from tunery.measure.checking.sums import Sums
from tunery.measure.device_buffers import DeviceBuffers
from tunery.measure.problem_data import InputSet
from tunery.problems.graph import Tensor
from tunery.providers import Candidate
from tunery.runtime import Array

# What FP32 arithmetic may leave, as a share of the output's root mean square. It must stay well below one term.
_FP32_NOISE = 2.0**-14
_MAX_NOISE = 0.25
# Errors are studied on this many elements, round the worst one.
_WINDOW_ELEMENTS = 1 << 16
# The smallest elements have the finest resolution, so they show best whether errors are fractions.
_SMALLEST_SHARE = 0.02
_MIN_SMALLEST = 32
# The worst of many rounding errors may be this many times the noise, or the median error.
_WORST_OVER_NOISE = 10
_WORST_OVER_MEDIAN = 40
# After a fused operation, only an error of nearly a whole term counts.
_FUSED_LIMIT = 0.75
# Winograd's F(2,3) has quarters on the way, and so is exact only in parts that are this many times shorter.
_FINER = 16
_MAX_PARTS_S = 20.0


@dataclass(frozen=True)
class IntegerResult:
    """What the integers showed of a kernel."""

    fault: str = ""
    is_transform: bool = False
    """Its errors are fractions, so the integers say nothing of it."""


def _part_count(at_least: int, factor: Tensor) -> int:
    """Every n-th element makes a part. If n shares no divisor with a stride, each sum is spread evenly over them."""
    strides = [stride for stride, size in zip(factor.strides, factor.dims, strict=True) if size > 1 and stride]
    return next(parts for parts in count(at_least) if all(math.gcd(parts, stride) == 1 for stride in strides))


class IntegerCheck:
    """One kernel on one problem's integers."""

    def __init__(
        self, buffers: DeviceBuffers, candidate: Candidate, integers: InputSet, sums: Sums, limits: Limits
    ) -> None:
        self._buffers = buffers
        self._candidate = candidate
        self._integers = integers
        self._sums = sums
        self._limits = limits
        self._output = buffers.problem.outputs[0]
        self._noise = min(_MAX_NOISE, _FP32_NOISE * integers.outputs.scales[self._output.uid] / sums.term_size)
        """It is in terms, as are all values and errors here."""
        self._last_place = max(_FP32_NOISE, 2 * rounding_unit(self._output.dtype))
        """A large sum may be off by this share, which is the rounding of the output itself."""

    def run(self) -> IntegerResult:
        self._buffers.put(self._integers)
        self._buffers.run(self._candidate)
        scale = self._sums.term_size * self._noise / self._last_place
        error = self._buffers.error(self._output, self._integers, scale=scale)
        if error <= self._last_place:
            return IntegerResult()

        window = self._window_of_worst()
        values = self._read(window)
        expected = self._expected[window]
        fraction = self._median_fraction(values, expected)
        resolution = self._noise + self._last_place / 2
        if not fraction <= resolution:  # or it is NaN, after an overflow on the way
            return IntegerResult(is_transform=True)

        if self._sums.is_linear:
            limit = min(0.5, max(_WORST_OVER_NOISE * resolution, _WORST_OVER_MEDIAN * fraction))
            return IntegerResult(self._fault_in_parts(window, limit) if self._fault(values, expected, limit) else "")
        return IntegerResult(self._fault(values, expected, _FUSED_LIMIT))

    @cached_property
    def _expected(self) -> Array:
        """It is fetched only for a kernel that is not exact."""
        return self._integers.outputs.expected_part(self._output, slice(0, self._output.span)) / self._sums.term_size

    def _read(self, window: slice) -> Array:
        return self._buffers.read(self._output, window) / self._sums.term_size

    def _excess(self, values: Array, expected: Array) -> Array:
        """Each error beyond the output's own rounding. It is 0 in a gap, and infinite for a NaN."""
        with np.errstate(all="ignore"):
            excess = np.abs(values - expected) - self._last_place * np.abs(expected)
        excess[np.isnan(excess)] = np.inf
        excess[np.isnan(expected)] = 0
        return np.asarray(excess)

    def _window_of_worst(self) -> slice:
        values = self._read(slice(0, self._output.span))
        worst = int(self._excess(values, self._expected).argmax())
        start = max(0, min(worst - _WINDOW_ELEMENTS // 2, self._output.span - _WINDOW_ELEMENTS))
        return slice(start, min(start + _WINDOW_ELEMENTS, self._output.span))

    def _median_fraction(self, values: Array, expected: Array) -> float:
        """How far the errors of the smallest elements are from whole numbers. Zeros may be no sums at all."""
        (nonzero,) = np.nonzero(np.abs(expected) >= 1)
        if not len(nonzero):
            return 0.0
        wanted = max(_MIN_SMALLEST, int(_SMALLEST_SHARE * len(nonzero)))
        smallest = nonzero[np.argsort(np.abs(expected[nonzero]), kind="stable")[:wanted]]
        with np.errstate(all="ignore"):
            errors = values[smallest] - expected[smallest]
            return float(np.median(np.abs(errors - np.rint(errors))))

    def _fault(self, values: Array, expected: Array, limit: float) -> str:
        excess = self._excess(values, expected)
        worst = excess.argmax()
        if excess[worst] <= limit:
            return ""
        return f"on inputs of 1 and -1 it gives {values[worst]:.6g} where the sum is {expected[worst]:.6g}"

    def _fault_in_parts(self, window: slice, limit: float) -> str:
        """Empty if the kernel is exact in short parts, or if there is no time for parts that are short enough."""
        coarse = math.ceil(self._sums.terms / exact_terms(self._limits.dtype))
        fine = math.ceil(_FINER * self._sums.terms / exact_terms(self._limits.dtype))
        fault = ""
        for at_least in dict.fromkeys([coarse, fine]):
            values = self._sum_of_parts(window, _part_count(at_least, self._sums.factors[0]))
            if values is None:
                break
            fault = self._fault(values, self._expected[window], limit)
            if not fault:
                break
        return fault

    def _sum_of_parts(self, window: slice, part_count: int) -> Array | None:
        """The sum of the kernel's outputs for each part of the first factor. None if that would take too long."""
        factor = self._sums.factors[0]
        self._buffers.put(self._integers)
        whole = self._buffers.stored(factor)
        part = np.zeros_like(whole, subok=False)
        total = np.zeros(window.stop - window.start)
        started = time.monotonic()
        for number in range(part_count):
            part[number::part_count] = whole[number::part_count]
            self._buffers.overwrite(factor, part)
            part[number::part_count] = 0
            self._buffers.run(self._candidate)
            total += self._read(window)
            # The pace is judged once the first part's one-off costs no longer count.
            spent_s = time.monotonic() - started
            if spent_s > _MAX_PARTS_S / 20 and spent_s * part_count / (number + 1) > _MAX_PARTS_S:
                return None
        return total

"""What a kernel's output must be, and how far from that it may be."""

import math
from collections.abc import Collection
from typing import Any

import torch

from tunery.formats.triton.calls import dtype_of
from tunery.problems.dtypes import DTYPES, EIGHT_BIT_FLOATS, TF32_MATH

# As for the built-in operations: a sum of n terms in single precision errs by a few times 2^-24 * sqrt(n).
_SUM_TOLERANCE = 2.0**-21


def kernel_tolerance(dtypes: Collection[str], math_type: str, longest_axis: int) -> float:
    """By the least precise of its tensors' types and the one it computes in. FP8 factors are summed as TF32 is."""
    rounded = [TF32_MATH if dtype in EIGHT_BIT_FLOATS else dtype for dtype in (*dtypes, math_type or "fp32", "fp32")]
    return max(DTYPES[dtype].tolerance or 0.0 for dtype in rounded) + _SUM_TOLERANCE * math.sqrt(longest_axis)


class Expected:
    """One tensor as it is to be after a launch."""

    def __init__(self, values: Any, initial: Any) -> None:
        """`values` may have any type, and `initial` has the tensor's."""
        self._is_float = initial.is_floating_point()
        self._dtype = initial.dtype
        wide = torch.float32 if self._is_float and initial.dtype is not torch.float64 else torch.float64
        self._values = values.to(device=initial.device, dtype=wide, copy=True)
        self._exact = None if self._is_float else values.to(initial, copy=True)
        # Elements that are left as they were may be of any size, and say nothing of the rounding.
        is_written = self._values.isfinite() & (self._values != initial.to(wide))
        squares = torch.where(is_written, self._values, 0).double().square() if is_written.any() else None
        if squares is None:
            self._sizes = self._values.abs()
            return
        of_all = (squares.sum() / is_written.sum()).sqrt()
        of_row = squares.mean(-1, keepdim=True).sqrt()
        self._sizes = self._values.abs() + torch.maximum(of_all, of_row).to(wide)

    def tolerance(self, of_kernel: float) -> float:
        if not self._is_float:
            return 0.0
        is_fp8 = dtype_of(str(self._dtype)) in EIGHT_BIT_FLOATS
        # Two right results may round to neighbouring values, which in FP8 are far apart.
        return of_kernel + (torch.finfo(self._dtype).eps if is_fp8 else 0.0)

    def error(self, tensor: Any) -> float:
        """The largest |value - expected| / (|expected| + root mean square). It is infinite if either has a NaN.

        The root mean square is that of all elements, or of the element's row if that is larger.
        """
        values = tensor.to(self._values.dtype)
        errors = torch.where(values == self._values, 0, (values - self._values).abs() / self._sizes)
        if self._exact is not None:  # a double does not hold every integer
            errors = torch.where(tensor == self._exact, 0, errors.clamp(min=torch.finfo(torch.float64).eps))
        return float(errors.nan_to_num(nan=math.inf, posinf=math.inf).max())

"""Tensors as NumPy arrays in host memory."""

import ctypes

import numpy as np

from tunery.problems.dtypes import numpy_type as numpy_type
from tunery.problems.graph import Tensor
from tunery.problems.operations import Array as Array

_COMPARE_ELEMENTS = 1 << 18


def strided(storage: Array, tensor: Tensor) -> Array:
    """The tensor's elements, with its dims, in flat storage of any element type."""
    return np.lib.stride_tricks.as_strided(storage, tensor.dims, [s * storage.itemsize for s in tensor.strides])


def host_bytes(address: int, nbytes: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_ubyte * nbytes).from_address(address)), dtype=np.uint8)


def host_array(address: int, tensor: Tensor) -> Array:
    """A view of a tensor in host memory."""
    return strided(host_bytes(address, tensor.nbytes).view(numpy_type(tensor.dtype)), tensor)


def largest_error(values: Array, expected: Array, scale: float) -> float:
    """The largest |value - expected| / (|expected| + scale). NaN in `expected` is a gap, which must stay NaN."""
    largest = 0.0
    for start in range(0, len(expected), _COMPARE_ELEMENTS):
        want = expected[start : start + _COMPARE_ELEMENTS]
        got = values[start : start + _COMPARE_ELEMENTS].astype(np.float32)
        with np.errstate(all="ignore"):
            errors = np.abs(got - want) / (np.abs(want) + np.float32(scale))
        if np.isnan(worst := errors.max()):
            if not np.array_equal(np.isnan(got), np.isnan(want)):
                return float("inf")
            worst = np.nan_to_num(errors, nan=0.0, posinf=np.inf).max()
        largest = max(largest, float(worst))
    return largest

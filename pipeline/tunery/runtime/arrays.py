"""Tensors as NumPy arrays in host memory."""

import ctypes

import numpy as np

from tunery.problems.dtypes import numpy_type as numpy_type
from tunery.problems.graph import Tensor
from tunery.problems.operations import Array as Array

# Outputs are compared in parts of this size, so that the temporary arrays stay small.
_COMPARE_ELEMENTS = 1 << 18


def strided(storage: Array, tensor: Tensor) -> Array:
    """The tensor's elements, with its dims, in flat storage of any element type."""
    byte_strides = [stride * storage.itemsize for stride in tensor.strides]
    return np.ndarray(tensor.dims, storage.dtype, buffer=storage.view(np.uint8), strides=byte_strides)


def host_bytes(address: int, nbytes: int) -> Array:
    """A view of host memory, which must outlive it."""
    memory = (ctypes.c_ubyte * nbytes).from_address(address)
    return np.frombuffer(memoryview(memory), dtype=np.uint8)


def host_array(address: int, tensor: Tensor) -> Array:
    """A view of a tensor in host memory."""
    storage = host_bytes(address, tensor.nbytes).view(numpy_type(tensor.dtype))
    return strided(storage, tensor)


def largest_error(values: Array, expected: Array, scale: float) -> float:
    """The largest |value - expected| / (|expected| + scale).

    NaN in `expected` marks a gap between a tensor's elements, which a kernel must leave as it was. The error is
    infinite unless `values` has NaN in exactly the same places.
    """
    largest = 0.0
    for start in range(0, len(expected), _COMPARE_ELEMENTS):
        part = slice(start, start + _COMPARE_ELEMENTS)
        wanted = expected[part]
        got = values[part].astype(np.float32)
        with np.errstate(all="ignore"):
            errors = np.abs(got - wanted) / (np.abs(wanted) + np.float32(scale))
        worst = errors.max()
        if np.isnan(worst):
            if not np.array_equal(np.isnan(got), np.isnan(wanted)):
                return float("inf")
            worst = np.nan_to_num(errors, nan=0.0, posinf=np.inf).max()
        largest = max(largest, float(worst))
    return largest

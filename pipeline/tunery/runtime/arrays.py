"""Tensors as NumPy arrays in host memory."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunery.problems.graph import Tensor

Array = NDArray[Any]
_NUMPY_NAMES = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "boolean": "uint8"}
_ML_DTYPES_NAMES = {"bf16": "bfloat16", "fp8": "float8_e4m3fn", "bf8": "float8_e5m2"}
_COMPARE_ELEMENTS = 1 << 18


def numpy_type(dtype: str) -> Any:
    """Types that NumPy cannot hold are bytes."""
    if dtype in _ML_DTYPES_NAMES:
        import ml_dtypes  # takes longer than all else that a child process imports

        return getattr(ml_dtypes, _ML_DTYPES_NAMES[dtype])
    return getattr(np, _NUMPY_NAMES.get(dtype, dtype), np.int8)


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

"""What the CPU's convolution solvers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from types import EllipsisType

import numpy as np

from tunery.problems.conv import Conv
from tunery.providers import Solver
from tunery.runtime import Array

DIRECT_ENGINE = "CPU_DIRECT_ENGINE"
GEMM_ENGINE = "CPU_GEMM_ENGINE"
TRANSFORM_ENGINE = "CPU_TRANSFORM_ENGINE"

# A solver's own arrays may hold a fixed number of floats, 256 MiB, and a small multiple of the convolution's tensors.
_FIXED_FLOATS = 1 << 26
_TENSOR_MULTIPLE = 4

Index = tuple[EllipsisType | slice | int, ...]
"""A NumPy index that begins with `...`, so that it selects along an array's last axes."""


class ConvSolver(ABC):
    """One way to compute a convolution with NumPy, in single precision.

    The images x and y have the axes (n, group, channel, ...), and the filter w has (group, k, c, ...).
    """

    solver: Solver

    def applies(self, conv: Conv) -> bool:
        return True

    def param_sets(self, conv: Conv) -> Sequence[str]:
        """The parameter sets to try, the default first."""
        return [""]

    def workspace_floats(self, conv: Conv, params: str) -> int:
        return 0

    @abstractmethod
    def run(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        """Fill the one of x, w and y that `conv.op` writes. It is contiguous, and not initialized."""


def is_affordable(conv: Conv, floats: int) -> bool:
    """Whether a solver may hold so many floats for this convolution. One that needs more does not apply."""
    tensor_floats = sum(prod(dims) for dims in conv.dims)
    return floats <= _FIXED_FLOATS + _TENSOR_MULTIPLE * tensor_floats


def interior(conv: Conv) -> Index:
    """Where the image lies in its padded copy."""
    return (..., *(slice(pad, pad + size) for pad, size in zip(conv.pad, conv.image, strict=True)))


def padded_sizes(conv: Conv) -> list[int]:
    """The sizes of an image with all the padding that the filter reads."""
    sizes = []
    for axis, image_size in enumerate(conv.image):
        image_end = conv.pad[axis] + image_size
        last_read = (conv.out[axis] - 1) * conv.stride[axis] + (conv.filter[axis] - 1) * conv.dilation[axis]
        sizes.append(max(image_end, last_read + 1))
    return sizes


def padded_zeros(conv: Conv, leading: Sequence[int]) -> Array:
    """Zeros with room for the padded image, after axes of the sizes `leading`."""
    return np.zeros((*leading, *padded_sizes(conv)), dtype=np.float32)


def padded(conv: Conv, images: Array) -> Array:
    """A copy of the images with the convolution's padding around each."""
    result = padded_zeros(conv, images.shape[: -len(conv.image)])
    result[interior(conv)] = images
    return result


def flattened(array: Array, kept_axes: int) -> Array:
    """The array with all axes after the first `kept_axes` merged into one. A view, if the array is contiguous."""
    return array.reshape(*array.shape[:kept_axes], -1)


def flipped(filters: Array) -> Array:
    """A view of (group, k, c, ...) filters with their taps in reverse order."""
    tap_axes = tuple(range(3, filters.ndim))
    return np.flip(filters, tap_axes)


def tap_windows(conv: Conv, rows: range | None = None) -> Iterator[tuple[Index, Index]]:
    """Each filter tap, with the part of the padded image that it meets. `rows` limits the first output axis."""
    outputs_by_axis = [range(size) for size in conv.out]
    if rows is not None:
        outputs_by_axis[0] = rows
    for tap in product(*map(range, conv.filter)):
        window = []
        for position, outputs, stride, dilation in zip(tap, outputs_by_axis, conv.stride, conv.dilation, strict=True):
            first = position * dilation + outputs[0] * stride
            last = position * dilation + outputs[-1] * stride
            window.append(slice(first, last + 1, stride))
        yield (..., *tap), (..., *window)

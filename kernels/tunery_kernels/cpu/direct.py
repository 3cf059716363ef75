"""Direct convolution: one filter tap at a time over a shifted image."""

from collections.abc import Iterator
from itertools import product
from math import prod

import numpy as np

from tunery.problems.conv import DGRAD, FPROP, Conv
from tunery.providers import Solver
from tunery.runtime import Array
from tunery_kernels.cpu.conv_solver import (
    DIRECT_ENGINE,
    ConvSolver,
    Index,
    flattened,
    is_affordable,
    padded,
    padded_sizes,
)
from tunery_kernels.rounding import ceil_div


def _overlap(conv: Conv, axis: int, tap: int) -> tuple[slice, slice] | None:
    """Along one axis, the pixels of x that a tap meets and those of y that they go to. None if there are none."""
    stride = conv.stride[axis]
    shift = tap * conv.dilation[axis] - conv.pad[axis]
    start = max(0, ceil_div(-shift, stride))
    stop = min(conv.out[axis], ceil_div(conv.image[axis] - shift, stride))
    if start >= stop:
        return None
    return slice(start * stride + shift, stop * stride + shift, stride), slice(start, stop)


def _overlaps(conv: Conv) -> Iterator[tuple[Index, Index, Index]]:
    """Each tap that meets the image, with its parts of x and of y. The padding is left out."""
    for tap in product(*map(range, conv.filter)):
        overlaps = [_overlap(conv, axis, position) for axis, position in enumerate(tap)]
        if None not in overlaps:
            x_part, y_part = zip(*overlaps, strict=True)
            yield (..., *tap), (..., *x_part), (..., *y_part)


def _with_stored_padding(conv: Conv, x: Array) -> tuple[Conv, Array]:
    """The same convolution with its padding as part of x. Every tap then meets the whole of y, which is faster.

    With a large dilation the padding can be far larger than the image. Both are then returned as they are.
    """
    sizes = tuple(padded_sizes(conv))
    if sizes == conv.image or not is_affordable(conv, conv.n * conv.c * prod(sizes)):
        return conv, x
    return conv._replace(image=sizes, pad=(0,) * len(sizes)), padded(conv, x)


def _mix(weights: Array, planes: Array) -> Array:
    """Apply (group, a, b) weights to (group, b, ...) planes, which gives (group, a, ...) planes."""
    plane_shape = planes.shape[2:]
    if weights.shape[2] == 1:  # depthwise: nothing to add up
        factors = weights.reshape(weights.shape[:2] + (1,) * len(plane_shape))
        return np.asarray(factors * planes)
    mixed = np.ascontiguousarray(weights) @ flattened(planes, 2)
    return np.asarray(mixed.reshape(*mixed.shape[:2], *plane_shape))


class Direct(ConvSolver):
    """Adds up the filter's taps one at a time. It runs every convolution, and needs no workspace."""

    solver = Solver("CpuDirect", 1, "Direct", DIRECT_ENGINE)

    def run(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        if conv.op == FPROP:
            self._forward(conv, x, w, y)
        elif conv.op == DGRAD:
            self._backward_data(conv, x, w, y)
        else:
            self._backward_weights(conv, x, w, y)

    def _forward(self, conv: Conv, x: Array, w: Array, y: Array) -> None:
        conv, x = _with_stored_padding(conv, x)
        y[...] = 0
        for tap, x_part, y_part in _overlaps(conv):
            for image, result in zip(x[x_part], y[y_part], strict=True):
                result += _mix(w[tap], image)

    def _backward_data(self, conv: Conv, dx: Array, w: Array, dy: Array) -> None:
        dx[...] = 0
        for tap, x_part, y_part in _overlaps(conv):
            for image, gradient in zip(dx[x_part], dy[y_part], strict=True):
                image += _mix(w[tap].swapaxes(1, 2), gradient)

    def _backward_weights(self, conv: Conv, x: Array, dw: Array, dy: Array) -> None:
        conv, x = _with_stored_padding(conv, x)
        dw[...] = 0
        for tap, x_part, y_part in _overlaps(conv):
            for image, gradient in zip(x[x_part], dy[y_part], strict=True):
                dw[tap] += flattened(gradient, 2) @ flattened(image, 2).swapaxes(1, 2)

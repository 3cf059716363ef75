"""Direct convolution: one filter tap at a time over a shifted image."""

import numpy as np

from tunery.problems.conv import DGRAD, FPROP, Conv
from tunery.providers import Solver
from tunery.runtime import Array
from tunery_kernels.cpu.conv_solver import (
    DIRECT_ENGINE,
    ConvSolver,
    flattened,
    interior,
    padded,
    padded_zeros,
    tap_windows,
)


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
        windows = list(tap_windows(conv))
        y[...] = 0
        for image, result in zip(x, y, strict=True):
            source = padded(conv, image)
            for tap, window in windows:
                result += _mix(w[tap], source[window])

    def _backward_data(self, conv: Conv, dx: Array, w: Array, dy: Array) -> None:
        windows = list(tap_windows(conv))
        for image, gradient in zip(dx, dy, strict=True):
            total = padded_zeros(conv, image.shape[:2])
            for tap, window in windows:
                total[window] += _mix(w[tap].swapaxes(1, 2), gradient)
            image[...] = total[interior(conv)]

    def _backward_weights(self, conv: Conv, x: Array, dw: Array, dy: Array) -> None:
        windows = list(tap_windows(conv))
        dw[...] = 0
        for image, gradient in zip(x, dy, strict=True):
            source = padded(conv, image)
            flat_gradient = flattened(gradient, 2)
            for tap, window in windows:
                dw[tap] += flat_gradient @ flattened(source[window], 2).swapaxes(1, 2)

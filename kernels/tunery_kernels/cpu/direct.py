"""Direct convolution: one filter tap at a time over a shifted image."""

import numpy as np

from tunery.problems.conv import DGRAD, FPROP, Conv
from tunery.providers import Solver
from tunery.runtime import Array
from tunery_kernels.cpu.conv_solver import DIRECT_ENGINE, ConvSolver, interior, padded, padded_zeros, tap_windows


def _mix(weights: Array, planes: Array) -> Array:
    """(group, a, b) weights applied to (group, b, ...) planes."""
    if weights.shape[2] == 1:  # depthwise: nothing to add up
        return np.asarray(weights.reshape(*weights.shape[:2], *[1] * (planes.ndim - 2)) * planes)
    mixed = np.ascontiguousarray(weights) @ planes.reshape(*planes.shape[:2], -1)
    return np.asarray(mixed.reshape(*mixed.shape[:2], *planes.shape[2:]))


class Direct(ConvSolver):
    solver = Solver("CpuDirect", 1, "Direct", DIRECT_ENGINE)

    def run(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        windows = list(tap_windows(conv))
        if conv.op == FPROP:
            y[...] = 0
            for image, result in zip(x, y, strict=True):
                source = padded(conv, image)
                for tap, window in windows:
                    result += _mix(w[tap], source[window])
        elif conv.op == DGRAD:
            for image, gradient in zip(x, y, strict=True):
                total = padded_zeros(conv, image.shape[:2])
                for tap, window in windows:
                    total[window] += _mix(w[tap].swapaxes(1, 2), gradient)
                image[...] = total[interior(conv)]
        else:
            w[...] = 0
            for image, gradient in zip(x, y, strict=True):
                source, flat = padded(conv, image), gradient.reshape(*gradient.shape[:2], -1)
                for tap, window in windows:
                    w[tap] += flat @ source[window].reshape(*image.shape[:2], -1).swapaxes(1, 2)

"""Convolution as matrix products."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tunery.problems.conv import DGRAD, FPROP, WGRAD, Conv, output_size
from tunery.providers import Solver
from tunery.runtime import Array
from tunery_kernels.cpu.conv_solver import (
    GEMM_ENGINE,
    ConvSolver,
    flattened,
    interior,
    is_affordable,
    padded,
    padded_sizes,
    padded_zeros,
    tap_windows,
)
from tunery_kernels.rounding import ceil_div

_MAX_COLUMN_FLOATS = 1 << 26
# Where no usual block fits, one of about this size is taken. It has enough rows to be worth a pass over the taps.
_FALLBACK_COLUMN_FLOATS = 1 << 23
# One row of one image.
_SMALLEST_BLOCK = "1,1"


def _blocking(params: str) -> tuple[int, int]:
    """The images and the output rows in a block."""
    images, rows = map(int, params.split(","))
    return images, rows


class Im2colGemm(ConvSolver):
    """Unfolds blocks of the image into columns. Its parameters are the images and the output rows in a block."""

    solver = Solver("CpuIm2colGemm", 2, "GEMM", GEMM_ENGINE, tunable=True)

    def applies(self, conv: Conv) -> bool:
        """Not where even one unfolded row, or the padding, is far larger than the tensors."""
        padded_floats = conv.n * conv.c * prod(padded_sizes(conv))
        return is_affordable(conv, padded_floats + self.workspace_floats(conv, _SMALLEST_BLOCK))

    def param_sets(self, conv: Conv) -> Sequence[str]:
        height = conv.out[0]
        quarter = ceil_div(height, 4)
        blocks = [(1, height), (4, height), (16, height), (1, quarter), (4, quarter)]
        distinct = dict.fromkeys(f"{min(images, conv.n)},{rows}" for images, rows in blocks)
        fitting = [params for params in distinct if self.workspace_floats(conv, params) <= _MAX_COLUMN_FLOATS]
        if not fitting:
            rows = _FALLBACK_COLUMN_FLOATS // self.workspace_floats(conv, _SMALLEST_BLOCK)
            return [f"1,{max(1, rows)}"]
        return fitting

    def workspace_floats(self, conv: Conv, params: str) -> int:
        images, rows = _blocking(params)
        pixels = images * rows * prod(conv.out[1:])
        return pixels * conv.c * prod(conv.filter)

    def run(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        images, rows = _blocking(params)
        if conv.op == WGRAD:
            w[...] = 0
        for first in range(0, conv.n, images):
            # As (group, channel, image, ...), so that the images of a block lie side by side in one matrix.
            x_block = np.moveaxis(x[first : first + images], 0, 2)
            y_block = np.moveaxis(y[first : first + images], 0, 2)
            padded_x = padded_zeros(conv, x_block.shape[:3]) if conv.op == DGRAD else padded(conv, x_block)
            for top in range(0, conv.out[0], rows):
                bottom = min(top + rows, conv.out[0])
                self._run_block(conv, padded_x, w, y_block[:, :, :, top:bottom], range(top, bottom), workspace)
            if conv.op == DGRAD:
                x_block[...] = padded_x[interior(conv)]

    def _run_block(self, conv: Conv, padded_x: Array, w: Array, y: Array, rows: range, workspace: Array) -> None:
        """Fill y, or add this block's share to padded_x or w. y holds only the output rows `rows`."""
        # `matrix` and `by_tap` are two views of the same columns in the workspace.
        shape = (*padded_x.shape[:2], *conv.filter, *y.shape[2:])
        columns = workspace[: prod(shape)].reshape(shape)
        weights = flattened(w, 2)
        matrix = columns.reshape(conv.groups, weights.shape[2], -1)
        spatial_rank = len(conv.filter)
        by_tap = np.moveaxis(columns, range(2, 2 + spatial_rank), range(-spatial_rank, 0))
        if conv.op == DGRAD:
            np.matmul(weights.swapaxes(1, 2), flattened(y, 2), out=matrix)
            for tap, window in tap_windows(conv, rows):
                padded_x[window] += by_tap[tap]
            return
        for tap, window in tap_windows(conv, rows):
            by_tap[tap] = padded_x[window]
        if conv.op == FPROP:
            y[...] = (weights @ matrix).reshape(y.shape)
        else:
            weights += flattened(y, 2) @ matrix.swapaxes(1, 2)


class Gemm1x1(ConvSolver):
    """For 1x1 filters without padding, where the image is a matrix already and need not be unfolded."""

    solver = Solver("CpuGemm1x1", 3, "GEMM", GEMM_ENGINE)

    def applies(self, conv: Conv) -> bool:
        if max(conv.filter) != 1 or max(conv.pad) != 0:
            return False
        # `conv.pad` is only the padding before the image. Padding after it shows as a larger output.
        return conv.out == output_size(conv.image, conv.filter, conv.pad, conv.stride, conv.dilation)

    def run(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        _, window = next(tap_windows(conv))  # of the only tap
        strided_x = x[window]
        weights = w.reshape(w.shape[:3])
        flat_y = flattened(y, 3)
        if conv.op == FPROP:
            np.matmul(weights, flattened(strided_x, 3), out=flat_y)
        elif conv.op == DGRAD:
            x[...] = 0
            strided_x[...] = (weights.swapaxes(1, 2) @ flat_y).reshape(strided_x.shape)
        else:
            weights[...] = 0
            for image, gradient in zip(strided_x, flat_y, strict=True):
                weights += gradient @ flattened(image, 2).swapaxes(1, 2)

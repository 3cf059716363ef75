"""Convolution as matrix products."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tunery.problems.conv import DGRAD, FPROP, WGRAD, Conv, output_size
from tunery.providers import Solver
from tunery.runtime import Array
from tunery_kernels.cpu.conv_solver import GEMM_ENGINE, ConvSolver, interior, padded, padded_zeros, tap_windows

_MAX_COLUMN_FLOATS = 1 << 26


def _blocking(params: str) -> tuple[int, int]:
    images, rows = map(int, params.split(","))
    return images, rows


class Im2colGemm(ConvSolver):
    """Unfolds blocks of the image into columns. Its parameters are the images and the output rows in a block."""

    solver = Solver("CpuIm2colGemm", 2, "GEMM", GEMM_ENGINE, tunable=True)

    def param_sets(self, conv: Conv) -> Sequence[str]:
        height = conv.out[0]
        blocks = [(1, height), (4, height), (16, height), (1, -(-height // 4)), (4, -(-height // 4))]
        sets = dict.fromkeys(f"{min(images, conv.n)},{rows}" for images, rows in blocks)
        return [params for params in sets if self.workspace_floats(conv, params) <= _MAX_COLUMN_FLOATS] or ["1,1"]

    def workspace_floats(self, conv: Conv, params: str) -> int:
        return prod(_blocking(params)) * prod(conv.out[1:]) * conv.c * prod(conv.filter)

    def run(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        images, rows = _blocking(params)
        if conv.op == WGRAD:
            w[...] = 0
        for first in range(0, conv.n, images):
            # Channels lead, so that the images of a block lie side by side in one matrix.
            block, results = (np.moveaxis(array[first : first + images], 0, 2) for array in (x, y))
            source = padded_zeros(conv, block.shape[:3]) if conv.op == DGRAD else padded(conv, block)
            for top in range(0, conv.out[0], rows):
                span = range(top, min(top + rows, conv.out[0]))
                self._block(conv, source, w, results[:, :, :, span.start : span.stop], span, workspace)
            if conv.op == DGRAD:
                block[...] = source[interior(conv)]

    def _block(self, conv: Conv, source: Array, w: Array, y: Array, rows: range, workspace: Array) -> None:
        shape = (*source.shape[:2], *conv.filter, *y.shape[2:])
        columns = workspace[: prod(shape)].reshape(shape)
        weights = w.reshape(*w.shape[:2], -1)
        matrix = columns.reshape(conv.groups, weights.shape[2], -1)
        if conv.op == DGRAD:
            np.matmul(weights.swapaxes(1, 2), y.reshape(*y.shape[:2], -1), out=matrix)
        by_tap = np.moveaxis(columns, range(2, 2 + len(conv.filter)), range(-len(conv.filter), 0))
        for tap, window in tap_windows(conv, rows):
            if conv.op == DGRAD:
                source[window] += by_tap[tap]
            else:
                by_tap[tap] = source[window]
        if conv.op == FPROP:
            y[...] = (weights @ matrix).reshape(y.shape)
        elif conv.op == WGRAD:
            weights += y.reshape(*y.shape[:2], -1) @ matrix.swapaxes(1, 2)


class Gemm1x1(ConvSolver):
    """With a 1x1 filter the image is a matrix already."""

    solver = Solver("CpuGemm1x1", 3, "GEMM", GEMM_ENGINE)

    def applies(self, conv: Conv) -> bool:
        unpadded = output_size(conv.image, conv.filter, (0,) * len(conv.pad), conv.stride, conv.dilation)
        return max(conv.filter) == 1 and max(conv.pad) == 0 and conv.out == unpadded

    def run(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        ((_, window),) = tap_windows(conv)
        met = x[window]
        weights, flat = w.reshape(w.shape[:3]), y.reshape(*y.shape[:3], -1)
        if conv.op == FPROP:
            np.matmul(weights, met.reshape(*x.shape[:3], -1), out=flat)
        elif conv.op == DGRAD:
            x[...] = 0
            met[...] = (weights.swapaxes(1, 2) @ flat).reshape(met.shape)
        else:
            weights[...] = 0
            for image, gradient in zip(met, flat, strict=True):
                weights += gradient @ image.reshape(*image.shape[:2], -1).swapaxes(1, 2)

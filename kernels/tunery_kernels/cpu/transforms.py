"""Convolution in a transformed domain: Winograd's minimal filtering, and the FFT."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache
from math import prod

import numpy as np

from tunery.problems.conv import DGRAD, FPROP, WGRAD, Conv
from tunery.providers import Solver
from tunery.runtime import Array
from tunery_kernels.cpu.conv_solver import TRANSFORM_ENGINE, ConvSolver, padded

_MAX_WORKSPACE_FLOATS = 1 << 27


def _as_forward(conv: Conv) -> Conv:
    """At stride 1, backward data is a forward pass from y to x with the filter turned round."""
    if conv.op == FPROP:
        return conv
    pad = tuple(f - 1 - p for f, p in zip(conv.filter, conv.pad, strict=True))
    return conv._replace(op=FPROP, c=conv.k, k=conv.c, image=conv.out, out=conv.image, pad=pad)


class _Transformed(ConvSolver):
    def applies(self, conv: Conv) -> bool:
        plain = max(conv.stride + conv.dilation) == 1 and conv.op != WGRAD and min(_as_forward(conv).pad) >= 0
        return plain and self.workspace_floats(conv, self.param_sets(conv)[0]) <= _MAX_WORKSPACE_FLOATS

    def run(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        if conv.op == DGRAD:
            x, w, y = y, np.flip(w.swapaxes(1, 2), tuple(range(3, w.ndim))), x
        self.forward(_as_forward(conv), params, x, w, y, workspace)

    @abstractmethod
    def forward(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None: ...


@cache
def _winograd_matrices(tile: int) -> tuple[Array, ...]:
    """The 2D transforms of input, filter and output for F(tile, 3), by Toom-Cook interpolation."""
    points = np.array([0, 1, -1, 2, -2][: tile + 1], dtype=np.float64)

    def evaluation(terms: int) -> Array:  # at the points, and at infinity
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    return tuple(np.kron(matrix, matrix).astype(np.float32) for matrix in matrices)


class Winograd(_Transformed):
    """For 3x3 filters. Its parameter is the side of an output tile."""

    solver = Solver("CpuWinograd", 4, "Winograd", TRANSFORM_ENGINE, tunable=True)

    def applies(self, conv: Conv) -> bool:
        return conv.filter == (3, 3) and conv.groups == 1 and super().applies(conv)

    def param_sets(self, conv: Conv) -> Sequence[str]:
        return ["2", "4"]

    def workspace_floats(self, conv: Conv, params: str) -> int:
        tile, forward = int(params), _as_forward(conv)
        return (tile + 2) ** 2 * forward.c * prod(-(-size // tile) for size in forward.out)

    def forward(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        tile = int(params)
        side, (rows, columns) = tile + 2, (-(-size // tile) for size in conv.out)
        of_input, of_filter, of_output = _winograd_matrices(tile)
        filters = (of_filter @ w.reshape(-1, 9).T).reshape(side**2, conv.k, conv.c)
        tiles = workspace.reshape(side, side, conv.c, rows, columns)
        whole_tiles = conv._replace(out=(rows * tile, columns * tile))
        for image, result in zip(x[:, 0], y[:, 0], strict=True):
            windows = np.lib.stride_tricks.sliding_window_view(padded(whole_tiles, image), (side, side), axis=(1, 2))
            tiles[...] = windows[:, : rows * tile : tile, : columns * tile : tile].transpose(3, 4, 0, 1, 2)
            products = filters @ (of_input @ tiles.reshape(side**2, -1)).reshape(side**2, conv.c, -1)
            out = (of_output @ products.reshape(side**2, -1)).reshape(tile, tile, conv.k, rows, columns)
            out = out.transpose(2, 3, 0, 4, 1).reshape(conv.k, rows * tile, -1)
            result[...] = out[:, : conv.out[0], : conv.out[1]]


class Fft(_Transformed):
    """Its cost does not grow with the filter, so it is tried on large ones."""

    solver = Solver("CpuFft", 5, "FFT", TRANSFORM_ENGINE)

    def applies(self, conv: Conv) -> bool:
        return prod(conv.filter) >= 25 and super().applies(conv)

    @staticmethod
    def _lengths(conv: Conv) -> list[int]:
        """Long enough that nothing wraps round, and multiples of 8, which transform quickly."""
        axes = zip(conv.image, conv.out, conv.filter, conv.pad, strict=True)
        return [-(-max(p + i, o + f - 1) // 8) * 8 for i, o, f, p in axes]

    def workspace_floats(self, conv: Conv, params: str) -> int:
        *rest, last = self._lengths(_as_forward(conv))
        return 2 * conv.k * conv.c // conv.groups * prod(rest) * (last // 2 + 1)

    def forward(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        lengths, axes = self._lengths(conv), range(-len(conv.image), 0)
        spectrum = np.fft.rfftn(w, lengths, axes)
        filters = np.conjugate(spectrum, out=workspace.view(np.complex64).reshape(spectrum.shape))
        for image, result in zip(x, y, strict=True):
            mixed = np.einsum("gkc...,gc...->gk...", filters, np.fft.rfftn(padded(conv, image), lengths, axes))
            result[...] = np.fft.irfftn(mixed, lengths, axes)[tuple(map(slice, result.shape))]

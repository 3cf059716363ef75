"""Convolution in a transformed domain: Winograd's minimal filtering, and the FFT."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache
from math import prod

import numpy as np

from tunery.problems.conv import DGRAD, FPROP, WGRAD, Conv
from tunery.providers import Solver
from tunery.runtime import Array
from tunery_kernels.cpu.conv_solver import TRANSFORM_ENGINE, ConvSolver, flipped, is_affordable, padded
from tunery_kernels.rounding import ceil_div

_MAX_WORKSPACE_FLOATS = 1 << 27
# At its peak the FFT holds about this many arrays of its workspace's size: that, and the steps of a transform.
_FFT_ARRAYS = 6


def _as_forward(conv: Conv) -> Conv:
    """At stride 1, backward data is a forward pass from y to x with the filter flipped."""
    if conv.op == FPROP:
        return conv
    pad = tuple(taps - 1 - forward_pad for taps, forward_pad in zip(conv.filter, conv.pad, strict=True))
    return conv._replace(op=FPROP, c=conv.k, k=conv.c, image=conv.out, out=conv.image, pad=pad)


class _Transformed(ConvSolver):
    """A solver that has only a forward pass, and uses it for backward data too."""

    def applies(self, conv: Conv) -> bool:
        if conv.op == WGRAD or max(conv.stride) != 1 or max(conv.dilation) != 1:
            return False
        if min(_as_forward(conv).pad) < 0:
            return False
        default_params = self.param_sets(conv)[0]
        return self.workspace_floats(conv, default_params) <= _MAX_WORKSPACE_FLOATS

    def run(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        if conv.op == DGRAD:
            backward_w = flipped(w.swapaxes(1, 2))
            self.forward(_as_forward(conv), params, x=y, w=backward_w, y=x, workspace=workspace)
        else:
            self.forward(conv, params, x, w, y, workspace)

    @abstractmethod
    def forward(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        """Fill y."""


@cache
def _winograd_matrices(tile: int) -> tuple[Array, ...]:
    """The 2D transforms of input, filter and output for F(tile, 3), by Toom-Cook interpolation."""
    points = np.array([0, 1, -1, 2, -2][: tile + 1], dtype=np.float64)

    def evaluation(terms: int) -> Array:
        """The matrix that evaluates a polynomial with that many terms at the points, and at infinity."""
        at_points = np.vander(points, terms, increasing=True)
        at_infinity = np.eye(terms)[-1]
        return np.vstack([at_points, at_infinity])

    of_input = np.linalg.inv(evaluation(tile + 2)).T
    of_filter = evaluation(3)
    of_output = evaluation(tile).T
    # The Kronecker product applies a 1D transform along both axes of a flattened tile.
    return tuple(np.kron(matrix, matrix).astype(np.float32) for matrix in (of_input, of_filter, of_output))


class Winograd(_Transformed):
    """Winograd's algorithm, for 3x3 filters. Its parameter is the side of an output tile."""

    solver = Solver("CpuWinograd", 4, "Winograd", TRANSFORM_ENGINE, tunable=True)

    def applies(self, conv: Conv) -> bool:
        return conv.filter == (3, 3) and conv.groups == 1 and super().applies(conv)

    def param_sets(self, conv: Conv) -> Sequence[str]:
        return ["2", "4"]

    def workspace_floats(self, conv: Conv, params: str) -> int:
        tile = int(params)
        forward = _as_forward(conv)
        tile_count = prod(ceil_div(size, tile) for size in forward.out)
        return (tile + 2) ** 2 * forward.c * tile_count

    def forward(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        tile = int(params)
        side = tile + 2  # of an input tile
        rows, columns = (ceil_div(size, tile) for size in conv.out)
        height = rows * tile
        width = columns * tile
        of_input, of_filter, of_output = _winograd_matrices(tile)
        filters = (of_filter @ w.reshape(-1, 9).T).reshape(side**2, conv.k, conv.c)
        tiles = workspace.reshape(side, side, conv.c, rows, columns)
        whole_tiles = conv._replace(out=(height, width))
        for image, result in zip(x[:, 0], y[:, 0], strict=True):  # of the only group
            windows = np.lib.stride_tricks.sliding_window_view(padded(whole_tiles, image), (side, side), axis=(1, 2))
            tiles[...] = windows[:, :height:tile, :width:tile].transpose(3, 4, 0, 1, 2)
            transformed = of_input @ tiles.reshape(side**2, -1)
            products = filters @ transformed.reshape(side**2, conv.c, -1)
            out_tiles = (of_output @ products.reshape(side**2, -1)).reshape(tile, tile, conv.k, rows, columns)
            out = out_tiles.transpose(2, 3, 0, 4, 1).reshape(conv.k, height, width)
            result[...] = out[:, : conv.out[0], : conv.out[1]]


class Fft(_Transformed):
    """Multiplies in the frequency domain. Its cost does not grow with the filter, so it is tried on large ones."""

    solver = Solver("CpuFft", 5, "FFT", TRANSFORM_ENGINE)

    def applies(self, conv: Conv) -> bool:
        if prod(conv.filter) < 25 or not super().applies(conv):
            return False
        return is_affordable(conv, _FFT_ARRAYS * self.workspace_floats(conv, ""))

    @staticmethod
    def _lengths(conv: Conv) -> list[int]:
        """The transform's length along each axis: enough that nothing wraps round, and a multiple of 8 for speed."""
        lengths = []
        for image, out, taps, pad in zip(conv.image, conv.out, conv.filter, conv.pad, strict=True):
            needed = max(pad + image, out + taps - 1)
            lengths.append(8 * ceil_div(needed, 8))
        return lengths

    def workspace_floats(self, conv: Conv, params: str) -> int:
        """The workspace holds the filters' spectra, which are complex."""
        *other_lengths, last_length = self._lengths(_as_forward(conv))
        frequencies = prod(other_lengths) * (last_length // 2 + 1)
        filter_count = conv.k * conv.c // conv.groups
        return 2 * filter_count * frequencies

    def forward(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        lengths = self._lengths(conv)
        axes = range(-len(conv.image), 0)
        filter_spectra = np.fft.rfftn(w, lengths, axes)
        # With the conjugate, the product is a cross-correlation.
        filters = workspace.view(np.complex64).reshape(filter_spectra.shape)
        np.conjugate(filter_spectra, out=filters)
        for image, result in zip(x, y, strict=True):
            image_spectra = np.fft.rfftn(padded(conv, image), lengths, axes)
            mixed = np.einsum("gkc...,gc...->gk...", filters, image_spectra)
            wanted = tuple(slice(size) for size in result.shape)
            result[...] = np.fft.irfftn(mixed, lengths, axes)[wanted]

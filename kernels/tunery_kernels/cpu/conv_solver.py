"""What the CPU's convolution solvers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from tunery.problems.conv import Conv
from tunery.providers import Solver
from tunery.runtime import Array

DIRECT_ENGINE, GEMM_ENGINE, TRANSFORM_ENGINE = "CPU_DIRECT_ENGINE", "CPU_GEMM_ENGINE", "CPU_TRANSFORM_ENGINE"

Index = tuple[Any, ...]
"""Of an array's last axes."""


class ConvSolver(ABC):
    """Computes in single precision. Images are (n, group, channel, ...) and filters (group, k, c, ...)."""

    solver: Solver

    def applies(self, conv: Conv) -> bool:
        return True

    def param_sets(self, conv: Conv) -> Sequence[str]:
        """The default first."""
        return [""]

    def workspace_floats(self, conv: Conv, params: str) -> int:
        return 0

    @abstractmethod
    def run(self, conv: Conv, params: str, x: Array, w: Array, y: Array, workspace: Array) -> None:
        """Fill the one of x, w and y that `conv.op` writes. It is contiguous, and holds anything."""


def interior(conv: Conv) -> Index:
    """Where the image lies in its padded copy."""
    return (..., *(slice(pad, pad + size) for pad, size in zip(conv.pad, conv.image, strict=True)))


def padded_zeros(conv: Conv, leading: Sequence[int]) -> Array:
    axes = zip(conv.image, conv.out, conv.filter, conv.pad, conv.stride, conv.dilation, strict=True)
    size = [max(p + i, (o - 1) * s + (f - 1) * d + 1) for i, o, f, p, s, d in axes]
    return np.zeros((*leading, *size), dtype=np.float32)


def padded(conv: Conv, images: Array) -> Array:
    result = padded_zeros(conv, images.shape[: -len(conv.image)])
    result[interior(conv)] = images
    return result


def tap_windows(conv: Conv, rows: range | None = None) -> Iterator[tuple[Index, Index]]:
    """Each filter tap, with the part of the padded image that it meets. `rows` limits the first output axis."""
    spans = [rows or range(conv.out[0]), *map(range, conv.out[1:])]
    for tap in product(*map(range, conv.filter)):
        axes = zip(tap, spans, conv.stride, conv.dilation, strict=True)
        yield (..., *tap), (..., *(slice(t * d + span[0] * s, t * d + span[-1] * s + 1, s) for t, span, s, d in axes))

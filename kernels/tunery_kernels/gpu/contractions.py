"""Convolutions and matmuls in the one form that the reference kernel of generate.cu computes:

    out[batch, row, column] = the sum over depth of a[batch, row, depth] * b[batch, depth, column]

Each of the four indices runs over up to four axes. In a convolution, `a` is an image, and the last three axes of the
rows and of the depth together give a position in it.
"""

import struct
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from tunery.problems.conv import DGRAD, FPROP, ROLES, TRUE_CONVOLUTION, Conv
from tunery.problems.epilogue import steps_of
from tunery.problems.graph import Node, Tensor
from tunery.problems.problem import Problem
from tunery_kernels.gpu.compiling import TYPE_NUMBERS

# As generate.cu numbers them.
GENERATED_TYPES = {**TYPE_NUMBERS, "fp8": 3, "bf8": 4, "fp8_e4m3_fnuz": 5, "fp8_e5m2_fnuz": 6}

_AXES = 4
_WINDOWS = 3
# The kernel keeps indices and positions in 32 bits.
_MAX_INDEX = 1 << 30


class Axis(NamedTuple):
    """What one step along an axis adds to the offset in each tensor, in elements, and to the position in a window."""

    size: int = 1
    a: int = 0
    b: int = 0
    out: int = 0
    reach: int = 0


class Window(NamedTuple):
    """A spatial axis of `a`. A position reads zero unless it is a multiple of `step`, and within `length` steps."""

    length: int = 1
    stride: int = 0
    start: int = 0
    step: int = 1


class Contraction(NamedTuple):
    """One problem for the reference kernel."""

    a: Tensor
    b: Tensor
    out: Tensor
    batch: Sequence[Axis]
    rows: Sequence[Axis]
    columns: Sequence[Axis]
    depth: Sequence[Axis]
    windows: Sequence[Window] = ()

    @property
    def groups(self) -> tuple[Sequence[Axis], ...]:
        return self.batch, self.rows, self.columns, self.depth

    @property
    def fits_the_kernel(self) -> bool:
        if not {self.a.dtype, self.b.dtype} <= GENERATED_TYPES.keys() or self.out.dtype not in TYPE_NUMBERS:
            return False
        if any(len(axes) > _AXES or count_of(axes) > _MAX_INDEX for axes in self.groups):
            return False
        reach = sum(abs(axis.reach) * axis.size for axis in (*self.rows, *self.depth))
        return reach + sum(abs(window.start) for window in self.windows) <= _MAX_INDEX

    def packed(self, a: int, b: int, out: int, first_tile: int) -> bytes:
        """`struct Contraction` of generate.cu, for tensors at these addresses."""
        types = GENERATED_TYPES[self.a.dtype], GENERATED_TYPES[self.b.dtype]
        packed = struct.pack("3Pq2i", a, b, out, first_tile, *types)
        for axes in self.groups:
            for axis in [*axes, *[Axis()] * (_AXES - len(axes))]:
                packed += struct.pack("3qIi", axis.a, axis.b, axis.out, axis.size, axis.reach)
        for window in [*self.windows, *[Window()] * (_WINDOWS - len(self.windows))]:
            packed += struct.pack("q4i", window.stride, window.start, window.step, window.length, 0)
        return packed


def count_of(axes: Sequence[Axis]) -> int:
    return prod(axis.size for axis in axes)


def _tap_reaches(node: Node, conv: Conv) -> list[tuple[int, int]]:
    """For each spatial axis: the image position that the first tap meets at the first output, and each next tap's step.

    A true convolution's taps run backwards.
    """
    reaches = []
    for taps, pad, dilation in zip(conv.filter, conv.pad, conv.dilation, strict=True):
        if node.attributes.get("conv_mode") == TRUE_CONVOLUTION:
            reaches.append(((taps - 1) * dilation - pad, -dilation))
        else:
            reaches.append((-pad, dilation))
    return reaches


def _convolution(node: Node, operands: Mapping[str, Tensor]) -> Contraction:
    conv = Conv.at(node, operands)
    x, w, y = (operands[role] for role in ROLES[node.op])
    c = conv.c // conv.groups
    k = conv.k // conv.groups
    (x_n, x_c, *x_at), (w_k, w_c, *w_at), (y_n, y_k, *y_at) = x.strides, w.strides, y.strides
    starts, steps = zip(*_tap_reaches(node, conv), strict=True)
    spatial = range(len(conv.image))
    in_image = [Window(conv.image[i], x_at[i], starts[i]) for i in spatial]

    if node.op == FPROP:
        outputs = [Axis(conv.out[i], out=y_at[i], reach=conv.stride[i]) for i in spatial]
        taps = [Axis(conv.filter[i], b=w_at[i], reach=steps[i]) for i in spatial]
        return Contraction(
            a=x,
            b=w,
            out=y,
            batch=[Axis(conv.groups, a=c * x_c, b=k * w_k, out=k * y_k)],
            rows=[Axis(conv.n, a=x_n, out=y_n), *outputs],
            columns=[Axis(k, b=w_k, out=y_k)],
            depth=[Axis(c, a=x_c, b=w_c), *taps],
            windows=in_image,
        )
    if node.op == DGRAD:
        pixels = [Axis(conv.image[i], out=x_at[i], reach=1) for i in spatial]
        taps = [Axis(conv.filter[i], b=w_at[i], reach=-steps[i]) for i in spatial]
        return Contraction(
            a=y,
            b=w,
            out=x,
            batch=[Axis(conv.groups, a=k * y_k, b=k * w_k, out=c * x_c)],
            rows=[Axis(conv.n, a=y_n, out=x_n), *pixels],
            columns=[Axis(c, b=w_c, out=x_c)],
            depth=[Axis(k, a=y_k, b=w_k), *taps],
            windows=[Window(conv.out[i], y_at[i], -starts[i], step=conv.stride[i]) for i in spatial],
        )
    taps = [Axis(conv.filter[i], out=w_at[i], reach=steps[i]) for i in spatial]
    outputs = [Axis(conv.out[i], b=y_at[i], reach=conv.stride[i]) for i in spatial]
    return Contraction(
        a=x,
        b=y,
        out=w,
        batch=[Axis(conv.groups, a=c * x_c, b=k * y_k, out=k * w_k)],
        rows=[Axis(c, a=x_c, out=w_c), *taps],
        columns=[Axis(k, b=y_k, out=w_k)],
        depth=[Axis(conv.n, a=x_n, b=y_n), *outputs],
        windows=in_image,
    )


def _batch_stride(tensor: Tensor, axis: int) -> int:
    """`axis` counts from the end. The stride is 0 where the tensor is broadcast."""
    has_axis = -axis <= len(tensor.dims) and tensor.dims[axis] > 1
    return tensor.strides[axis] if has_axis else 0


def _matmul(operands: Mapping[str, Tensor]) -> Contraction:
    a, b, c = (operands[role] for role in ("a", "b", "c"))
    batch = []
    for axis in range(-len(c.dims), -2):
        batch.append(Axis(c.dims[axis], a=_batch_stride(a, axis), b=_batch_stride(b, axis), out=c.strides[axis]))
    return Contraction(
        a=a,
        b=b,
        out=c,
        batch=batch,
        rows=[Axis(c.dims[-2], a=a.strides[-2], out=c.strides[-2])],
        columns=[Axis(c.dims[-1], b=b.strides[-1], out=c.strides[-1])],
        depth=[Axis(a.dims[-1], a=a.strides[-1], b=b.strides[-2])],
    )


def contraction_of(problem: Problem) -> Contraction | None:
    """The sums of a convolution or matmul, laid out as the output of the steps after it. None if the kernel cannot."""
    node = problem.nodes[0]
    if node.op not in (*ROLES, "matmul") or steps_of(problem) is None or len(problem.outputs) != 1:
        return None
    operands = problem.operands(node) | dict.fromkeys(node.outputs, problem.outputs[0])
    contraction = _matmul(operands) if node.op == "matmul" else _convolution(node, operands)
    return contraction if contraction.fits_the_kernel else None

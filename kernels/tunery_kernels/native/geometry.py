"""A convolution in any direction and layout, or a matrix product, as the implicit GEMMs of gemm_index.cu."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from tunery.problems.conv import DGRAD, FPROP, ROLES, Conv
from tunery.problems.graph import Dims, Tensor
from tunery.problems.problem import Problem

# The kernels' offsets are 32 bits wide, and a strided backward-data pass takes a launch for each phase.
_MAX_SPAN, _MAX_PHASES, _MAX_GROUPS = 2**31 - 2**20, 64, 65535


class Digit(NamedTuple):
    """One tensor axis within a GEMM index, and what a step along it adds."""

    size: int = 1
    a: int = 0
    other: int = 0
    position: int = 0

    def packed(self) -> bytes:
        size = max(1, self.size)
        shift = (size - 1).bit_length()
        steps = self[1:] if size > 1 else (0, 0, 0)  # the stride of a size-1 axis can be anything
        return struct.pack("3I3i", size, (1 << 32) * ((1 << shift) - size) // size + 1, shift, *steps)


@dataclass(frozen=True)
class Index:
    inner: Digit
    space: Sequence[Digit]
    """Depth, height and width."""
    outer: Digit
    a: int = 0
    other: int = 0
    position: Dims = (0, 0, 0)

    @property
    def count(self) -> int:
        return prod(digit.size for digit in (self.inner, *self.space, self.outer))

    @property
    def first(self) -> Digit:
        """The axis along which neighbouring indices differ."""
        return next((d for d in (self.inner, *self.space[::-1], self.outer) if d.size > 1), Digit(1, 2**31, 2**31))

    def packed(self) -> bytes:
        digits = b"".join(digit.packed() for digit in (self.inner, *self.space[::-1], self.outer))
        return digits + struct.pack("6i", self.count, self.a, self.other, *self.position[::-1])


@dataclass(frozen=True)
class Gemm:
    a: Tensor
    b: Tensor
    c: Tensor
    phases: Sequence[tuple[Index, Index]]
    """The m and k of each launch."""
    n: int
    steps: tuple[int, int]
    """Of n, in B and in C."""
    groups: int
    group_steps: tuple[int, int, int]
    extent: Dims
    """Of the image that A reads."""

    @property
    def m(self) -> int:
        return max(m.count for m, _ in self.phases)

    @property
    def k(self) -> int:
        return max(k.count for _, k in self.phases)

    @property
    def contiguity(self) -> dict[str, int]:
        m, k = max(self.phases, key=lambda phase: phase[1].count)
        return {
            "A_K_FAST": int(abs(k.first.a) < abs(m.first.a)),
            "B_K_FAST": int(k.first.other < self.steps[0]),
            "C_N_FAST": int(self.steps[1] < m.first.other),
        }

    @property
    def has_runs_of_8(self) -> bool:
        """Whether each operand is contiguous along m, n or k in aligned runs of 8 elements."""
        fast, (b_step, c_step) = self.contiguity, self.steps
        steps: list[int] = [self.n, *(self.group_steps if self.groups > 1 else ())]

        def add(index: Index, name: str, contiguous: bool) -> None:
            own = [d for d in (index.inner, *index.space[::-1], index.outer) if d.size > 1]
            if contiguous:  # along the channel: along the image, a run could cross the padding
                steps.extend([index.inner.size, 8 * (getattr(index.inner, name) == 1) or 1])
            steps.extend([getattr(index, name), *(getattr(digit, name) for digit in own[contiguous:])])

        for m, k in self.phases:
            if k.count:
                add(m, "a", not fast["A_K_FAST"])
                add(k, "a", bool(fast["A_K_FAST"]))
                add(k, "other", bool(fast["B_K_FAST"]))
            if fast["C_N_FAST"]:
                add(m, "other", False)
        steps.append(b_step if fast["B_K_FAST"] else 8 * (b_step == 1) or 1)
        return all(step % 8 == 0 for step in steps) and (c_step == 1 or not fast["C_N_FAST"])

    def packed(self, phase: int, addresses: Sequence[int], k_per_split: int) -> bytes:
        """The kernel's argument, given the addresses of A, B, C and the splits' images."""
        m, k = self.phases[phase]
        group_steps = self.group_steps if self.groups > 1 else (0, 0, 0)
        steps = self.steps if self.n > 1 else (0, 0)
        tail = struct.pack("10i", self.n, *steps, *group_steps, *self.extent[::-1], k_per_split)
        return struct.pack("4Pq", *addresses, self.c.span) + m.packed() + k.packed() + tail


def in_3d(values: Sequence[int], absent: int) -> Dims:
    return (absent, *values)[-3:]


def _channels(digit: Digit, space: Sequence[Digit], first: bool, other: int = 0) -> Index:
    """Filter taps and channels, in the order in which A has them."""
    return Index(digit, space, Digit(), 0, other) if first else Index(Digit(), space, digit, 0, other)


def _backward_phases(conv: Conv, x: Tensor, w: Tensor, y: Tensor) -> Iterator[tuple[Index, Index]]:
    """Pixels that are a stride apart meet the same taps, so each such set is a small convolution over dy."""
    axes = []
    for image, taps, pad, stride, dilation, x_step, w_step, y_step in zip(
        *(
            in_3d(conv.image, 1),
            in_3d(conv.filter, 1),
            in_3d(conv.pad, 0),
            in_3d(conv.stride, 1),
            in_3d(conv.dilation, 1),
        ),
        *(in_3d(tensor.strides[2:], 0) for tensor in (x, w, y)),
        strict=True,
    ):
        own = []
        for phase in range(min(stride, image)):
            met = [tap for tap in range(taps) if (phase + pad - tap * dilation) % stride == 0]
            first, common = met[0] if met else 0, gcd(stride, dilation)
            start = (phase + pad - first * dilation) // stride
            pixels = Digit(len(range(phase, image, stride)), y_step, stride * x_step, 1)
            window = Digit(len(met), -dilation // common * y_step, stride // common * w_step, -dilation // common)
            own.append((pixels, window, start, start * y_step, phase * x_step, first * w_step))
        axes.append(own)
    channel = Digit(conv.k // conv.groups, y.strides[1], w.strides[0])
    for phase_axes in product(*axes):
        pixels_of, windows, starts, y_offsets, x_offsets, w_offsets = zip(*phase_axes, strict=True)
        m = Index(Digit(), pixels_of, Digit(conv.n, y.strides[0], x.strides[0]), sum(y_offsets), sum(x_offsets), starts)
        yield m, _channels(channel, windows, y.strides[1] == 1, other=sum(w_offsets))


def conv_gemm(problem: Problem, conv: Conv) -> Gemm | None:
    """None if the convolution is beyond the kernels' limits."""
    operands = problem.operands(problem.nodes[0])
    x, w, y = (operands[role] for role in ROLES[conv.op])
    reach = sum((p + d * f) * s for p, d, f, s in zip(conv.pad, conv.dilation, conv.filter, x.strides[2:], strict=True))
    if max(x.span + reach, w.span, y.span) > _MAX_SPAN or conv.groups > _MAX_GROUPS:
        return None
    c, k = conv.c // conv.groups, conv.k // conv.groups
    x_group, w_group, y_group = c * x.strides[1], k * w.strides[0], k * y.strides[1]
    if conv.op == DGRAD:
        if prod(conv.stride) > _MAX_PHASES:
            return None
        phases, steps = list(_backward_phases(conv, x, w, y)), (w.strides[1], x.strides[1])
        return Gemm(y, w, x, phases, c, steps, conv.groups, (y_group, w_group, x_group), in_3d(conv.out, 1))

    x_steps, pad = in_3d(x.strides[2:], 0), in_3d(conv.pad, 0)

    def space(sizes: Dims, spacing: Dims, other: Tensor) -> list[Digit]:
        axes = zip(in_3d(sizes, 1), in_3d(spacing, 1), x_steps, in_3d(other.strides[2:], 0), strict=True)
        return [Digit(size, gap * x_step, step, gap) for size, gap, x_step, step in axes]

    corner = -sum(p * step for p, step in zip(pad, x_steps, strict=True))
    batch = Digit(conv.n, x.strides[0], y.strides[0])
    pixels = Index(Digit(), space(conv.out, conv.stride, y), batch, corner, 0, tuple(-p for p in pad))
    taps = _channels(Digit(c, x.strides[1], w.strides[1]), space(conv.filter, conv.dilation, w), x.strides[1] == 1)
    image = in_3d(conv.image, 1)
    if conv.op == FPROP:
        return Gemm(
            x, w, y, [(pixels, taps)], k, (w.strides[0], y.strides[1]), conv.groups, (x_group, w_group, y_group), image
        )
    return Gemm(
        x, y, w, [(taps, pixels)], k, (y.strides[1], w.strides[0]), conv.groups, (x_group, y_group, w_group), image
    )


def matmul_gemm(problem: Problem) -> Gemm | None:
    """The largest batch axis becomes the kernel's groups, and each index of the others a launch."""
    a, b, c = (problem.operands(problem.nodes[0])[role] for role in "abc")

    def step(tensor: Tensor, axis: int) -> int:
        """Counted from the last axis. A tensor that is broadcast along it does not move."""
        return tensor.strides[axis] if -axis <= len(tensor.dims) and tensor.dims[axis] > 1 else 0

    batches = [(c.dims[axis], tuple(step(t, axis) for t in (a, b, c))) for axis in range(-len(c.dims), -2)]
    *others, (groups, (a_group, b_group, c_group)) = sorted([(1, (0, 0, 0)), *batches])
    if max(a.span, b.span, c.span) > _MAX_SPAN or groups > _MAX_GROUPS or prod(n for n, _ in others) > _MAX_PHASES:
        return None
    rows, terms = Digit(c.dims[-2], a.strides[-2], c.strides[-2]), Digit(a.dims[-1], a.strides[-1], b.strides[-2])
    flat, phases = [Digit()] * 3, []
    for at in product(*(range(n) for n, _ in others)):
        a_start, b_start, c_start = (
            sum(i * steps[t] for i, (_, steps) in zip(at, others, strict=True)) for t in range(3)
        )
        phases.append((Index(rows, flat, Digit(), a_start, c_start), Index(terms, flat, Digit(), 0, b_start)))
    return Gemm(
        a, b, c, phases, c.dims[-1], (b.strides[-1], c.strides[-1]), groups, (a_group, b_group, c_group), (1, 1, 1)
    )

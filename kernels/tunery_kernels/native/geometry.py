"""A convolution in any direction and layout, or a matrix product, as the implicit GEMMs of gemm_index.cu.

An implicit GEMM computes C[m, n] = sum over k of A[m, k] B[k, n] without unfolding any tensor into a matrix. Instead, m
and k each stand for several tensor axes, as a number stands for its digits. In a forward convolution, for example, m
runs over the batch and the output pixels, k over the filter taps and the input channels, and n over the filters.

A step is how far an offset moves, in elements, when an index grows by one.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import gcd, prod
from typing import Literal, NamedTuple

from tunery.problems.conv import DGRAD, FPROP, ROLES, Conv
from tunery.problems.graph import Dims, Tensor
from tunery.problems.problem import Problem

_MAX_SPAN = 2**31 - 2**20  # the kernels' offsets are 32 bits wide
_MAX_PHASES = 64  # each takes a launch
_MAX_GROUPS = 65535  # the groups are the z axis of the grid


class Digit(NamedTuple):
    """One tensor axis within a GEMM index. `Digit()` stands for an axis that is absent."""

    size: int = 1
    a: int = 0
    """The step in A."""
    other: int = 0
    """The step in the index's other matrix, which is C for m and B for k."""
    position: int = 0
    """The step in the image, in pixels. The kernel tells by the position whether it is in the padding."""

    def packed(self) -> bytes:
        """As `struct Digit`."""
        size = max(1, self.size)
        # The kernel divides by the size with a multiplication and a shift (Granlund and Montgomery's method).
        shift = (size - 1).bit_length()
        magic = 2**32 * (2**shift - size) // size + 1
        # The stride of an axis of size 1 can be anything, and need not fit into 32 bits.
        steps = (self.a, self.other, self.position) if size > 1 else (0, 0, 0)
        return struct.pack("3I3i", size, magic, shift, *steps)


@dataclass(frozen=True)
class Index:
    """The index m or k, as five digits. `a`, `other` and `position` are where it points when it is 0."""

    inner: Digit
    space: Sequence[Digit]
    """Depth, height and width."""
    outer: Digit
    a: int = 0
    other: int = 0
    position: Dims = (0, 0, 0)

    @property
    def digits(self) -> tuple[Digit, ...]:
        """From the one that changes fastest to the slowest."""
        return (self.inner, *reversed(self.space), self.outer)

    @property
    def count(self) -> int:
        return prod(digit.size for digit in self.digits)

    @property
    def fastest(self) -> Digit:
        """The axis along which neighbouring indices differ. If there is none, its steps are larger than any other."""
        for digit in self.digits:
            if digit.size > 1:
                return digit
        return Digit(size=1, a=2**31, other=2**31)

    def has_runs_of_8(self, matrix: Literal["a", "other"], *, contiguous: bool) -> bool:
        """Whether the index keeps one of its matrices in aligned runs of 8 elements.

        With `contiguous` the runs lie along this index. Otherwise they lie across it, and it must not misalign them.
        """
        aligned_digits = self.digits
        if contiguous:
            # Runs must lie along the channel, since along the image they could cross into the padding.
            if self.inner.size % 8 != 0 or getattr(self.inner, matrix) != 1:
                return False
            aligned_digits = self.digits[1:]
        start = getattr(self, matrix)
        steps = [getattr(digit, matrix) for digit in aligned_digits if digit.size > 1]
        return _are_multiples_of_8(start, *steps)

    def packed(self) -> bytes:
        """As `struct Index`."""
        digits = b"".join(digit.packed() for digit in self.digits)
        depth, height, width = self.position
        return digits + struct.pack("6i", self.count, self.a, self.other, width, height, depth)


class Phase(NamedTuple):
    """The part of a GEMM that one launch computes."""

    m: Index
    k: Index


@dataclass(frozen=True, kw_only=True)
class Gemm:
    """A problem as implicit GEMMs: one for each group, in each phase."""

    a: Tensor
    b: Tensor
    c: Tensor
    phases: Sequence[Phase]
    n: int
    b_step: int
    """The step of n in B."""
    c_step: int
    """The step of n in C."""
    groups: int
    group_steps: tuple[int, int, int]
    """From one group to the next, in A, B and C."""
    extent: Dims
    """The depth, height and width of the image that A reads."""

    @property
    def m(self) -> int:
        """The most rows that a phase has."""
        return max(phase.m.count for phase in self.phases)

    @property
    def k(self) -> int:
        """The most terms that a phase adds up."""
        return self._longest_phase.k.count

    @property
    def _longest_phase(self) -> Phase:
        return max(self.phases, key=lambda phase: phase.k.count)

    @property
    def a_k_fast(self) -> bool:
        """Whether A's elements lie closer together along k than along m."""
        m, k = self._longest_phase
        return abs(k.fastest.a) < abs(m.fastest.a)

    @property
    def b_k_fast(self) -> bool:
        """Whether B's elements lie closer together along k than along n."""
        return self._longest_phase.k.fastest.other < self.b_step

    @property
    def c_n_fast(self) -> bool:
        """Whether C's elements lie closer together along n than along m."""
        return self.c_step < self._longest_phase.m.fastest.other

    @property
    def has_runs_of_8(self) -> bool:
        """Whether each operand is contiguous along m, n or k in aligned runs of 8 elements."""
        if not _are_multiples_of_8(self.n):
            return False
        if self.groups > 1 and not _are_multiples_of_8(*self.group_steps):
            return False
        return self._a_has_runs_of_8() and self._b_has_runs_of_8() and self._c_has_runs_of_8()

    def _reading_phases(self) -> list[Phase]:
        """A phase whose pixels meet no tap reads neither A nor B, and only writes zeros."""
        return [phase for phase in self.phases if phase.k.count > 0]

    def _a_has_runs_of_8(self) -> bool:
        k_fast = self.a_k_fast
        return all(
            m.has_runs_of_8("a", contiguous=not k_fast) and k.has_runs_of_8("a", contiguous=k_fast)
            for m, k in self._reading_phases()
        )

    def _b_has_runs_of_8(self) -> bool:
        k_fast = self.b_k_fast
        if k_fast and not _are_multiples_of_8(self.b_step):
            return False
        if not k_fast and self.b_step != 1:
            return False
        return all(phase.k.has_runs_of_8("other", contiguous=k_fast) for phase in self._reading_phases())

    def _c_has_runs_of_8(self) -> bool:
        if not self.c_n_fast:
            return True  # C is then written one element at a time
        if self.c_step != 1:
            return False
        return all(phase.m.has_runs_of_8("other", contiguous=False) for phase in self.phases)

    def packed(self, phase: Phase, addresses: Sequence[int], k_per_split: int) -> bytes:
        """As `struct Gemm`, given the addresses of A, B, C and the splits' partial sums."""
        # Steps that are never taken need not fit into 32 bits.
        group_steps = self.group_steps if self.groups > 1 else (0, 0, 0)
        n_steps = (self.b_step, self.c_step) if self.n > 1 else (0, 0)
        depth, height, width = self.extent
        head = struct.pack("4Pq", *addresses, self.c.span)
        tail = struct.pack("10i", self.n, *n_steps, *group_steps, width, height, depth, k_per_split)
        return head + phase.m.packed() + phase.k.packed() + tail


def _are_multiples_of_8(*numbers: int) -> bool:
    return all(number % 8 == 0 for number in numbers)


def in_3d(values: Sequence[int], absent: int) -> Dims:
    """Values for depth, height and width. A 2D convolution has no depth, and gets `absent` for it."""
    if len(values) == 2:
        return (absent, *values)
    return tuple(values)


def _image_steps(tensor: Tensor) -> Dims:
    """Along depth, height and width."""
    return in_3d(tensor.strides[2:], 0)


def _taps_and_channels(taps: Sequence[Digit], channel: Digit, image: Tensor, *, filter_start: int = 0) -> Index:
    """The index over a filter's taps and channels, in the order in which the image has them in memory."""
    if image.strides[1] == 1:  # channels last
        return Index(inner=channel, space=taps, outer=Digit(), other=filter_start)
    return Index(inner=Digit(), space=taps, outer=channel, other=filter_start)


def _pixels_and_taps(conv: Conv, x: Tensor, w: Tensor, y: Tensor) -> tuple[Index, Index]:
    """The two indices with which the forward and the backward-weights pass read x. They address y and w as well."""
    x_steps = _image_steps(x)

    def space(sizes: Dims, spacing: Dims, other: Tensor) -> list[Digit]:
        axes = zip(in_3d(sizes, 1), in_3d(spacing, 1), x_steps, _image_steps(other), strict=True)
        return [Digit(size, a=gap * x_step, other=other_step, position=gap) for size, gap, x_step, other_step in axes]

    # The first pixel's first tap lies in the corner of the padding, before the start of x.
    corner = tuple(-pad for pad in in_3d(conv.pad, 0))
    corner_offset = sum(position * step for position, step in zip(corner, x_steps, strict=True))
    pixels = Index(
        inner=Digit(),
        space=space(conv.out, conv.stride, y),
        outer=Digit(conv.n, a=x.strides[0], other=y.strides[0]),
        a=corner_offset,
        position=corner,
    )
    channel = Digit(conv.c // conv.groups, a=x.strides[1], other=w.strides[1])
    taps = _taps_and_channels(space(conv.filter, conv.dilation, w), channel, x)
    return pixels, taps


class _AxisPhase(NamedTuple):
    """Along one axis of a backward-data pass: pixels of dx that are a stride apart, and the taps that they meet."""

    pixels: Digit
    taps: Digit
    dy_position: int
    """Where in dy the first of these pixels meets the first of these taps."""
    dy_offset: int
    dx_offset: int
    w_offset: int


def _axis_phases(conv: Conv, axis: int, dx: Tensor, w: Tensor, dy: Tensor) -> list[_AxisPhase]:
    """`axis` is 0, 1 or 2 for depth, height or width."""
    image_size = in_3d(conv.image, 1)[axis]
    filter_size = in_3d(conv.filter, 1)[axis]
    pad = in_3d(conv.pad, 0)[axis]
    stride = in_3d(conv.stride, 1)[axis]
    dilation = in_3d(conv.dilation, 1)[axis]
    dx_step, w_step, dy_step = (_image_steps(tensor)[axis] for tensor in (dx, w, dy))
    # From one tap that a pixel meets to the next: how far that is in the filter, and in dy.
    tap_gap = stride // gcd(stride, dilation)
    dy_gap = -dilation // gcd(stride, dilation)

    phases = []
    for first_pixel in range(min(stride, image_size)):
        pixel_count = len(range(first_pixel, image_size, stride))
        met_taps = [tap for tap in range(filter_size) if (first_pixel + pad - tap * dilation) % stride == 0]
        first_tap = met_taps[0] if met_taps else 0
        dy_position = (first_pixel + pad - first_tap * dilation) // stride
        phase = _AxisPhase(
            pixels=Digit(pixel_count, a=dy_step, other=stride * dx_step, position=1),
            taps=Digit(len(met_taps), a=dy_gap * dy_step, other=tap_gap * w_step, position=dy_gap),
            dy_position=dy_position,
            dy_offset=dy_position * dy_step,
            dx_offset=first_pixel * dx_step,
            w_offset=first_tap * w_step,
        )
        phases.append(phase)
    return phases


def _backward_phases(conv: Conv, dx: Tensor, w: Tensor, dy: Tensor) -> Iterator[Phase]:
    """Pixels that are a stride apart meet the same taps, so each such set is a small convolution over dy."""
    batch = Digit(conv.n, a=dy.strides[0], other=dx.strides[0])
    channel = Digit(conv.k // conv.groups, a=dy.strides[1], other=w.strides[0])
    phases_by_axis = [_axis_phases(conv, axis, dx, w, dy) for axis in range(3)]
    for axes in product(*phases_by_axis):
        m = Index(
            inner=Digit(),
            space=[axis.pixels for axis in axes],
            outer=batch,
            a=sum(axis.dy_offset for axis in axes),
            other=sum(axis.dx_offset for axis in axes),
            position=tuple(axis.dy_position for axis in axes),
        )
        filter_start = sum(axis.w_offset for axis in axes)
        k = _taps_and_channels([axis.taps for axis in axes], channel, dy, filter_start=filter_start)
        yield Phase(m, k)


def _is_within_limits(conv: Conv, x: Tensor, w: Tensor, y: Tensor) -> bool:
    # Offsets are also computed for places in the padding, which lie outside x.
    overhang = 0
    for pad, dilation, filter_size, step in zip(conv.pad, conv.dilation, conv.filter, x.strides[2:], strict=True):
        overhang += (pad + dilation * filter_size) * step
    if max(x.span + overhang, w.span, y.span) > _MAX_SPAN:
        return False
    if conv.op == DGRAD and prod(conv.stride) > _MAX_PHASES:
        return False
    return conv.groups <= _MAX_GROUPS


def conv_gemm(problem: Problem, conv: Conv) -> Gemm | None:
    """None if the convolution is beyond the kernels' limits."""
    operands = problem.operands(problem.nodes[0])
    x, w, y = (operands[role] for role in ROLES[conv.op])
    if not _is_within_limits(conv, x, w, y):
        return None
    channels_per_group = conv.c // conv.groups
    filters_per_group = conv.k // conv.groups
    x_group_step = channels_per_group * x.strides[1]
    w_group_step = filters_per_group * w.strides[0]
    y_group_step = filters_per_group * y.strides[1]
    if conv.op == DGRAD:
        return Gemm(
            a=y,
            b=w,
            c=x,
            phases=list(_backward_phases(conv, x, w, y)),
            n=channels_per_group,
            b_step=w.strides[1],
            c_step=x.strides[1],
            groups=conv.groups,
            group_steps=(y_group_step, w_group_step, x_group_step),
            extent=in_3d(conv.out, 1),
        )
    pixels, taps = _pixels_and_taps(conv, x, w, y)
    if conv.op == FPROP:
        return Gemm(
            a=x,
            b=w,
            c=y,
            phases=[Phase(m=pixels, k=taps)],
            n=filters_per_group,
            b_step=w.strides[0],
            c_step=y.strides[1],
            groups=conv.groups,
            group_steps=(x_group_step, w_group_step, y_group_step),
            extent=in_3d(conv.image, 1),
        )
    return Gemm(
        a=x,
        b=y,
        c=w,
        phases=[Phase(m=taps, k=pixels)],
        n=filters_per_group,
        b_step=y.strides[1],
        c_step=w.strides[0],
        groups=conv.groups,
        group_steps=(x_group_step, y_group_step, w_group_step),
        extent=in_3d(conv.image, 1),
    )


class _BatchAxis(NamedTuple):
    size: int
    a_step: int
    b_step: int
    c_step: int


def _batch_step(tensor: Tensor, axis: int) -> int:
    """`axis` is negative, and counts from the end. A tensor that is broadcast along it does not move."""
    if -axis > len(tensor.dims) or tensor.dims[axis] <= 1:
        return 0
    return tensor.strides[axis]


def _batch_axes(a: Tensor, b: Tensor, c: Tensor) -> list[_BatchAxis]:
    """The largest last. One of size 1 is added, so that there always is one."""
    axes = [_BatchAxis(size=1, a_step=0, b_step=0, c_step=0)]
    for axis in range(-len(c.dims), -2):
        axes.append(_BatchAxis(c.dims[axis], _batch_step(a, axis), _batch_step(b, axis), _batch_step(c, axis)))
    return sorted(axes)


def _matmul_phases(a: Tensor, b: Tensor, c: Tensor, batch_axes: Sequence[_BatchAxis]) -> Iterator[Phase]:
    """One for each combination of indices along the given axes."""
    rows = Digit(c.dims[-2], a=a.strides[-2], other=c.strides[-2])
    terms = Digit(a.dims[-1], a=a.strides[-1], other=b.strides[-2])
    no_space = (Digit(), Digit(), Digit())
    for indices in product(*(range(axis.size) for axis in batch_axes)):
        places = list(zip(indices, batch_axes, strict=True))
        a_start = sum(index * axis.a_step for index, axis in places)
        b_start = sum(index * axis.b_step for index, axis in places)
        c_start = sum(index * axis.c_step for index, axis in places)
        m = Index(inner=rows, space=no_space, outer=Digit(), a=a_start, other=c_start)
        k = Index(inner=terms, space=no_space, outer=Digit(), other=b_start)
        yield Phase(m, k)


def matmul_gemm(problem: Problem) -> Gemm | None:
    """None if the product is beyond the kernels' limits.

    The largest batch axis becomes the kernel's groups, and each index of the other batch axes takes a launch.
    """
    operands = problem.operands(problem.nodes[0])
    a, b, c = (operands[role] for role in ("a", "b", "c"))
    *launched_axes, group_axis = _batch_axes(a, b, c)
    launch_count = prod(axis.size for axis in launched_axes)
    if max(a.span, b.span, c.span) > _MAX_SPAN or group_axis.size > _MAX_GROUPS or launch_count > _MAX_PHASES:
        return None
    return Gemm(
        a=a,
        b=b,
        c=c,
        phases=list(_matmul_phases(a, b, c, launched_axes)),
        n=c.dims[-1],
        b_step=b.strides[-1],
        c_step=c.strides[-1],
        groups=group_axis.size,
        group_steps=(group_axis.a_step, group_axis.b_step, group_axis.c_step),
        extent=(1, 1, 1),
    )

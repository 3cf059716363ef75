"""Convolution in the terms that engineers use, to and from tensors and nodes."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple, cast

from tunery.errors import InputError
from tunery.problems.arguments import MAX_EXTENT, as_flag, as_int, as_ints, as_size, as_str, is_list, one_of
from tunery.problems.dtypes import as_dtype
from tunery.problems.graph import LAYOUTS, VARIANT, Attribute, Dims, Node, Tensor, packed_tensor
from tunery.problems.layouts import default_layout, named_layouts
from tunery.problems.problem import Problem

# The forward pass, and the gradients with respect to the data and to the weights.
FPROP = "conv_fprop"
DGRAD = "conv_dgrad"
WGRAD = "conv_wgrad"

# The roles of the image, the filter and the result of the forward pass; and which of them is written.
ROLES = {FPROP: ("x", "w", "y"), DGRAD: ("dx", "w", "dy"), WGRAD: ("x", "dw", "dy")}
WRITTEN = {FPROP: "y", DGRAD: "dx", WGRAD: "dw"}
DIRECTIONS = {"forward": FPROP, "data": DGRAD, "weights": WGRAD}
# The variant of an FP32 convolution that may compute in TF32.
TF32 = "_cxTF32"
# The values of `conv_mode`. What deep learning calls a convolution is a cross-correlation; a true one flips its filter.
CROSS_CORRELATION = "CROSS_CORRELATION"
TRUE_CONVOLUTION = "CONVOLUTION"
GEOMETRY = ("pre_padding", "post_padding", "stride", "dilation")
_ATTRIBUTES = frozenset((*GEOMETRY, "conv_mode", VARIANT))

# Of x, w and y.
_UIDS = (1, 2, 3)
# A transposed convolution is the ordinary one that maps its output back to its input.
_TRANSPOSED = {FPROP: DGRAD, DGRAD: FPROP, WGRAD: WGRAD}


def output_length(padded_length: int, taps: int, stride: int, dilation: int) -> int:
    """Along one axis. It is 1 even if the filter overhangs the image, because MIOpen's keys have it so."""
    return max(1, (padded_length - dilation * (taps - 1) - 1) // stride + 1)


def output_size(image: Dims, window: Dims, pad: Dims, stride: Dims, dilation: Dims) -> Dims:
    """The size of the result, for a filter of the size `window`."""
    lengths = []
    for length, taps, padding, step, spacing in zip(image, window, pad, stride, dilation, strict=True):
        lengths.append(output_length(length + 2 * padding, taps, step, spacing))
    return tuple(lengths)


def smallest_image(out: Dims, window: Dims, pad: Dims, stride: Dims, dilation: Dims) -> Dims:
    """The inverse of `output_size`. With a stride, slightly larger images give the same output."""
    lengths = []
    for length, taps, padding, step, spacing in zip(out, window, pad, stride, dilation, strict=True):
        lengths.append(max(1, step * (length - 1) + spacing * (taps - 1) + 1 - 2 * padding))
    return tuple(lengths)


class Conv(NamedTuple):
    """An ordinary convolution in one direction. x is its image, w its filter and y its result."""

    op: str
    n: int
    """The batch size."""
    c: int
    """The channels of x."""
    k: int
    """The channels of y."""
    groups: int
    image: Dims
    filter: Dims
    out: Dims
    pad: Dims
    stride: Dims
    dilation: Dims
    dtypes: tuple[str, ...]
    """Of x, w and y."""
    layouts: tuple[str, ...]
    """Of x, w and y; empty if one of them is not packed in a named layout."""
    variant: str = ""
    """What a library says beyond the shape: a key's suffixes (casts, TF32) verbatim, or else a remark in brackets."""

    @classmethod
    def of(cls, problem: Problem) -> "Conv | None":
        """The convolution, if that is all that the problem is."""
        node = problem.nodes[0]
        if len(problem.nodes) > 1 or node.op not in ROLES:
            return None
        if node.attributes.get("conv_mode") == TRUE_CONVOLUTION:
            return None
        # With a further tensor or attribute it is other work, and must not get a plain convolution's key.
        if len(node.uids) != len(ROLES[node.op]) or not _ATTRIBUTES.issuperset(node.attributes):
            return None
        return cls.at(node, problem.operands(node))

    @classmethod
    def at(cls, node: Node, operands: Mapping[str, Tensor]) -> "Conv":
        """The shape of a convolution's node, which may be part of a fused graph."""
        x, w, y = (operands[role] for role in ROLES[node.op])
        return cls(
            op=node.op,
            n=x.dims[0],
            c=x.dims[1],
            k=y.dims[1],
            groups=x.dims[1] // w.dims[1],
            image=x.dims[2:],
            filter=w.dims[2:],
            out=y.dims[2:],
            pad=cast(Dims, node.attributes["pre_padding"]),
            stride=cast(Dims, node.attributes["stride"]),
            dilation=cast(Dims, node.attributes["dilation"]),
            dtypes=(x.dtype, w.dtype, y.dtype),
            layouts=named_layouts((x, w, y)),
            variant=str(node.attributes.get(VARIANT, "")),
        )

    def checked(self) -> "Conv":
        """Raises InputError for sizes that no convolution has."""
        sizes = (self.n, self.c, self.k, self.groups, *self.image, *self.filter, *self.out)
        sizes += self.stride + self.dilation
        if min(sizes) < 1 or max(sizes + self.pad) > MAX_EXTENT or min(self.pad) < 0:
            raise InputError(f"sizes, strides and dilations must be 1 to {MAX_EXTENT}, and padding 0 or more")
        if self.c % self.groups or self.k % self.groups:
            raise InputError(f"the channels ({self.c} and {self.k}) are not divisible by {self.groups} groups")
        for layout in self.layouts:
            if len(LAYOUTS.get(layout, ())) != len(self.image) + 2:
                raise InputError(f"{layout} is not a layout of a {len(self.image)}D convolution")
        return self

    def transposed(self, output_pad: Dims) -> "Conv":
        """Read `image` as the input of a transposed convolution, and give the ordinary one of equal work."""
        if any(not 0 <= extra < step for extra, step in zip(output_pad, self.stride, strict=True)):
            raise InputError("the output padding of a transposed convolution must be less than its stride")
        grown = smallest_image(self.image, self.filter, self.pad, self.stride, self.dilation)
        return self._replace(
            op=_TRANSPOSED[self.op],
            c=self.k,
            k=self.c,
            image=tuple(size + extra for size, extra in zip(grown, output_pad, strict=True)),
            out=self.image,
            dtypes=self.dtypes[::-1],
            layouts=self.layouts[::-1],
        )

    @property
    def is_plain(self) -> bool:
        """Whether its shape and types say all. One that allows TF32 counts, since a kernel in FP32 serves it too."""
        return self.variant in ("", TF32)

    @property
    def reduction_length(self) -> int:
        """How many products are added up for one element of the output, at most."""
        if self.op == WGRAD:
            return self.n * prod(self.out)
        summed_channels = self.c if self.op == FPROP else self.k
        return summed_channels // self.groups * prod(self.filter)

    @property
    def flops(self) -> int:
        return 2 * self.n * self.k * (self.c // self.groups) * prod(self.out) * prod(self.filter)

    @property
    def dims(self) -> tuple[Dims, Dims, Dims]:
        """Of x, w and y."""
        x = (self.n, self.c, *self.image)
        w = (self.k, self.c // self.groups, *self.filter)
        y = (self.n, self.k, *self.out)
        return x, w, y

    def problem(self) -> Problem:
        """The fields are trusted. `checked` comes first for those from outside."""
        tensors = map(packed_tensor, _UIDS, ROLES[self.op], self.dtypes, self.dims, self.layouts)
        return Problem(tensors, [_node(self.op, self.pad, self.stride, self.dilation, self.variant)])


@lru_cache(maxsize=4096)  # the lines of a database share a few geometries
def _node(op: str, pad: Dims, stride: Dims, dilation: Dims, variant: str) -> Node:
    uids = dict(zip(ROLES[op], _UIDS, strict=True))
    inputs = {role: uid for role, uid in uids.items() if role != WRITTEN[op]}
    outputs = {WRITTEN[op]: uids[WRITTEN[op]]}
    attributes: dict[str, Attribute] = {
        "pre_padding": pad,
        "post_padding": pad,
        "stride": stride,
        "dilation": dilation,
        "conv_mode": CROSS_CORRELATION,
    }
    if variant:
        attributes[VARIANT] = variant
    return Node(op, inputs, outputs, attributes)


def convolution(
    *,
    n: int,
    c: int,
    k: int,
    image: Sequence[int],
    filter: int | Sequence[int],
    pad: int | Sequence[int] = 0,
    stride: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    transposed: bool = False,
    output_pad: int | Sequence[int] = 0,
    direction: str = "forward",
    dtype: str = "fp32",
    layout: str | None = None,
) -> Problem:
    """A 2D or 3D convolution of `n` images from `c` to `k` channels. Bad arguments raise InputError.

    `filter`, `pad`, `stride`, `dilation` and `output_pad` take one number, or one for each axis of `image`.
    `direction` is forward, data or weights. `layout` defaults to NCHW, or NCDHW in 3D.
    """
    image = as_ints(image, "image")
    rank = len(image)
    if rank not in (2, 3):
        raise InputError(f"a convolution needs a 2D or 3D image, such as (56, 56), got {list(image)}")
    conv = Conv(
        op=DIRECTIONS[one_of(direction, DIRECTIONS, "direction")],
        n=as_size(n, "n"),
        c=as_size(c, "c"),
        k=as_size(k, "k"),
        groups=as_size(groups, "groups"),
        image=image,
        filter=_for_each_axis(filter, rank, "filter"),
        out=image,  # until `with_output` has worked it out
        pad=_for_each_axis(pad, rank, "pad"),
        stride=_for_each_axis(stride, rank, "stride"),
        dilation=_for_each_axis(dilation, rank, "dilation"),
        dtypes=(as_dtype(dtype),) * 3,
        layouts=(_as_layout(layout, rank),) * 3,
    )
    if as_flag(transposed, "transposed"):
        conv = with_output(conv, _for_each_axis(output_pad, rank, "output_pad"))
    else:
        conv = with_output(conv, None)
    return conv.checked().problem()


def _for_each_axis(value: object, rank: int, what: str) -> Dims:
    if not is_list(value):
        return (as_int(value, what),) * rank
    sizes = as_ints(value, what)
    if len(sizes) != rank:
        raise InputError(f"{what}: expected one value or {rank}, got {list(sizes)}")
    return sizes


def _as_layout(layout: str | None, rank: int) -> str:
    if not layout:
        return default_layout(rank)
    choices = [name for name, axes in LAYOUTS.items() if len(axes) == rank + 2]
    return one_of(as_str(layout, "layout").upper(), choices, f"the layout of a {rank}D convolution")


def with_output(conv: Conv, transposed_output_pad: Dims | None) -> Conv:
    """Check a convolution that is given by its input alone, and work out the rest."""
    conv = conv.checked()
    if transposed_output_pad is not None:
        return conv.transposed(transposed_output_pad).checked()
    return conv._replace(out=output_size(conv.image, conv.filter, conv.pad, conv.stride, conv.dilation))

"""Convolution in the terms that engineers use, to and from tensors and nodes."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple, cast

from tunery.errors import InputError
from tunery.problems.dtypes import as_dtype
from tunery.problems.graph import LAYOUTS, Attribute, Dims, Node, Tensor, packed_strides, packed_tensor
from tunery.problems.problem import MAX_EXTENT, Problem

FPROP, DGRAD, WGRAD = "conv_fprop", "conv_dgrad", "conv_wgrad"

# The roles of the image, the filter and the result of the forward pass; and which of them is written.
ROLES = {FPROP: ("x", "w", "y"), DGRAD: ("dx", "w", "dy"), WGRAD: ("x", "dw", "dy")}
WRITTEN = {FPROP: "y", DGRAD: "dx", WGRAD: "dw"}
DIRECTIONS = {"forward": FPROP, "data": DGRAD, "weights": WGRAD}
# The variant of an FP32 convolution that may compute in TF32.
TF32 = "_cxTF32"

# A transposed convolution is the ordinary one that maps its output back to its input.
_TRANSPOSED = {FPROP: DGRAD, DGRAD: FPROP, WGRAD: WGRAD}


def output_size(image: Dims, filter: Dims, pad: Dims, stride: Dims, dilation: Dims) -> Dims:
    """As MIOpen has it: never less than 1, even if the filter overhangs the image."""
    axes = zip(image, filter, pad, stride, dilation, strict=True)
    return tuple(max(1, (i + 2 * p - d * (f - 1) - 1) // s + 1) for i, f, p, s, d in axes)


def smallest_image(out: Dims, filter: Dims, pad: Dims, stride: Dims, dilation: Dims) -> Dims:
    axes = zip(out, filter, pad, stride, dilation, strict=True)
    return tuple(max(1, s * (o - 1) + d * (f - 1) + 1 - 2 * p) for o, f, p, s, d in axes)


def default_layout(spatial_rank: int) -> str:
    return "NCHW" if spatial_rank == 2 else "NCDHW"


class Conv(NamedTuple):
    """An ordinary convolution in one direction. x is its image, w its filter and y its result."""

    op: str
    n: int
    c: int
    k: int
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
    """What MIOpen says beyond the shape: a key's suffixes (casts, TF32) verbatim, or else a remark in brackets."""

    @classmethod
    def of(cls, problem: Problem) -> "Conv | None":
        """The convolution, if that is all that the problem is."""
        node = problem.nodes[0]
        if len(problem.nodes) > 1 or node.op not in ROLES or node.attributes.get("conv_mode") == "CONVOLUTION":
            return None
        return cls.at(node, problem.operands(node))

    @classmethod
    def at(cls, node: Node, operands: Mapping[str, Tensor]) -> "Conv":
        x, w, y = (operands[role] for role in ROLES[node.op])
        pad, stride, dilation = (cast(Dims, node.attributes[a]) for a in ("pre_padding", "stride", "dilation"))
        return cls(
            *(node.op, x.dims[0], x.dims[1], y.dims[1], x.dims[1] // w.dims[1]),
            *(x.dims[2:], w.dims[2:], y.dims[2:], pad, stride, dilation),
            dtypes=(x.dtype, w.dtype, y.dtype),
            layouts=named_layouts((x, w, y)),
            variant=str(node.attributes.get("miopen_variant", "")),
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
        """Whether it is what its shape and types say. One that allows TF32 is, since FP32 then does as well."""
        return self.variant in ("", TF32)

    @property
    def reduction_length(self) -> int:
        """How many products are added up for one element of the output, at most."""
        if self.op == WGRAD:
            return self.n * prod(self.out)
        return (self.c if self.op == FPROP else self.k) // self.groups * prod(self.filter)

    @property
    def flops(self) -> int:
        return 2 * self.n * self.k * (self.c // self.groups) * prod(self.out) * prod(self.filter)

    @property
    def dims(self) -> tuple[Dims, Dims, Dims]:
        """Of x, w and y."""
        return (self.n, self.c, *self.image), (self.k, self.c // self.groups, *self.filter), (self.n, self.k, *self.out)

    def problem(self) -> Problem:
        tensors = map(packed_tensor, (1, 2, 3), ROLES[self.op], self.dtypes, self.dims, self.layouts)
        return Problem(tensors, [_node(self.op, self.pad, self.stride, self.dilation, self.variant)])


@lru_cache(maxsize=4096)
def _node(op: str, pad: Dims, stride: Dims, dilation: Dims, variant: str) -> Node:
    uids = dict(zip(ROLES[op], (1, 2, 3), strict=True))
    written = {WRITTEN[op]: uids.pop(WRITTEN[op])}
    attributes: dict[str, Attribute] = {
        "pre_padding": pad,
        "post_padding": pad,
        "stride": stride,
        "dilation": dilation,
        "conv_mode": "CROSS_CORRELATION",
    }
    return Node(op, uids, written, attributes | ({"miopen_variant": variant} if variant else {}))


def _strides_fall(tensors: Sequence[Tensor], layout: str) -> bool:
    """MIOpen's own test of a layout, which also looks at the strides of size-1 axes."""
    ordered = ([tensor.strides[axis] for axis in LAYOUTS[layout]] for tensor in tensors)
    return all(strides == sorted(strides, reverse=True) for strides in ordered)


def layouts_depend_on_version(tensors: Sequence[Tensor]) -> bool:
    """Whether one layout fits all only if size-1 axes are ignored, as MIOpen does from ROCm 7."""
    layouts = set(named_layouts(tensors))
    return len(layouts) == 1 and not _strides_fall(tensors, layouts.pop())


def named_layouts(tensors: Sequence[Tensor]) -> tuple[str, ...]:
    """The layouts that MIOpen reads from strides: one for all tensors if any fits them all."""
    fitting = [[layout for layout in LAYOUTS if tensor.fits(layout)] for tensor in tensors]
    if not all(fitting):
        return ()

    def literal(layout: str, among: Sequence[Tensor]) -> int:
        return sum(tensor.strides == packed_strides(tensor.dims, layout) for tensor in among)

    common = [layout for layout in fitting[0] if all(layout in own for own in fitting)]
    for layout in common:
        if _strides_fall(tensors, layout):
            return (layout,) * len(tensors)
    if common:
        return (max(common, key=lambda layout: literal(layout, tensors)),) * len(tensors)
    pairs = zip(tensors, fitting, strict=True)
    return tuple(max(own, key=lambda layout: literal(layout, [tensor])) for tensor, own in pairs)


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
    """A 2D or 3D convolution from `c` to `k` channels. `direction` is forward, data or weights."""
    dtype = as_dtype(dtype)
    rank = len(image)
    if rank not in (2, 3) or direction not in DIRECTIONS:
        raise InputError(f"a convolution needs a 2D or 3D image and a direction of {', '.join(DIRECTIONS)}")

    def axes(value: int | Sequence[int]) -> Dims:
        if not isinstance(value, int) and len(value) != rank:
            raise InputError(f"expected one value or {rank}, got {list(value)}")
        return (value,) * rank if isinstance(value, int) else tuple(value)

    size = axes(image)
    conv = Conv(
        *(DIRECTIONS[direction], n, c, k, groups),
        *(size, axes(filter), size, axes(pad), axes(stride), axes(dilation)),
        dtypes=(dtype,) * 3,
        layouts=((layout or default_layout(rank)).upper(),) * 3,
    )
    return with_output(conv, axes(output_pad) if transposed else None).problem()


def with_output(conv: Conv, transposed_output_pad: Dims | None) -> Conv:
    """Check a convolution that is given by its input alone, and work out the rest."""
    conv = conv.checked()
    if transposed_output_pad is not None:
        return conv.transposed(transposed_output_pad).checked()
    return conv._replace(out=output_size(conv.image, conv.filter, conv.pad, conv.stride, conv.dilation))

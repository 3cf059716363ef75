"""Tensors, nodes and graphs, as a file states them: nothing here is validated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod

Dims = tuple[int, ...]
Attribute = bool | int | float | str | Dims

ELEMENT_BYTES = {"fp64": 8, "int64": 8, "fp32": 4, "int32": 4, "fp16": 2, "bf16": 2}

# Axes from the slowest to the fastest. Dims are always in N, C, (D,) H, W order.
LAYOUTS = {
    "NCHW": (0, 1, 2, 3),
    "NHWC": (0, 2, 3, 1),
    "CHWN": (1, 2, 3, 0),
    "NCDHW": (0, 1, 2, 3, 4),
    "NDHWC": (0, 2, 3, 4, 1),
}


def packed_strides(dims: Sequence[int], layout: str | None = None) -> Dims:
    """Strides with no gaps, in a named layout or else row-major."""
    strides, step = [0] * len(dims), 1
    for axis in reversed(LAYOUTS[layout] if layout else range(len(dims))):
        strides[axis] = step
        step *= dims[axis]
    return tuple(strides)


@dataclass(frozen=True)
class Tensor:
    uid: int
    name: str
    dtype: str
    dims: Dims
    strides: Dims
    """In elements."""
    virtual: bool = False
    """An intermediate of a fused graph, which gets no buffer."""
    value: float | None = None
    """Set for a scalar that is passed by value."""

    @property
    def size(self) -> int:
        return prod(self.dims)

    @property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        return 1 + sum((n - 1) * step for n, step in zip(self.dims, self.strides, strict=True))

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES.get(self.dtype, 1)

    @property
    def nbytes(self) -> int:
        return self.span * self.element_bytes

    def has_strides(self, strides: Sequence[int]) -> bool:
        """The stride of a size-1 axis moves nothing, so it is not compared."""
        return len(strides) == len(self.dims) and all(
            n == 1 or own == other for n, own, other in zip(self.dims, self.strides, strides, strict=True)
        )

    def fits(self, layout: str) -> bool:
        return len(LAYOUTS[layout]) == len(self.dims) and self.has_strides(packed_strides(self.dims, layout))

    @cached_property
    def meaning(self) -> str:
        """What a problem's id sees of the tensor."""
        if self.virtual:
            return f"{self.dtype}{self.dims}virtual"
        if self.value is not None:
            return f"{self.dtype}={self.value:.6g}"
        return f"{self.dtype}{[(n, n > 1 and step) for n, step in zip(self.dims, self.strides, strict=True)]}"


@lru_cache(maxsize=1 << 16)  # a database names the same tensors over and over
def packed_tensor(uid: int, name: str, dtype: str, dims: Dims, layout: str | None = None) -> Tensor:
    return Tensor(uid, name, dtype, dims, packed_strides(dims, layout))


@dataclass(frozen=True)
class Node:
    op: str
    """hipDNN's name for the operation, such as `conv_fprop`."""
    inputs: Mapping[str, int]
    """Tensor uid by role."""
    outputs: Mapping[str, int]
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    """Only those that are set, and differ from false."""
    compute_type: str = "fp32"
    name: str = ""

    @cached_property
    def uids(self) -> Mapping[str, int]:
        """Inputs and outputs, in the order of their roles' names."""
        return dict(sorted({**self.inputs, **self.outputs}.items()))

    @cached_property
    def meaning(self) -> str:
        """What a problem's id sees of the node, apart from its tensors."""
        return f"{self.op}:{self.compute_type}{sorted(self.attributes.items())}{list(self.uids)}"


@dataclass(frozen=True)
class Graph:
    tensors: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    name: str = ""
    compute_type: str = "fp32"
    intermediate_type: str = "fp32"
    io_type: str = "fp32"
    preferred_engine_id: int | None = None

"""Tensors, nodes and graphs, as a file states them: nothing here is validated."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod
from typing import NamedTuple

Dims = tuple[int, ...]
Attribute = bool | int | float | str | Dims

ELEMENT_BYTES = {"fp64": 8, "int64": 8, "fp32": 4, "int32": 4, "fp16": 2, "bf16": 2}

DEFAULT_ALIGNMENT = 16
# The version of hipDNN's engine plug-in API that a graph needs unless it says otherwise.
BASELINE_ENGINE_API = (1, 0, 0)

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


class UnknownField(NamedTuple):
    """A field of someone else's file that Tunery does not understand, kept so that it can be written back."""

    key: str
    text: str
    """The value, as JSON."""
    section: str = ""
    """The object within a JSON node that holds it, such as `inputs`. Empty for none."""
    names_tensors: bool = False
    """The value is a uid or a list of them, and the node has those tensors among its inputs or outputs."""

    @property
    def path(self) -> str:
        return f"{self.section}.{self.key}" if self.section else self.key


def _unknown_meaning(fields: Sequence[UnknownField]) -> str:
    """Tensors enter an id by their meaning, so the fields that hold their uids are left out."""
    values = sorted((own.path, own.text) for own in fields if not own.names_tensors)
    return f"unknown{values}" if values else ""


@dataclass(frozen=True)
class Tensor:
    """An operand's type, shape and place in memory. Nodes refer to it by its uid."""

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
    alignment: int = DEFAULT_ALIGNMENT
    """The caller promises that the buffer's address is a multiple of this many bytes."""
    is_runtime_pass_by_value: bool = False
    """A scalar that the caller may pass at each launch. `value` is then its default, if it has one."""
    ragged_offset_uid: int | None = None
    """For a batch of sequences of unequal length: the tensor that holds where each one starts."""
    ragged_offset_multiplier: int = 1
    """Turns those offsets into elements."""
    unknown: tuple[UnknownField, ...] = ()

    @property
    def has_buffer(self) -> bool:
        return not self.virtual and self.value is None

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
        if self.ragged_offset_uid is not None:
            return False
        return len(LAYOUTS[layout]) == len(self.dims) and self.has_strides(packed_strides(self.dims, layout))

    @cached_property
    def meaning(self) -> str:
        """What a problem's id sees of the tensor. A field at its default adds nothing."""
        meaning = self._plain_meaning()
        if self.alignment != DEFAULT_ALIGNMENT and self.has_buffer:
            meaning += f"aligned{self.alignment}"
        if self.is_runtime_pass_by_value:
            meaning += "runtime"
        if self.ragged_offset_uid is not None:
            meaning += f"ragged{self.ragged_offset_multiplier}"
        if self.unknown:
            meaning += _unknown_meaning(self.unknown)
        return meaning

    def _plain_meaning(self) -> str:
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
    """One operation of a graph."""

    op: str
    """hipDNN's name for the operation, such as `conv_fprop`."""
    inputs: Mapping[str, int]
    """Tensor uid by role."""
    outputs: Mapping[str, int]
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    """Only those that are set, and differ from false."""
    compute_type: str = "fp32"
    name: str = ""
    unknown: tuple[UnknownField, ...] = ()
    is_of_unknown_kind: bool = False
    """`op` is then the file's own name for the kind, and all of the node's fields are in `unknown`."""

    @cached_property
    def uids(self) -> Mapping[str, int]:
        """Inputs and outputs, in the order of their roles' names."""
        return dict(sorted({**self.inputs, **self.outputs}.items()))

    @cached_property
    def meaning(self) -> str:
        """What a problem's id sees of the node, apart from its tensors."""
        meaning = f"{self.op}:{self.compute_type}{sorted(self.attributes.items())}{list(self.uids)}"
        return meaning + _unknown_meaning(self.unknown)


@dataclass(frozen=True)
class Graph:
    """Nodes and their tensors, with all else that hipDNN's files say of a graph."""

    tensors: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    name: str = ""
    compute_type: str = "fp32"
    intermediate_type: str = "fp32"
    io_type: str = "fp32"
    preferred_engine_id: int | None = None
    is_override_shape_enabled: bool = False
    """The caller may give other shapes at each launch, which only some engines allow."""
    min_engine_api: tuple[int, int, int] = BASELINE_ENGINE_API
    uuid: str | None = None
    """Drawn at random by hipDNN, so equal graphs differ in it."""
    unknown: tuple[UnknownField, ...] = ()


def not_understood(tensors: Iterable[Tensor], nodes: Iterable[Node]) -> list[str]:
    """Each kind of node, and each field of a node or a tensor, that Tunery does not know. In words, once each."""
    found = []
    for node in nodes:
        if node.is_of_unknown_kind:
            found.append(f"the operation {node.op}")
        else:
            found += [f"the node field {own.path!a}" for own in node.unknown]
    for tensor in tensors:
        found += [f"the tensor field {own.path!a}" for own in tensor.unknown]
    return list(dict.fromkeys(found))

"""Tensors, nodes and graphs, as a file states them.

Their fields are made plain Python values here. Whether they make sense together is for `Problem.of` to say.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod
from typing import NamedTuple

from tunery.errors import InputError
from tunery.problems.arguments import as_attribute, as_flag, as_int, as_ints, as_number, as_str, as_tuple, one_of
from tunery.problems.dtypes import TENSOR_DTYPES, bytes_of, element_bytes

Dims = tuple[int, ...]
Attribute = bool | int | float | str | Dims

# The types whose elements take whole bytes. New code calls `element_bytes`, which knows the others too.
ELEMENT_BYTES = {dtype: int(element_bytes(dtype)) for dtype in TENSOR_DTYPES if element_bytes(dtype) >= 1}

# The attribute for what a library says of a node beyond its shape and types. Its name is hashed into problem ids.
VARIANT = "miopen_variant"

DEFAULT_ALIGNMENT = 16
# The version of a library's engine API that a graph needs, unless its file says otherwise.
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
    axes: Sequence[int] = range(len(dims))
    if layout:
        axes = LAYOUTS[layout]
    strides = [0] * len(dims)
    step = 1
    for axis in reversed(axes):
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
    values = sorted((unknown.path, unknown.text) for unknown in fields if not unknown.names_tensors)
    return f"unknown{values}" if values else ""


def as_unknown_fields(value: object, what: str) -> tuple[UnknownField, ...]:
    """Each may be given as a list of its four parts."""
    fields = []
    for item in as_tuple(value, what):
        parts = as_tuple(item, f"each of {what}")
        if len(parts) != len(UnknownField._fields):
            raise InputError(f"each of {what} must have the parts {', '.join(UnknownField._fields)}")
        key, text, section, names_tensors = parts
        fields.append(
            UnknownField(
                key=as_str(key, "an unknown field's key"),
                text=as_str(text, "an unknown field's text"),
                section=as_str(section, "an unknown field's section"),
                names_tensors=as_flag(names_tensors, "an unknown field's names_tensors"),
            )
        )
    return tuple(fields)


_Converter = Callable[[object, str], object]


def _optional(convert: _Converter) -> _Converter:
    return lambda value, what: None if value is None else convert(value, what)


def _by_name(convert: _Converter) -> _Converter:
    def convert_all(mapping: object, what: str) -> dict[str, object]:
        if not isinstance(mapping, Mapping):
            raise InputError(f"{what} must be a dict, got {type(mapping).__name__}")
        converted = {}
        for name, value in mapping.items():
            converted[as_str(name, f"each key of {what}")] = convert(value, f"{name!r} in {what}")
        return converted

    return convert_all


def _make_plain(instance: object, converters: Mapping[str, _Converter], noun: str) -> None:
    """Replace each field of a frozen dataclass that is being constructed with its plain value."""
    fields = vars(instance)
    try:
        for name, convert in converters.items():
            fields[name] = convert(fields[name], name)
    except InputError as error:
        raise InputError(f"in a {noun}, {error}") from None


_TENSOR_CONVERTERS: dict[str, _Converter] = {
    "uid": as_int,
    "name": as_str,
    "dtype": as_str,
    "dims": as_ints,
    "strides": as_ints,
    "virtual": as_flag,
    "value": _optional(as_number),
    "alignment": as_int,
    "is_runtime_pass_by_value": as_flag,
    "ragged_offset_uid": _optional(as_int),
    "ragged_offset_multiplier": as_int,
    "unknown": as_unknown_fields,
}
_NODE_CONVERTERS: dict[str, _Converter] = {
    "op": as_str,
    "inputs": _by_name(as_int),
    "outputs": _by_name(as_int),
    "attributes": _by_name(as_attribute),
    "compute_type": as_str,
    "name": as_str,
    "unknown": as_unknown_fields,
    "is_of_unknown_kind": as_flag,
}


@dataclass(frozen=True)
class Tensor:
    """An operand's type, shape and place in memory. Nodes refer to it by its uid."""

    uid: int
    name: str
    dtype: str
    """A name from the table in `tunery.problems.dtypes`."""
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

    def __post_init__(self) -> None:
        _make_plain(self, _TENSOR_CONVERTERS, "tensor")

    @property
    def has_buffer(self) -> bool:
        return not self.virtual and self.value is None

    @property
    def size(self) -> int:
        return prod(self.dims)

    @property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        return 1 + sum((size - 1) * stride for size, stride in zip(self.dims, self.strides, strict=True))

    @property
    def element_bytes(self) -> int:
        """Rounded up for types of fewer than 8 bits. `nbytes` allows for their packing."""
        return bytes_of(1, self.dtype)

    @property
    def nbytes(self) -> int:
        """The size of its buffer."""
        return bytes_of(self.span, self.dtype)

    def has_strides(self, strides: Sequence[int]) -> bool:
        """The stride of a size-1 axis moves nothing, so it is not compared."""
        if len(strides) != len(self.dims):
            return False
        for size, stride, wanted in zip(self.dims, self.strides, strides, strict=True):
            if size != 1 and stride != wanted:
                return False
        return True

    def fits(self, layout: str) -> bool:
        """Whether the tensor is packed in that layout, with no gaps."""
        if self.ragged_offset_uid is not None:
            return False
        return len(LAYOUTS[layout]) == len(self.dims) and self.has_strides(packed_strides(self.dims, layout))

    @cached_property
    def layouts(self) -> tuple[str, ...]:
        """All that it `fits`."""
        return tuple(layout for layout in LAYOUTS if self.fits(layout))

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
        if len(self.strides) != len(self.dims):
            raise InputError(f"tensor {self.uid} needs a stride for each dim, got {list(self.strides)}")
        # The stride of a size-1 axis moves nothing, so ids have False in its place.
        axes = [(size, stride if size > 1 else False) for size, stride in zip(self.dims, self.strides, strict=True)]
        return f"{self.dtype}{axes}"


def packed_tensor(uid: int, name: str, dtype: str, dims: Sequence[int], layout: str | None = None) -> Tensor:
    """A tensor with no gaps, in a named layout or else row-major."""
    if type(dims) is not tuple:
        dims = as_ints(dims, "dims")
    return _packed_tensor(uid, name, dtype, dims, layout)


@lru_cache(maxsize=1 << 16)  # a database names the same tensors over and over
def _packed_tensor(uid: int, name: str, dtype: str, dims: Dims, layout: str | None) -> Tensor:
    dims = as_ints(dims, "dims")
    if layout and len(LAYOUTS[one_of(layout, LAYOUTS, "a layout")]) != len(dims):
        raise InputError(f"{layout} is not a layout of {len(dims)} dims")
    return Tensor(uid, name, dtype, dims, packed_strides(dims, layout))


@dataclass(frozen=True)
class Node:
    """One operation of a graph."""

    op: str
    """The name of its operation, such as `conv_fprop`."""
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

    def __post_init__(self) -> None:
        _make_plain(self, _NODE_CONVERTERS, "node")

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
    """Nodes and their tensors, with all else that a graph file says."""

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
    """Drawn at random by the library that wrote the file, so equal graphs differ in it."""
    unknown: tuple[UnknownField, ...] = ()


def not_understood(tensors: Iterable[Tensor], nodes: Iterable[Node]) -> list[str]:
    """Each kind of node, and each field of a node or a tensor, that Tunery does not know. In words, once each."""
    found = []
    for node in nodes:
        if node.is_of_unknown_kind:
            found.append(f"the operation {node.op}")
        else:
            found += [f"the node field {unknown.path!a}" for unknown in node.unknown]
    for tensor in tensors:
        found += [f"the tensor field {unknown.path!a}" for unknown in tensor.unknown]
    return list(dict.fromkeys(found))

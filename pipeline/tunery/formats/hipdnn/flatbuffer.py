"""hipDNN's Graph FlatBuffer."""

import json
import struct
from dataclasses import replace
from enum import IntEnum
from uuid import UUID

from flatbuffers import number_types as types

from tunery.errors import InputError
from tunery.formats.hipdnn import schema
from tunery.formats.hipdnn.fields import TENSOR_LIST_KINDS, Field
from tunery.formats.hipdnn.flatbuffer_tables import (
    OFFSET_BYTES,
    Buffer,
    NumberType,
    Scalar,
    SlotValue,
    Struct,
    Table,
    Writer,
    Written,
)
from tunery.formats.hipdnn.values import (
    ENUMS,
    VALUE_TYPES,
    as_float32,
    enum_name,
    enum_value,
    our_dtype,
    their_dtype,
    value_type,
)
from tunery.problems.graph import (
    BASELINE_ENGINE_API,
    DEFAULT_ALIGNMENT,
    Attribute,
    Graph,
    Node,
    Tensor,
    UnknownField,
    not_understood,
)

# The file id of the FlatBuffer in which hipDNN wraps a graph with its compiled plan. A bare graph has no file id.
PLAN_CONTAINER_ID = b"HDGP"
_CONTAINER_GRAPH_SLOT = 0


class GraphSlot(IntEnum):
    """The slots of the root table that Tunery knows."""

    NAME = 0
    COMPUTE_TYPE = 1
    INTERMEDIATE_TYPE = 2
    IO_TYPE = 3
    TENSORS = 4
    NODES = 5
    PREFERRED_ENGINE_ID = 6
    IS_OVERRIDE_SHAPE_ENABLED = 7
    MIN_ENGINE_API = 8
    UUID = 9


class _TensorSlot(IntEnum):
    UID = 0
    NAME = 1
    DATA_TYPE = 2
    STRIDES = 3
    DIMS = 4
    VIRTUAL = 5
    VALUE_TAG = 6
    VALUE = 7
    IS_RUNTIME_PASS_BY_VALUE = 8
    RAGGED_OFFSET_UID = 9
    ALIGNMENT = 10
    RAGGED_OFFSET_MULTIPLIER = 11


class _NodeSlot(IntEnum):
    NAME = 0
    COMPUTE_TYPE = 1
    ATTRIBUTES_TAG = 2
    ATTRIBUTES = 3


# How each kind of `Field` is stored: as one number, or as a list of them.
_SCALAR_TYPES = {
    "input": types.Int64Flags,
    "output": types.Int64Flags,
    "long": types.Int64Flags,
    "int": types.Int32Flags,
    "float": types.Float32Flags,
    "bool": types.BoolFlags,
    **dict.fromkeys(ENUMS, types.Int8Flags),
}
_ITEM_TYPES = {
    "inputs": types.Int64Flags,
    "outputs": types.Int64Flags,
    "longs": types.Int64Flags,
    "ints": types.Int32Flags,
    "bytes": types.Uint8Flags,
}

# A union's tag says which of its members it holds, counted from 1.
_NO_MEMBER = 0
_VALUE_TAGS = {member: tag for tag, member in enumerate(VALUE_TYPES, 1)}
# Each member of the TensorValue union is a struct of one field, so its offset points at the number.
_VALUE_NUMBER_TYPES = {
    _VALUE_TAGS["Float32Value"]: types.Float32Flags,
    _VALUE_TAGS["Float16Value"]: types.Float32Flags,
    _VALUE_TAGS["BFloat16Value"]: types.Float32Flags,
    _VALUE_TAGS["Float8Value"]: types.Uint8Flags,
    _VALUE_TAGS["Int32Value"]: types.Int32Flags,
    _VALUE_TAGS["Float64Value"]: types.Float64Flags,
    _VALUE_TAGS["Int64Value"]: types.Int64Flags,
    _VALUE_TAGS["BoolValue"]: types.BoolFlags,
}

_VERSION = struct.Struct("<3I")
_UUID_BYTES = 16
_MAX_LISTED_TENSORS = 256


def graph_from_flatbuffer(data: bytes) -> Graph:
    """Read a graph, bare or in the container in which hipDNN wraps it with its compiled plan.

    A slot that Tunery does not know becomes an unknown field that holds a fingerprint of its value.
    """
    try:
        buffer = Buffer(_without_container(data))
        graph = _read_graph(buffer.root())
        if buffer.has_unknown_slots:
            # Their fingerprints depend on which bytes no known field accounts for, and the first pass found that out.
            graph = _read_graph(buffer.root())
    except (InputError, struct.error, TypeError) as error:  # TypeError: the package's range check
        cause = error if isinstance(error, InputError) else "an offset points outside the buffer"
        raise InputError(f"not a Graph FlatBuffer, or a truncated one: {cause}") from None
    return schema.with_inherited_types(graph)


def file_id(data: bytes) -> bytes:
    """The four bytes in which a FlatBuffer may name its schema."""
    return data[4:8]


def _without_container(data: bytes) -> bytes:
    if file_id(data) != PLAN_CONTAINER_ID:
        return data
    size_position = Buffer(data).root().target(_CONTAINER_GRAPH_SLOT)
    (size,) = struct.unpack_from("<I", data, size_position)
    start = size_position + OFFSET_BYTES
    return data[start : start + size]


def _read_dtype(table: Table, slot: int) -> str:
    return our_dtype(enum_name("DataType", table.scalar(slot, types.Int8Flags)))


def _read_flag(table: Table, slot: int) -> bool:
    return bool(table.scalar(slot, types.BoolFlags))


def _read_unknown(table: Table, first_slot: int, section: str = "") -> tuple[UnknownField, ...]:
    return tuple(
        UnknownField(f"flatbuffer_slot_{slot}", json.dumps(fingerprint), section)
        for slot, fingerprint in table.unknown_slots(first_slot).items()
    )


def _read_graph(root: Table) -> Graph:
    version = root.inline_struct(GraphSlot.MIN_ENGINE_API, _VERSION.size)
    uuid = root.inline_struct(GraphSlot.UUID, _UUID_BYTES)
    return Graph(
        tensors=tuple(_read_tensor(table) for table in root.tables(GraphSlot.TENSORS)),
        nodes=tuple(_read_node(table) for table in root.tables(GraphSlot.NODES)),
        name=root.text(GraphSlot.NAME),
        compute_type=_read_dtype(root, GraphSlot.COMPUTE_TYPE),
        intermediate_type=_read_dtype(root, GraphSlot.INTERMEDIATE_TYPE),
        io_type=_read_dtype(root, GraphSlot.IO_TYPE),
        preferred_engine_id=root.scalar(GraphSlot.PREFERRED_ENGINE_ID, types.Int64Flags, default=None),
        is_override_shape_enabled=_read_flag(root, GraphSlot.IS_OVERRIDE_SHAPE_ENABLED),
        min_engine_api=_VERSION.unpack(version) if version else BASELINE_ENGINE_API,
        uuid=str(UUID(bytes=uuid)) if uuid else None,
        unknown=_read_unknown(root, first_slot=len(GraphSlot)),
    )


def _read_tensor(table: Table) -> Tensor:
    unknown = _read_unknown(table, first_slot=len(_TensorSlot))
    value_tag = table.scalar(_TensorSlot.VALUE_TAG, types.Uint8Flags)
    value = None
    if value_tag in _VALUE_NUMBER_TYPES:
        value = _read_value(table, _VALUE_NUMBER_TYPES[value_tag])
    elif value_tag != _NO_MEMBER:
        fingerprint = table.unknown_slots(_TensorSlot.VALUE).get(_TensorSlot.VALUE, "no value")
        unknown += (UnknownField(f"flatbuffer_value_type_{value_tag}", json.dumps(fingerprint)),)
    return Tensor(
        uid=table.scalar(_TensorSlot.UID, types.Int64Flags),
        name=table.text(_TensorSlot.NAME),
        dtype=_read_dtype(table, _TensorSlot.DATA_TYPE),
        strides=table.numbers(_TensorSlot.STRIDES, types.Int64Flags),
        dims=table.numbers(_TensorSlot.DIMS, types.Int64Flags),
        virtual=_read_flag(table, _TensorSlot.VIRTUAL),
        value=value,
        is_runtime_pass_by_value=_read_flag(table, _TensorSlot.IS_RUNTIME_PASS_BY_VALUE),
        ragged_offset_uid=table.scalar(_TensorSlot.RAGGED_OFFSET_UID, types.Int64Flags, default=None),
        alignment=table.scalar(_TensorSlot.ALIGNMENT, types.Int64Flags, default=DEFAULT_ALIGNMENT),
        ragged_offset_multiplier=table.scalar(_TensorSlot.RAGGED_OFFSET_MULTIPLIER, types.Int64Flags, default=1),
        unknown=unknown,
    )


def _read_value(tensor_table: Table, number_type: NumberType) -> float:
    value = tensor_table.union_scalar(_TensorSlot.VALUE, number_type)
    return as_float32(value) if number_type is types.Float32Flags else value


def _read_node(table: Table) -> Node:
    name = table.text(_NodeSlot.NAME)
    compute_type = _read_dtype(table, _NodeSlot.COMPUTE_TYPE)
    tag = table.scalar(_NodeSlot.ATTRIBUTES_TAG, types.Uint8Flags)
    unknown = _read_unknown(table, first_slot=len(_NodeSlot))

    kind = schema.BY_TAG.get(tag)
    if kind is None:
        if table.has(_NodeSlot.ATTRIBUTES):
            unknown += _read_unknown(table.table(_NodeSlot.ATTRIBUTES), first_slot=0, section="attributes")
        # A node of no kind at all makes the graph damaged, and not merely newer.
        return Node(f"tag_{tag}", {}, {}, {}, compute_type, name, unknown, is_of_unknown_kind=tag != _NO_MEMBER)

    attributes = table.table(_NodeSlot.ATTRIBUTES)
    values = {}
    for slot, field in enumerate(kind.all_fields):
        value = _read_field(attributes, slot, field)
        if value is not None:
            values[field.name] = value
    unknown += _read_unknown(attributes, first_slot=len(kind.all_fields), section="attributes")
    return replace(kind.node(values, compute_type, name), unknown=unknown)


def _read_field(table: Table, slot: int, field: Field) -> Attribute | None:
    if field.kind == "string":
        return table.text(slot)
    if field.kind == "bytes":
        blob = table.blob(slot)
        return blob.hex() if blob else None
    if field.kind in TENSOR_LIST_KINDS:
        return table.numbers(slot, _ITEM_TYPES[field.kind], limit=_MAX_LISTED_TENSORS)
    if field.kind in _ITEM_TYPES:
        return table.numbers(slot, _ITEM_TYPES[field.kind])
    value: float | None = table.scalar(slot, _SCALAR_TYPES[field.kind], field.default)
    if field.kind == "float" and value is not None:
        return as_float32(value)
    return value


def graph_to_flatbuffer(graph: Graph) -> bytes:
    """Write a graph. A field that older revisions of hipDNN lack is written only when it is set.

    An unknown field has no slot. One of a tensor or a node raises InputError; the graph's own are left out.
    """
    if unknown := not_understood(graph.tensors, graph.nodes):
        raise InputError(f"the graph cannot be written as a FlatBuffer: Tunery does not know {', '.join(unknown)}")
    writer = Writer()
    root = writer.table(  # in the order of GraphSlot
        writer.text(graph.name),
        _dtype_scalar(graph.compute_type),
        _dtype_scalar(graph.intermediate_type),
        _dtype_scalar(graph.io_type),
        writer.tables([_write_tensor(writer, tensor) for tensor in graph.tensors]),
        writer.tables([_write_node(writer, node) for node in graph.nodes]),
        Scalar(types.Int64Flags, graph.preferred_engine_id),
        _unless_default(types.BoolFlags, graph.is_override_shape_enabled, default=False),
        _version_struct(graph.min_engine_api),
        _uuid_struct(graph.uuid),
    )
    return writer.finish(root)


def _unless_default(number_type: NumberType, value: int, *, default: int) -> Scalar | None:
    return None if value == default else Scalar(number_type, value)


def _version_struct(version: tuple[int, int, int]) -> Struct | None:
    return None if version == BASELINE_ENGINE_API else Struct(_VERSION.pack(*version))


def _uuid_struct(uuid: str | None) -> Struct | None:
    if uuid is None:
        return None
    try:
        return Struct(UUID(uuid).bytes)
    except ValueError:
        raise InputError(f"the graph's id must be a UUID, got {uuid[:40]!r}") from None


def _dtype_scalar(dtype: str) -> Scalar:
    return Scalar(types.Int8Flags, enum_value("DataType", their_dtype(dtype)))


def _write_tensor(writer: Writer, tensor: Tensor) -> Written:
    value_tag = _NO_MEMBER
    value = None
    if tensor.value is not None:
        value_tag = _VALUE_TAGS[value_type(tensor.dtype)]
        value = writer.union_scalar(_VALUE_NUMBER_TYPES[value_tag], tensor.value)
    return writer.table(  # in the order of _TensorSlot
        Scalar(types.Int64Flags, tensor.uid),
        writer.text(tensor.name),
        _dtype_scalar(tensor.dtype),
        writer.numbers(tensor.strides, types.Int64Flags),
        writer.numbers(tensor.dims, types.Int64Flags),
        Scalar(types.BoolFlags, tensor.virtual),
        Scalar(types.Uint8Flags, value_tag),
        value,
        _unless_default(types.BoolFlags, tensor.is_runtime_pass_by_value, default=False),
        Scalar(types.Int64Flags, tensor.ragged_offset_uid),
        _unless_default(types.Int64Flags, tensor.alignment, default=DEFAULT_ALIGNMENT),
        _unless_default(types.Int64Flags, tensor.ragged_offset_multiplier, default=1),
    )


def _write_field(writer: Writer, field: Field, value: Attribute | None) -> SlotValue:
    if isinstance(value, tuple):
        return writer.numbers(value, _ITEM_TYPES[field.kind])
    if isinstance(value, str):
        return writer.text(value)
    return Scalar(_SCALAR_TYPES[field.kind], value)


def _write_node(writer: Writer, node: Node) -> Written:
    kind = schema.node_type(node)
    values = [_write_field(writer, field, value) for field, value in kind.values_to_write(node)]
    attributes = writer.table(*values)
    return writer.table(  # in the order of _NodeSlot
        writer.text(node.name),
        _dtype_scalar(node.compute_type),
        Scalar(types.Uint8Flags, kind.tag),
        attributes,
    )

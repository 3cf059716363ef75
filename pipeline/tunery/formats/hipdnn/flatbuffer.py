"""hipDNN's Graph FlatBuffer."""

import json
import struct
from dataclasses import replace
from uuid import UUID

from flatbuffers import number_types as types

from tunery.errors import InputError
from tunery.formats.hipdnn import schema
from tunery.formats.hipdnn.flatbuffer_tables import Buffer, Slot, Table, Writer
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

_SCALARS = {
    **dict.fromkeys(("input", "output", "long"), types.Int64Flags),
    **dict.fromkeys(schema.ENUMS, types.Int8Flags),
    "int": types.Int32Flags,
    "float": types.Float32Flags,
    "bool": types.BoolFlags,
}
_LIST_ITEMS = {
    **dict.fromkeys(("inputs", "outputs", "longs"), types.Int64Flags),
    "ints": types.Int32Flags,
    "bytes": types.Uint8Flags,
}
# The TensorValue members in tag order. Each is a struct of one field, so the offset points at the scalar.
_VALUES = (
    *(types.Float32Flags,) * 3,
    *(types.Uint8Flags, types.Int32Flags, types.Float64Flags, types.Int64Flags, types.BoolFlags),
)
# How many slots of each table Tunery knows.
_GRAPH_SLOTS, _NODE_SLOTS, _TENSOR_SLOTS = 10, 4, 12
_VERSION = struct.Struct("<3I")
_UUID_BYTES = 16
_MAX_LISTED_TENSORS = 256


def graph_from_flatbuffer(data: bytes) -> Graph:
    """Also takes the container in which hipDNN wraps a graph with its compiled plan.

    A slot that Tunery does not know becomes an unknown field that holds a fingerprint of its value.
    """
    try:
        if data[4:8] == b"HDGP":
            start = Buffer(data).root().target(0)
            data = data[start + 4 : start + 4 + struct.unpack_from("<I", data, start)[0]]
        buffer = Buffer(data)
        graph = _read_graph(buffer.root())
        if buffer.has_unknown_slots:  # their fingerprints need to know which bytes no known field accounts for
            graph = _read_graph(buffer.root())
    except (InputError, struct.error, TypeError) as error:  # TypeError: the package's range check
        cause = error if isinstance(error, InputError) else "an offset points outside the buffer"
        raise InputError(f"not a Graph FlatBuffer, or a truncated one: {cause}") from None
    return schema.with_inherited_types(graph)


def _read_dtype(table: Table, slot: int) -> str:
    return schema.our_dtype(schema.enum_name("DataType", table.scalar(slot, types.Int8Flags)))


def _read_unknown(table: Table, first_slot: int, section: str = "") -> tuple[UnknownField, ...]:
    slots = table.unknown_slots(first_slot)
    return tuple(UnknownField(f"flatbuffer_slot_{slot}", json.dumps(text), section) for slot, text in slots.items())


def _read_graph(root: Table) -> Graph:
    version = root.inline_struct(8, _VERSION.size)
    uuid = root.inline_struct(9, _UUID_BYTES)
    return Graph(
        tuple(map(_read_tensor, root.tables(4))),
        tuple(map(_read_node, root.tables(5))),
        name=root.text(0),
        compute_type=_read_dtype(root, 1),
        intermediate_type=_read_dtype(root, 2),
        io_type=_read_dtype(root, 3),
        preferred_engine_id=root.scalar(6, types.Int64Flags, None),
        is_override_shape_enabled=bool(root.scalar(7, types.BoolFlags)),
        min_engine_api=_VERSION.unpack(version) if version else BASELINE_ENGINE_API,
        uuid=str(UUID(bytes=uuid)) if uuid else None,
        unknown=_read_unknown(root, _GRAPH_SLOTS),
    )


def _read_tensor(table: Table) -> Tensor:
    unknown = _read_unknown(table, _TENSOR_SLOTS)
    tag = table.scalar(6, types.Uint8Flags)
    value = None
    if tag > len(_VALUES):
        fingerprint = table.unknown_slots(7).get(7, "")
        unknown += (UnknownField(f"flatbuffer_value_type_{tag}", json.dumps(fingerprint or "no value")),)
    elif tag:
        value = table.union_scalar(7, _VALUES[tag - 1])
        if _VALUES[tag - 1] is types.Float32Flags:
            value = schema.as_float32(value)
    return Tensor(
        uid=table.scalar(0, types.Int64Flags),
        name=table.text(1),
        dtype=_read_dtype(table, 2),
        strides=table.numbers(3, types.Int64Flags),
        dims=table.numbers(4, types.Int64Flags),
        virtual=bool(table.scalar(5, types.BoolFlags)),
        value=value,
        is_runtime_pass_by_value=bool(table.scalar(8, types.BoolFlags)),
        ragged_offset_uid=table.scalar(9, types.Int64Flags, None),
        alignment=table.scalar(10, types.Int64Flags, DEFAULT_ALIGNMENT),
        ragged_offset_multiplier=table.scalar(11, types.Int64Flags, 1),
        unknown=unknown,
    )


def _read_node(table: Table) -> Node:
    name, compute_type, tag = table.text(0), _read_dtype(table, 1), table.scalar(2, types.Uint8Flags)
    unknown = _read_unknown(table, _NODE_SLOTS)
    kind = schema.BY_TAG.get(tag)
    if kind is None:
        if table.has(3):
            unknown += _read_unknown(table.table(3), 0, "attributes")
        # Tag 0 is no kind at all, which makes the graph damaged and not merely newer.
        return Node(f"tag_{tag}", {}, {}, {}, compute_type, name, unknown, is_of_unknown_kind=tag != 0)
    attributes = table.table(3)
    values = {}
    for slot, field in enumerate(kind.all_fields):
        if (value := _read_field(attributes, slot, field)) is not None:
            values[field.name] = value
    unknown += _read_unknown(attributes, len(kind.all_fields), "attributes")
    return replace(kind.node(values, compute_type, name), unknown=unknown)


def _read_field(table: Table, slot: int, field: schema.Field) -> Attribute | None:
    if field.kind == "string":
        return table.text(slot)
    if field.kind == "bytes":
        return table.blob(slot).hex() or None
    if field.kind in ("inputs", "outputs"):
        return table.numbers(slot, types.Int64Flags, _MAX_LISTED_TENSORS)
    if field.kind in _LIST_ITEMS:
        return table.numbers(slot, _LIST_ITEMS[field.kind])
    value: float | None = table.scalar(slot, _SCALARS[field.kind], field.default)
    if field.kind == "float" and value is not None:
        return schema.as_float32(value)
    return value


def graph_to_flatbuffer(graph: Graph) -> bytes:
    """A field that older revisions of hipDNN lack is written only when it is set.

    An unknown field has no slot. One of a tensor or a node raises InputError; the graph's own are left out.
    """
    if unknown := not_understood(graph.tensors, graph.nodes):
        raise InputError(f"the graph cannot be written as a FlatBuffer: Tunery does not know {', '.join(unknown)}")
    writer = Writer()
    needs_newer_engines = graph.min_engine_api != BASELINE_ENGINE_API
    root = writer.table(
        writer.text(graph.name),
        _dtype_slot(graph.compute_type),
        _dtype_slot(graph.intermediate_type),
        _dtype_slot(graph.io_type),
        writer.tables([_write_tensor(writer, tensor) for tensor in graph.tensors]),
        writer.tables([_write_node(writer, node) for node in graph.nodes]),
        (types.Int64Flags, graph.preferred_engine_id),
        (types.BoolFlags, _unless(False, graph.is_override_shape_enabled)),
        (bytes, _VERSION.pack(*graph.min_engine_api) if needs_newer_engines else None),
        (bytes, _uuid_bytes(graph.uuid)),
    )
    return writer.finish(root)


def _unless(default: int, value: int) -> int | None:
    return None if value == default else value


def _uuid_bytes(uuid: str | None) -> bytes | None:
    if uuid is None:
        return None
    try:
        return UUID(uuid).bytes
    except ValueError:
        raise InputError(f"the graph's id must be a UUID, got {uuid[:40]!r}") from None


def _dtype_slot(dtype: str) -> Slot:
    return types.Int8Flags, schema.enum_value("DataType", schema.their_dtype(dtype))


def _write_tensor(writer: Writer, tensor: Tensor) -> int:
    tag = 0
    value: Slot = None, None
    if tensor.value is not None:
        tag = 1 + list(schema.VALUE_TYPES).index(schema.value_type(tensor.dtype))
        value = writer.union_scalar(_VALUES[tag - 1], tensor.value)
    return writer.table(
        (types.Int64Flags, tensor.uid),
        writer.text(tensor.name),
        _dtype_slot(tensor.dtype),
        writer.numbers(tensor.strides, types.Int64Flags),
        writer.numbers(tensor.dims, types.Int64Flags),
        (types.BoolFlags, tensor.virtual),
        (types.Uint8Flags, tag),
        value,
        (types.BoolFlags, _unless(False, tensor.is_runtime_pass_by_value)),
        (types.Int64Flags, tensor.ragged_offset_uid),
        (types.Int64Flags, _unless(DEFAULT_ALIGNMENT, tensor.alignment)),
        (types.Int64Flags, _unless(1, tensor.ragged_offset_multiplier)),
    )


def _write_field(writer: Writer, field: schema.Field, value: Attribute | None) -> Slot:
    if isinstance(value, tuple):
        return writer.numbers(value, _LIST_ITEMS[field.kind])
    if isinstance(value, str):
        return writer.text(value)
    return _SCALARS[field.kind], value


def _write_node(writer: Writer, node: Node) -> int:
    kind = schema.node_type(node)
    slots = [_write_field(writer, field, value) for field, value in kind.values_to_write(node)]
    attributes = writer.table(*slots)
    name = writer.text(node.name)
    return writer.table(name, _dtype_slot(node.compute_type), (types.Uint8Flags, kind.tag), (None, attributes))

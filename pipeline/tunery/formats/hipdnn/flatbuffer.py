"""hipDNN's Graph FlatBuffer."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import flatbuffers
from flatbuffers import number_types as types

from tunery.errors import InputError
from tunery.formats.hipdnn import schema
from tunery.problems.graph import Attribute, Graph, Node, Tensor

# Offsets may be shared, so a small buffer can claim a vast graph. No real one comes near these.
_MAX_TABLES, _MAX_LONGS, _MAX_TEXT_BYTES = 4096, 64, 4096

_SCALARS = {
    **dict.fromkeys(("input", "output", "long"), types.Int64Flags),
    **dict.fromkeys(schema.ENUMS, types.Int8Flags),
    "int": types.Int32Flags,
    "float": types.Float32Flags,
    "bool": types.BoolFlags,
}
# The TensorValue members in tag order. Each is a struct of one field, so the offset points at the scalar.
_VALUES = (
    *(types.Float32Flags,) * 3,
    *(types.Uint8Flags, types.Int32Flags, types.Float64Flags, types.Int64Flags, types.BoolFlags),
)


class _Table:
    """A table read by slot number. The flatbuffers package has no verifier, so bounds are checked here."""

    def __init__(self, data: bytes, position: int) -> None:
        self._data = data
        self._table = flatbuffers.Table(data, position)
        vtable = position - self._table.Get(types.SOffsetTFlags, position)
        self._within(vtable, 4)
        self._within(vtable, self._table.Get(types.VOffsetTFlags, vtable))

    def _within(self, start: int, size: int) -> None:
        if start < 0 or start + size > len(self._data):
            raise InputError("an offset points outside the buffer")

    def _offset(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

    def _vector(self, slot: int, item_bytes: int, limit: int) -> range:
        """The positions of the items."""
        if not (offset := self._offset(slot)):
            return range(0)
        start, count = self._table.Vector(offset), self._table.VectorLen(offset)
        self._within(start, count * item_bytes)
        if count > limit:
            raise InputError(f"a list has {count} items, and the limit is {limit}")
        return range(start, start + count * item_bytes, item_bytes)

    def target(self, slot: int) -> int:
        if not (offset := self._offset(slot)):
            raise InputError("a union has a type and no value")
        return int(self._table.Indirect(self._table.Pos + offset))

    def scalar(self, slot: int, flags: Any, default: int | None = 0) -> Any:
        offset = self._offset(slot)
        return self._table.Get(flags, self._table.Pos + offset) if offset else default

    def struct(self, slot: int, flags: Any) -> Any:
        return self._table.Get(flags, self.target(slot))

    def dtype(self, slot: int) -> str:
        return schema.our_dtype(schema.enum_name("DataType", self.scalar(slot, types.Int8Flags)))

    def text(self, slot: int) -> str:
        span = self._vector(slot, 1, _MAX_TEXT_BYTES)
        if span.start and self._data[span.stop : span.stop + 1] != b"\0":
            raise InputError("a string has no end")
        return self._data[span.start : span.stop].decode(errors="replace")

    def longs(self, slot: int) -> tuple[int, ...]:
        return tuple(self._table.Get(types.Int64Flags, at) for at in self._vector(slot, 8, _MAX_LONGS))

    def table(self, slot: int) -> "_Table":
        return _Table(self._data, self.target(slot))

    def tables(self, slot: int) -> list["_Table"]:
        return [_Table(self._data, self._table.Indirect(at)) for at in self._vector(slot, 4, _MAX_TABLES)]


def graph_from_flatbuffer(data: bytes) -> Graph:
    """Also takes the container in which hipDNN wraps a graph with its compiled plan."""
    try:
        if data[4:8] == b"HDGP":
            start = _Table(data, struct.unpack_from("<I", data)[0]).target(0)
            data = data[start + 4 : start + 4 + struct.unpack_from("<I", data, start)[0]]
        root = _Table(data, struct.unpack_from("<I", data)[0])
        graph = Graph(
            tuple(map(_read_tensor, root.tables(4))),
            tuple(map(_read_node, root.tables(5))),
            *(root.text(0), root.dtype(1), root.dtype(2), root.dtype(3)),
            preferred_engine_id=root.scalar(6, types.Int64Flags, None),
        )
    except (InputError, struct.error, TypeError) as error:  # TypeError: the package's range check
        cause = error if isinstance(error, InputError) else "an offset points outside the buffer"
        raise InputError(f"not a Graph FlatBuffer, or a truncated one: {cause}") from None
    return schema.with_inherited_types(graph)


def _read_tensor(table: _Table) -> Tensor:
    tag = table.scalar(6, types.Uint8Flags)
    value = table.struct(7, _VALUES[tag - 1]) if 1 <= tag <= len(_VALUES) else None
    return Tensor(
        *(table.scalar(0, types.Int64Flags), table.text(1), table.dtype(2)),
        dims=table.longs(4),
        strides=table.longs(3),
        virtual=bool(table.scalar(5, types.BoolFlags)),
        value=schema.as_float32(value) if value is not None and tag <= 3 else value,
    )


def _read_node(table: _Table) -> Node:
    tag = table.scalar(2, types.Uint8Flags)
    kind = schema.BY_TAG.get(tag)
    if kind is None:
        return Node(f"tag_{tag}", {}, {}, {}, table.dtype(1), table.text(0))
    attributes = table.table(3)
    values: dict[str, Attribute] = {}
    for slot, field in enumerate(kind.fields):
        if field.kind == "longs":
            values[field.name] = attributes.longs(slot)
        elif (value := attributes.scalar(slot, _SCALARS[field.kind], None if field.optional else 0)) is not None:
            values[field.name] = schema.as_float32(value) if field.kind == "float" else value
    return kind.node(values, table.dtype(1), table.text(0))


# A slot's type and value. The type of an offset to something already written is None.
_Slot = tuple[Any, Any]


class _Writer:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()

    def _vector(self, items: Sequence[int], item_bytes: int, prepend: Callable[[int], None]) -> _Slot:
        self.builder.StartVector(item_bytes, len(items), item_bytes)
        for item in reversed(items):
            prepend(item)
        return None, self.builder.EndVector()

    def longs(self, values: Sequence[int]) -> _Slot:
        return self._vector(values, 8, self.builder.PrependInt64)

    def tables(self, offsets: Sequence[int]) -> _Slot:
        return self._vector(offsets, 4, self.builder.PrependUOffsetTRelative)

    def text(self, text: str) -> _Slot:
        return None, self.builder.CreateString(text)

    def table(self, *slots: _Slot) -> int:
        """Writes every slot that has a value, so that an optional zero differs from absence."""
        self.builder.StartObject(len(slots))
        for slot, (flags, value) in enumerate(slots):
            if flags is None and value is not None:
                self.builder.PrependUOffsetTRelativeSlot(slot, value, 0)
            elif value is not None:
                self.builder.PrependSlot(flags, slot, value, None)
        return int(self.builder.EndObject())

    def tensor(self, tensor: Tensor) -> int:
        tag, value = 0, None
        if tensor.value is not None:
            tag = 1 + list(schema.VALUE_TYPES).index(schema.value_type(tensor.dtype))
            self.builder.Prepend(_VALUES[tag - 1], _VALUES[tag - 1].py_type(tensor.value))
            value = self.builder.Offset()
        return self.table(
            *((types.Int64Flags, tensor.uid), self.text(tensor.name), _dtype(tensor.dtype)),
            *(self.longs(tensor.strides), self.longs(tensor.dims), (types.BoolFlags, tensor.virtual)),
            *((types.Uint8Flags, tag), (None, value)),
        )

    def node(self, node: Node) -> int:
        kind = schema.node_type(node)
        values = ((field, kind.value(node, field)) for field in kind.fields)
        slots = [self.longs(v) if isinstance(v, tuple) else (_SCALARS[field.kind], v) for field, v in values]
        attributes = self.table(*slots)
        name = self.text(node.name)
        return self.table(name, _dtype(node.compute_type), (types.Uint8Flags, kind.tag), (None, attributes))


def _dtype(dtype: str) -> _Slot:
    return types.Int8Flags, schema.enum_value("DataType", schema.their_dtype(dtype))


def graph_to_flatbuffer(graph: Graph) -> bytes:
    writer = _Writer()
    root = writer.table(
        writer.text(graph.name),
        *map(_dtype, (graph.compute_type, graph.intermediate_type, graph.io_type)),
        writer.tables([writer.tensor(tensor) for tensor in graph.tensors]),
        writer.tables([writer.node(node) for node in graph.nodes]),
        (types.Int64Flags, graph.preferred_engine_id),
    )
    writer.builder.Finish(root)
    return bytes(writer.builder.Output())

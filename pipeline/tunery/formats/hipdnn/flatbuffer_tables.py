"""Reading and writing the tables of a FlatBuffer by slot number, with no generated code.

A table is FlatBuffers' record, and a slot is the number of one of its fields. Each table points to a vtable, which
says where in the table each slot lies, or that it is not set. Numbers and structs lie in the table itself. For a
string, a list or another table, it holds an offset to the place where that lies.
"""

import hashlib
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import flatbuffers
from flatbuffers import number_types as types

from tunery.errors import InputError

# One of the classes of `flatbuffers.number_types`, such as Int64Flags. The package has no type for them.
NumberType: TypeAlias = Any

OFFSET_BYTES = 4
# A vtable holds its own size and the table's, and then an entry for each slot.
VTABLE_HEADER_BYTES = 4
VTABLE_ENTRY_BYTES = 2

# Offsets may be shared, so a small buffer can claim a vast graph. No real one comes near these limits.
MAX_SLOTS = 128
_MAX_TABLES = 4096
_MAX_NUMBERS = 64
_MAX_TEXT_BYTES = 4096
_MAX_TOTAL_BLOB_BYTES = 16 << 20
_MAX_INLINE_BYTES = 256


class Buffer:
    """A FlatBuffer that remembers which of its bytes have been read.

    A buffer does not say what type a field has. Bytes that are left once all known fields have been read are the
    only sign that an unknown field is an offset, and of what it holds.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.has_unknown_slots = False
        """Set once a table has been found to have one."""
        self.blob_bytes = 0
        """How many bytes of blobs have been read since `root` was called."""
        self._was_read = bytearray(len(data))
        self._digests: dict[tuple[int, int], tuple[int, str]] = {}

    def root(self) -> "Table":
        """Begin a pass over the buffer."""
        self.blob_bytes = 0
        self.mark_read(0, OFFSET_BYTES)
        (position,) = struct.unpack_from("<I", self.data)
        return Table(self, position)

    def mark_read(self, start: int, size: int) -> None:
        """Raises InputError for bytes that are not all in the buffer."""
        if start < 0 or start + size > len(self.data):
            raise InputError("an offset points outside the buffer")
        self._was_read[start : start + size] = b"\1" * size

    def fingerprint_unread(self, position: int) -> str | None:
        """A fingerprint of the run of unread bytes around a position, which does not depend on where the run lies.

        None if no offset can point there: the position is misaligned, was read, or lies in nothing but zeros.
        """
        if position % OFFSET_BYTES or position >= len(self.data) or self._was_read[position]:
            return None
        start = self._was_read.rfind(1, 0, position) + 1
        stop = self._was_read.find(1, position)
        if stop < 0:
            stop = len(self.data)
        if (start, stop) not in self._digests:
            self._digests[start, stop] = self._digest(start, stop)
        content_start, digest = self._digests[start, stop]
        if not digest:
            return None
        return f"{digest}{position - content_start:+d}"

    def _digest(self, start: int, stop: int) -> tuple[int, str]:
        """Where the content of some bytes begins, and its hash. Zeros at the ends may be padding, and are left out."""
        from_content = self.data[start:stop].lstrip(b"\0")
        content = from_content.rstrip(b"\0")
        digest = hashlib.sha256(content).hexdigest()[:16] if content else ""
        return stop - len(from_content), digest


class Table:
    """A table read by slot number. The flatbuffers package has no verifier, so bounds are checked here."""

    def __init__(self, buffer: Buffer, position: int) -> None:
        self._buffer = buffer
        self._data = buffer.data
        self._table = flatbuffers.Table(buffer.data, position)

        vtable = position - self._table.Get(types.SOffsetTFlags, position)
        buffer.mark_read(vtable, VTABLE_HEADER_BYTES)
        vtable_bytes = self._table.Get(types.VOffsetTFlags, vtable)
        buffer.mark_read(vtable, vtable_bytes)
        self._inline_bytes = self._table.Get(types.VOffsetTFlags, vtable + VTABLE_ENTRY_BYTES)
        buffer.mark_read(position, self._inline_bytes)

        self._slot_count = (vtable_bytes - VTABLE_HEADER_BYTES) // VTABLE_ENTRY_BYTES
        if self._slot_count > MAX_SLOTS:
            raise InputError(f"a table has {self._slot_count} slots, and the limit is {MAX_SLOTS}")

    def _offset(self, slot: int) -> int:
        """Where in the table a slot lies, or 0 if it is not set."""
        return int(self._table.Offset(VTABLE_HEADER_BYTES + VTABLE_ENTRY_BYTES * slot))

    def _item_positions(self, slot: int, item_bytes: int, limit: int) -> range:
        """Where in the buffer the items of a list lie. A slot that is not set is an empty list."""
        offset = self._offset(slot)
        if not offset:
            return range(0)
        start = self._table.Vector(offset)
        count = self._table.VectorLen(offset)
        stop = start + count * item_bytes
        if stop > len(self._data):
            raise InputError("an offset points outside the buffer")
        if count > limit:
            raise InputError(f"a list has {count} items, and the limit is {limit}")
        count_position = start - OFFSET_BYTES
        self._buffer.mark_read(count_position, stop - count_position)
        return range(start, stop, item_bytes)

    def has(self, slot: int) -> bool:
        return self._offset(slot) != 0

    def target(self, slot: int) -> int:
        """The position in the buffer that a slot's offset points to."""
        offset = self._offset(slot)
        if not offset:
            raise InputError("a union has a type and no value")
        return int(self._table.Indirect(self._table.Pos + offset))

    def scalar(self, slot: int, number_type: NumberType, default: object = 0) -> Any:
        """An int, a float or a bool, as `number_type` says."""
        offset = self._offset(slot)
        if not offset:
            return default
        return self._table.Get(number_type, self._table.Pos + offset)

    def inline_struct(self, slot: int, size: int) -> bytes | None:
        offset = self._offset(slot)
        if not offset:
            return None
        start = self._table.Pos + offset
        self._buffer.mark_read(start, size)
        return self._data[start : start + size]

    def union_scalar(self, slot: int, number_type: NumberType) -> float:
        """A union's member that is a struct of one field."""
        position = self.target(slot)
        self._buffer.mark_read(position, number_type.bytewidth)
        value: float = self._table.Get(number_type, position)
        return value

    def text(self, slot: int) -> str:
        span = self._item_positions(slot, item_bytes=1, limit=_MAX_TEXT_BYTES)
        terminator = self._data[span.stop : span.stop + 1]
        if self.has(slot) and terminator != b"\0":
            raise InputError("a string has no end")
        return self._data[span.start : span.stop].decode(errors="replace")

    def blob(self, slot: int) -> bytes:
        """A list of bytes. All the blobs of a buffer share one limit."""
        span = self._item_positions(slot, item_bytes=1, limit=_MAX_TOTAL_BLOB_BYTES - self._buffer.blob_bytes)
        self._buffer.blob_bytes += len(span)
        return self._data[span.start : span.stop]

    def numbers(self, slot: int, number_type: NumberType, limit: int = _MAX_NUMBERS) -> tuple[int, ...]:
        positions = self._item_positions(slot, number_type.bytewidth, limit)
        return tuple(self._table.Get(number_type, position) for position in positions)

    def table(self, slot: int) -> "Table":
        return Table(self._buffer, self.target(slot))

    def tables(self, slot: int) -> list["Table"]:
        positions = self._item_positions(slot, OFFSET_BYTES, _MAX_TABLES)
        return [Table(self._buffer, self._table.Indirect(position)) for position in positions]

    def unknown_slots(self, first: int) -> dict[int, str]:
        """The slots from `first` on that are set, each with a fingerprint: a text that differs where values do.

        The fingerprints are final only once all the known fields of the buffer have been read.
        """
        slots = [slot for slot in range(first, self._slot_count) if self.has(slot)]
        if not slots:
            return {}
        self._buffer.has_unknown_slots = True
        offsets = [self._offset(slot) for slot in range(self._slot_count)]
        return {slot: self._fingerprint(offsets[slot], offsets) for slot in slots}

    def _fingerprint(self, offset: int, all_offsets: Sequence[int]) -> str:
        # The field's size is unknown, but it ends where the next begins at the latest. Any padding in between is
        # zeros, which do not change a little-endian number.
        later_offsets = [other for other in all_offsets if other > offset]
        end = min([self._inline_bytes, *later_offsets])
        size = min(max(end - offset, 0), _MAX_INLINE_BYTES)
        position = self._table.Pos + offset
        number = int.from_bytes(self._data[position : position + size], "little")

        # A number that leads to bytes that no known field accounts for is taken for an offset.
        if size >= OFFSET_BYTES:
            content = self._buffer.fingerprint_unread(position + number)
            if content is not None:
                return f"data {content}"
        return hex(number)


class Scalar(NamedTuple):
    """A number to write into a table. None leaves the slot unset."""

    number_type: NumberType
    value: float | None


class Struct(NamedTuple):
    """The bytes of a struct to write into a table."""

    data: bytes


class Written(NamedTuple):
    """A string, list or table that is in the buffer already, and that a slot can point to."""

    offset: int


SlotValue = Scalar | Struct | Written | None


class Writer:
    """Builds a buffer from the inside out: each method writes one object, and returns what refers to it."""

    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()

    def numbers(self, values: Sequence[int], number_type: NumberType) -> Written:
        self._builder.StartVector(number_type.bytewidth, len(values), number_type.bytewidth)
        for value in reversed(values):
            self._builder.Prepend(number_type, value)
        return Written(self._builder.EndVector())

    def tables(self, tables: Sequence[Written]) -> Written:
        self._builder.StartVector(OFFSET_BYTES, len(tables), OFFSET_BYTES)
        for table in reversed(tables):
            self._builder.PrependUOffsetTRelative(table.offset)
        return Written(self._builder.EndVector())

    def text(self, text: str) -> Written:
        return Written(self._builder.CreateString(text))

    def union_scalar(self, number_type: NumberType, value: float) -> Written:
        """A union's member that is a struct of one field."""
        self._builder.Prepend(number_type, number_type.py_type(value))
        return Written(self._builder.Offset())

    def table(self, *values: SlotValue) -> Written:
        """A table with these values in its slots. Zeros are written too, so that an optional 0 differs from unset."""
        builder = self._builder
        builder.StartObject(len(values))
        for slot, value in enumerate(values):
            if isinstance(value, Written):
                builder.PrependUOffsetTRelativeSlot(slot, value.offset, 0)
            elif isinstance(value, Struct):
                builder.Prep(OFFSET_BYTES, len(value.data))
                for byte in reversed(value.data):
                    builder.PrependUint8(byte)
                builder.Slot(slot)
            elif isinstance(value, Scalar) and value.value is not None:
                builder.PrependSlot(value.number_type, slot, value.value, None)
        return Written(builder.EndObject())

    def finish(self, root: Written) -> bytes:
        self._builder.Finish(root.offset)
        return bytes(self._builder.Output())

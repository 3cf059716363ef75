"""Reading and writing the tables of a FlatBuffer by slot number, with no generated code."""

import hashlib
import struct
from collections.abc import Sequence
from typing import Any

import flatbuffers
from flatbuffers import number_types as types

from tunery.errors import InputError

# Offsets may be shared, so a small buffer can claim a vast graph. No real one comes near these.
_MAX_TABLES, _MAX_NUMBERS, _MAX_TEXT_BYTES, _MAX_SLOTS = 4096, 64, 4096, 128
_MAX_TOTAL_BLOB_BYTES = 16 << 20
_MAX_INLINE_BYTES = 256
_OFFSET_BYTES = 4

# A slot's type and value. The type of an offset to something already written is None, and that of a struct `bytes`.
Slot = tuple[Any, Any]


class Buffer:
    """A FlatBuffer that remembers which of its bytes have been read.

    A buffer does not say what type a field has. Bytes that are left once all known fields have been read are the
    only sign that an unknown field is an offset, and of what it holds.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.has_unknown_slots = False
        self.blob_bytes = 0
        self._was_read = bytearray(len(data))
        self._digests: dict[tuple[int, int], tuple[int, str]] = {}

    def root(self) -> "Table":
        self.blob_bytes = 0
        self.claim(0, _OFFSET_BYTES)
        return Table(self, struct.unpack_from("<I", self.data)[0])

    def claim(self, start: int, size: int) -> None:
        """Check the bounds of some bytes, and note them as read."""
        if start < 0 or start + size > len(self.data):
            raise InputError("an offset points outside the buffer")
        self._was_read[start : start + size] = b"\1" * size

    def unread_at(self, position: int) -> str | None:
        """A fingerprint of the unread bytes around a position, which does not depend on where they lie."""
        if position % _OFFSET_BYTES or position >= len(self.data) or self._was_read[position]:
            return None
        start = self._was_read.rfind(1, 0, position) + 1
        stop = self._was_read.find(1, position)
        if stop < 0:
            stop = len(self.data)
        if (start, stop) not in self._digests:
            from_content = self.data[start:stop].lstrip(b"\0")  # zeros at the ends may be padding
            digest = hashlib.sha256(from_content.rstrip(b"\0")).hexdigest()[:16] if from_content else ""
            self._digests[start, stop] = stop - len(from_content), digest
        content_start, digest = self._digests[start, stop]
        return f"{digest}{position - content_start:+d}" if digest else None


class Table:
    """A table read by slot number. The flatbuffers package has no verifier, so bounds are checked here."""

    def __init__(self, buffer: Buffer, position: int) -> None:
        self._buffer, self._data = buffer, buffer.data
        self._table = flatbuffers.Table(buffer.data, position)
        vtable = position - self._table.Get(types.SOffsetTFlags, position)
        buffer.claim(vtable, 4)
        vtable_bytes = self._table.Get(types.VOffsetTFlags, vtable)
        buffer.claim(vtable, vtable_bytes)
        self._inline_bytes = self._table.Get(types.VOffsetTFlags, vtable + 2)
        buffer.claim(position, self._inline_bytes)
        self._slot_count = (vtable_bytes - 4) // 2
        if self._slot_count > _MAX_SLOTS:
            raise InputError(f"a table has {self._slot_count} slots, and the limit is {_MAX_SLOTS}")

    def _offset(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

    def _vector(self, slot: int, item_bytes: int, limit: int) -> range:
        """The positions of the items."""
        if not (offset := self._offset(slot)):
            return range(0)
        start, count = self._table.Vector(offset), self._table.VectorLen(offset)
        if start + count * item_bytes > len(self._data):
            raise InputError("an offset points outside the buffer")
        if count > limit:
            raise InputError(f"a list has {count} items, and the limit is {limit}")
        self._buffer.claim(start - _OFFSET_BYTES, _OFFSET_BYTES + count * item_bytes)
        return range(start, start + count * item_bytes, item_bytes)

    def has(self, slot: int) -> bool:
        return bool(self._offset(slot))

    def target(self, slot: int) -> int:
        if not (offset := self._offset(slot)):
            raise InputError("a union has a type and no value")
        return int(self._table.Indirect(self._table.Pos + offset))

    def scalar(self, slot: int, flags: Any, default: object = 0) -> Any:
        offset = self._offset(slot)
        return self._table.Get(flags, self._table.Pos + offset) if offset else default

    def inline_struct(self, slot: int, size: int) -> bytes | None:
        if not (offset := self._offset(slot)):
            return None
        start = self._table.Pos + offset
        self._buffer.claim(start, size)
        return self._data[start : start + size]

    def union_scalar(self, slot: int, flags: Any) -> Any:
        """A union's member that is a struct of one field."""
        position = self.target(slot)
        self._buffer.claim(position, flags.bytewidth)
        return self._table.Get(flags, position)

    def text(self, slot: int) -> str:
        span = self._vector(slot, 1, _MAX_TEXT_BYTES)
        if span.start and self._data[span.stop : span.stop + 1] != b"\0":
            raise InputError("a string has no end")
        return self._data[span.start : span.stop].decode(errors="replace")

    def blob(self, slot: int) -> bytes:
        span = self._vector(slot, 1, _MAX_TOTAL_BLOB_BYTES - self._buffer.blob_bytes)
        self._buffer.blob_bytes += len(span)
        return self._data[span.start : span.stop]

    def numbers(self, slot: int, flags: Any, limit: int = _MAX_NUMBERS) -> tuple[int, ...]:
        return tuple(self._table.Get(flags, at) for at in self._vector(slot, flags.bytewidth, limit))

    def table(self, slot: int) -> "Table":
        return Table(self._buffer, self.target(slot))

    def tables(self, slot: int) -> list["Table"]:
        positions = self._vector(slot, _OFFSET_BYTES, _MAX_TABLES)
        return [Table(self._buffer, self._table.Indirect(at)) for at in positions]

    def unknown_slots(self, first: int) -> dict[int, str]:
        """The slots from `first` on that are set, each with a text that differs where their values do.

        The texts are final only once all the known fields of the buffer have been read.
        """
        slots = [slot for slot in range(first, self._slot_count) if self.has(slot)]
        if not slots:
            return {}
        self._buffer.has_unknown_slots = True
        offsets = [self._offset(slot) for slot in range(self._slot_count)]
        return {slot: self._fingerprint(offsets[slot], offsets) for slot in slots}

    def _fingerprint(self, offset: int, all_offsets: Sequence[int]) -> str:
        """A field reaches at most to the next. Padding is zeros, so it is cut off with the number's high zeros."""
        end = min([self._inline_bytes, *(other for other in all_offsets if other > offset)])
        position = self._table.Pos + offset
        size = min(max(end - offset, 0), _MAX_INLINE_BYTES)
        number = int.from_bytes(self._data[position : position + size], "little")
        if size >= _OFFSET_BYTES and (content := self._buffer.unread_at(position + number)):
            return f"data {content}"
        return hex(number)


class Writer:
    """Builds a buffer from the inside out: each method writes one object, and gives what refers to it."""

    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()

    def numbers(self, values: Sequence[int], flags: Any) -> Slot:
        self._builder.StartVector(flags.bytewidth, len(values), flags.bytewidth)
        for value in reversed(values):
            self._builder.Prepend(flags, value)
        return None, self._builder.EndVector()

    def tables(self, offsets: Sequence[int]) -> Slot:
        self._builder.StartVector(_OFFSET_BYTES, len(offsets), _OFFSET_BYTES)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return None, self._builder.EndVector()

    def text(self, text: str) -> Slot:
        return None, self._builder.CreateString(text)

    def union_scalar(self, flags: Any, value: float) -> Slot:
        self._builder.Prepend(flags, flags.py_type(value))
        return None, self._builder.Offset()

    def table(self, *slots: Slot) -> int:
        """Writes every slot that has a value, so that an optional zero differs from absence."""
        builder = self._builder
        builder.StartObject(len(slots))
        for slot, (flags, value) in enumerate(slots):
            if value is None:
                continue
            if flags is None:
                builder.PrependUOffsetTRelativeSlot(slot, value, 0)
            elif flags is bytes:
                builder.Prep(_OFFSET_BYTES, len(value))
                for byte in reversed(value):
                    builder.PrependUint8(byte)
                builder.Slot(slot)
            else:
                builder.PrependSlot(flags, slot, value, None)
        return int(builder.EndObject())

    def finish(self, root: int) -> bytes:
        self._builder.Finish(root)
        return bytes(self._builder.Output())

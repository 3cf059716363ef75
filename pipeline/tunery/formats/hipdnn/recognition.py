"""Telling from a file's first bytes whether it is meant to hold hipDNN graphs.

Nothing here parses a graph. The first bytes may stop in the middle of one, and a damaged graph must be recognised too,
so that its reader can say what is wrong with it. A file's name plays no part.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from tunery.formats.hipdnn.flatbuffer import PLAN_CONTAINER_ID, GraphSlot, file_id
from tunery.formats.hipdnn.flatbuffer_tables import MAX_SLOTS, OFFSET_BYTES, VTABLE_ENTRY_BYTES, VTABLE_HEADER_BYTES

# Comments before the first bracket are passed over. JSON has none, and the reader will say so.
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|(?:#|//)[^\n]*+|/\*.*?\*/)*+(?:(?P<array>\[)\s*)?\{", re.DOTALL)
_TUNERY_PROBLEM = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"tunery"\s*:')
# A bracket, or a key with its value if that is a string. A key's quotes are optional, so that one lost quote does not
# turn the rest of the text inside out.
_TOKEN = re.compile(
    rb"""(?P<open>[{\[]) | (?P<close>[}\]])
    | \b(?P<key>\w++)["']?\s*+:\s*+ (?: "(?P<text>(?:[^"\\\n]|\\.)*+)" | (?=(?P<list>\[)) )?""",
    re.VERBOSE,
)
_NODE_TYPE_NAME = re.compile(rb"[A-Z]\w*Attributes(?:[A-Z]\w*)?|TuneryCustomKernel")
_DATA_TYPE_KEYS = {b"compute_data_type", b"io_data_type", b"intermediate_data_type"}
_LIST_KEYS = {b"tensors", b"nodes"}

_LIST_SLOTS = (GraphSlot.TENSORS, GraphSlot.NODES)
_OFFSET_SLOTS = (GraphSlot.NAME, *_LIST_SLOTS)
_DATA_TYPE_SLOTS = (GraphSlot.COMPUTE_TYPE, GraphSlot.INTERMEDIATE_TYPE, GraphSlot.IO_TYPE)
_MAX_DATA_TYPE = 127  # a data type is one signed byte


@dataclass
class _Outline:
    """What has been seen of one JSON object that may be a graph."""

    keys: set[bytes] = field(default_factory=set)
    list_keys: set[bytes] = field(default_factory=set)
    """The keys whose values are lists."""
    tensor_keys: set[bytes] = field(default_factory=set)
    """The keys inside its list of tensors."""
    has_hipdnn_node: bool = False

    def is_graph(self) -> bool:
        """Many tools write `nodes` or `tensors`, so one of those keys is not enough."""
        if self.has_hipdnn_node:
            return True
        if b"uid" in self.tensor_keys or {b"dims", b"strides"} <= self.tensor_keys:
            return True
        data_type_keys = self.keys & _DATA_TYPE_KEYS
        if data_type_keys == _DATA_TYPE_KEYS:
            return True
        if data_type_keys and self.list_keys & _LIST_KEYS:
            return True
        return self.list_keys == _LIST_KEYS and self.keys <= {b"name", *_LIST_KEYS}


def starts_like_json(head: bytes) -> bool:
    """Whether the text opens a JSON object, or an array of objects."""
    return _JSON_START.match(head) is not None


def looks_like_json_graphs(head: bytes) -> bool:
    """Whether these are the first bytes of a JSON graph, of an array of graphs, or of one graph a line."""
    start = _JSON_START.match(head)
    if start is None or _TUNERY_PROBLEM.match(head):
        return False
    first_brace = start.end() - 1
    texts = [head[first_brace:]]
    # A line that was cut short leaves its brackets open, which would hide the graphs on the lines after it.
    texts += [line for line in head.splitlines()[1:] if line.startswith(b"{")]
    return any(_holds_graph(text) for text in texts)


def _holds_graph(text: bytes) -> bool:
    return any(outline.is_graph() for outline in _outlines(text))


def _outlines(text: bytes) -> Iterator[_Outline]:
    """One for each outermost object. A graph that lies deeper is a part of some other kind of document."""
    outline = _Outline()
    depth = 0
    outer_key = b""
    for token in _TOKEN.finditer(text):
        if token["open"]:
            depth += 1
        elif token["close"]:
            depth -= 1
            if depth == 0:
                yield outline
                outline = _Outline()
        elif depth == 1:
            outer_key = token["key"]
            outline.keys.add(outer_key)
            if token["list"]:
                outline.list_keys.add(outer_key)
        elif outer_key == b"tensors" and outer_key in outline.list_keys:
            outline.tensor_keys.add(token["key"])
        elif outer_key == b"nodes" and _marks_hipdnn_node(token["key"], token["text"]):
            outline.has_hipdnn_node = True
    yield outline


def _marks_hipdnn_node(key: bytes, text: bytes | None) -> bool:
    if key == b"type" and text is not None:
        return _NODE_TYPE_NAME.fullmatch(text) is not None
    return key == b"custom_op_id" or key.endswith((b"_tensor_uid", b"_tensor_uids"))


def looks_like_flatbuffer_graph(head: bytes) -> bool:
    """Whether these are the first bytes of a FlatBuffer whose root table is laid out like a graph's.

    Builders put the root table first, so a buffer that was cut short still has it.
    """
    if file_id(head) == PLAN_CONTAINER_ID:
        return b"\0" in head[:OFFSET_BYTES]  # the root's position is a small number, and text has no zero bytes
    if file_id(head).isalnum():  # another schema's, such as TensorFlow Lite's TFL3
        return False
    fields = _root_fields(head)
    if not any(slot in fields for slot in _LIST_SLOTS):
        return False
    offsets = [fields[slot] for slot in _OFFSET_SLOTS if slot in fields]
    data_types = [fields[slot] for slot in _DATA_TYPE_SLOTS if slot in fields]
    return all(map(_may_be_offset, offsets)) and all(map(_may_be_data_type, data_types))


def _may_be_offset(content: bytes) -> bool:
    offset = int.from_bytes(content[:OFFSET_BYTES], "little")
    return len(content) >= OFFSET_BYTES and offset > 0 and offset % OFFSET_BYTES == 0


def _may_be_data_type(content: bytes) -> bool:
    return int.from_bytes(content, "little") <= _MAX_DATA_TYPE


def _root_fields(head: bytes) -> dict[int, bytes]:
    """The bytes of each slot that the root table sets, with the padding after them. Empty if there is no such table.

    A buffer begins with the position of its root table, and a table with the distance back to its vtable. The vtable
    holds its own size, the table's size, and each slot's offset in the table, which is 0 for a slot that is not set.
    """
    try:
        (table_start,) = struct.unpack_from("<I", head)
        (distance,) = struct.unpack_from("<i", head, table_start)
        vtable_start = table_start - distance
        if table_start % OFFSET_BYTES or vtable_start < OFFSET_BYTES:
            return {}
        vtable_bytes, table_bytes = struct.unpack_from("<2H", head, vtable_start)
        slot_count = (vtable_bytes - VTABLE_HEADER_BYTES) // VTABLE_ENTRY_BYTES
        if vtable_bytes % VTABLE_ENTRY_BYTES or not 0 < slot_count <= MAX_SLOTS:
            return {}
        offsets = struct.unpack_from(f"<{slot_count}H", head, vtable_start + VTABLE_HEADER_BYTES)
    except struct.error:
        return {}

    offset_by_slot = {slot: offset for slot, offset in enumerate(offsets) if offset}
    fields = {}
    for slot, offset in offset_by_slot.items():
        if not OFFSET_BYTES <= offset < table_bytes or offsets.count(offset) > 1:
            return {}
        end = min((other for other in offsets if other > offset), default=table_bytes)
        fields[slot] = head[table_start + offset : table_start + end]
    return fields

"""hipDNN's backend C API: descriptors that are given attributes, finalized, and then read."""

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from enum import IntEnum
from typing import Any

from tunery.errors import Unavailable
from tunery.providers import CandidateError, Status


class Kind(IntEnum):
    """The kinds of descriptor that a caller can create."""

    ENGINE = 1
    ENGINE_CONFIG = 2
    HEURISTIC = 3
    EXECUTION_PLAN = 4
    KNOB_CHOICE = 6
    VARIANT_PACK = 11


class Type(IntEnum):
    """The types of an attribute's elements."""

    HANDLE = 0
    INT64 = 3
    VOID_PTR = 6
    HEUR_MODE = 7
    DESCRIPTOR = 13
    CHAR = 19


_ELEMENTS: dict[Type, Any] = {Type.INT64: c_int64, Type.HEUR_MODE: c_int, Type.CHAR: ctypes.c_ubyte}
Attribute = tuple[int, Type]

HEURISTIC_MODE, HEURISTIC_GRAPH, HEURISTIC_RESULTS = (
    (100, Type.HEUR_MODE),
    (101, Type.DESCRIPTOR),
    (102, Type.DESCRIPTOR),
)
CONFIG_ENGINE, CONFIG_KNOBS = (200, Type.DESCRIPTOR), (202, Type.DESCRIPTOR)
PLAN_HANDLE, PLAN_CONFIG, PLAN_WORKSPACE = (300, Type.HANDLE), (301, Type.DESCRIPTOR), (302, Type.INT64)
CHOICE_KNOB, CHOICE_VALUE = (500, Type.CHAR), (501, Type.INT64)
GRAPH_HANDLE = (600, Type.HANDLE)
PACK_UIDS, PACK_POINTERS, PACK_WORKSPACE = (700, Type.INT64), (701, Type.VOID_PTR), (703, Type.VOID_PTR)
KNOB_NAME, KNOB_MAXIMUM, KNOB_MINIMUM, KNOB_STEP = (
    (900, Type.CHAR),
    (901, Type.INT64),
    (902, Type.INT64),
    (903, Type.INT64),
)
KNOB_DEFAULT, KNOB_VALID, KNOB_TYPE = (905, Type.INT64), (907, Type.INT64), (910, Type.INT64)
ENGINE_GRAPH, ENGINE_ID, ENGINE_KNOBS = (1000, Type.DESCRIPTOR), (1001, Type.INT64), (1002, Type.DESCRIPTOR)

_ADDITIVE = 0
_MESSAGE_BYTES = 2048
# All that are called, without the prefix `hipdnn`.
_FUNCTIONS = (
    "BackendCreateAndDeserializeGraph_ext",
    "BackendCreateDescriptor",
    "BackendDestroyDescriptor",
    "BackendExecute",
    "BackendFinalize",
    "BackendGetAttribute",
    "BackendSetAttribute",
    "Create",
    "Destroy",
    "GetEngineCount_ext",
    "GetEngineInfo_ext",
    "GetLastErrorString",
    "GetLoadedEnginePluginPaths_ext",
    "SetEnginePluginPaths_ext",
    "SetStream",
    "VersionString_ext",
)
NEEDED = "Tunery needs the hipDNN of ROCm 7.14 or later, such as ROCm 10.0"


def too_old(version: str, lack: str) -> Unavailable:
    """`version` is empty if the library does not tell."""
    library = f"hipDNN {version}" if version else "this hipDNN"
    return Unavailable(f"{library} is too old: {lack}. {NEEDED}")


def _version(library: Any) -> str:
    if not hasattr(library, "hipdnnVersionString_ext"):
        return ""
    library.hipdnnVersionString_ext.restype = c_char_p
    return str((library.hipdnnVersionString_ext() or b"").decode(errors="replace"))


class Backend:
    """The library, with a handle for questions. Descriptors and further handles are addresses, and each is
    destroyed with the ExitStack that owns it."""

    def __init__(self, library: Any, stream: int, plugin_paths: Sequence[str]) -> None:
        """Raises Unavailable if the library lacks a function."""
        self._library, self._stream = library, stream
        self.version = _version(library)
        if missing := [f"hipdnn{name}" for name in _FUNCTIONS if not hasattr(library, f"hipdnn{name}")]:
            raise too_old(self.version, f"it lacks {', '.join(missing)}")
        if plugin_paths:  # only while there is no handle
            paths = (c_char_p * len(plugin_paths))(*(path.encode() for path in plugin_paths))
            self.call("SetEnginePluginPaths_ext", c_size_t(len(paths)), paths, _ADDITIVE)
        self.handle = self.new_handle(ExitStack())  # never closed: it keeps the plug-ins loaded

    def new_handle(self, owner: ExitStack) -> int:
        """Each plug-in keeps its own state for each handle."""
        handle = c_void_p()
        self.call("Create", byref(handle))
        owner.callback(self.call, "Destroy", handle)
        self.call("SetStream", handle, c_void_p(self._stream))
        return handle.value or 0

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"hipdnn{name}")(*arguments):
            message = ctypes.create_string_buffer(_MESSAGE_BYTES)
            self._library.hipdnnGetLastErrorString(message, c_size_t(_MESSAGE_BYTES))
            raise CandidateError(
                Status.ERROR, f"hipdnn{name} returned {status}: {message.value.decode(errors='replace')}"
            )

    def _own(self, owner: ExitStack, descriptor: int | None) -> int:
        owner.callback(self.call, "BackendDestroyDescriptor", c_void_p(descriptor))
        return descriptor or 0

    def empty(self, owner: ExitStack, kind: Kind) -> int:
        made = c_void_p()
        self.call("BackendCreateDescriptor", int(kind), byref(made))
        return self._own(owner, made.value)

    def finalized(self, descriptor: int, attributes: Mapping[Attribute, Sequence[int]]) -> int:
        for (name, kind), values in attributes.items():
            if values:
                array = (_ELEMENTS.get(kind, c_void_p) * len(values))(*values)
                self.call("BackendSetAttribute", c_void_p(descriptor), name, int(kind), c_int64(len(values)), array)
        self.call("BackendFinalize", c_void_p(descriptor))
        return descriptor

    def make(self, owner: ExitStack, kind: Kind, attributes: Mapping[Attribute, Sequence[int]]) -> int:
        return self.finalized(self.empty(owner, kind), attributes)

    def graph(self, owner: ExitStack, flatbuffer: bytes, handle: int | None = None) -> int:
        made = c_void_p()
        self.call("BackendCreateAndDeserializeGraph_ext", byref(made), flatbuffer, c_size_t(len(flatbuffer)))
        return self.finalized(self._own(owner, made.value), {GRAPH_HANDLE: [handle or self.handle]})

    def engine(self, owner: ExitStack, graph: int, engine_id: int) -> int:
        """Raises CandidateError if the engine does not accept the graph."""
        return self.make(owner, Kind.ENGINE, {ENGINE_GRAPH: [graph], ENGINE_ID: [engine_id]})

    def engine_id_of(self, owner: ExitStack, config: int) -> int:
        (engine,) = self.get_descriptors(owner, config, CONFIG_ENGINE)
        return self.get(engine, ENGINE_ID)[0]

    def count(self, descriptor: int, attribute: Attribute) -> int:
        count = c_int64()
        self.call(
            "BackendGetAttribute", c_void_p(descriptor), attribute[0], int(attribute[1]), c_int64(0), byref(count), None
        )
        return count.value

    def get(self, descriptor: int, attribute: Attribute, count: int = 1, given: Sequence[int] = ()) -> list[int]:
        """`given` are descriptors for hipDNN to fill in."""
        if not count:
            return []
        array, written = (_ELEMENTS.get(attribute[1], c_void_p) * count)(*given), c_int64(count)
        self.call(
            "BackendGetAttribute",
            c_void_p(descriptor),
            attribute[0],
            int(attribute[1]),
            c_int64(count),
            byref(written),
            array,
        )
        return list(array[: min(count, written.value)])

    def get_all(self, descriptor: int, attribute: Attribute) -> list[int]:
        return self.get(descriptor, attribute, self.count(descriptor, attribute))

    def get_descriptors(self, owner: ExitStack, descriptor: int, attribute: Attribute, count: int = 1) -> list[int]:
        """hipDNN hands out a new reference each time, which is ours to destroy."""
        return [self._own(owner, own) for own in self.get(descriptor, attribute, count)]

    def plugin_paths(self) -> list[str]:
        handle, count, longest = c_void_p(self.handle), c_size_t(), c_size_t()
        self.call("GetLoadedEnginePluginPaths_ext", handle, byref(count), None, byref(longest))
        buffers = [ctypes.create_string_buffer(longest.value) for _ in range(count.value)]
        if buffers:
            pointers = (c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
            self.call("GetLoadedEnginePluginPaths_ext", handle, byref(count), pointers, byref(longest))
        return [buffer.value.decode() for buffer in buffers]

    def engine_names(self) -> dict[int, str]:
        handle, count, names = c_void_p(self.handle), c_size_t(), {}
        self.call("GetEngineCount_ext", handle, byref(count))
        for index in map(c_size_t, range(count.value)):
            number, sizes = c_int64(), [c_size_t() for _ in range(4)]  # name, plug-in, version, type
            self.call(
                "GetEngineInfo_ext", handle, index, byref(number), *(a for size in sizes for a in (None, byref(size)))
            )
            texts = [ctypes.create_string_buffer(max(1, size.value)) for size in sizes]
            pairs = (a for text, size in zip(texts, sizes, strict=True) for a in (text, byref(size)))
            self.call("GetEngineInfo_ext", handle, index, byref(number), *pairs)
            names[number.value] = texts[0].value.decode()
        return names

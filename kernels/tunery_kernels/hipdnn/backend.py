"""hipDNN's backend C API: descriptors that are given attributes, finalized, and then read."""

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from enum import IntEnum
from typing import Any, NamedTuple

from tunery.errors import Unavailable
from tunery.providers import CandidateError, Status


class DescriptorType(IntEnum):
    """The kinds of descriptor that a caller can create."""

    ENGINE = 1
    ENGINE_CONFIG = 2
    HEURISTIC = 3
    EXECUTION_PLAN = 4
    KNOB_CHOICE = 6
    VARIANT_PACK = 11


class ElementType(IntEnum):
    """The types of an attribute's elements."""

    HANDLE = 0
    INT64 = 3
    VOID_PTR = 6
    HEUR_MODE = 7
    DESCRIPTOR = 13
    CHAR = 19


# All other elements are pointers.
_C_TYPES: dict[ElementType, Any] = {
    ElementType.INT64: c_int64,
    ElementType.HEUR_MODE: c_int,
    ElementType.CHAR: ctypes.c_ubyte,
}


class Attribute(NamedTuple):
    """A descriptor's attribute. Its value is always an array, even if that has one element."""

    number: int
    element_type: ElementType

    def array(self, length: int, values: Sequence[int]) -> Any:
        """A C array for this attribute that begins with `values`."""
        c_type = _C_TYPES.get(self.element_type, c_void_p)
        return (c_type * length)(*values)


HEURISTIC_MODE = Attribute(100, ElementType.HEUR_MODE)
HEURISTIC_GRAPH = Attribute(101, ElementType.DESCRIPTOR)
HEURISTIC_RESULTS = Attribute(102, ElementType.DESCRIPTOR)
CONFIG_ENGINE = Attribute(200, ElementType.DESCRIPTOR)
CONFIG_KNOBS = Attribute(202, ElementType.DESCRIPTOR)
PLAN_HANDLE = Attribute(300, ElementType.HANDLE)
PLAN_CONFIG = Attribute(301, ElementType.DESCRIPTOR)
PLAN_WORKSPACE = Attribute(302, ElementType.INT64)
CHOICE_KNOB = Attribute(500, ElementType.CHAR)
CHOICE_VALUE = Attribute(501, ElementType.INT64)
GRAPH_HANDLE = Attribute(600, ElementType.HANDLE)
PACK_UIDS = Attribute(700, ElementType.INT64)
PACK_POINTERS = Attribute(701, ElementType.VOID_PTR)
PACK_WORKSPACE = Attribute(703, ElementType.VOID_PTR)
KNOB_NAME = Attribute(900, ElementType.CHAR)
KNOB_MAXIMUM = Attribute(901, ElementType.INT64)
KNOB_MINIMUM = Attribute(902, ElementType.INT64)
KNOB_STEP = Attribute(903, ElementType.INT64)
KNOB_DEFAULT = Attribute(905, ElementType.INT64)
KNOB_VALID = Attribute(907, ElementType.INT64)
KNOB_TYPE = Attribute(910, ElementType.INT64)
ENGINE_GRAPH = Attribute(1000, ElementType.DESCRIPTOR)
ENGINE_ID = Attribute(1001, ElementType.INT64)
ENGINE_KNOBS = Attribute(1002, ElementType.DESCRIPTOR)

# Our plug-in folders are searched as well as hipDNN's own, and not in their place.
_ADDITIVE = 0
_MESSAGE_BYTES = 2048
# All the functions that we call, without the prefix `hipdnn`.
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
    """The error for a hipDNN that lacks something. `version` is empty if the library does not tell it."""
    library = f"hipDNN {version}" if version else "this hipDNN"
    return Unavailable(f"{library} is too old: {lack}. {NEEDED}")


def _version(library: Any) -> str:
    if not hasattr(library, "hipdnnVersionString_ext"):
        return ""
    library.hipdnnVersionString_ext.restype = c_char_p
    version: bytes | None = library.hipdnnVersionString_ext()
    if version is None:
        return ""
    return version.decode(errors="replace")


class Backend:
    """A loaded hipDNN, with one handle for asking it questions.

    Descriptors and further handles are plain addresses. Each is destroyed when the ExitStack that is given as its
    `owner` closes. Making a Backend raises Unavailable if the library lacks a function.
    """

    def __init__(self, library: Any, stream: int, plugin_paths: Sequence[str]) -> None:
        self._library = library
        self._stream = stream
        self.version = _version(library)
        missing = [f"hipdnn{name}" for name in _FUNCTIONS if not hasattr(library, f"hipdnn{name}")]
        if missing:
            raise too_old(self.version, f"it lacks {', '.join(missing)}")
        if plugin_paths:  # hipDNN accepts these only while there is no handle
            paths = (c_char_p * len(plugin_paths))(*(path.encode() for path in plugin_paths))
            self.call("SetEnginePluginPaths_ext", c_size_t(len(paths)), paths, _ADDITIVE)
        self.handle = self.new_handle(ExitStack())  # never closed: it keeps the plug-ins loaded

    def new_handle(self, owner: ExitStack) -> int:
        """A handle on our stream. Plug-ins keep separate state for each handle."""
        handle = c_void_p()
        self.call("Create", byref(handle))
        owner.callback(self.call, "Destroy", handle)
        self.call("SetStream", handle, c_void_p(self._stream))
        return handle.value or 0

    def call(self, name: str, *arguments: object) -> None:
        """Call the function `hipdnn<name>`. A failure raises CandidateError with hipDNN's message."""
        status = getattr(self._library, f"hipdnn{name}")(*arguments)
        if status != 0:
            buffer = ctypes.create_string_buffer(_MESSAGE_BYTES)
            self._library.hipdnnGetLastErrorString(buffer, c_size_t(_MESSAGE_BYTES))
            message = buffer.value.decode(errors="replace")
            raise CandidateError(Status.ERROR, f"hipdnn{name} returned {status}: {message}")

    def _owned_by(self, owner: ExitStack, descriptor: int | None) -> int:
        owner.callback(self.call, "BackendDestroyDescriptor", c_void_p(descriptor))
        return descriptor or 0

    def empty(self, owner: ExitStack, descriptor_type: DescriptorType) -> int:
        """A new descriptor without attributes."""
        created = c_void_p()
        self.call("BackendCreateDescriptor", int(descriptor_type), byref(created))
        return self._owned_by(owner, created.value)

    def finalize(self, descriptor: int, attributes: Mapping[Attribute, Sequence[int]]) -> None:
        """Set the attributes that have values, and finalize the descriptor. Only then can it be used or read."""
        for attribute, values in attributes.items():
            if not values:
                continue
            self.call(
                "BackendSetAttribute",
                c_void_p(descriptor),
                attribute.number,
                int(attribute.element_type),
                c_int64(len(values)),
                attribute.array(len(values), values),
            )
        self.call("BackendFinalize", c_void_p(descriptor))

    def make(
        self, owner: ExitStack, descriptor_type: DescriptorType, attributes: Mapping[Attribute, Sequence[int]]
    ) -> int:
        """A new, finalized descriptor."""
        descriptor = self.empty(owner, descriptor_type)
        self.finalize(descriptor, attributes)
        return descriptor

    def graph(self, owner: ExitStack, flatbuffer: bytes, handle: int | None = None) -> int:
        """A finalized graph, on the given handle or else on the one for questions."""
        if handle is None:
            handle = self.handle
        created = c_void_p()
        self.call("BackendCreateAndDeserializeGraph_ext", byref(created), flatbuffer, c_size_t(len(flatbuffer)))
        graph = self._owned_by(owner, created.value)
        self.finalize(graph, {GRAPH_HANDLE: [handle]})
        return graph

    def engine(self, owner: ExitStack, graph: int, engine_id: int) -> int:
        """A finalized engine. Raises CandidateError if the engine does not accept the graph."""
        return self.make(owner, DescriptorType.ENGINE, {ENGINE_GRAPH: [graph], ENGINE_ID: [engine_id]})

    def engine_id_of(self, owner: ExitStack, config: int) -> int:
        """The id of the engine in a finalized engine config."""
        (engine,) = self.get_descriptors(owner, config, CONFIG_ENGINE)
        return self.get(engine, ENGINE_ID)[0]

    def _get_attribute(self, descriptor: int, attribute: Attribute, capacity: int, array: Any) -> int:
        """Have hipDNN fill `array`, and return the number of elements that it reports."""
        count = c_int64(capacity)
        self.call(
            "BackendGetAttribute",
            c_void_p(descriptor),
            attribute.number,
            int(attribute.element_type),
            c_int64(capacity),
            byref(count),
            array,
        )
        return count.value

    def count(self, descriptor: int, attribute: Attribute) -> int:
        """How many elements an attribute has."""
        return self._get_attribute(descriptor, attribute, capacity=0, array=None)

    def get(self, descriptor: int, attribute: Attribute, count: int = 1, given: Sequence[int] = ()) -> list[int]:
        """The first `count` elements of an attribute. `given` are empty descriptors for hipDNN to fill in."""
        if count == 0:
            return []
        array = attribute.array(count, given)
        reported = self._get_attribute(descriptor, attribute, count, array)
        return list(array[: min(count, reported)])

    def get_all(self, descriptor: int, attribute: Attribute) -> list[int]:
        """All elements of an attribute. It may have none."""
        return self.get(descriptor, attribute, self.count(descriptor, attribute))

    def get_descriptors(self, owner: ExitStack, descriptor: int, attribute: Attribute, count: int = 1) -> list[int]:
        """Like `get`, for descriptors. hipDNN hands out a new reference each time, which is ours to destroy."""
        return [self._owned_by(owner, reference) for reference in self.get(descriptor, attribute, count)]

    def plugin_paths(self) -> list[str]:
        """The files of the engine plug-ins that are loaded."""
        handle = c_void_p(self.handle)
        count = c_size_t()
        longest = c_size_t()
        # The first call gives the sizes, and the second the texts.
        self.call("GetLoadedEnginePluginPaths_ext", handle, byref(count), None, byref(longest))
        if count.value == 0:
            return []
        buffers = [ctypes.create_string_buffer(longest.value) for _ in range(count.value)]
        pointers = (c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        self.call("GetLoadedEnginePluginPaths_ext", handle, byref(count), pointers, byref(longest))
        return [buffer.value.decode() for buffer in buffers]

    def engine_names(self) -> dict[int, str]:
        """The name of every engine, by its id."""
        count = c_size_t()
        self.call("GetEngineCount_ext", c_void_p(self.handle), byref(count))
        return dict(self._engine_id_and_name(index) for index in range(count.value))

    def _engine_id_and_name(self, index: int) -> tuple[int, str]:
        engine_id = c_int64()
        # The function has four texts, each a buffer and a size: the engine's name, its plug-in, version and type.
        sizes = [c_size_t() for _ in range(4)]

        def get_info(buffers: Sequence[object]) -> None:
            texts: list[object] = []
            for buffer, size in zip(buffers, sizes, strict=True):
                texts += [buffer, byref(size)]
            self.call("GetEngineInfo_ext", c_void_p(self.handle), c_size_t(index), byref(engine_id), *texts)

        get_info([None, None, None, None])  # without buffers, it gives the sizes
        buffers = [ctypes.create_string_buffer(max(1, size.value)) for size in sizes]
        get_info(buffers)
        return engine_id.value, buffers[0].value.decode()

"""The calls in which HIP and CUDA differ. All work goes to one stream of the first visible device."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tunery.providers import CandidateError, Status
from tunery.runtime import Array, Conditions, Device

Extent = tuple[int, int, int]
"""The size of a grid or a block along x, y and z."""

# HIP numbers its errors as CUDA does.
_SUCCESS = 0
_OUT_OF_MEMORY = 2
_NOT_READY = 600
_FIRST_FATAL = 700  # after an error from this number on, the context is lost

# The tags in a launch's `extra` list, such as CU_LAUNCH_PARAM_BUFFER_POINTER. Only the end's differs by vendor.
_BUFFER_POINTER = 1
_BUFFER_SIZE = 2

_MAX_LOG_CHARACTERS = 2000


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a call to either vendor's bindings, or a list if it has none or several.

    The bindings return a status and then their values, and raise nothing. This raises MemoryError or CandidateError.
    """
    status, *values = result
    code = int(status)
    if code == _OUT_OF_MEMORY:
        raise MemoryError("the device is out of memory")
    if code != _SUCCESS:
        outcome = Status.CRASH if code >= _FIRST_FATAL else Status.ERROR
        raise CandidateError(outcome, getattr(status, "name", str(status)))
    return values[0] if len(values) == 1 else values


def is_done(result: tuple[Any, ...]) -> bool:
    """Like `checked`, for a query whose status may be "not ready"."""
    if int(result[0]) == _NOT_READY:
        return False
    checked(result)
    return True


def compile_error(log: bytearray) -> CandidateError:
    """The error that quotes the start of a compiler's log."""
    text = log.decode(errors="replace").strip("\0\n")
    return CandidateError(Status.COMPILE_ERROR, text[:_MAX_LOG_CHARACTERS])


class Arguments:
    """A kernel's packed arguments, in the form that a launch's `extra` takes. It must outlive the launches."""

    def __init__(self, packed: bytes, end_marker: int) -> None:
        self.packed = packed
        # The list holds only addresses, so what they point to is kept alive as attributes.
        self._buffer = ctypes.create_string_buffer(packed, len(packed))
        self._size = ctypes.c_size_t(len(packed))
        self._list = (ctypes.c_void_p * 5)(
            _BUFFER_POINTER,
            ctypes.addressof(self._buffer),
            _BUFFER_SIZE,
            ctypes.addressof(self._size),
            end_marker,
        )
        self.address = ctypes.addressof(self._list)


@dataclass(frozen=True, eq=False)
class KernelLaunch:
    """A kernel with its grid and arguments. Calling it queues the kernel, and a graph can hold it as a node."""

    driver: "Driver"
    function: Any
    grid: Extent
    block: Extent
    arguments: Arguments
    shared_bytes: int

    def __call__(self) -> None:
        self.driver.launch(self)


class Compiler(ABC):
    """A vendor's run-time compiler. It needs no device."""

    version: str

    @abstractmethod
    def compile(self, source: str, options: list[str], arch: str) -> bytes:
        """Code for `Driver.load_module`. Raises CandidateError with the compiler's messages."""


class Driver(ABC):
    """One GPU through its vendor's runtime: memory, kernels, graphs and events.

    Making one raises Unavailable if the library or the device is missing. Modules, functions, graphs, nodes and events
    are the vendor's own objects, which callers only hand back.
    """

    device: Device
    device_count: int
    version: str
    stream: int
    cache_bytes: int
    bus_id: str = ""
    """The size of the last-level cache."""
    end_marker: int
    """What ends the list in a launch's `extra`."""
    hold_clock_hz: float = 2e9
    """The rate of the clock that the hold kernel reads. A guess is enough: a hold that was too short is noticed."""

    @abstractmethod
    def allocate(self, nbytes: int) -> int: ...

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, data: Array) -> None: ...

    @abstractmethod
    def download(self, address: int, data: Array) -> None: ...

    @abstractmethod
    def copy(self, to: int, source: int, nbytes: int) -> None: ...

    @abstractmethod
    def fill(self, address: int, nbytes: int, byte: int) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def load_module(self, code: bytes) -> Any: ...

    @abstractmethod
    def function(self, module: Any, name: str) -> Any:
        """The `extern "C"` kernel of that name in a loaded module."""

    def launcher(
        self, function: Any, grid: Extent, block: Extent, packed: bytes, shared_bytes: int = 0
    ) -> KernelLaunch:
        """A launch that is ready to be called. `packed` is the kernel's arguments, laid out as in C."""
        return KernelLaunch(self, function, grid, block, Arguments(packed, self.end_marker), shared_bytes)

    @abstractmethod
    def launch(self, launch: KernelLaunch) -> None: ...

    @abstractmethod
    def new_graph(self, launches: Sequence[KernelLaunch]) -> tuple[Any, list[Any]]:
        """An executable graph that runs the launches in turn, and its nodes."""

    @abstractmethod
    def set_node(self, executable: Any, node: Any, launch: KernelLaunch) -> None:
        """Make a node of an executable graph run another launch."""

    @abstractmethod
    def node_grid(self, node: Any) -> Extent:
        """The grid, as it is read back from the node's parameters."""

    @abstractmethod
    def launch_graph(self, executable: Any) -> None: ...

    def conditions(self) -> Conditions:
        """The clock and throttling at this moment, as far as the vendor tells them."""
        return Conditions()

    @abstractmethod
    def new_event(self) -> Any: ...

    @abstractmethod
    def record(self, event: Any) -> None:
        """Queue the event behind the work that is in the stream."""

    @abstractmethod
    def has_happened(self, event: Any) -> bool:
        """Whether the stream has reached the event. This does not wait."""

    @abstractmethod
    def elapsed_ms(self, start: Any, stop: Any) -> float:
        """The time between two events. This waits for `stop`."""

"""The calls in which HIP and CUDA differ. All work goes to one stream of the first visible device."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from tunery.providers import CandidateError, Status
from tunery.runtime import Array, Conditions, Device
from tunery_kernels.gpu.launches import KernelLaunch

Extent = tuple[int, int, int]

# HIP numbers its errors as CUDA does. After those from 700 on, the context is lost.
_OUT_OF_MEMORY, _NOT_READY, _FIRST_FATAL = 2, 600, 700


def checked(result: tuple[Any, ...]) -> Any:
    """Both bindings return a status and then their values, and raise nothing."""
    status, *values = result
    if int(status) == _OUT_OF_MEMORY:
        raise MemoryError("the device is out of memory")
    if int(status):
        raise CandidateError(
            Status.CRASH if int(status) >= _FIRST_FATAL else Status.ERROR, getattr(status, "name", str(status))
        )
    return values[0] if len(values) == 1 else values


def is_done(result: tuple[Any, ...]) -> bool:
    return int(result[0]) != _NOT_READY and not checked(result)


class Arguments:
    """A kernel's packed arguments, in the form that a launch's `extra` takes. It must outlive the launches."""

    def __init__(self, packed: bytes, end_marker: int) -> None:
        self.packed = packed
        self._buffer, self._size = (ctypes.create_string_buffer(packed, len(packed)), ctypes.c_size_t(len(packed)))
        self._list = (ctypes.c_void_p * 5)(
            1, ctypes.addressof(self._buffer), 2, ctypes.addressof(self._size), end_marker
        )
        self.address = ctypes.addressof(self._list)


class Compiler(ABC):
    """Needs no device."""

    version: str

    @abstractmethod
    def compile(self, source: str, options: list[str], arch: str) -> bytes:
        """Raises CandidateError with the compiler's messages."""


class Driver(ABC):
    """Making one raises Unavailable if the library or the device is missing."""

    device: Device
    device_count: int
    version: str
    stream: int
    cache_bytes: int
    """Of the last level."""
    end_marker: int
    """What ends the list in a launch's `extra`."""
    hold_clock_hz: float = 2e9
    """Of the clock that the hold kernel reads. A guess is enough: a hold that was too short is noticed."""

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
    def function(self, module: Any, name: str) -> Any: ...

    def launcher(
        self, function: Any, grid: Extent, block: Extent, packed: bytes, shared_bytes: int = 0
    ) -> KernelLaunch:
        return KernelLaunch(self, function, grid, block, Arguments(packed, self.end_marker), shared_bytes)

    @abstractmethod
    def launch(self, launch: KernelLaunch) -> None: ...

    @abstractmethod
    def new_graph(self, launches: Sequence[KernelLaunch]) -> tuple[Any, list[Any]]:
        """An executable graph that runs them in turn, and its nodes."""

    @abstractmethod
    def set_node(self, executable: Any, node: Any, launch: KernelLaunch) -> None: ...

    @abstractmethod
    def node_grid(self, node: Any) -> Extent:
        """Read back from the node's parameters."""

    @abstractmethod
    def launch_graph(self, executable: Any) -> None: ...

    def conditions(self) -> Conditions:
        return Conditions()

    @abstractmethod
    def new_event(self) -> Any: ...

    @abstractmethod
    def record(self, event: Any) -> None: ...

    @abstractmethod
    def has_happened(self, event: Any) -> bool: ...

    @abstractmethod
    def elapsed_ms(self, start: Any, stop: Any) -> float:
        """Waits for `stop`."""

"""A device as measurement sees it: memory and a clock. The host's is here; GPUs bring their own."""

import ctypes
import math
import platform
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil
from numpy.typing import NDArray

from tunery.problems.graph import Tensor

Array = NDArray[Any]
Launch = Callable[[], object]

_NUMPY_NAMES = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "boolean": "uint8"}
_ML_DTYPES_NAMES = {"bf16": "bfloat16", "fp8": "float8_e4m3fn", "bf8": "float8_e5m2"}
# All bits set is NaN in every floating-point type.
POISON = 0xFF
_COMPARE_ELEMENTS = 1 << 18
_HOST_CACHE_BYTES = 128 << 20
WRONG_PROBE = "the probe kernel gave a wrong answer"
_PROBE_ELEMENTS, _PROBE_LAUNCHES = 1 << 16, 20
# A core is slowed this much by nothing worse than a busy sibling and a lower clock.
_HOST_SLOWDOWN = 4.0


@dataclass(frozen=True)
class Device:
    """A product, and not one card: equal cards share their results."""

    name: str
    """Safe as a folder's name."""
    product: str
    vendor: Literal["cpu", "amd", "nvidia"]
    arch: str
    compute_units: int
    db_name: str
    """What its database files are called."""
    synthetic: bool = False
    """A stand-in whose times mean nothing."""


@dataclass(frozen=True)
class Conditions:
    """A device's state at the end of a race. None where its driver does not tell."""

    clock_mhz: int | None = None
    throttling: str | None = None
    """The reasons; empty if there is none."""


@dataclass(frozen=True)
class Probe:
    """What a kernel with a known answer showed of a device."""

    time_ms: float
    allowed_slowdown: float
    """Against the best probe of the same product."""
    fault: str = ""


def numpy_type(dtype: str) -> Any:
    """Types that NumPy cannot hold are bytes."""
    if dtype in _ML_DTYPES_NAMES:
        import ml_dtypes  # takes longer than all else that a child process imports

        return getattr(ml_dtypes, _ML_DTYPES_NAMES[dtype])
    return getattr(np, _NUMPY_NAMES.get(dtype, dtype), np.int8)


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", re.sub(r"\((r|tm)\)", "", text.lower())).strip("-")


def strided(storage: Array, tensor: Tensor) -> Array:
    """The tensor's elements, with its dims, in flat storage of any element type."""
    return np.lib.stride_tricks.as_strided(storage, tensor.dims, [s * storage.itemsize for s in tensor.strides])


def _host_bytes(address: int, nbytes: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_ubyte * nbytes).from_address(address)), dtype=np.uint8)


def host_array(address: int, tensor: Tensor) -> Array:
    """A view of a tensor in host memory."""
    return strided(_host_bytes(address, tensor.nbytes).view(numpy_type(tensor.dtype)), tensor)


def largest_error(values: Array, expected: Array, scale: float) -> float:
    """The largest |value - expected| / (|expected| + scale). NaN in `expected` is a gap, which must stay NaN."""
    largest = 0.0
    for start in range(0, len(expected), _COMPARE_ELEMENTS):
        want = expected[start : start + _COMPARE_ELEMENTS]
        got = values[start : start + _COMPARE_ELEMENTS].astype(np.float32)
        with np.errstate(all="ignore"):
            errors = np.abs(got - want) / (np.abs(want) + np.float32(scale))
        if np.isnan(worst := errors.max()):
            if not np.array_equal(np.isnan(got), np.isnan(want)):
                return float("inf")
            worst = np.nan_to_num(errors, nan=0.0, posinf=np.inf).max()
        largest = max(largest, float(worst))
    return largest


class Runtime(ABC):
    device: Device
    device_count: int = 1
    """How many devices the process sees. It uses the first."""
    timing: str
    """Names the timing method. Results of different methods are never ranked against each other."""
    min_sample_ms: float
    """A shorter launch is repeated within one sample, to rise above the clock's resolution."""

    @abstractmethod
    def allocate(self, nbytes: int) -> int:
        """Raises MemoryError."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, data: Array) -> None: ...

    @abstractmethod
    def download(self, address: int, nbytes: int) -> Array:
        """Waits for earlier launches. The bytes are valid until the next one."""

    @abstractmethod
    def fill(self, address: int, nbytes: int, byte: int) -> None: ...

    @abstractmethod
    def time_ms(self, launch: Launch, repeats: int) -> float:
        """The time of one launch, as the mean of `repeats` in a row."""

    @abstractmethod
    def flush_cache(self) -> None:
        """Push everything out of the device's last-level cache."""

    def conditions(self) -> Conditions:
        return Conditions()

    def probe(self) -> Probe | None:
        """Run a kernel with a known answer. None if there is none, and the device is then trusted."""
        return None

    def synchronize(self) -> None:  # noqa: B027
        """Wait for earlier launches."""

    @contextmanager
    def comparison(self, address: int, tensor: Tensor, expected: Array, scale: float) -> Iterator[Callable[[], float]]:
        """Gives a function that returns `largest_error` of what the output holds at that moment."""
        dtype = numpy_type(tensor.dtype)
        yield lambda: largest_error(self.download(address, tensor.nbytes).view(dtype), expected, scale)


class HostRuntime(Runtime):
    timing = "host-clock"
    min_sample_ms = 1.0

    def __init__(self) -> None:
        found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        product, cores = found[1] if found else platform.machine(), len(psutil.Process().cpu_affinity())
        self.device = Device(f"cpu-{slug(product)}-{cores}", product, "cpu", platform.machine(), cores, f"cpu_{cores}")
        self._blocks: dict[int, Array] = {}

    def allocate(self, nbytes: int) -> int:
        if nbytes > psutil.virtual_memory().available:  # Linux would promise it, and kill something later
            raise MemoryError(f"{nbytes} bytes are more than the host has free")
        block = np.empty(nbytes + 64, dtype=np.uint8)
        address = (int(block.ctypes.data) + 63) & -64
        self._blocks[address] = block
        return address

    def free(self, address: int) -> None:
        del self._blocks[address]

    def upload(self, address: int, data: Array) -> None:
        _host_bytes(address, data.nbytes)[:] = data.view(np.uint8)

    def download(self, address: int, nbytes: int) -> Array:
        return _host_bytes(address, nbytes)

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        ctypes.memset(address, byte, nbytes)

    def probe(self) -> Probe | None:
        n = _PROBE_ELEMENTS
        values, times_ns, right = np.arange(n, dtype=np.float64), [], True
        for _ in range(_PROBE_LAUNCHES):
            start_ns = time.thread_time_ns()  # waiting for a core is not the device's fault
            right &= bool(np.sqrt(values * values).sum() == n * (n - 1) // 2)
            times_ns.append(time.thread_time_ns() - start_ns)
        # Some sandboxes count a thread's time in ticks, which is no measure of so short a kernel.
        return Probe(
            max(min(times_ns), 1) / 1e6, _HOST_SLOWDOWN if min(times_ns) else math.inf, "" if right else WRONG_PROBE
        )

    @cached_property
    def _cache_filler(self) -> Array:
        return np.zeros(_HOST_CACHE_BYTES, dtype=np.uint8)

    def flush_cache(self) -> None:
        self._cache_filler += 1  # reading too: a plain fill may go round the cache

    def time_ms(self, launch: Launch, repeats: int) -> float:
        start_ns = time.perf_counter_ns()
        for _ in range(repeats):
            launch()
        return (time.perf_counter_ns() - start_ns) / 1e6 / repeats

"""The interface through which measurement uses a device."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from tunery.problems.graph import Tensor
from tunery.runtime.arrays import Array, largest_error, numpy_type
from tunery.runtime.device import Conditions, Device, Probe
from tunery.runtime.generating import Generator

Launch = Callable[[], object]

# Outputs are filled with this byte before a launch, so that an element which is not written shows. All bits set is
# NaN in every floating-point type that can be checked.
POISON = 0xFF


Compare = Callable[[float, float], float]
"""Takes a scale and a factor. Gives `largest_error` of what an output holds now, against its expected values times
that factor."""


class Original(NamedTuple):
    """What a buffer is meant to hold."""

    restore: Callable[[], None]
    """Writes it into the buffer."""
    is_intact: Callable[[], bool]
    """Whether the buffer holds it, bit for bit."""


class OneLaunch(NamedTuple):
    """The time of a launch that was neither warmed up nor repeated."""

    time_ms: float
    host_ms: float
    """How much of that the host may have spent in the call. One-off costs, such as loading code, lie there."""


class Repeated(NamedTuple):
    """The launches of one sample."""

    launch: Launch
    repeats: int
    expected_ms: float
    """Of one launch. 0 if it is not known."""


class Runtime(ABC):
    """A device's memory and clock. Each provider has one, and it lives in the child process."""

    device: Device
    device_count: int = 1
    """How many devices the process sees. It uses the first."""
    card: str | None = None
    """What tells that one from the host's other cards, such as its PCI address."""
    timing: str
    """Names the timing method. Results of different methods are never ranked against each other."""
    min_sample_ms: float
    """A shorter launch is repeated within one sample, to rise above the clock's resolution."""
    usual_repeating_s: float = 0.3
    """How long the thorough check goes on launching one kernel, to see whether it is always right."""
    max_repeating_s: float = 1.0
    """The same for a kernel that is too slow to be launched often in that time."""
    held_up_ms: float = 0.0
    """How much of the last result of `time_ms` may have gone to other processes, if the device can tell."""
    cache_bytes: int = 0
    """The size of the last-level cache, if it is known."""
    generator: Generator | None = None
    """What makes test data on the device. Without one, the host makes it."""

    @abstractmethod
    def allocate(self, nbytes: int) -> int:
        """The address of a new buffer. Raises MemoryError if there is no room."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, data: Array) -> None: ...

    @abstractmethod
    def download(self, address: int, nbytes: int) -> Array:
        """Waits for earlier launches. The bytes may be a view, which the next launch changes."""

    @abstractmethod
    def fill(self, address: int, nbytes: int, byte: int) -> None: ...

    def copy(self, to: int, source: int, nbytes: int) -> None:
        """From one place on the device to another, which does not overlap it."""
        self.upload(to, self.download(source, nbytes))

    @abstractmethod
    def time_ms(self, launch: Launch, repeats: int) -> float:
        """The time of one launch, as the mean of `repeats` in a row."""

    def times_ms(self, samples: Sequence[Repeated]) -> list[float]:
        """`time_ms` of each in turn. A device that overrides this can prepare one while it runs another."""
        return [self.time_ms(sample.launch, sample.repeats) for sample in samples]

    def time_once(self, launch: Launch) -> OneLaunch:
        """Launch exactly once, and wait for the end."""
        began = time.perf_counter()
        launch()
        queued = time.perf_counter()
        self.synchronize()
        return OneLaunch(time_ms=1e3 * (time.perf_counter() - began), host_ms=1e3 * (queued - began))

    @abstractmethod
    def flush_cache(self) -> None:
        """Push everything out of the device's last-level cache."""

    def conditions(self) -> Conditions:
        """The device's clock and throttling now, as far as its driver tells."""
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

        def compare() -> float:
            values = self.download(address, tensor.nbytes).view(dtype)
            return largest_error(values, expected, scale)

        yield compare

    @contextmanager
    def expecting(self, address: int, tensor: Tensor, expected: Array) -> Iterator[Compare]:
        """For comparing one output many times. A device that overrides this can keep the expected values at hand."""

        def compare(scale: float, factor: float) -> float:
            scaled = expected if factor == 1 else expected * np.float32(factor)
            with self.comparison(address, tensor, scaled, scale) as compare_once:
                return compare_once()

        yield compare

    @contextmanager
    def keeping(self, address: int, data: Array) -> Iterator[Original]:
        """For filling and checking one input many times. A device that overrides this can keep the bytes at hand."""

        def is_intact() -> bool:
            return np.array_equal(self.download(address, data.nbytes), data)

        yield Original(partial(self.upload, address, data), is_intact)

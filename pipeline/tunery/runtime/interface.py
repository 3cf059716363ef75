"""The interface through which measurement uses a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tunery.problems.graph import Tensor
from tunery.runtime.arrays import Array, largest_error, numpy_type
from tunery.runtime.device import Conditions, Device, Probe

Launch = Callable[[], object]

# Outputs are filled with this byte before a launch, so that an element which is not written shows. All bits set is
# NaN in every floating-point type that can be checked.
POISON = 0xFF


class Runtime(ABC):
    """A device's memory and clock. Each provider has one, and it lives in the child process."""

    device: Device
    device_count: int = 1
    """How many devices the process sees. It uses the first."""
    timing: str
    """Names the timing method. Results of different methods are never ranked against each other."""
    min_sample_ms: float
    """A shorter launch is repeated within one sample, to rise above the clock's resolution."""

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

    @abstractmethod
    def time_ms(self, launch: Launch, repeats: int) -> float:
        """The time of one launch, as the mean of `repeats` in a row."""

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

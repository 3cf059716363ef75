"""A device, and what can be observed of its state."""

from dataclasses import dataclass
from typing import Literal

WRONG_PROBE = "the probe kernel gave a wrong answer"


@dataclass(frozen=True)
class Device:
    """A model of GPU or CPU, and not one card: all cards of a model share their results."""

    name: str
    """Safe as a folder's name."""
    product: str
    """The model's name, as its driver gives it."""
    vendor: Literal["cpu", "amd", "nvidia"]
    arch: str
    """What kernels are compiled for, such as `gfx942`."""
    compute_units: int
    db_name: str
    """The stem of the names of its database files, such as `gfx90a68`."""
    synthetic: bool = False
    """A stand-in whose times mean nothing."""


@dataclass(frozen=True)
class Conditions:
    """A device's state during a race. None where its driver does not tell."""

    clock_mhz: int | None = None
    throttling: str | None = None
    """Why the clock is held down. Empty if it is not."""
    contention: float | None = None
    """The share of its time that a kernel loses to other processes on the device."""


@dataclass(frozen=True)
class Probe:
    """What a kernel with a known answer showed of a device."""

    time_ms: float
    allowed_slowdown: float
    """By what factor it may be slower than the fastest probe of this model and still count as healthy."""
    fault: str = ""
    """What went wrong. Empty if the answer was right."""

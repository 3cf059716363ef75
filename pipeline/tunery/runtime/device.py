"""A device, and what can be observed of its state."""

from dataclasses import dataclass
from typing import Literal

WRONG_PROBE = "the probe kernel gave a wrong answer"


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

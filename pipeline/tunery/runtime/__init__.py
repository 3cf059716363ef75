"""A device as measurement sees it: memory and a clock. The host's is here, and GPUs bring their own."""

from tunery.runtime.arrays import Array, host_array, largest_error, numpy_type, strided
from tunery.runtime.device import WRONG_PROBE, Conditions, Device, Probe
from tunery.runtime.generating import Generator, Pattern, Solution
from tunery.runtime.host import HostRuntime
from tunery.runtime.interface import POISON, Compare, Launch, OneLaunch, Original, Repeated, Runtime

__all__ = [
    "POISON",
    "WRONG_PROBE",
    "Array",
    "Compare",
    "Conditions",
    "Device",
    "Generator",
    "HostRuntime",
    "Launch",
    "OneLaunch",
    "Original",
    "Pattern",
    "Probe",
    "Repeated",
    "Runtime",
    "Solution",
    "host_array",
    "largest_error",
    "numpy_type",
    "strided",
]

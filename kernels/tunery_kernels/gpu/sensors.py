"""A GPU's clock and throttling, where the driver tells them."""

from contextlib import suppress
from pathlib import Path

from tunery.runtime import Conditions

# NVML's bits. Idling and an administrator's clock settings are no throttling.
_REASONS = {0x4: "power", 0x8: "hardware", 0x20: "thermal", 0x40: "hardware-thermal", 0x80: "power-brake"}


def nvidia_conditions(bus_id: str) -> Conditions:
    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            card = pynvml.nvmlDeviceGetHandleByPciBusId(bus_id)
            bits = pynvml.nvmlDeviceGetCurrentClocksEventReasons(card)
            reasons = " ".join(name for bit, name in _REASONS.items() if bits & bit)
            return Conditions(pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM), reasons)
    return Conditions()


def amd_conditions(card: Path) -> Conditions:
    """`card` is the device's folder in sysfs, which has the shader clock in Hz and no reasons for it."""
    with suppress(OSError, ValueError, StopIteration):
        return Conditions(int(next(card.glob("hwmon/*/freq1_input")).read_text()) // 1_000_000)
    return Conditions()

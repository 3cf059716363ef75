"""A GPU's clock and throttling, where the driver tells them."""

from pathlib import Path

from tunery.runtime import Conditions

# By NVML's bit. Its bits for idling and for an administrator's clock settings are left out: they are not throttling.
_THROTTLING = {0x4: "power", 0x8: "hardware", 0x20: "thermal", 0x40: "hardware-thermal", 0x80: "power-brake"}


def nvidia_conditions(bus_id: str) -> Conditions:
    """What NVML says of the card at a PCI address. Empty if NVML is missing or does not answer."""
    try:
        import pynvml
    except ImportError:
        return Conditions()
    try:
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByPciBusId(bus_id)
        bits = pynvml.nvmlDeviceGetCurrentClocksEventReasons(card)
        clock_mhz = pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM)
    except pynvml.NVMLError:
        return Conditions()
    reasons = " ".join(name for bit, name in _THROTTLING.items() if bits & bit)
    return Conditions(clock_mhz, reasons)


def amd_conditions(card: Path) -> Conditions:
    """`card` is the device's folder in sysfs, which gives the shader clock but no reasons for throttling."""
    try:
        sensor = next(card.glob("hwmon/*/freq1_input"))
        clock_hz = int(sensor.read_text())
    except (OSError, ValueError, StopIteration):
        return Conditions()
    return Conditions(clock_hz // 1_000_000)

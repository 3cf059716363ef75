"""MIOpen's environment variables that are on or off."""

import os

_OFF = ("", "0", "NO", "OFF", "FALSE", "DISABLE", "DISABLED")


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().upper() not in _OFF

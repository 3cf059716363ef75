"""MIOpen's environment variables that are on or off."""

import os

# Lets FP32 convolutions compute in TF32, which gives them other keys.
TF32_VARIABLE = "MIOPEN_TF32_OVERRIDE"

_OFF = ("", "0", "NO", "OFF", "FALSE", "DISABLE", "DISABLED")


def is_on(value: str) -> bool:
    """Whether MIOpen takes a variable with this value as switched on."""
    return value.strip().upper() not in _OFF


def is_switched_on(variable: str) -> bool:
    """Whether the variable is on in this process's environment."""
    return is_on(os.environ.get(variable, ""))

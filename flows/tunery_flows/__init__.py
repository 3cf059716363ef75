"""The ways to start work: Prefect flows and the command line."""

import importlib
from typing import Any

# Imported on first use: most commands need none of what they import.
_HOMES = {"tune": "flow", "read_campaign": "campaign", "schedule": "scheduling"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

"""The ways to start work: Prefect flows and the command line."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name != "tune":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tunery_flows.flow import tune  # not at once: most commands need none of what it imports

    return tune

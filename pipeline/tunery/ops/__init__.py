"""The operations that Tunery can check. Each module of this package adds some, in its OPERATIONS."""

import importlib
import pkgutil
from functools import cache

from tunery.ops.base import Operation


@cache
def _operations() -> dict[str, Operation]:
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {name: op for module in modules for name, op in getattr(module, "OPERATIONS", {}).items()}


def operation(name: str) -> Operation | None:
    return _operations().get(name)

"""Public names that are imported on first use, yet visible to type checkers."""

import importlib
import sys
from functools import cache


def public_name(package: str, name: str) -> object:
    """The `__getattr__` of a package that imports the names of its `__all__` under `if TYPE_CHECKING:`."""
    if name not in sys.modules[package].__all__:
        raise AttributeError(f"module {package!r} has no attribute {name!r}", name=name, obj=sys.modules[package])
    home = importlib.import_module(_homes(package)[name])
    return getattr(home, name)


def all_names(package: str) -> list[str]:
    """The `__dir__` of such a package."""
    module = sys.modules[package]
    special = [name for name in vars(module) if name.startswith("__")]
    return sorted([*special, *module.__all__])


@cache
def _homes(package: str) -> dict[str, str]:
    """The module of each name. It is read from the package's import statements, so that no second table can differ."""
    import ast
    import inspect

    homes = {}
    for node in ast.walk(ast.parse(inspect.getsource(sys.modules[package]))):
        if isinstance(node, ast.ImportFrom) and node.module:
            for imported in node.names:
                homes[imported.name] = node.module
    return homes

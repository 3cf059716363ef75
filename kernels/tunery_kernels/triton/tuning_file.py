"""The user's Python file with references, tolerances and wider spaces, each in a dict by the kernel's name."""

import ast
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from tunery.errors import InputError, log
from tunery.support.files import source

FILE_OPTION = "triton_file"
TEXT_OPTION = "triton_file_text"
MAX_COMBINATIONS = 100_000
DEFAULT_TRIES = 256
_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Extras:
    """What the file says of one kernel."""

    reference: Callable[..., Any] | None = None
    tolerance: float | None = None
    space: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    tries: int = DEFAULT_TRIES
    """Of the configs beyond the kernel's list."""


def _is_function(value: object) -> bool:
    return callable(value)


def _is_space(space: object) -> bool:
    if not isinstance(space, Mapping):
        return False
    if not all(isinstance(values, list | tuple | range) and len(values) for values in space.values()):
        return False
    if prod(map(len, space.values())) > MAX_COMBINATIONS:
        return False
    are_names = all(isinstance(name, str) and name.isidentifier() for name in space)
    return are_names and all(type(one) in (bool, int, float, str) for values in space.values() for one in values)


# For each of the file's dicts: the field of `Extras`, a test of a value, and what that asks for.
_TABLES: dict[str, tuple[str, Callable[[Any], bool], str]] = {
    "REFERENCES": ("reference", _is_function, "a function"),
    "TOLERANCES": ("tolerance", lambda value: type(value) in (int, float) and value >= 0, "a number of 0 or more"),
    "SPACES": (
        "space",
        _is_space,
        f"a dict of lists of numbers or texts, with up to {MAX_COMBINATIONS:,} combinations",
    ),
    "TRIES": ("tries", lambda value: type(value) is int and value > 0, "a whole number of 1 or more"),
}


def _assignments(tree: ast.Module) -> dict[str, ast.expr]:
    statements = [one for one in tree.body if isinstance(one, ast.Assign)]
    return {ast.unparse(one.targets[0]): one.value for one in statements if ast.unparse(one.targets[0]) in _TABLES}


def text_of_file(name: str, kernels: Collection[str]) -> str:
    """Read and parse it, but run nothing. `kernels` are the names of those that are to be tuned."""
    with source(name) as file:
        data = file.read(_MAX_BYTES)
    try:
        text = data.decode("utf-8-sig")
        tree = ast.parse(text)
    except SyntaxError as error:
        raise InputError(f"{name}:{error.lineno or 1}: {error.msg}") from None
    except ValueError as error:
        raise InputError(f"{name}: is not Python in UTF-8: {error}") from None
    for table in _assignments(tree).values():
        for key in table.keys if isinstance(table, ast.Dict) else ():
            if kernels and isinstance(key, ast.Constant) and key.value not in kernels:
                log.warning(
                    "%s:%d: the input has no kernel %r, only %s", name, key.lineno, key.value, ", ".join(kernels)
                )
    return text.replace("\r\n", "\n")


def _executed(text: str, name: str) -> dict[str, Any]:
    scope: dict[str, Any] = {"__name__": "tuning_file"}
    try:
        exec(compile(text, name, "exec"), scope)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name]
        raise InputError(f"{name}:{lines[-1] if lines else 1}: {error!r}") from None
    return scope


def extras_by_kernel(options: Mapping[str, str]) -> dict[str, Extras]:
    """Run the file. Raises InputError."""
    if TEXT_OPTION not in options:
        return {}
    name = options.get(FILE_OPTION, TEXT_OPTION)
    scope = _executed(options[TEXT_OPTION], name)
    if not scope.keys() & _TABLES.keys():
        raise InputError(f"{name}: it defines none of {', '.join(_TABLES)}")
    lines = {table: value.lineno for table, value in _assignments(ast.parse(options[TEXT_OPTION])).items()}
    fields: dict[str, dict[str, Any]] = {}
    for table, (field_name, is_valid, wanted) in _TABLES.items():
        where = f"{name}:{lines.get(table, 1)}"
        if not isinstance(scope.get(table, {}), Mapping):
            raise InputError(f"{where}: {table} must be a dict by the kernel's name")
        for kernel, value in scope.get(table, {}).items():
            if not is_valid(value):
                raise InputError(f"{where}: {table}[{kernel!r}] must be {wanted}")
            fields.setdefault(kernel, {})[field_name] = value
    return {kernel: Extras(**given) for kernel, given in fields.items()}

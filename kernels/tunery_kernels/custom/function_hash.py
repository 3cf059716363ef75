"""A hash of what a Python function computes: its code, and every value and function that it uses.

Comments, docstrings, line numbers, file names and the hash seed play no part. Where in doubt the hash changes, since
measuring again is harmless and reusing a result that another reference checked is not. It has these limits:

- Bytecode differs between minor versions of Python, and so does the hash.
- An installed library's function counts by its name and its own code, and not by what that calls.
- A file that the function reads counts only if the function holds it as a `Path`.
- A module that the function imports in its own body counts by its name.
- The order of a dict's items plays no part.
"""

import ctypes
import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from tunery.runtime import Array

# Instructions that do nothing, and that come and go with the layout of the source.
_PADDING = ("NOP", "EXTENDED_ARG")
# Globals that say where the code lies.
_PLACE_NAMES = ("__file__", "__name__")
_PICKLE_PROTOCOL = 4


def function_hash(function: object) -> str:
    """Takes any callable: a function, a method, a `functools.partial` or an object."""
    return _Hasher().digest(function)


class _Hasher:
    """Walks over a value and all that it refers to, once each."""

    def __init__(self) -> None:
        # By `id`. The values are kept too, so that no id is used again.
        self._seen: dict[int, tuple[object, str]] = {}

    def digest(self, value: object) -> str:
        if value is None or value is ... or type(value) in (bool, int, float, complex, str, bytes):
            return _hashed(repr(value))
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, "itself")  # what a recursive function finds when it meets itself
            self._seen[id(value)] = (value, _hashed(self._describe(value)))
        return self._seen[id(value)][1]

    def _describe(self, value: object) -> str:
        """Containers are described by their items' digests, and anything else by its parts."""
        if type(value) in (tuple, list):
            return f"{type(value).__name__}{[self.digest(item) for item in value]}"  # type: ignore[attr-defined]
        if isinstance(value, set | frozenset):
            return f"set{sorted(self.digest(item) for item in value)}"
        if type(value) is dict:  # sorted, because a dict that is made from a set follows the hash seed
            return f"dict{sorted(self.digest(item) for item in value.items())}"
        return self.digest(_parts(value))


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _parts(value: object) -> tuple[object, ...]:
    """Simpler values that between them stand for this one."""
    if isinstance(value, CodeType):
        return _code_parts(value)
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, MethodType):
        return ("method", value.__func__, value.__self__)
    if isinstance(value, staticmethod | classmethod):
        return (type(value).__name__, value.__func__)
    if isinstance(value, property):
        return ("property", value.fget)
    if isinstance(value, cached_property):
        return ("property", value.func)
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, ModuleType):
        return ("module", value.__name__)
    if isinstance(value, Path):
        return _path_parts(value)
    if isinstance(value, ctypes.CDLL):
        return _path_parts(Path(str(value._name)))
    if isinstance(value, Mapping) and not isinstance(value, dict):
        return ("mapping", dict(value))
    return _object_parts(value)


def _code_parts(code: CodeType) -> tuple[object, ...]:
    """The instructions, with each jump's target as an index among them, since padding shifts their offsets."""
    bytecode = dis.Bytecode(code)
    instructions = [instruction for instruction in bytecode if instruction.opname not in _PADDING]

    def index_at(offset: int) -> int:
        return sum(1 for instruction in instructions if instruction.offset < offset)

    steps = []
    for instruction in instructions:
        is_jump = instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs
        if is_jump:
            argument = index_at(instruction.argval)
        elif instruction.opcode in dis.hasconst and instruction.arg is not None:
            argument = code.co_consts[instruction.arg]  # `argval` lacks the names of a call's keywords in Python 3.11
        else:
            argument = instruction.argval
        steps.append((instruction.opname, argument))
    handlers = []
    for entry in bytecode.exception_entries:  # type: ignore[attr-defined]
        handlers.append((index_at(entry.start), index_at(entry.end), index_at(entry.target)))
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return ("code", parameters, steps, handlers)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of the functions, lambdas and comprehensions within it too."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _function_parts(function: FunctionType) -> tuple[object, ...]:
    code = function.__code__
    variables = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # it has no value yet
            continue
    defaults = (function.__defaults__, function.__kwdefaults__)
    if _is_library_file(code.co_filename):
        return ("library function", code.co_qualname, code, defaults, variables)

    for instruction in _instructions(code):
        name = instruction.argval
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
            variables[name] = None if name in _PLACE_NAMES else function.__globals__[name]
    used_names = {step.argval for step in _instructions(code) if step.opcode in dis.hasname}
    used = {name: _as_used(value, used_names, within=()) for name, value in sorted(variables.items())}
    return ("function", code, defaults, used, vars(function))


def _as_used(value: object, used_names: set[str], within: tuple[ModuleType, ...]) -> object:
    """A user's module counts by those of its members that the function names, as in `config.SCALE`."""
    if not isinstance(value, ModuleType) or _is_library_module(value) or value in within:
        return value
    members = {}
    for name in sorted(used_names & vars(value).keys()):
        if name not in _PLACE_NAMES:
            members[name] = _as_used(vars(value)[name], used_names, (*within, value))
    return members


def _class_parts(cls: type) -> tuple[object, ...]:
    module = sys.modules.get(cls.__module__)
    if module is not None and _is_library_module(module):
        return ("library class", cls.__module__, cls.__qualname__)
    members = {}
    for name, member in vars(cls).items():
        # Python's own entries hold the docstring, the module's name and the first line's number.
        is_bookkeeping = name.startswith("__") and name.endswith("__") and not isinstance(member, FunctionType)
        if not is_bookkeeping:
            members[name] = member
    return ("class", cls.__name__, cls.__bases__, members)


def _path_parts(path: Path) -> tuple[object, ...]:
    """A file counts by its content, so that it may move."""
    if not path.is_file():
        return ("path", path.name)
    with path.open("rb") as file:
        return ("file", hashlib.file_digest(file, "sha256").hexdigest())


def _object_parts(value: object) -> tuple[object, ...]:
    """An array counts by its elements, and any other object by what `pickle` would keep of it."""
    if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType):
        return ("built in", value.__self__.__name__, value.__name__)
    if hasattr(value, "__wrapped__"):  # as by `functools.cache`
        settings = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("__")}
        return ("wrapper", type(value), value.__wrapped__, settings)
    try:
        if hasattr(type(value), "__array__"):
            return _array_parts(np.asarray(value))
    except (TypeError, ValueError, RuntimeError):  # such as a tensor on a GPU
        pass
    if isinstance(value, np.ufunc):
        return ("ufunc", value.__name__)
    try:
        reduced = value.__reduce_ex__(_PICKLE_PROTOCOL)
    except Exception:  # a lock or a pointer, say, of which only the type is the same in the next process
        return ("opaque", type(value))
    if isinstance(reduced, str):
        return ("named", type(value), reduced)
    return tuple(list(part) if isinstance(part, Iterator) else part for part in reduced)


def _array_parts(array: Array) -> tuple[object, ...]:
    if array.dtype.hasobject:
        return ("array", array.tolist())
    return ("array", str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest())


def _is_library_module(module: ModuleType) -> bool:
    if module.__name__ == "__main__":
        return False
    if module.__name__.partition(".")[0] in sys.stdlib_module_names:
        return True
    file_name = getattr(module, "__file__", None)
    return file_name is not None and _is_library_file(file_name)


def _is_library_file(file_name: str) -> bool:
    path = Path(file_name)
    if file_name.startswith("<frozen ") or path.is_relative_to(sysconfig.get_path("stdlib")):
        return True
    return "site-packages" in path.parts or "dist-packages" in path.parts

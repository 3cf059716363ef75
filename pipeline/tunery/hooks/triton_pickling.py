"""Pickling a Triton kernel and the functions round it, for a worker that has none of the application's files.

The pickles name three things by persistent ids, which the reader must supply: ("tensor", NUMBER) for an argument,
("outline", DTYPE, SHAPE, STRIDES) for any other tensor, and ("jit",) for a function that rebuilds a kernel.
"""

import ast
import inspect
import io
import re
import sys
import sysconfig
from collections.abc import Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

# A worker has these, and the standard library. All other code goes into the pickles.
_LIBRARIES = ("cloudpickle", "numpy", "torch", "triton")
_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def stable_repr(value: Any) -> str:
    return re.sub(" at 0x[0-9a-f]+", "", repr(value))


def _is_on_workers(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    is_standard = path.startswith(sysconfig.get_path("stdlib")) and "-packages" not in path
    return package in _LIBRARIES or package in sys.builtin_module_names or is_standard


def compiled_kind(function: Any) -> Any:
    """What a function of `triton.jit` is outside Triton's interpreter. None for anything else."""
    from triton.runtime.jit import JITCallable, JITFunction

    if type(function).__name__ == "InterpretedFunction":
        return JITFunction(function.fn, **function.kwargs)
    return function if isinstance(function, JITCallable) else None


def _names_in(code: CodeType) -> set[str]:
    inner = [_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*inner)


def _scope_of(function: Any) -> dict[str, Any]:
    """By the source and not the bytecode, since Triton's compiler also reads annotations and defaults."""
    names = {node.id for node in ast.walk(function.parse()) if isinstance(node, ast.Name)}
    names -= {function.__name__, *function.fn.__code__.co_varnames}
    scope = function.get_capture_scope()
    return {name: scope[name] for name in sorted(names) if name in scope}


def _rebuild_marker() -> None:
    """Stands for the reader's function, which takes a kernel's class, name, source, scope and options."""


def _library_function(module_name: str, name: str) -> Any:
    return getattr(__import__(module_name, fromlist=[name]), name)


class KernelPickler:
    """Makes the pickles of one call."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._numbers = {id(tensor): number for number, tensor in enumerate(tensors)}
        self._attribute_names: set[str] = set()
        """That the code so far uses. Of the application's modules, only these are kept."""
        self._by_value: set[ModuleType] = set()
        self.functions: dict[str, Any] = {}
        """The application's functions of `triton.jit` that were met, by their source with their constants."""

    def dumps(self, value: Any) -> bytes:
        import cloudpickle

        owner = self

        class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
            def persistent_id(self, part: Any) -> Any:
                return owner._persistent_id(part)

            def reducer_override(self, part: Any) -> Any:
                return owner._reduced(part) or super().reducer_override(part)

        try:
            while True:  # a module may have been written before the last function that uses it
                known_names = len(self._attribute_names)
                file = io.BytesIO()
                Pickler(file).dump(value)
                if len(self._attribute_names) == known_names:
                    return file.getvalue()
        finally:
            while self._by_value:
                cloudpickle.unregister_pickle_by_value(self._by_value.pop())

    def _persistent_id(self, part: Any) -> Any:
        import torch

        if part is _rebuild_marker:
            return ("jit",)
        if not isinstance(part, torch.Tensor):
            return None
        if id(part) in self._numbers:
            return "tensor", self._numbers[id(part)]
        return "outline", str(part.dtype), tuple(part.shape), part.stride()

    def _reduced(self, part: Any) -> Any:
        """None leaves it to cloudpickle."""
        if isinstance(part, ModuleType) and not _is_on_workers(part.__name__):
            used = {name: value for name, value in vars(part).items() if name in self._attribute_names}
            return ModuleType, (part.__name__,), used
        if isinstance(part, (FunctionType, type)) and not _is_on_workers(part.__module__ or ""):
            self._keep_by_value(part)
        function = compiled_kind(part)
        return None if function is None else self._reduced_kernel(function)

    def _keep_by_value(self, part: Any) -> None:
        import cloudpickle

        if isinstance(part, FunctionType):
            self._attribute_names |= _names_in(part.__code__)
        module = sys.modules.get(part.__module__)
        if module is not None and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._by_value.add(module)

    def _reduced_kernel(self, function: Any) -> Any:
        if _is_on_workers(function.__module__):
            return _library_function, (function.__module__, function.__name__)
        self._attribute_names |= {node.attr for node in ast.walk(function.parse()) if isinstance(node, ast.Attribute)}
        scope = _scope_of(function)
        options = {name: getattr(function, name) for name in _JIT_OPTIONS if hasattr(function, name)}
        constants = {name: value for name, value in scope.items() if not inspect.ismodule(value)}
        constants = {name: value for name, value in constants.items() if compiled_kind(value) is None}
        self.functions[function.src + stable_repr((constants, options))] = function
        return _rebuild_marker, (type(function), function.__name__, function.src, scope, options)

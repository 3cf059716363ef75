"""Opening a captured call, which runs the application's code. `tunery.hooks.triton_calls` has written it."""

import ast
import io
import json
import linecache
import pickle
import platform
import zipfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

from tunery.formats.triton.configs import params_of
from tunery.hooks.triton_calls import text_digest
from tunery.providers import CandidateError, Status


class TensorOutline(TypedDict):
    """One tensor among a call's arguments."""

    name: str
    dtype: str
    """Such as `torch.float16`."""
    item_bytes: int
    shape: list[int]
    strides: list[int]
    buffer: int
    """Tensors that overlap have the same."""
    offset: int
    """In bytes, within the buffer."""
    storage_bytes: int
    """Of the allocation that it is a part of in the application. AMD's compiler specialises on that."""
    recipe: Mapping[str, Any]
    """How its values are made."""


def torch_type(name: str) -> Any:
    import torch

    return getattr(torch, name.removeprefix("torch."))


def _rebuilt(kind: Any, name: str, source: str, scope: dict[str, Any], options: Mapping[str, Any]) -> Any:
    """Triton reads a function's source through `inspect`, which looks into `linecache`."""
    import triton

    file_name = f"captured/{name}-{text_digest(source)}.py"
    linecache.cache[file_name] = (len(source), None, source.splitlines(keepends=True), file_name)
    scope["__name__"] = "captured"
    scope["_language"] = triton.language  # the interpreter looks for it among a kernel's globals
    exec(compile(source, file_name, "exec"), scope)
    decorate = triton.jit if kind is triton.JITFunction else kind  # only `jit` knows of the interpreter
    scope[name] = decorate(scope[name], **options)
    return scope[name]


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, tensors: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._tensors = tensors

    def persistent_load(self, identity: Any) -> Any:
        kind, *fields = identity
        if kind == "jit":
            return _rebuilt
        if kind == "tensor":
            return self._tensors[fields[0]]
        import torch

        dtype, shape, strides = fields
        return torch.empty_strided(shape, strides, dtype=torch_type(dtype), device="meta")


# By `Identity.source`. A kernel keeps what it has compiled and loaded, which its other calls can use.
_kernels: dict[str, Any] = {}


class Archive:
    """One captured call."""

    def __init__(self, path: Path) -> None:
        """Raises CandidateError if it cannot be used here."""
        if not path.exists():
            raise CandidateError(Status.ERROR, "its code is neither in the input nor in the store; tune its capture")
        self._zip = zipfile.ZipFile(path)
        call = json.loads(self._zip.read("call.json"))
        python = ".".join(platform.python_version_tuple()[:2])
        if call["python"] != python:
            raise CandidateError(Status.ERROR, f"it was captured in Python {call['python']}, and this is {python}")
        self.name: str = call["kernel"]
        self._source: str = call["source"]
        self.tensors: list[TensorOutline] = call["tensors"]
        self.positional: list[str] = call["positional"]
        self.reset_to_zero: list[str] = call["reset_to_zero"]
        self.prunes: bool = call["prunes"]
        self.is_plain: bool = call["is_plain"]
        """Compiling needs only its tensors' types and addresses, and so no PyTorch."""
        configs = [{name: ast.literal_eval(text) for name, text in one.items()} for one in call["configs"]]
        self.listed = [params_of(config) for config in configs]
        """The configs that the application's pruning has left."""
        self.grids: dict[str, list[int] | None] = dict(zip(self.listed, call["grids"], strict=True))

    def has(self, name: str) -> bool:
        return f"{name}.pickle" in self._zip.namelist()

    def load(self, name: str, tensors: Sequence[Any]) -> Any:
        """`tensors` stand in for those of the call."""
        return _Unpickler(self._zip.read(f"{name}.pickle"), tensors).load()

    @cached_property
    def kernel(self) -> Any:
        """The function of `triton.jit`."""
        key = self.name + self._source
        if key not in _kernels:
            _kernels[key] = self.load("kernel", [])
        return _kernels[key]

    def values(self, tensor: TensorOutline) -> bytes:
        return self._zip.read(f"values/{tensor['name']}")

"""MIOpen's public C API, and its log, which is the only place where it names solvers and parameters."""

import ctypes
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

from tunery.errors import Unavailable
from tunery.problems.graph import Dims, packed_strides
from tunery.providers import CandidateError, Status

DATA_TYPES = {"fp16": 0, "fp32": 1, "int32": 2, "int8": 3, "bf16": 5}
_LAYOUTS = {"NCHW": 0, "NHWC": 1, "NCDHW": 7, "NDHWC": 8}
_ALLOCATION_FAILED = 4


@dataclass
class Log:
    text: str = ""

    def find(self, pattern: str) -> str | None:
        """The first group of the last match."""
        found = re.findall(pattern, self.text)
        return str(found[-1]) if found else None


@contextmanager
def captured_log() -> Iterator[Log]:
    """What MIOpen writes to stderr during the block. A failure in it is given MIOpen's own words."""
    log, original = Log(), os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        failure = None
        try:
            yield log
        except CandidateError as error:
            failure = error
        finally:
            os.dup2(original, 2)
            os.close(original)
        file.seek(0)
        log.text = file.read().decode(errors="replace")
    if failure:
        compiling = re.search(
            r"Code object build failed|failed to compile|Failed cmd|HIPRTC_ERROR_COMPILATION", log.text
        )
        cause = log.find(r"MIOpen Error:? *(.*)") or ""
        raise CandidateError(
            Status.COMPILE_ERROR if compiling else failure.status, f"{failure.message} {cause[-400:]}".strip()
        )


def integers(values: Sequence[int]) -> Any:
    return (c_int * len(values))(*values)


class Library:
    """Arguments are ctypes objects, or plain ints where C has an int."""

    def __init__(self, path: str) -> None:
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            raise Unavailable(f"MIOpen cannot be loaded: {error}") from None
        self._library.miopenGetErrorString.restype = ctypes.c_char_p
        numbers = [c_size_t() for _ in range(3)]
        self.call("GetVersion", *map(byref, numbers))
        self.version = tuple(number.value for number in numbers)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"miopen{name}")(*arguments):
            kind = Status.OUT_OF_MEMORY if status == _ALLOCATION_FAILED else Status.ERROR
            raise CandidateError(kind, f"miopen{name}: {self._library.miopenGetErrorString(status).decode()}")

    def get(self, kind: Any, name: str, *arguments: object) -> Any:
        """For functions whose last argument takes the result."""
        result = kind()
        self.call(name, *arguments, byref(result))
        return result.value

    def make(self, owner: ExitStack, create: str, destroy: str, *arguments: object) -> c_void_p:
        made = c_void_p()
        self.call(create, byref(made), *arguments)
        owner.callback(self.call, destroy, made)
        return made

    def handle(self, owner: ExitStack, stream: int) -> c_void_p:
        """On our stream, so that our events take in every kernel of a solver, helpers too."""
        return self.make(owner, "CreateWithStream", "Destroy", c_void_p(stream))

    def tensor(self, owner: ExitStack, dtype: str, dims: Dims, layout: str) -> c_void_p:
        made = self.make(owner, "CreateTensorDescriptor", "DestroyTensorDescriptor")
        if layout in _LAYOUTS:
            self.call(
                "SetNdTensorDescriptorWithLayout", made, DATA_TYPES[dtype], _LAYOUTS[layout], integers(dims), len(dims)
            )
        else:
            strides = integers(packed_strides(dims, layout))
            self.call("SetTensorDescriptor", made, DATA_TYPES[dtype], len(dims), integers(dims), strides)
        return made

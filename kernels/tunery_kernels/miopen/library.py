"""MIOpen's public C API, and its log, which is the only place where it names solvers and parameters."""

import ctypes
import fcntl
import os
import re
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunery.errors import Unavailable
from tunery.problems.graph import Dims, packed_strides
from tunery.providers import CandidateError, Status

DATA_TYPES = {"fp16": 0, "fp32": 1, "int32": 2, "int8": 3, "bf16": 5}
_LAYOUTS = {"NCHW": 0, "NHWC": 1, "NCDHW": 7, "NDHWC": 8}
_ALLOCATION_FAILED = 4
_STDERR = 2


@dataclass
class Log:
    """A stretch of MIOpen's log."""

    text: str = ""

    def find(self, pattern: str) -> str | None:
        """The first group of the last match."""
        found = re.findall(pattern, self.text)
        return str(found[-1]) if found else None


def _stderr_is_own_file() -> bool:
    """As in a supervisor's child, whose last words the supervisor reads from that file after a crash."""
    status = os.fstat(_STDERR)
    is_readable = fcntl.fcntl(_STDERR, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 0 and is_readable


@contextmanager
def _stderr_in_file() -> Iterator[None]:
    if _stderr_is_own_file():
        yield
        return
    original = os.dup(_STDERR)
    try:
        with tempfile.TemporaryFile() as file:
            os.dup2(file.fileno(), _STDERR)
        yield
    finally:
        os.dup2(original, _STDERR)
        os.close(original)


def _explained(failure: CandidateError, log: Log) -> CandidateError:
    status = failure.status
    if re.search(r"Code object build failed|failed to compile|Failed cmd|HIPRTC_ERROR_COMPILATION", log.text):
        status = Status.COMPILE_ERROR
    cause = log.find(r"MIOpen Error:? *(.*)") or ""
    if "No solver found" in cause:
        status = Status.SKIPPED
    return CandidateError(status, f"{failure.message} {cause[-400:]}".strip())


@contextmanager
def captured_log() -> Iterator[Log]:
    """What MIOpen writes to stderr during the block. A failure in it is given MIOpen's own words."""
    log, failure = Log(), None
    with _stderr_in_file():
        start = os.lseek(_STDERR, 0, os.SEEK_CUR)
        try:
            yield log
        except CandidateError as error:
            failure = error
        size = os.lseek(_STDERR, 0, os.SEEK_CUR) - start
        log.text = os.pread(_STDERR, size, start).decode(errors="replace")
    if failure:
        raise _explained(failure, log)


class _SymbolOrigin(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("base", c_void_p), ("symbol", ctypes.c_char_p), ("address", c_void_p))


def _file_of(function: Any) -> Path:
    origin = _SymbolOrigin()
    ctypes.CDLL(None).dladdr(function, byref(origin))
    return Path(os.fsdecode(origin.file)).resolve()


def integers(values: Sequence[int]) -> Any:
    return (c_int * len(values))(*values)


class Library:
    """Arguments are ctypes objects, or plain ints where C has an int."""

    def __init__(self, path: str) -> None:
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            raise Unavailable(f"MIOpen cannot be loaded: {error}") from None
        self.path = _file_of(self._library.miopenGetVersion)
        """Not found by its name, with which those of MIOpen's plug-ins begin too."""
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

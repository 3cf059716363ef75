"""MIOpen's public C API."""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any

from tunery.errors import Unavailable
from tunery.problems.graph import Dims, packed_strides
from tunery.providers import CandidateError, Status
from tunery_kernels.libraries import file_of
from tunery_kernels.miopen.log import Log, captured_log

__all__ = ["DATA_TYPES", "Library", "Log", "captured_log", "integers"]

# miopenDataType_t. No solver applies to a problem with another type.
DATA_TYPES = {"fp16": 0, "fp32": 1, "int32": 2, "int8": 3, "bf16": 5}
# miopenTensorLayout_t
_LAYOUTS = {"NCHW": 0, "NHWC": 1, "NCDHW": 7, "NDHWC": 8}
# miopenStatus_t
_SUCCESS = 0
_ALLOCATION_FAILED = 4


def integers(values: Sequence[int]) -> Any:
    """A C array of `int`."""
    return (c_int * len(values))(*values)


class Library:
    """A loaded libMIOpen.

    Its functions are named without the prefix `miopen`. Their arguments are ctypes objects, or plain ints where C has
    an `int`. Each object that is made is destroyed when the ExitStack that is given as its `owner` closes.
    """

    def __init__(self, path: str) -> None:
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            raise Unavailable(f"MIOpen cannot be loaded: {error}") from None
        # The file is found through a function, and not by its name: the names of MIOpen's plug-ins begin alike.
        self.path = file_of(self._library.miopenGetVersion)
        self._library.miopenGetErrorString.restype = ctypes.c_char_p
        numbers = [c_size_t() for _ in range(3)]
        self.call("GetVersion", *map(byref, numbers))
        self.version = tuple(number.value for number in numbers)

    def call(self, name: str, *arguments: object) -> None:
        """Raises CandidateError if the function fails."""
        status = getattr(self._library, f"miopen{name}")(*arguments)
        if status != _SUCCESS:
            outcome = Status.OUT_OF_MEMORY if status == _ALLOCATION_FAILED else Status.ERROR
            message = self._library.miopenGetErrorString(status).decode()
            raise CandidateError(outcome, f"miopen{name}: {message}")

    def get(self, c_type: Any, name: str, *arguments: object) -> int:
        """Call a function whose last argument takes its result, an integer of the type `c_type`."""
        result = c_type()
        self.call(name, *arguments, byref(result))
        return int(result.value)

    def make(self, owner: ExitStack, create: str, destroy: str, *arguments: object) -> c_void_p:
        """Make an object with the function `create`, whose first argument takes the result."""
        created = c_void_p()
        self.call(create, byref(created), *arguments)
        owner.callback(self.call, destroy, created)
        return created

    def handle(self, owner: ExitStack, stream: int) -> c_void_p:
        """A handle on our stream, so that our events time every kernel of a solver, its helpers too."""
        return self.make(owner, "CreateWithStream", "Destroy", c_void_p(stream))

    def tensor(self, owner: ExitStack, dtype: str, dims: Dims, layout: str) -> c_void_p:
        """The descriptor of a packed tensor."""
        descriptor = self.make(owner, "CreateTensorDescriptor", "DestroyTensorDescriptor")
        data_type = DATA_TYPES[dtype]
        rank = len(dims)
        if layout in _LAYOUTS:
            self.call("SetNdTensorDescriptorWithLayout", descriptor, data_type, _LAYOUTS[layout], integers(dims), rank)
        else:
            strides = packed_strides(dims, layout)
            self.call("SetTensorDescriptor", descriptor, data_type, rank, integers(dims), integers(strides))
        return descriptor

"""The C API that hipBLASLt and cuBLASLt share."""

import ctypes
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

from tunery.errors import Unavailable
from tunery.providers import CandidateError, Status
from tunery_kernels.blaslt.dialects import Dialect
from tunery_kernels.libraries import file_of


class Solution(NamedTuple):
    """One way in which the library can run a call."""

    algo: Any
    """The library's opaque structure, as a ctypes array."""
    workspace_bytes: int
    is_reserve: bool = False
    """As `Provider.reserves` has it."""


class Library:
    """A loaded library, with one handle.

    Functions are named without their prefix. Their arguments are ctypes objects, or plain ints where C has an `int`.
    """

    def __init__(self, path: str, dialect: Dialect) -> None:
        try:
            self.functions = ctypes.CDLL(path)
        except OSError as error:
            raise Unavailable(f"{dialect.title} cannot be loaded: {error}") from None
        self.dialect = dialect
        self.path = file_of(self.function("Create"))
        self.algo_type = c_uint64 * (dialect.algo_bytes // 8)

        class Result(ctypes.Structure):
            """`MatmulHeuristicResult_t`"""

            _fields_ = (
                ("algo", self.algo_type),
                ("workspace_bytes", c_size_t),
                ("state", c_int),
                ("waves", c_float),
                ("reserved", c_int * 4),
            )

        self.result_type = Result
        self.handle = self.make("Create")

    def function(self, name: str) -> Any:
        return getattr(self.functions, self.dialect.prefix + name)

    def call(self, name: str, *arguments: object) -> None:
        """Raises CandidateError if the function fails."""
        status = self.function(name)(*arguments)
        if status:
            outcome = Status.SKIPPED if status in self.dialect.refusals else Status.ERROR
            raise CandidateError(outcome, f"{self.dialect.prefix}{name} returned the status {status}")

    def make(self, name: str, *arguments: object) -> c_void_p:
        """Call a function whose first argument takes the object that it makes."""
        made = c_void_p()
        self.call(name, byref(made), *arguments)
        return made

    def set(self, kind: str, target: object, attribute: int, value: Any) -> None:
        """`kind` is such as `MatmulDesc`, and `value` is a ctypes number."""
        self.call(f"{kind}SetAttribute", target, attribute, byref(value), c_size_t(ctypes.sizeof(value)))

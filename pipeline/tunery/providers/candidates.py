"""Solvers, their candidates, and the ways in which a candidate can end."""

from dataclasses import dataclass, field
from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    WRONG_RESULT = "wrong_result"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    COMPILE_ERROR = "compile_error"
    ERROR = "error"
    """The provider raised an exception, or its library returned a failure."""
    SKIPPED = "skipped"
    INVALID_TIME = "invalid_time"
    """A time of zero or less."""
    PARAMS_ONLY = "params_only"
    """An imported perf-db entry, which has no time."""


class CandidateError(Exception):
    """Raise it to fail one candidate with a typed status. It becomes a row, and the run goes on."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message

    def __str__(self) -> str:
        return f"{self.status}: {self.message}"


@dataclass(frozen=True, slots=True)
class Solver:
    name: str
    id: int
    algorithm: str
    """As a find-db has it: GEMM, Direct, FFT, Winograd or ImplicitGEMM."""
    engine: str
    dynamic: bool | None = True
    """Needs no compilation for each shape. None where the library does not tell."""
    tunable: bool | None = False

    def candidate(self, params: str = "") -> "Candidate":
        return Candidate(self.engine, self.name, params, self.algorithm)


@dataclass(frozen=True, slots=True, order=True)
class Candidate:
    engine: str
    solver: str
    params: str = ""
    """Opaque. Printable ASCII without ; because a perf-db has no escaping."""
    algorithm: str = field(default="Direct", compare=False)

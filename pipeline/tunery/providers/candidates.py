"""Solvers, their candidates, and the ways in which a candidate can end."""

from dataclasses import dataclass, field
from enum import StrEnum


class Status(StrEnum):
    """How a candidate ended. Every result in the store has one."""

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
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return f"{self.status}: {self.message}"


@dataclass(frozen=True, slots=True)
class Solver:
    """One way in which a library can do an operation: a kernel, or a family of kernels with parameters."""

    name: str
    id: int
    algorithm: str
    """The family of the solver, in the provider's own words."""
    engine: str
    """The group of solvers that it belongs to, for libraries that choose a group and not a solver."""
    dynamic: bool | None = True
    """Needs no compilation for each shape. None where the library does not tell."""
    tunable: bool | None = False
    """Has parameters to choose. None where the library does not tell."""

    def candidate(self, params: str = "") -> "Candidate":
        return Candidate(self.engine, self.name, params, self.algorithm)


@dataclass(frozen=True, slots=True, order=True)
class Candidate:
    """A solver with one set of parameters. It is what is checked, timed and published."""

    engine: str
    solver: str
    params: str = ""
    """Any text, such as `BLOCK_M=128,num_warps=4`. Only the provider gives it a meaning."""
    algorithm: str = field(default="Direct", compare=False)

"""What passes between the driver and a device's supervisor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from tunery.problems.problem import Problem
from tunery.providers import Candidate, Status
from tunery.runtime import Conditions
from tunery.support.files import write_lines


@dataclass(frozen=True)
class Job:
    provider: str
    problem: Problem
    find_key: str | None
    budget_s: float | None = None
    """After this long no further candidate is started."""
    share_s: float | None = None
    """Its part of that time, by weight, which a guided search keeps to."""
    weight: float = 1.0
    """An estimate of the time that the workload spends on the problem, in no unit."""
    hints: tuple[Candidate, ...] = ()
    """The winners of similar problems, which are tried early."""
    candidates: tuple[Candidate, ...] = ()
    """Race these and the default, without listing or searching."""
    databases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Lines by file name, for `Setup.databases`."""
    solvers: tuple[str, ...] = ()
    """For a part of a split problem: list and search only these."""
    is_final: bool = False
    """Its candidates must meet on one device, so it is never split."""
    write_database: Callable[[Path, Iterable[str]], None] = write_lines
    """Writes one of `databases` so that its library notices the change."""

    @property
    def key(self) -> tuple[object, ...]:
        return self.provider, self.problem.id, self.find_key, self.candidates, self.solvers


@dataclass(frozen=True, slots=True)
class Timed:
    candidate: Candidate
    samples_ms: tuple[float, ...]
    workspace_bytes: int = 0
    error: float | None = None
    tolerance: float | None = None
    """None if the output was not checked."""
    math: str = ""
    tied: bool = False

    @property
    def time_ms(self) -> float:
        return median(self.samples_ms)


@dataclass(frozen=True, slots=True)
class Failed:
    candidate: Candidate
    status: Status
    message: str
    error: float | None = None


@dataclass(frozen=True)
class RaceResult:
    timed: tuple[Timed, ...]
    """The winner first."""
    failed: tuple[Failed, ...] = ()
    default: Candidate | None = None
    complete: bool = True
    """False if not every candidate had its turn, so that the next run tries again."""
    seconds: Mapping[str, float] = field(default_factory=dict)
    """Wall time by phase."""
    conditions: Conditions = field(default_factory=Conditions)
    given_away: tuple[Job, ...] = ()
    """The parts that other devices took over."""


# Stands in a row that is about the problem, and not about one candidate.
NO_CANDIDATE = Candidate("", "", "", "")
# The parameters of a row that says a solver's search failed.
SEARCH_PARAMS = "(search)"

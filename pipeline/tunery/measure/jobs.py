"""What passes between the driver and a device's supervisor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tunery.measure.hopeless import Outlook
from tunery.options.measuring import MeasureSettings
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Status
from tunery.runtime import Conditions
from tunery.runtime.machine import Machine
from tunery.support.files import write_lines

# How far a candidate's output was checked.
QUICK = "quick"
THOROUGH = "thorough"
# Why a candidate was skipped as too slow: by its own first launches, by what like problems showed, or by how
# those did that are most like it.
SLOW = "slow"
SLOW_BEFORE = "slow_before"
SLOW_NEIGHBOURS = "slow_neighbours"

JobKey = tuple[str, str, str | None, tuple[Candidate, ...], tuple[str, ...]]
Predicted = tuple[str, str | None]
"""A solver with its parameters, or with None for any."""


class LikeProblem(NamedTuple):
    """A tuned problem that is near a job's."""

    problem_id: str
    distance: float


@dataclass(frozen=True)
class Job:
    """An order to one device: race this provider's candidates for this problem.

    It holds all that the device needs to know, and nothing of the queue: for that, see `tunery.cluster.tickets`.
    """

    provider: str
    problem: Problem
    find_key: str | None
    """Passed on to the race's rows in the store. Measuring does not read it."""
    budget_s: float | None = None
    """After this long no further candidate is started."""
    share_s: float | None = None
    """This job's fair share of `budget_s`, by its weight. A guided search keeps to it."""
    weight: float = 1.0
    """An estimate of the time that the workload spends on the problem, in no unit."""
    hints: tuple[Candidate, ...] = ()
    """The winners of similar problems, which are tried early."""
    candidates: tuple[Candidate, ...] = ()
    """If there are any, race these and the default, without listing or searching."""
    databases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Lines by file name, for `Setup.databases`."""
    solvers: tuple[str, ...] = ()
    """For a part of a split problem: list and search only these."""
    is_final: bool = False
    """Its candidates must meet on one device, so it is never split."""
    write_database: Callable[[Path, Iterable[str]], None] = write_lines
    """Writes one of `databases` so that its library notices the change."""
    known_wrong: tuple[Candidate, ...] = ()
    """An earlier race found these wrong, so they do not race even if they pass their check this time."""
    checks_all: bool = False
    """Every candidate gets the thorough check, and not only those of the shortlist."""
    is_timed: bool = True
    """False for a job that only checks its candidates. Their results then have no samples."""
    like_problems: tuple[LikeProblem, ...] = ()
    """The nearest in the store. Measuring does not read them."""
    outlook: Outlook = field(default_factory=Outlook)
    """What was hopeless on like problems."""
    tries: int | None = None
    """For a part of a split guided search: how many of its `candidates` to try."""
    known_times_ms: Mapping[Candidate, float | None] = field(default_factory=dict)
    """For such a part, what the search had found before. None is a failure."""
    also_checks: tuple[Candidate, ...] = ()
    """These race and get the thorough check, however they do here. Other problems need them."""
    predicted: tuple[Predicted, ...] = ()
    """A selector's ranking. Its leaders are tried first, and a quick race has no others."""
    is_unpredictable: bool = False
    """No selector has answered, so it gets a full race even in a quick run."""
    carried_from: str = ""
    """For an upgrade, the build on which its `candidates` won."""

    @property
    def key(self) -> JobKey:
        """What tells jobs apart. A job that is sent again with another budget keeps its key."""
        return self.provider, self.problem.id, self.find_key, self.candidates, self.solvers

    def is_quick(self, settings: MeasureSettings) -> bool:
        return settings.quick and bool(self.predicted)


class Postponed(Exception):
    """A job waits for compilers or references while the device could do a later one. It is to be sent again."""


@dataclass(frozen=True, slots=True)
class Timed:
    """A candidate that ran, was not found wrong, and was timed."""

    candidate: Candidate
    samples_ms: tuple[float, ...]
    workspace_bytes: int = 0
    error: float | None = None
    """How far its output is from the reference."""
    tolerance: float | None = None
    """None if the output was not checked."""
    math: str = ""
    """As `Kernel.math`."""
    tied: bool = False
    """It cannot be told from the winner; or it is the winner, and another cannot."""
    check_level: str | None = None
    """QUICK or THOROUGH. None if the output was not checked."""
    checked_against: str | None = None
    """REFERENCE or AGREEMENT, likewise."""

    @property
    def time_ms(self) -> float:
        return median(self.samples_ms)


@dataclass(frozen=True, slots=True)
class Failed:
    """A candidate that has no time, and why."""

    candidate: Candidate
    status: Status
    message: str
    error: float | None = None
    """For a wrong result, how far the output is from the reference."""
    failed_check: str | None = None
    """For a wrong result, the step of the check that found it."""
    rejected_ms: float | None = None
    """How long it takes all the same, for a default that gave a wrong result and for a candidate that is SLOW."""
    check_level: str | None = None
    """For a wrong result, the check that it was given."""
    skip_reason: str | None = None
    """SLOW, SLOW_BEFORE or SLOW_NEIGHBOURS, for a candidate that was skipped as too slow."""
    workspace_bytes: int | None = None
    """For a candidate that is SLOW."""
    checked_against: str | None = None
    """For a wrong result, as in `Timed`."""


@dataclass(frozen=True)
class RaceResult:
    """What a device made of one job."""

    timed: tuple[Timed, ...]
    """The winner first."""
    failed: tuple[Failed, ...] = ()
    default: Candidate | None = None
    """What the library picks untuned."""
    complete: bool = True
    """False if not every candidate had its turn, so that the next run tries again."""
    seconds: Mapping[str, float] = field(default_factory=dict)
    """Wall time by phase."""
    conditions: Conditions = field(default_factory=Conditions)
    given_away: tuple[Job, ...] = ()
    """The parts that other devices took over."""
    noise: str | None = None
    """What disturbed the race, if anything did."""
    machine: Machine = field(default_factory=Machine)
    """Where it ran, or where the final of a split problem did."""
    elsewhere: Mapping[Candidate, Machine] = field(default_factory=dict)
    """For a split problem, where a candidate's outcome is from, if that may be another card."""


# The candidate of a row that is about the whole problem.
NO_CANDIDATE = Candidate("", "", "", "")
# The parameters of a row that says a solver's search failed.
SEARCH_PARAMS = "(search)"

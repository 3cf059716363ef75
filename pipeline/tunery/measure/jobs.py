"""What passes between the driver and a device's supervisor."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cached_property
from statistics import median

from tunery.errors import InputError
from tunery.formats.miopen.keys import perf_key
from tunery.measure.race import RaceRules
from tunery.problems.conv import TF32
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Solver, Status
from tunery.runtime import Conditions, Device

# How many problems are compiled, and have their references computed, while a GPU works on the one before.
LOOK_AHEAD = 5


@dataclass(frozen=True)
class MeasureSettings:
    timeout_s: float = 120.0
    """For one step of one candidate: compiling, checking, or one sample."""
    search_s: float = 60.0
    """For a library's own search of one solver's parameters."""
    verify: bool = True
    allow_tf32: bool = True
    flush_cache: bool = False
    """Before each sample. It is part of the timing method."""
    max_candidates: int = 4096
    """Of a larger space, a guided search tries this many."""
    solvers: tuple[str, ...] = ()
    """Only these, and the default; or all."""
    options: Mapping[str, str] = field(default_factory=dict)
    """For the providers."""
    rules: RaceRules = field(default_factory=RaceRules)
    devices: tuple[str, ...] = ()
    """Only devices whose name or architecture matches one of these patterns, such as `gfx94*`; or all."""

    def __post_init__(self) -> None:
        if not (self.timeout_s > 0 and self.search_s > 0):
            raise InputError("time limits must be more than zero")
        if self.max_candidates < 1:
            raise InputError("at least one candidate must be allowed")

    def allows(self, device: Device) -> bool:
        names = device.name, device.arch, device.db_name
        return not self.devices or any(fnmatch(name.lower(), own.lower()) for own in self.devices for name in names)

    @property
    def scope(self) -> str:
        """How these settings narrow a race. One of another scope does not count as done."""
        limits = ["no-verify"] * (not self.verify) + ["no-tf32"] * (not self.allow_tf32)
        return " ".join([*limits, *sorted(self.solvers)])


@dataclass(frozen=True)
class Profile:
    """A provider as one worker has it."""

    provider: str
    device: Device
    device_count: int
    facts: Mapping[str, str]
    """What `Provider.build` said."""
    method: str
    solvers: tuple[Solver, ...]
    installed_files: tuple[str, ...] = ()
    searches: bool = False
    follows: str | None = None
    has_tf32_keys: bool = True

    @property
    def build_facts(self) -> dict[str, str]:
        """Those that make the build. Where a library lies does not change what it does."""
        return {name: value for name, value in self.facts.items() if not name.endswith("path")}

    @cached_property
    def build(self) -> str:
        return hashlib.sha256(json.dumps(self.build_facts, sort_keys=True).encode()).hexdigest()[:12]

    @property
    def target(self) -> tuple[str, str, str, str]:
        """Workers with equal targets can do each other's jobs."""
        return self.device.name, self.provider, self.build, self.method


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

    @property
    def perf_key(self) -> str | None:
        """That which goes with `find_key`. On a device without TF32 the two differ from the problem's own."""
        key = perf_key(self.problem)
        if key and self.find_key and TF32 not in self.find_key:
            return key.removesuffix("xTF32")
        return key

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

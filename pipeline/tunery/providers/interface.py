"""The interface of providers, which run problems on a device, and how they are found.

A provider is made, and all its methods are called, in a child process that may be killed at any time.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from tunery.errors import InputError, Unavailable
from tunery.problems.problem import Problem
from tunery.providers.candidates import Candidate, CandidateError, Solver, Status
from tunery.runtime import Array, Device, Launch, Runtime

# How many problems are compiled, and have their references computed, while a GPU works on the one before.
LOOK_AHEAD = 5


Purpose = Literal["list", "default", "search", "run"]


@dataclass(frozen=True)
class Kernel:
    """A candidate that is ready to run."""

    bind: Callable[[Mapping[int, int], int], Launch]
    """Takes the address of each tensor by uid and that of the workspace; gives what runs the kernel once."""
    workspace_bytes: int = 0
    math: str = ""
    """A type that it computes in although the tensors are more precise, such as `tf32`."""
    close: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Setup:
    scratch: Path
    """A private folder, shared by this device's children and removed after the run."""
    options: Mapping[str, str] = field(default_factory=dict)

    @property
    def databases(self) -> Path:
        """For a provider that `follows` another: that one's records for the problem in hand, as user databases."""
        return self.scratch / "databases"


class Provider(ABC):
    """Making one must be cheap and load no library; `runtime` is called first, and may."""

    needs_gpu: ClassVar[bool] = False
    automatic: ClassVar[int | None] = None
    """Without `--provider`, the available providers with the lowest such number run. None: only by name."""
    searches: ClassVar[bool] = False
    """It cannot list parameter sets, so `search` is called in place of `all_params`."""
    compiles: ClassVar[bool] = False
    """`compile` is called ahead of time, in other processes. It must launch nothing."""

    consumers: ClassVar[Sequence[str] | None] = None
    """The names of the consumers that its results are published for. None stands for `DEFAULT_CONSUMERS`."""
    follows: ClassVar[str | None] = None
    """A provider whose library this one's calls. It is tuned first, and its winners are in `setup.databases`."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @property
    @abstractmethod
    def runtime(self) -> Runtime:
        """Raises Unavailable, saying what is missing."""

    @abstractmethod
    def build(self) -> Mapping[str, str]:
        """Versions and hashes of all that affects results. When one changes, they are measured again."""

    @abstractmethod
    def all_solvers(self) -> Sequence[Solver]: ...

    def solvers(self, names: Iterable[str] | None = None) -> list[Solver]:
        """All solvers, or those named."""
        known = {solver.name: solver for solver in self.all_solvers()}
        wanted = list(known if names is None else names)
        if unknown := [name for name in wanted if name not in known]:
            raise InputError(f"no solver is called {', '.join(unknown)}; `tunery solvers` lists them")
        return [known[name] for name in wanted]

    @abstractmethod
    def is_applicable(self, problem: Problem, solver: Solver) -> bool: ...

    def applicable(self, problem: Problem) -> list[Solver]:
        return [solver for solver in self.all_solvers() if self.is_applicable(problem, solver)]

    def default(self, problem: Problem) -> Candidate | None:
        """What the library picks untuned. Unless overridden, the first applicable solver."""
        solvers = self.applicable(problem)
        return solvers[0].candidate(self.default_params(problem, solvers[0])) if solvers else None

    def default_params(self, problem: Problem, solver: Solver) -> str:
        return ""

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        return [self.default_params(problem, solver)]

    def valid_params(self, problem: Problem, solver: Solver, params: str) -> bool:
        return params == self.default_params(problem, solver) or params in self.all_params(problem, solver)

    def search(self, problem: Problem, solver: Solver, budget_s: float) -> Sequence[str]:
        """The parameter sets that the library's own search ends with. Runs in a process of its own."""
        return []

    def environment(self, purpose: Purpose, candidate: Candidate | None = None) -> Mapping[str, str]:
        """Variables for a library that reads them once. Steps with equal environments share a process.

        `list` is for the process that answers questions, and is the base of the others. `default` is for
        finding and timing the default; `search` and `run` are for one candidate.
        """
        return {}

    def workspace_bytes(self, problem: Problem, candidate: Candidate) -> int:
        return 0

    def aim_at(self, device: Device) -> None:
        """From now on list and compile candidates for a device that is not here."""
        raise Unavailable("this provider compiles only on its device")

    def reference(self, problem: Problem, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        """For a `custom` problem, which Tunery has no reference for: the outputs in double precision, by role."""
        raise CandidateError(Status.SKIPPED, "cannot be checked: this provider has no reference for it")

    def needs_compiling(self, problem: Problem, candidate: Candidate) -> bool:
        return self.compiles

    def compile(self, problem: Problem, candidate: Candidate, arch: str) -> bytes:
        """Code for `prepare`. Raises CandidateError."""
        return b""

    @abstractmethod
    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel: ...

    def has_tf32_keys(self) -> bool:
        """False if the library files a convolution that allows TF32 as plain FP32, as MIOpen does on most GPUs."""
        return True

    def installed_files(self) -> Sequence[Path]:
        """The library's own databases and models, which a release lays its records over."""
        return []

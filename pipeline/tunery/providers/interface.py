"""The interface of providers, which run problems on a device, and how they are found.

A provider is made, and all its methods are called, in a child process that may be killed at any time.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import ClassVar, Literal, NamedTuple

from tunery.errors import InputError, Unavailable
from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem
from tunery.providers.candidates import Candidate, CandidateError, Solver, Status
from tunery.providers.reproducing import Reproducer
from tunery.providers.trials import Trial
from tunery.runtime import Array, Device, Launch, Runtime

# How many problems are compiled, and have their references computed, while a GPU works on the one before.
LOOK_AHEAD = 10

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


class CompiledKernel(NamedTuple):
    """Code that a library has compiled while it ran, and would load from a release instead."""

    name: str
    options: str
    """With `name`, what the library looks the kernel up by."""
    code: bytes


class SearchPlan(NamedTuple):
    """How a guided search goes through one problem's candidates."""

    sure: int
    """This many, from the start of the list, are all tried."""
    tries: int
    """How many of the others are."""


@dataclass(frozen=True)
class Setup:
    """What a provider is given when it is made."""

    scratch: Path
    """A private folder, shared by this device's children and removed after the run."""
    options: Mapping[str, str] = field(default_factory=dict)
    """The user's `--option NAME=VALUE`. Under `verify --live`, `release` is the provider's folder in the release."""
    ordinal: int = 0
    """Which of the visible GPUs to open. Only `tunery.apply` asks for another than the first."""

    @property
    def databases(self) -> Path:
        """For a provider that `follows` another: a folder with that one's winners for the problem in hand."""
        return self.scratch / "databases"

    def attachment_path(self, problem: Problem) -> Path:
        """A provider gets `Problem.attachment` as this file, and not with each request."""
        return self.scratch / "attachments" / problem.id


class Provider(ABC):
    """Runs the candidates of one library on one device.

    Making a provider must be cheap and load no library. `runtime` is used first, and may load one.
    """

    needs_gpu: ClassVar[bool] = False
    """It runs once for each GPU, and not once for each host."""
    automatic: ClassVar[int | None] = None
    """Without `--provider`, the available providers with the lowest such number run. None: only by name."""
    searches: ClassVar[bool] = False
    """It cannot list parameter sets, so `search` is called in place of `all_params`."""
    compiles: ClassVar[bool] = False
    """`compile` is called ahead of time, in other processes. It must launch nothing."""
    compiles_on_device: ClassVar[bool] = False
    """`compile` opens the device. A driver lets in one process at a time, so few of them start together."""

    consumers: ClassVar[Sequence[str] | None] = None
    """The names of the consumers that its results are published for. None stands for `DEFAULT_CONSUMERS`."""
    runners_up: ClassVar[int] = 16
    """Besides the winner's, this many solvers get the thorough check, and so can be published."""
    follows: ClassVar[str | None] = None
    """A provider whose library this one's calls. It is tuned first, and its winners are in `setup.databases`."""
    rotates: ClassVar[bool] = False
    """Each timed launch reads another copy of the input that `rotated` names. That is a timing method of its own."""
    sweeps: ClassVar[bool] = False
    """It has many candidates that are quick to load, so they are timed roughly first, and only the best are checked."""
    brings_data: ClassVar[bool] = False
    """Its problems have attachments, and it checks and times candidates in a `trial` of its own, on a cold cache."""
    log_variables: ClassVar[Mapping[str, str]] = MappingProxyType({})
    """For a bug report: what makes its library log to stderr. Its children then also get the option `logging`."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @classmethod
    def is_for(cls, problem: Problem) -> bool:
        """False if no solver could apply. Without `--provider`, it is not started for a run with only such problems.

        It gets no job for one that another of the run's providers is for. This is called in Tunery's own process, so it
        must load no library.
        """
        return cls.brings_data == bool(problem.attachment)

    @classmethod
    def options_for_workers(cls, options: Mapping[str, str], problems: Sequence[Problem]) -> Mapping[str, str]:
        """Further options, such as the text of a file that an option names and that workers do not have.

        It is called in Tunery's own process before a run, and may raise InputError.
        """
        return {}

    @classmethod
    def reproducer(cls, problem: Problem, candidate: Candidate, facts: Mapping[str, str]) -> Reproducer | None:
        """For a bug report: how the library's own program runs the candidate, on the build with these facts.

        It is called in Tunery's own process, so it must load no library.
        """
        return None

    @property
    @abstractmethod
    def runtime(self) -> Runtime:
        """The device's memory and clock. Raises Unavailable, saying what is missing."""

    @abstractmethod
    def build(self) -> Mapping[str, str]:
        """Versions and hashes of all that affects results. When one changes, they are measured again.

        A fact that says where a file lies is recorded, but does not count: its name ends in `path`, and its value is
        empty, an absolute path or the name of a shared library.
        """

    def variant(self) -> str:
        """A hash of options that add candidates or checks. Problems that were raced without them are raced again."""
        return ""

    @abstractmethod
    def all_solvers(self) -> Sequence[Solver]:
        """Every solver, whether or not it applies to a given problem. Empty if only `applicable` can name them."""

    def solvers(self, names: Iterable[str] | None = None) -> list[Solver]:
        """All solvers, or those named."""
        known = {solver.name: solver for solver in self.all_solvers()}
        wanted = list(known if names is None else names)
        unknown = [name for name in wanted if name not in known]
        if unknown:
            raise InputError(f"no solver is called {', '.join(unknown)}; `tunery solvers` lists them")
        return [known[name] for name in wanted]

    @abstractmethod
    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        """Whether the solver can do the problem."""

    def applicable(self, problem: Problem) -> list[Solver]:
        return [solver for solver in self.all_solvers() if self.is_applicable(problem, solver)]

    def applicable_among(self, problem: Problem, names: Collection[str]) -> list[Solver]:
        """For a race of a few. It is worth overriding where asking about every solver takes long."""
        return [solver for solver in self.applicable(problem) if solver.name in names]

    def default(self, problem: Problem) -> Candidate | None:
        """What the library picks untuned. Unless overridden, the first applicable solver."""
        solvers = self.applicable(problem)
        if not solvers:
            return None
        return solvers[0].candidate(self.default_params(problem, solvers[0]))

    def default_params(self, problem: Problem, solver: Solver) -> str:
        """The parameters that the solver uses untuned."""
        return ""

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        """Every parameter set that is worth trying."""
        return [self.default_params(problem, solver)]

    def reserves(self, problem: Problem) -> Iterable[Candidate]:
        """For a provider that `sweeps`: listed candidates that seldom win.

        One is tried only if it differs in a single parameter from one of the fastest.
        """
        return []

    def search_plan(self, problem: Problem) -> SearchPlan | None:
        """For a problem that gets a guided search however few candidates it has."""
        return None

    def valid_params(self, problem: Problem, solver: Solver, params: str) -> bool:
        """For programs that use a provider directly. Tuning tries only the sets that the provider lists."""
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
        """For `cover`, and programs that use a provider directly. Tuning takes the size from the prepared `Kernel`."""
        return 0

    def aim_at(self, device: Device) -> None:
        """From now on list and compile candidates for a device that is not here."""
        raise Unavailable("this provider compiles only on its device")

    def reference(self, problem: Problem, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        """For a `custom` problem, which Tunery has no reference for: the outputs in double precision, by role."""
        raise CandidateError(Status.SKIPPED, "cannot be checked: this provider has no reference for it")

    def needs_compiling(self, problem: Problem, candidate: Candidate) -> bool:
        """Whether `compile` has anything to do for this candidate."""
        return self.compiles

    def compile(self, problem: Problem, candidate: Candidate, arch: str) -> bytes:
        """Code for `prepare`. Raises CandidateError."""
        return b""

    @abstractmethod
    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        """Load a candidate. `code` is what `compile` returned."""

    def trial(self, problem: Problem) -> Trial:
        """For a provider that `brings_data`: put the problem on the device."""
        raise NotImplementedError

    def voters(self, problem: Problem) -> Sequence[Candidate]:
        """For such a provider, if the problem has no reference: the candidates whose majority says what is right."""
        return []

    def use_stream(self, stream: int) -> None:
        """For `tunery.apply`: launch on the application's stream from now on, on the GPU `setup.ordinal`."""
        if self.needs_gpu:
            raise Unavailable("this provider cannot launch on an application's stream")

    def rotated(self, problem: Problem) -> Tensor | None:
        """For a provider that `rotates`: the input that is not in the cache in a real model, such as the weights."""
        return None

    def has_tf32_keys(self) -> bool:
        """False if the library files a convolution that allows TF32 under the keys of the plain FP32 one."""
        return True

    def installed_files(self) -> Sequence[Path]:
        """The library's own databases and models, which a release lays its records over."""
        return []

    def compiled_kernels(self, problem: Problem, candidate: Candidate) -> Sequence[CompiledKernel]:
        """For a library that compiles while it runs: all that an application needs in order to run the candidate.

        It is called after a run's races, and may launch. Consumers get the kernels from `Draft.compiled`.
        """
        return []

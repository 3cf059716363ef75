"""What the providers `hipblaslt` and `cublaslt` share."""

import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from tunery.errors import InputError, Unavailable
from tunery.problems.gemm.call import UNSTATED
from tunery.problems.gemm.problems import gemm_of, stated_gemm
from tunery.problems.gemm.recognition import Recognised
from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem
from tunery.providers import LOOK_AHEAD, Candidate, CandidateError, Kernel, Provider, Setup, Solver, Status
from tunery.runtime import Launch
from tunery.support.quantities import parse_bytes
from tunery_kernels.blaslt.descriptors import Descriptors, can_state
from tunery_kernels.blaslt.dialects import Dialect
from tunery_kernels.blaslt.library import Library, Solution
from tunery_kernels.gpu import vendors
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.libraries import library_by_options

_PLACEHOLDER_BYTES = 256


@dataclass
class Listing:
    """A call's solutions, with the default first."""

    descriptors: Descriptors
    max_workspace: int
    list_solutions: Callable[[Descriptors, int], Mapping[Candidate, Solution]]

    @cached_property
    def solutions(self) -> Mapping[Candidate, Solution]:
        """They take a while to list, and launching a known winner may not need them."""
        return self.list_solutions(self.descriptors, self.max_workspace)

    @cached_property
    def params_by_solver(self) -> Mapping[str, list[str]]:
        by_solver = defaultdict(list)
        for candidate in self.solutions:
            by_solver[candidate.solver].append(candidate.params)
        return dict(by_solver)


class BlasltProvider(Provider):
    """Runs the solutions of a BLASLt library. They need no compiling, and all run in one process.

    The option `from_python`, or `hipblaslt_lib` or `cublaslt_lib`, chooses the library. `workspace` is the limit for
    calls that state none.
    """

    needs_gpu = True
    automatic = 0
    rotates = True
    sweeps = True
    runners_up = 3

    dialect: ClassVar[Dialect]
    vendor: ClassVar[str]
    file_name: ClassVar[str]
    """Of the library, without a version."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._listings: dict[Problem, Listing | None] = {}
        """Of the problem that is being measured, and of those that are looked at ahead."""
        self._recognised: tuple[Problem, Recognised] | None = None

    @classmethod
    def is_for(cls, problem: Problem) -> bool:
        return gemm_of(problem) is not None

    @cached_property
    def runtime(self) -> GpuRuntime:
        return GpuRuntime(vendors.open_driver(self.vendor, self.setup.ordinal))

    @cached_property
    def _stream(self) -> int:
        return self.runtime.driver.stream

    def use_stream(self, stream: int) -> None:
        self._stream = stream

    def chosen_library(self) -> Path | None:
        return library_by_options(self.setup.options, self.dialect.title, self.file_name)

    @abstractmethod
    def usual_library(self) -> str:
        """What to load if no option chooses."""

    def variables(self) -> Mapping[str, str]:
        """Set in this process before the library is loaded."""
        return {}

    @cached_property
    def library(self) -> Library:
        self.runtime.synchronize()  # the device is opened first, and the library then uses the same context
        # A user's log would slow each launch, and a user's override file would change the default.
        for name in list(os.environ):
            if name.startswith(tuple(f"{self.dialect.prefix.upper()}_{start}" for start in ("LOG_", "TUNING_"))):
                del os.environ[name]
        os.environ.update(self.variables())
        if "logging" in self.setup.options:
            os.environ.update(self.log_variables)
        return Library(str(self.chosen_library() or self.usual_library()), self.dialect)

    @cached_property
    def placeholder(self) -> int:
        return self.runtime.allocate(_PLACEHOLDER_BYTES)

    @abstractmethod
    def usual_workspace(self) -> int:
        """PyTorch's limit in bytes."""

    @cached_property
    def max_workspace(self) -> int:
        given = self.setup.options.get("workspace")
        try:
            return self.usual_workspace() if given is None else parse_bytes(given)
        except InputError as error:
            raise Unavailable(f"the option workspace: {error}") from None

    def build(self) -> Mapping[str, str]:
        return {
            "library_path": str(self.library.path),
            "driver": self.runtime.driver.version,
            "workspace": str(self.max_workspace),
        }

    def solver(self, name: str, number: int = 0) -> Solver:
        return Solver(name, number, "GEMM", self.dialect.prefix.upper(), tunable=None)

    @abstractmethod
    def solutions(self, descriptors: Descriptors, max_workspace: int) -> dict[Candidate, Solution]:
        """All that are worth trying, with what the application would run first."""

    def _list(self, problem: Problem) -> Listing | None:
        call = gemm_of(problem)
        if call is None or not can_state(self.dialect, call):
            return None
        descriptors = Descriptors(self.library, call, self.placeholder)
        max_workspace = self.max_workspace if call.max_workspace == UNSTATED else call.max_workspace
        return Listing(descriptors, max_workspace, self.solutions)

    def _listing(self, problem: Problem) -> Listing | None:
        listing = self._listings.pop(problem) if problem in self._listings else self._list(problem)
        self._listings[problem] = listing  # so the one that was used longest ago is first
        if len(self._listings) > 2 * LOOK_AHEAD + 2:  # as many may be used while a listed problem waits its turn
            del self._listings[next(iter(self._listings))]
        return listing

    def _params_by_solver(self, problem: Problem) -> Mapping[str, list[str]]:
        listing = self._listing(problem)
        return listing.params_by_solver if listing else {}

    def applicable(self, problem: Problem) -> list[Solver]:
        return [self.solver(name) for name in self._params_by_solver(problem)]

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return solver.name in self._params_by_solver(problem)

    def default(self, problem: Problem) -> Candidate | None:
        listing = self._listing(problem)
        return next(iter(listing.solutions), None) if listing else None

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        return self._params_by_solver(problem).get(solver.name, [])

    def reserves(self, problem: Problem) -> list[Candidate]:
        listing = self._listing(problem)
        solutions = listing.solutions if listing else {}
        return [candidate for candidate, solution in solutions.items() if solution.is_reserve]

    def default_params(self, problem: Problem, solver: Solver) -> str:
        return next(iter(self.all_params(problem, solver)), "")

    def workspace_bytes(self, problem: Problem, candidate: Candidate) -> int:
        return self.prepare(problem, candidate, b"").workspace_bytes

    def _operands(self, problem: Problem) -> Recognised:
        """Equal problems may give their tensors other uids, so this is kept only for the very same object."""
        if self._recognised is None or self._recognised[0] is not problem:
            recognised = stated_gemm(problem)
            assert recognised is not None, "only a GEMM has solutions"
            self._recognised = problem, recognised
        return self._recognised[1]

    def rotated(self, problem: Problem) -> Tensor | None:
        """Frameworks pass a layer's weights as A."""
        return self._operands(problem).tensors["a"] if self.is_for(problem) else None

    def solution_of(self, listing: Listing, candidate: Candidate) -> Solution | None:
        """None unless it applies."""
        return listing.solutions.get(candidate)

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        listing = self._listing(problem)
        solution = None if listing is None else self.solution_of(listing, candidate)
        if listing is None or solution is None:  # the library would launch it all the same
            raise CandidateError(Status.SKIPPED, f"this {self.dialect.title} has no such solution for the problem")
        recognised = self._operands(problem)
        uids = {name: tensor.uid for name, tensor in (*recognised.inputs.items(), ("d", recognised.tensors["d"]))}

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            by_name = {name: addresses[uid] for name, uid in uids.items()}
            return listing.descriptors.launch_of(solution, by_name, workspace, self._stream)

        math = "tf32" if recognised.call.compute_type == "tf32" else ""
        return Kernel(bind, solution.workspace_bytes, math)

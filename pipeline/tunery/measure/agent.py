"""The child process: the only place where vendor and kernel code runs.

Every child imports this module as it starts, and children are replaced often, so its imports must stay light.
"""

import errno
import os
import pickle
import resource
import sys
import time
import traceback
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

from tunery.errors import MachineFault, TuneryError
from tunery.measure.checking.checker import Check
from tunery.measure.checking.input_sets import write_input_sets
from tunery.measure.device_buffers import DeviceBuffers, Sample, Unchecked
from tunery.measure.generated_data import GeneratedSets, can_generate
from tunery.measure.hopeless import Cutoff, FirstLaunch
from tunery.measure.open_problems import InBuffers, InTrial, OpenProblem
from tunery.measure.problem_data import InputSet, ProblemData, Reference, write_problem_data
from tunery.measure.rotation import ROTATED
from tunery.problems.operations import CUSTOM
from tunery.problems.problem import Problem
from tunery.providers import (
    Candidate,
    CandidateError,
    CompiledKernel,
    Provider,
    Purpose,
    SearchPlan,
    Setup,
    Solver,
    Status,
    provider_class,
)
from tunery.providers.info import ProviderInfo
from tunery.runtime import Conditions, Device, Probe
from tunery.runtime.machine import Machine
from tunery.support.processes import die_with_parent

# A full or broken disk, or too many open files. These are no candidate's fault.
_MACHINE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.ESTALE, errno.ENFILE)
# A request to launch many candidates begins no further one after this long, so that each has nearly its whole deadline.
_LAUNCHING_S = 0.5
# Ends the name of a timing method in which the cache is emptied before each launch.
FLUSHED = "+flushed"

Opened = TypeVar("Opened", bound=OpenProblem)


def _consumer_names(provider: Provider) -> tuple[str, ...] | None:
    if provider.consumers is None:
        return None
    if isinstance(provider.consumers, str):
        return (provider.consumers,)
    return tuple(provider.consumers)


class Agent:
    """Holds the provider in a child process. Each public method is a request that `Child.ask` can make."""

    def __init__(self, provider_name: str, setup: Setup) -> None:
        self._provider_name = provider_name
        self._setup = setup
        self._loaded_provider: Provider | None = None
        self._problem: OpenProblem | None = None

    @property
    def _provider(self) -> Provider:
        """It is loaded during a request, so that a failure to load it becomes that request's reply."""
        if self._loaded_provider is None:
            self._loaded_provider = provider_class(self._provider_name)(self._setup)
        return self._loaded_provider

    @property
    def _opened(self) -> OpenProblem:
        assert self._problem is not None, "`open` comes first"
        return self._problem

    def _opened_as(self, kind: type[Opened]) -> Opened:
        assert isinstance(self._problem, kind), f"this request is only for a problem {kind.__name__}"
        return self._problem

    @property
    def _buffers(self) -> DeviceBuffers:
        return self._opened_as(InBuffers).buffers

    def describe(self) -> ProviderInfo:
        provider = self._provider
        runtime = provider.runtime
        timing = runtime.timing + ROTATED if provider.rotates else runtime.timing
        if provider.brings_data:
            timing += FLUSHED
        return ProviderInfo(
            provider=self._provider_name,
            device=runtime.device,
            device_count=runtime.device_count,
            facts=dict(provider.build()),
            method="synthetic" if runtime.device.synthetic else timing,
            solvers=tuple(provider.all_solvers()),
            installed_files=tuple(map(str, provider.installed_files())),
            searches=provider.searches,
            follows=provider.follows,
            has_tf32_keys=provider.has_tf32_keys(),
            consumers=_consumer_names(provider),
            runners_up=provider.runners_up,
            makes_data=runtime.generator is not None,
            sweeps=provider.sweeps,
            brings_data=provider.brings_data,
            variant=provider.variant(),
            machine=Machine.here(runtime.card),
            gives_kernels=type(provider).compiled_kernels is not Provider.compiled_kernels,
        )

    def environment(self, purpose: Purpose, candidate: Candidate | None = None) -> Mapping[str, str]:
        """The environment variables that a child needs for this purpose."""
        return dict(self._provider.environment(purpose, candidate))

    def environments(self, candidates: Sequence[Candidate]) -> list[Mapping[str, str]]:
        """The environment variables that each candidate runs with."""
        return [self.environment("run", candidate) for candidate in candidates]

    def applicable(self, problem: Problem) -> list[Solver]:
        return self._provider.applicable(problem)

    def applicable_among(self, problem: Problem, names: Collection[str]) -> list[Solver]:
        return self._provider.applicable_among(problem, names)

    def default(self, problem: Problem) -> Candidate | None:
        return self._provider.default(problem)

    def listed(self, problem: Problem, solver: Solver) -> list[str]:
        """The solver's parameter sets that are known without a search, with its default set first."""
        provider = self._provider
        default = provider.default_params(problem, solver)
        if provider.searches:
            return [default]
        return [default, *provider.all_params(problem, solver)]

    def all_listed(self, problem: Problem, solvers: Sequence[Solver]) -> list[list[str]]:
        return [self.listed(problem, solver) for solver in solvers]

    def workspace_bytes(self, problem: Problem, candidate: Candidate) -> int:
        """A provider that does not say has the candidate loaded, since 0 would be no safe answer."""
        provider = self._provider
        if type(provider).workspace_bytes is not Provider.workspace_bytes:
            return provider.workspace_bytes(problem, candidate)
        needs_code = provider.needs_compiling(problem, candidate)
        code = provider.compile(problem, candidate, provider.runtime.device.arch) if needs_code else b""
        kernel = provider.prepare(problem, candidate, code)
        kernel.close()
        return kernel.workspace_bytes

    def reserves(self, problem: Problem) -> list[Candidate]:
        return list(self._provider.reserves(problem))

    def search_plan(self, problem: Problem) -> SearchPlan | None:
        return self._provider.search_plan(problem)

    def voters(self, problem: Problem) -> list[Candidate]:
        return list(self._provider.voters(problem))

    def candidates_for(self, device: Device, problem: Problem) -> list[Candidate]:
        """The problem's candidates on a device that this machine need not have."""
        self._provider.aim_at(device)
        candidates: list[Candidate] = []
        for solver in self.applicable(problem):
            candidates += [solver.candidate(params) for params in self.listed(problem, solver)]
        return list(dict.fromkeys(candidates))

    def conditions(self) -> Conditions:
        return self._provider.runtime.conditions()

    def probe(self) -> Probe | None:
        return self._provider.runtime.probe()

    def search(self, problem: Problem, solver: Solver, budget_s: float) -> list[str]:
        return list(self._provider.search(problem, solver, budget_s))

    def need_compiling(self, problem: Problem, candidates: Sequence[Candidate]) -> list[bool]:
        return [self._provider.needs_compiling(problem, candidate) for candidate in candidates]

    def compile(self, problem: Problem, candidate: Candidate, arch: str) -> bytes:
        return self._provider.compile(problem, candidate, arch)

    def compiled_kernels(self, problem: Problem, candidate: Candidate) -> list[CompiledKernel]:
        """They are converted here, so that a kernel which the store cannot hold fails only its candidate."""
        kernels = self._provider.compiled_kernels(problem, candidate)
        return [
            CompiledKernel(name.encode().decode(), options.encode().decode(), bytes(code))
            for name, options, code in kernels
        ]

    def _custom_reference(self, problem: Problem) -> Reference | None:
        """A user's kernel brings its own."""
        return partial(self._provider.reference, problem) if problem.op == CUSTOM else None

    def write_problem_data(self, problem: Problem, folder: Path, verify: bool) -> ProblemData:
        """Write the inputs and, if `verify`, the expected outputs."""
        return write_problem_data(problem, folder, verify, self._custom_reference(problem))

    def write_input_sets(self, problem: Problem, first: ProblemData) -> list[InputSet]:
        return write_input_sets(problem, first, self._custom_reference(problem))

    def can_generate(self, problem: Problem) -> bool:
        return can_generate(problem, self._provider.runtime)

    def open(self, problem: Problem, data: ProblemData, flush_cache: bool) -> None:
        """Put a problem on the device, in place of the last one. The requests below work on it."""
        self.close()
        self._problem = InBuffers(DeviceBuffers(self._provider, problem, data, flush_cache))

    def open_generated(self, problem: Problem, verify: bool, flush_cache: bool) -> None:
        """`open` with data that the device makes."""
        self.close()
        generator = self._provider.runtime.generator
        assert generator is not None, "`can_generate` comes first"
        with ExitStack() as on_failure:
            generated = on_failure.enter_context(closing(GeneratedSets(problem, generator, verify)))
            self._problem = InBuffers(DeviceBuffers(self._provider, problem, generated.first, flush_cache), generated)
            on_failure.pop_all()

    def open_trial(self, problem: Problem, verify: bool) -> None:
        """`open` with the provider's own data."""
        self.close()
        self._problem = InTrial(self._provider, problem, verify)

    def adopt(self, candidate: Candidate, code: bytes) -> bool:
        return self._opened_as(InTrial).adopt(candidate, code)

    def agrees(self, candidate: Candidate, code: bytes) -> bool:
        return self._opened_as(InTrial).agrees(candidate, code)

    def prepare(self, candidate: Candidate, code: bytes, cutoff: Cutoff) -> tuple[FirstLaunch, Check]:
        return self._opened.prepare(candidate, code, cutoff)

    def launch_unchecked(self, candidates: Sequence[Candidate]) -> list[Unchecked | None]:
        """Load and launch the first of them, and perhaps more. None for one that the library declines."""
        stop_at = time.monotonic() + _LAUNCHING_S
        results: list[Unchecked | None] = []
        for candidate in candidates:
            try:
                self._buffers.load(candidate, b"")
                results.append(self._buffers.time_unchecked(candidate))
            except CandidateError as error:
                if error.status is not Status.SKIPPED:
                    raise
                results.append(None)
            if time.monotonic() > stop_at:
                break
        return results

    def check_sums(self, candidate: Candidate, sets: Sequence[InputSet]) -> Check:
        return self._opened_as(InBuffers).check_sums(candidate, sets)

    def check_thoroughly(self, candidate: Candidate, sets: Sequence[InputSet]) -> Check:
        return self._opened.check_thoroughly(candidate, sets)

    def sample(self, candidate: Candidate, rough: bool) -> Sample:
        time_ms = self._opened.sample(candidate, rough)
        return Sample(time_ms, self._provider.runtime.held_up_ms)

    def samples(self, candidates: Sequence[Candidate], rough: bool) -> list[float]:
        """One of each. Those that have not been prepared must need no compiling."""
        for candidate in candidates:
            if not self._buffers.has_loaded(candidate):
                self._buffers.load(candidate, b"")
        return self._buffers.samples(candidates, rough)

    def close(self) -> None:
        """Free the open problem, if there is one."""
        problem = self._problem
        self._problem = None
        if problem is not None:
            problem.close()


def _as_failure(error: Exception) -> Exception:
    """The error as one of our types, which the supervisor can unpickle without the provider's modules."""
    if isinstance(error, CandidateError | TuneryError):
        return error
    if isinstance(error, OSError) and error.errno in _MACHINE_ERRORS:
        return MachineFault(str(error))
    if isinstance(error, MemoryError):
        return CandidateError(Status.OUT_OF_MEMORY, str(error))
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return CandidateError(Status.ERROR, f"{error!r} at {Path(frame.filename).name}:{frame.lineno}")


def serve(connection: Connection) -> None:
    """Answer requests until the connection ends. A reply is the method's result, or an exception."""
    provider_name, setup = connection.recv()
    agent = Agent(provider_name, setup)
    while True:
        method_name, arguments = connection.recv()
        try:
            method = getattr(agent, method_name)
            reply = pickle.dumps(method(*arguments))
        except Exception as error:  # whatever a provider raises is a result
            reply = pickle.dumps(_as_failure(error))
        connection.send_bytes(reply)


def main() -> None:
    """The only argument is the file descriptor of the connection to the supervisor."""
    die_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here, so they leave no core dumps
    try:
        serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        os._exit(0)  # a vendor library's exit handlers may hang


if __name__ == "__main__":
    main()

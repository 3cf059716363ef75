"""The child process: the only place where vendor and kernel code runs."""

import errno
import os
import pickle
import resource
import sys
import traceback
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from multiprocessing.connection import Connection
from pathlib import Path

from tunery.errors import MachineFault, TuneryError
from tunery.measure.device_buffers import Check, DeviceBuffers
from tunery.measure.problem_data import ProblemData, write_problem_data
from tunery.ops.custom import CUSTOM
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Provider, Purpose, Setup, Solver, Status, provider_class
from tunery.providers.info import ProviderInfo
from tunery.runtime import Conditions, Device, Probe
from tunery.support.processes import die_with_parent

_MACHINE_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.ESTALE, errno.ENFILE


class Agent:
    """Each public method is a request that the supervisor can make."""

    def __init__(self, name: str, setup: Setup) -> None:
        self._name, self._setup = name, setup
        self._bench: DeviceBuffers | None = None

    @cached_property
    def _provider(self) -> Provider:
        return provider_class(self._name)(self._setup)

    def profile(self) -> ProviderInfo:
        provider = self._provider
        runtime = provider.runtime
        return ProviderInfo(
            *(self._name, runtime.device, runtime.device_count, dict(provider.build())),
            method="synthetic" if runtime.device.synthetic else runtime.timing,
            solvers=tuple(provider.all_solvers()),
            installed_files=tuple(map(str, provider.installed_files())),
            searches=provider.searches,
            follows=provider.follows,
            has_tf32_keys=provider.has_tf32_keys(),
            consumers=None if provider.consumers is None else tuple(provider.consumers),
        )

    def environments(self, purpose: Purpose, candidates: Sequence[Candidate | None]) -> list[Mapping[str, str]]:
        return [dict(self._provider.environment(purpose, candidate)) for candidate in candidates]

    def applicable(self, problem: Problem) -> list[Solver]:
        return self._provider.applicable(problem)

    def default(self, problem: Problem) -> Candidate | None:
        return self._provider.default(problem)

    def listed(self, problem: Problem, solver: Solver) -> list[str]:
        provider = self._provider
        default = provider.default_params(problem, solver)
        return [default] if provider.searches else [default, *provider.all_params(problem, solver)]

    def candidates_for(self, device: Device, problem: Problem) -> list[Candidate]:
        self._provider.aim_at(device)
        solvers = self.applicable(problem)
        return list(
            dict.fromkeys(solver.candidate(params) for solver in solvers for params in self.listed(problem, solver))
        )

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

    def write_problem_data(self, problem: Problem, folder: Path, verify: bool) -> ProblemData:
        own = partial(self._provider.reference, problem) if problem.op == CUSTOM else None
        return write_problem_data(problem, folder, verify, own)

    def open(self, problem: Problem, case: ProblemData, flush_cache: bool) -> None:
        self.close()
        self._bench = DeviceBuffers(self._provider, problem, case, flush_cache)

    def prepare(self, candidate: Candidate, code: bytes) -> Check:
        assert self._bench
        return self._bench.prepare(candidate, code)

    def check(self, candidate: Candidate) -> Check:
        assert self._bench
        return self._bench.check(candidate)

    def recheck(self, candidate: Candidate) -> Check:
        assert self._bench
        return self._bench.recheck(candidate)

    def sample(self, candidate: Candidate) -> float:
        assert self._bench
        return self._bench.sample(candidate)

    def close(self) -> None:
        bench, self._bench = self._bench, None
        if bench:
            bench.close()


def _as_failure(error: Exception) -> Exception:
    if isinstance(error, CandidateError | TuneryError):
        return error
    if isinstance(error, OSError) and error.errno in _MACHINE_ERRORS:
        return MachineFault(str(error))
    if isinstance(error, MemoryError):
        return CandidateError(Status.OUT_OF_MEMORY, str(error))
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return CandidateError(Status.ERROR, f"{error!r} at {Path(frame.filename).name}:{frame.lineno}")


def serve(connection: Connection) -> None:
    agent = Agent(*connection.recv())
    while True:
        request, arguments = connection.recv()
        try:
            reply = pickle.dumps(getattr(agent, request)(*arguments))
        except Exception as error:  # whatever a provider raises is a result
            reply = pickle.dumps(_as_failure(error))
        connection.send_bytes(reply)


def main() -> None:
    die_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here
    try:
        serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        os._exit(0)  # a vendor library's exit handlers may hang


if __name__ == "__main__":
    main()

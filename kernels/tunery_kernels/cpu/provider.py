"""The `cpu` provider."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tunery.measure.problem_data import why_uncheckable
from tunery.ops.custom import CUSTOM
from tunery.problems.graph import packed_tensor
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Kernel, Provider, Solver, Status
from tunery.runtime import HostRuntime, Launch, host_array
from tunery_kernels.cpu.conv_solver import DIRECT_ENGINE
from tunery_kernels.cpu.direct import Direct
from tunery_kernels.cpu.gemm import Gemm1x1, Im2colGemm
from tunery_kernels.cpu.graph import convolutions, params_of_each, run_graph
from tunery_kernels.cpu.transforms import Fft, Winograd
from tunery_kernels.fingerprint import source_digest

# The first is the default.
_CONV_SOLVERS = {own.solver.name: own for own in (Im2colGemm(), Direct(), Gemm1x1(), Winograd(), Fft())}
_NODE_BY_NODE = Solver("CpuNodeByNode", 6, "Direct", DIRECT_ENGINE)


class CpuProvider(Provider):
    automatic = 0

    @cached_property
    def runtime(self) -> HostRuntime:
        return HostRuntime()

    def build(self) -> Mapping[str, str]:
        threads = os.environ.get("OPENBLAS_NUM_THREADS", "")
        return {
            "numpy": np.__version__,
            "threads": threads,
            "source": source_digest("tunery_kernels.cpu", "tunery.ops"),
        }

    def all_solvers(self) -> Sequence[Solver]:
        return [*(own.solver for own in _CONV_SOLVERS.values()), _NODE_BY_NODE]

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        if why_uncheckable(problem) or problem.op == CUSTOM:  # what has no reference has no solver either
            return False
        convs = convolutions(problem)
        if solver.name not in _CONV_SOLVERS:
            return not convs
        return bool(convs) and all(map(_CONV_SOLVERS[solver.name].applies, convs))

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        if not self.is_applicable(problem, solver):
            return []
        return _CONV_SOLVERS[solver.name].param_sets(convolutions(problem)[0]) if solver != _NODE_BY_NODE else [""]

    def default_params(self, problem: Problem, solver: Solver) -> str:
        return next(iter(self.all_params(problem, solver)), "")

    def workspace_bytes(self, problem: Problem, candidate: Candidate) -> int:
        solver, convs = _CONV_SOLVERS.get(candidate.solver), convolutions(problem)
        return (
            4 * max(map(solver.workspace_floats, convs, params_of_each(solver, convs, candidate.params)))
            if solver
            else 0
        )

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        if candidate.params not in self.all_params(problem, *self.solvers([candidate.solver])):
            raise CandidateError(Status.SKIPPED, f"{candidate.solver}({candidate.params}) does not apply")
        workspace_bytes = self.workspace_bytes(problem, candidate)

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            buffers = {uid: host_array(address, problem.tensors[uid]) for uid, address in addresses.items()}
            floats = host_array(workspace, packed_tensor(0, "workspace", "fp32", (workspace_bytes // 4,)))
            return lambda: run_graph(problem, _CONV_SOLVERS.get(candidate.solver), candidate.params, buffers, floats)

        return Kernel(bind, workspace_bytes)

"""The `cpu` provider."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tunery.measure.problem_data import why_uncheckable
from tunery.problems.graph import packed_tensor
from tunery.problems.operations import CUSTOM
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
_CONV_SOLVERS = {
    conv_solver.solver.name: conv_solver for conv_solver in (Im2colGemm(), Direct(), Gemm1x1(), Winograd(), Fft())
}
# The one solver for problems without a convolution.
_NODE_BY_NODE = Solver("CpuNodeByNode", 6, "Direct", DIRECT_ENGINE)
_FLOAT_BYTES = 4


class CpuProvider(Provider):
    """Runs problems with NumPy, so that the whole pipeline can be tried on a machine without a GPU."""

    automatic = 0
    consumers = ("hipdnn", "miopen")

    @cached_property
    def runtime(self) -> HostRuntime:
        runtime = HostRuntime()
        # These kernels are slow and have no races between threads, so fewer repeats of the check will do.
        runtime.usual_repeating_s = 0.01
        runtime.max_repeating_s = 0.1
        return runtime

    def build(self) -> Mapping[str, str]:
        return {
            "numpy": np.__version__,
            "threads": os.environ.get("OPENBLAS_NUM_THREADS", ""),
            "source": source_digest("tunery_kernels.cpu", "tunery.ops"),
        }

    def all_solvers(self) -> Sequence[Solver]:
        conv_solvers = [conv_solver.solver for conv_solver in _CONV_SOLVERS.values()]
        return [*conv_solvers, _NODE_BY_NODE]

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        # The solvers rely on Tunery's own code for each operation, which is also what computes the reference.
        if why_uncheckable(problem) or problem.op == CUSTOM:
            return False
        convs = convolutions(problem)
        conv_solver = _CONV_SOLVERS.get(solver.name)
        if conv_solver is None:
            return not convs
        if not convs:
            return False
        return all(conv_solver.applies(conv) for conv in convs)

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        if not self.is_applicable(problem, solver):
            return []
        if solver == _NODE_BY_NODE:
            return [""]
        first_conv = convolutions(problem)[0]
        return _CONV_SOLVERS[solver.name].param_sets(first_conv)

    def default_params(self, problem: Problem, solver: Solver) -> str:
        param_sets = self.all_params(problem, solver)
        return param_sets[0] if param_sets else ""

    def workspace_bytes(self, problem: Problem, candidate: Candidate) -> int:
        conv_solver = _CONV_SOLVERS.get(candidate.solver)
        if conv_solver is None:
            return 0
        convs = convolutions(problem)
        conv_params = params_of_each(conv_solver, convs, candidate.params)
        # The convolutions run one after another, and share the workspace.
        return _FLOAT_BYTES * max(map(conv_solver.workspace_floats, convs, conv_params))

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        (solver,) = self.solvers([candidate.solver])
        if candidate.params not in self.all_params(problem, solver):
            raise CandidateError(Status.SKIPPED, f"{candidate.solver}({candidate.params}) does not apply")
        conv_solver = _CONV_SOLVERS.get(candidate.solver)
        workspace_bytes = self.workspace_bytes(problem, candidate)

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            buffers = {uid: host_array(address, problem.tensors[uid]) for uid, address in addresses.items()}
            workspace_tensor = packed_tensor(0, "workspace", "fp32", (workspace_bytes // _FLOAT_BYTES,))
            workspace_array = host_array(workspace, workspace_tensor)
            return lambda: run_graph(problem, conv_solver, candidate.params, buffers, workspace_array)

        return Kernel(bind, workspace_bytes)

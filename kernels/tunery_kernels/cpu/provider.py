"""The `cpu` provider."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tunery.problems.conv import ROLES, WRITTEN, Conv
from tunery.problems.graph import packed_tensor
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Kernel, Provider, Solver, Status
from tunery.runtime import Array, HostRuntime, Launch, host_array
from tunery_kernels.cpu.conv_solver import ConvSolver
from tunery_kernels.cpu.direct import Direct
from tunery_kernels.cpu.gemm import Gemm1x1, Im2colGemm
from tunery_kernels.cpu.transforms import Fft, Winograd
from tunery_kernels.fingerprint import source_digest

# The first is the default.
_CONV_SOLVERS = {own.solver.name: own for own in (Im2colGemm(), Direct(), Gemm1x1(), Winograd(), Fft())}
_DTYPES = {"fp32", "fp16", "bf16"}


def _conv(problem: Problem) -> Conv | None:
    conv = Conv.of(problem)
    return conv if conv and not conv.variant and set(conv.dtypes) <= _DTYPES else None


def _conv_launch(solver: ConvSolver, conv: Conv, params: str, arrays: Mapping[str, Array], workspace: Array) -> Launch:
    written, out = WRITTEN[conv.op], arrays[WRITTEN[conv.op]]
    in_place = out.dtype == np.float32 and out.flags.c_contiguous

    def launch() -> None:
        result = out if in_place else np.empty(out.shape, dtype=np.float32)
        x, w, y = (
            result if role == written else np.ascontiguousarray(arrays[role], np.float32) for role in ROLES[conv.op]
        )
        x, y = (image.reshape(conv.n, conv.groups, -1, *image.shape[2:]) for image in (x, y))
        solver.run(conv, params, x, w.reshape(conv.groups, -1, *w.shape[1:]), y, workspace)
        if not in_place:
            out[...] = result

    return launch


class CpuProvider(Provider):
    automatic = 0

    @cached_property
    def runtime(self) -> HostRuntime:
        return HostRuntime()

    def build(self) -> Mapping[str, str]:
        threads = os.environ.get("OPENBLAS_NUM_THREADS", "")
        return {"numpy": np.__version__, "threads": threads, "source": source_digest("tunery_kernels.cpu")}

    def all_solvers(self) -> Sequence[Solver]:
        return [own.solver for own in _CONV_SOLVERS.values()]

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        conv = _conv(problem)
        return conv is not None and _CONV_SOLVERS[solver.name].applies(conv)

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        conv = _conv(problem)
        return _CONV_SOLVERS[solver.name].param_sets(conv) if conv and self.is_applicable(problem, solver) else []

    def default_params(self, problem: Problem, solver: Solver) -> str:
        return next(iter(self.all_params(problem, solver)), "")

    def workspace_bytes(self, problem: Problem, candidate: Candidate) -> int:
        conv = _conv(problem)
        return 4 * _CONV_SOLVERS[candidate.solver].workspace_floats(conv, candidate.params) if conv else 0

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        conv, solver = _conv(problem), _CONV_SOLVERS[candidate.solver]
        if not conv or candidate.params not in self.all_params(problem, solver.solver):
            raise CandidateError(Status.SKIPPED, f"{candidate.solver}({candidate.params}) does not apply")
        workspace_bytes = self.workspace_bytes(problem, candidate)
        operands = problem.operands(problem.nodes[0])

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            arrays = {role: host_array(addresses[tensor.uid], tensor) for role, tensor in operands.items()}
            floats = host_array(workspace, packed_tensor(0, "workspace", "fp32", (workspace_bytes // 4,)))
            return _conv_launch(solver, conv, candidate.params, arrays, floats)

        return Kernel(bind, workspace_bytes)

"""The `kernels` provider."""

from collections.abc import Mapping, Sequence

from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Kernel, Solver, Status
from tunery_kernels.fingerprint import source_digest
from tunery_kernels.gpu.compiling import compiled, read_source
from tunery_kernels.gpu.provider import CompilingProvider
from tunery_kernels.native.batchnorm import BatchNormSolver
from tunery_kernels.native.implicit_gemm import MatrixCoreGemm, TiledGemm
from tunery_kernels.native.naive import NaiveDirect
from tunery_kernels.native.solver import PACKAGE

# The first that applies is the default.
_SOLVERS = {own.solver.name: own for own in (MatrixCoreGemm(), TiledGemm(), NaiveDirect(), BatchNormSolver())}


class KernelsProvider(CompilingProvider):
    automatic = 1

    def build(self) -> Mapping[str, str]:
        return {**super().build(), "source": source_digest(PACKAGE)}

    def all_solvers(self) -> Sequence[Solver]:
        return [own.solver for own in _SOLVERS.values()]

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return bool(self.all_params(problem, solver))

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        return _SOLVERS[solver.name].param_sets(problem, self.device)

    def default_params(self, problem: Problem, solver: Solver) -> str:
        return next(iter(self.all_params(problem, solver)), "")

    def valid_params(self, problem: Problem, solver: Solver, params: str) -> bool:
        return _SOLVERS[solver.name].is_valid(problem, self.device, params)

    def workspace_bytes(self, problem: Problem, candidate: Candidate) -> int:
        return _SOLVERS[candidate.solver].workspace_bytes(problem, candidate.params)

    def compile(self, problem: Problem, candidate: Candidate, arch: str) -> bytes:
        solver = _SOLVERS[candidate.solver]
        return compiled(read_source(PACKAGE, *solver.sources), solver.defines(problem, candidate.params), arch)

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        solver = _SOLVERS[candidate.solver]
        if not self.valid_params(problem, solver.solver, candidate.params):
            raise CandidateError(Status.SKIPPED, f"{candidate.solver}({candidate.params}) does not apply")
        return solver.kernel(self.runtime, problem, candidate.params, code)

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
_SOLVERS = {native.solver.name: native for native in (MatrixCoreGemm(), TiledGemm(), NaiveDirect(), BatchNormSolver())}


class KernelsProvider(CompilingProvider):
    """Runs Tunery's own kernels for convolutions, matrix products and batch norm, on AMD and NVIDIA GPUs."""

    automatic = 1

    def build(self) -> Mapping[str, str]:
        return {**super().build(), "source": source_digest(PACKAGE)}

    def all_solvers(self) -> Sequence[Solver]:
        return [native.solver for native in _SOLVERS.values()]

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return bool(self.all_params(problem, solver))

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        return _SOLVERS[solver.name].param_sets(problem, self.device)

    def default_params(self, problem: Problem, solver: Solver) -> str:
        param_sets = self.all_params(problem, solver)
        return param_sets[0] if param_sets else ""

    def valid_params(self, problem: Problem, solver: Solver, params: str) -> bool:
        return _SOLVERS[solver.name].is_valid(problem, self.device, params)

    def workspace_bytes(self, problem: Problem, candidate: Candidate) -> int:
        return _SOLVERS[candidate.solver].workspace_bytes(problem, candidate.params)

    def compile(self, problem: Problem, candidate: Candidate, arch: str) -> bytes:
        native = _SOLVERS[candidate.solver]
        source = read_source(PACKAGE, *native.sources)
        return compiled(source, native.defines(problem, candidate.params), arch)

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        native = _SOLVERS[candidate.solver]
        if not self.valid_params(problem, native.solver, candidate.params):
            raise CandidateError(Status.SKIPPED, f"{candidate.solver}({candidate.params}) does not apply")
        return native.kernel(self.runtime, problem, candidate.params, code)

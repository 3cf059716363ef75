"""The `cublaslt` provider."""

import ctypes
import sys
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from tunery.errors import InputError
from tunery.formats.gemm.solutions import CONSUMERS, CUBLASLT, DEFAULT, AlgoConfig
from tunery.providers import Candidate, Solver
from tunery_kernels.blaslt.algorithms import Algorithms
from tunery_kernels.blaslt.descriptors import Descriptors
from tunery_kernels.blaslt.dialects import CUDA
from tunery_kernels.blaslt.library import Solution
from tunery_kernels.blaslt.provider import BlasltProvider, Listing
from tunery_kernels.blaslt.widening import widened
from tunery_kernels.libraries import bundled_library

# More than the heuristic ever gives, and than the highest id of an algorithm.
_MAX_SUGGESTIONS = 64
_MAX_ALGORITHMS = 128
# What PyTorch gives to cuBLAS, which runs `torch.mm` through cuBLASLt.
_WORKSPACE_FROM_HOPPER = 32 << 20
_WORKSPACE_BEFORE = 8320 << 10


class CublasltProvider(BlasltProvider):
    """Runs cuBLASLt's algorithms. The solver `Default` is the heuristic's first choice, exactly as it gives it."""

    consumers = CONSUMERS[CUBLASLT]
    dialect = CUDA
    vendor = "nvidia"
    file_name = "libcublasLt.so"
    log_variables = MappingProxyType({"CUBLASLT_LOG_LEVEL": "4"})

    def usual_library(self) -> str:
        return str(bundled_library(sys.executable, self.file_name) or f"{self.file_name}.13")

    def usual_workspace(self) -> int:
        is_before_hopper = int(self.runtime.device.arch.removeprefix("sm_")) < 90
        return _WORKSPACE_BEFORE if is_before_hopper else _WORKSPACE_FROM_HOPPER

    def build(self) -> Mapping[str, str]:
        get_version = self.library.function("GetVersion")
        get_version.restype = ctypes.c_size_t
        return {**super().build(), "version": str(get_version()), "product": self.runtime.device.product}

    def all_solvers(self) -> Sequence[Solver]:
        algorithms = [self.solver(AlgoConfig(number).solver, number) for number in range(_MAX_ALGORITHMS)]
        return [self.solver(DEFAULT, _MAX_ALGORITHMS), *algorithms]

    def solutions(self, descriptors: Descriptors, max_workspace: int) -> dict[Candidate, Solution]:
        first_choice = descriptors.heuristic(1, max_workspace)
        if not first_choice:
            return {}
        algorithms = Algorithms(descriptors, max_workspace)
        suggested = descriptors.heuristic(_MAX_SUGGESTIONS, max_workspace) + descriptors.heuristic(_MAX_SUGGESTIONS, 0)
        solutions = {self.solver(DEFAULT).candidate(): first_choice[0]}
        for config, solution in widened(algorithms, list(map(algorithms.config_of, suggested))).items():
            solutions[self.solver(config.solver).candidate(config.params)] = solution
        return solutions

    def solution_of(self, listing: Listing, candidate: Candidate) -> Solution | None:
        """An algorithm is built from its numbers, whether or not it is listed."""
        try:
            config = AlgoConfig.parse(candidate.solver, candidate.params)
        except InputError:
            return super().solution_of(listing, candidate)
        return Algorithms(listing.descriptors, listing.max_workspace).solution(config)

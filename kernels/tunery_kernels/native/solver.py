"""What one of our GPU solvers provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from tunery.problems.problem import Problem
from tunery.providers import Kernel, Solver
from tunery.runtime import Device
from tunery_kernels.gpu.compiling import TYPE_NUMBERS
from tunery_kernels.gpu.runtime import GpuRuntime

PACKAGE = "tunery_kernels.native"


class NativeSolver(ABC):
    """One of our GPU kernels, with the code that chooses its parameters and launches it."""

    solver: Solver
    sources: tuple[str, ...]
    """The .cu files in this package that are joined and compiled."""

    @abstractmethod
    def param_sets(self, problem: Problem, device: Device) -> Sequence[str]:
        """The parameter sets worth trying, the default first. Empty if the solver does not apply."""

    def is_valid(self, problem: Problem, device: Device, params: str) -> bool:
        return params in self.param_sets(problem, device)

    @abstractmethod
    def defines(self, problem: Problem, params: str) -> Mapping[str, int]:
        """The macros with which the sources are compiled."""

    def workspace_bytes(self, problem: Problem, params: str) -> int:
        return 0

    @abstractmethod
    def kernel(self, runtime: GpuRuntime, problem: Problem, params: str, code: bytes) -> Kernel:
        """`code` is what the sources compiled to, with the macros of `defines`."""


def single_type(problem: Problem) -> str | None:
    """The type of all tensors, if they have one that our kernels know."""
    types = {tensor.dtype for tensor in problem.tensors.values()}
    if len(types) != 1:
        return None
    (dtype,) = types
    return dtype if dtype in TYPE_NUMBERS else None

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
    solver: Solver
    sources: tuple[str, ...]

    @abstractmethod
    def param_sets(self, problem: Problem, device: Device) -> Sequence[str]:
        """Those worth trying, the default first; none if the solver does not apply."""

    def is_valid(self, problem: Problem, device: Device, params: str) -> bool:
        return params in self.param_sets(problem, device)

    @abstractmethod
    def defines(self, problem: Problem, params: str) -> Mapping[str, int]: ...

    def workspace_bytes(self, problem: Problem, params: str) -> int:
        return 0

    @abstractmethod
    def kernel(self, runtime: GpuRuntime, problem: Problem, params: str, code: bytes) -> Kernel: ...


def single_type(problem: Problem) -> str | None:
    """The type of all tensors, if they have one that our kernels know."""
    types = {tensor.dtype for tensor in problem.tensors.values()}
    return types.pop() if len(types) == 1 and types <= TYPE_NUMBERS.keys() else None

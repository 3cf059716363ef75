"""The provider that runs a TunableKernel."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tunery.errors import Unavailable
from tunery.ops.base import Arrays, in_doubles
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Kernel, Solver
from tunery.runtime import Launch
from tunery_kernels.custom.declaration import KERNEL_OPTION, TunableKernel, from_options, launch_shape
from tunery_kernels.gpu.compiling import compiled
from tunery_kernels.gpu.provider import CompilingProvider


def _packed(values: Sequence[np.generic]) -> bytes:
    """As the fields of a C struct, each aligned to its own size."""
    packed = b""
    for value in values:
        padding = -len(packed) % value.itemsize
        packed += bytes(padding) + value.tobytes()
    return packed


class CustomProvider(CompilingProvider):
    """Has one solver: the TunableKernel that comes in its options, for one shape or for many."""

    @cached_property
    def _kernels(self) -> Mapping[Problem, TunableKernel]:
        if KERNEL_OPTION not in self.setup.options:
            raise Unavailable("it runs your own kernels, through TunableKernel.tune")
        return from_options(self.setup.options)

    def all_solvers(self) -> Sequence[Solver]:
        kernel = next(iter(self._kernels.values()))
        return [Solver(kernel.name, 1, "Direct", "CUSTOM_ENGINE", dynamic=False, tunable=True)]

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return problem in self._kernels

    def default_params(self, problem: Problem, solver: Solver) -> str:
        return next(self._kernels[problem].param_sets())

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        return list(self._kernels[problem].param_sets())

    def reference(self, problem: Problem, inputs: Arrays) -> Arrays:
        kernel = self._kernels[problem]
        result = kernel.reference(**in_doubles(inputs))
        if isinstance(result, Mapping):
            return in_doubles(result)
        return in_doubles(dict.fromkeys(kernel.outputs, result))

    def compile(self, problem: Problem, candidate: Candidate, arch: str) -> bytes:
        kernel = self._kernels[problem]
        return compiled(kernel.text, vars(kernel.point(candidate.params)), arch)

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        kernel = self._kernels[problem]
        function = self.runtime.function(code, kernel.name)
        shape = launch_shape(kernel, kernel.point(candidate.params))
        uids = problem.nodes[0].uids

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            values: list[np.generic] = []
            for argument in kernel.arguments:
                if isinstance(argument, np.generic):
                    values.append(argument)
                else:
                    values.append(np.uint64(addresses[uids[argument]]))
            return self.runtime.driver.launcher(function, shape.grid, shape.block, _packed(values), shape.shared_bytes)

        return Kernel(bind)

"""The provider that runs a TunableKernel."""

import base64
import pickle
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tunery.errors import Unavailable
from tunery.ops.base import Arrays, in_doubles
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Kernel, Solver
from tunery.runtime import Launch
from tunery_kernels.custom.declaration import TunableKernel
from tunery_kernels.gpu.compiling import compiled
from tunery_kernels.gpu.driver import Extent
from tunery_kernels.gpu.provider import CompilingProvider


def _extent(sizes: Sequence[int]) -> Extent:
    x, y, z = (*map(int, sizes), 1, 1)[:3]
    return x, y, z


class CustomProvider(CompilingProvider):
    @cached_property
    def _kernel(self) -> TunableKernel:
        if "kernel" not in self.setup.options:
            raise Unavailable("it runs your own kernels, through TunableKernel.tune")
        kernel: TunableKernel = pickle.loads(base64.b64decode(self.setup.options["kernel"]))
        return kernel

    def all_solvers(self) -> Sequence[Solver]:
        return [Solver(self._kernel.name, 1, "Direct", "CUSTOM_ENGINE", dynamic=False, tunable=True)]

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return problem == self._kernel.problem

    def default_params(self, problem: Problem, solver: Solver) -> str:
        return next(self._kernel.param_sets())

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        return list(self._kernel.param_sets())

    def reference(self, problem: Problem, inputs: Arrays) -> Arrays:
        result = self._kernel.reference(**in_doubles(inputs))
        outputs = result if isinstance(result, Mapping) else dict.fromkeys(self._kernel.outputs, result)
        return in_doubles(outputs)

    def compile(self, problem: Problem, candidate: Candidate, arch: str) -> bytes:
        return compiled(self._kernel.text, vars(self._kernel.point(candidate.params)), arch)

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        kernel, uids = self._kernel, problem.nodes[0].uids
        function, point = self.runtime.function(code, kernel.name), kernel.point(candidate.params)
        grid, block = _extent(kernel.grid(point)), _extent(kernel.block(point))

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            packed = b""
            for argument in kernel.arguments:
                value = argument if isinstance(argument, np.generic) else np.uint64(addresses[uids[argument]])
                packed += bytes(-len(packed) % value.itemsize) + value.tobytes()
            return self.runtime.driver.launcher(function, grid, block, packed, kernel.shared_bytes(point))

        return Kernel(bind)

"""Running Blocky's kernels."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import product
from pathlib import Path

from tunery import Problem
from tunery.providers import Candidate, Kernel, Provider, Purpose, Solver
from tunery.runtime import HostRuntime, Launch, host_array
from tunery_blocky.shapes import shape_of
from tunery_blocky.table import TABLE_NAME, TABLE_VARIABLE

_BLOCK_SIZES = (16, 128)
_SOLVERS = {
    "by_rows": Solver("by_rows", id=1, algorithm="Rows", engine="blocky"),
    "by_blocks": Solver("by_blocks", id=2, algorithm="Blocks", engine="blocky", tunable=True),
}


class BlockyProvider(Provider):
    """Tunery calls it in a child process, so only its methods import the library."""

    consumers = ("blocky",)

    @cached_property
    def runtime(self) -> HostRuntime:
        return HostRuntime()

    def build(self) -> Mapping[str, str]:
        import blocky

        return {"blocky": blocky.VERSION, "library_path": os.path.realpath(blocky.__file__)}

    def all_solvers(self) -> Sequence[Solver]:
        return list(_SOLVERS.values())

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return shape_of(problem) is not None

    def default_params(self, problem: Problem, solver: Solver) -> str:
        return self.all_params(problem, solver)[0]

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        if not solver.tunable:
            return [""]
        return [f"BLOCK_M={rows};BLOCK_N={columns}" for rows, columns in product(_BLOCK_SIZES, repeat=2)]

    def environment(self, purpose: Purpose, candidate: Candidate | None = None) -> Mapping[str, str]:
        """Blocky gets no table while it is tuned, and the release's under `tunery verify --live`."""
        release = self.setup.options.get("release")
        return {TABLE_VARIABLE: str(Path(release, TABLE_NAME)) if release else ""}

    def default(self, problem: Problem) -> Candidate | None:
        import blocky

        shape = shape_of(problem)
        if shape is None:
            return None
        kernel, params = blocky.choose(shape)
        return _SOLVERS[kernel].candidate(params)

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        import blocky

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            tensors = [*problem.inputs, *problem.outputs]
            # Index 0 takes the only matrix of each batch.
            a, b, out = (host_array(addresses[tensor.uid], tensor)[0] for tensor in tensors)
            return partial(blocky.run, candidate.solver, candidate.params, a, b, out)

        return Kernel(bind)

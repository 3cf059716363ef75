"""The `cudnn` provider: cuDNN's engines, through its frontend."""

import ctypes
from collections import deque
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tunery.errors import Unavailable
from tunery.problems.problem import Problem
from tunery.providers import LOOK_AHEAD, Candidate, CandidateError, Kernel, Provider, Solver, Status
from tunery.runtime import Launch
from tunery_kernels.gpu import vendors
from tunery_kernels.gpu.compiling import cached
from tunery_kernels.gpu.runtime import GpuRuntime

if TYPE_CHECKING:
    from tunery_kernels.cudnn.plans import PlanConfig, Plans

# Engines are numbered anew for each kind of graph. No kind has this many.
_MAX_ENGINES = 128


def _solver(engine: int) -> Solver:
    """cuDNN does not say which algorithm an engine is."""
    return Solver(f"eng{engine}", engine, "ImplicitGEMM", f"CUDNN_ENGINE_{engine}", dynamic=None, tunable=None)


class CudnnProvider(Provider):
    needs_gpu = True
    automatic = 0
    compiles = True

    @cached_property
    def runtime(self) -> GpuRuntime:
        return GpuRuntime(vendors.open_driver("nvidia"))

    @cached_property
    def _cudnn(self) -> Any:
        try:
            import cudnn

            cudnn.backend_version()
        except (ImportError, RuntimeError) as error:
            raise Unavailable(f"cuDNN or nvidia-cudnn-frontend cannot be loaded: {error}") from None
        return cudnn

    @cached_property
    def _handle(self) -> int:
        stream = self.runtime.driver.stream
        handle: int = self._cudnn.create_handle()
        self._cudnn.set_stream(handle, stream)
        return handle

    @cached_property
    def _recent(self) -> deque["Plans"]:
        return deque(maxlen=LOOK_AHEAD + 1)

    def _plans(self, problem: Problem) -> "Plans":
        handle = self._handle
        from tunery_kernels.cudnn.plans import Plans

        if known := [
            plans for plans in self._recent if plans.problem == problem and plans.problem.graph == problem.graph
        ]:
            return known[0]
        self._recent.append(Plans(problem, handle))
        return self._recent[-1]

    def build(self) -> Mapping[str, str]:
        versions = {"cudnn": self._cudnn.backend_version_string(), "frontend": self._cudnn.__version__}
        return versions | {"driver": self.runtime.driver.version}

    def all_solvers(self) -> Sequence[Solver]:
        return list(map(_solver, range(_MAX_ENGINES)))

    def applicable(self, problem: Problem) -> list[Solver]:
        return list(map(_solver, self._plans(problem).engines()))

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return solver in self.applicable(problem)

    def default(self, problem: Problem) -> Candidate | None:
        choice = self._plans(problem).first_choice()
        return choice and _solver(choice[0]).candidate(choice[1])

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        return list(self._plans(problem).of_engine(solver.id))

    def default_params(self, problem: Problem, solver: Solver) -> str:
        return next(iter(self.all_params(problem, solver)), "")

    def workspace_bytes(self, problem: Problem, candidate: Candidate) -> int:
        return self.prepare(problem, candidate, b"").workspace_bytes

    def _find(self, problem: Problem, candidate: Candidate) -> tuple["Plans", int, "PlanConfig"]:
        plans, engine = self._plans(problem), int(candidate.solver.removeprefix("eng"))
        config = plans.find(engine, candidate.params)
        if config is None:
            raise CandidateError(Status.SKIPPED, "this cuDNN has no such plan for the problem")
        return plans, engine, config

    def needs_compiling(self, problem: Problem, candidate: Candidate) -> bool:
        plans, engine, config = self._find(problem, candidate)
        return plans.compiles_at_run_time(engine, config)

    def compile(self, problem: Problem, candidate: Candidate, arch: str) -> bytes:
        """Some engines compile for each plan, which takes a second or so. The plan then travels serialized."""

        def serialized() -> bytes:
            graph = self._find(problem, candidate)[2].built()
            try:
                return bytes(graph.serialize())
            except RuntimeError:  # not every engine can; `prepare` then builds it again
                return b""

        key = problem.graph, candidate, self.build(), self.runtime.device
        return cached(key, serialized) if self.needs_compiling(problem, candidate) else b""

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        (plans, engine, config), handle = self._find(problem, candidate), self._handle
        from tunery_kernels.cudnn.graphs import cudnn_uid

        if code:
            graph, index = self._cudnn.pygraph(handle=handle), 0
            graph.deserialize(handle, list(code))
        else:
            graph, index = config.built(), config.index
        scalars = {t.uid: ctypes.c_float(t.value) for t in problem.inputs if t.value is not None}

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            everything = {**addresses, **{uid: ctypes.addressof(scalar) for uid, scalar in scalars.items()}}
            pack = {cudnn_uid(problem, uid): address for uid, address in everything.items()}
            return lambda: graph.execute_plan_at_index(pack, workspace, index, handle)

        single = any(t.dtype == "fp32" and t.value is None for t in problem.inputs)
        multiplies = any(node.op.startswith(("conv", "matmul", "sdpa")) for node in problem.nodes)
        tf32 = single and multiplies and plans.uses_tensor_cores(engine, config)
        return Kernel(bind, graph.get_workspace_size_plan_at_index(index), "tf32" if tf32 else "")

"""The `cudnn` provider: cuDNN's engines, through its frontend."""

import ctypes
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from tunery.problems.problem import Problem
from tunery.providers import LOOK_AHEAD, Candidate, CandidateError, Kernel, Provider, Setup, Solver, Status
from tunery.runtime import Launch
from tunery_kernels.cudnn.frontend import load_frontend
from tunery_kernels.gpu import vendors
from tunery_kernels.gpu.compiling import cached
from tunery_kernels.gpu.runtime import GpuRuntime

# The modules `graphs` and `plans` import cuDNN's frontend, so they are imported only once it is known to load.
if TYPE_CHECKING:
    from tunery_kernels.cudnn.plans import PlanConfig, Plans

# Engines are numbered anew for each kind of graph. No kind has this many.
_MAX_ENGINES = 128


def _solver(engine: int) -> Solver:
    """cuDNN does not say which algorithm an engine uses, so all are given the same."""
    return Solver(f"eng{engine}", engine, "ImplicitGEMM", f"CUDNN_ENGINE_{engine}", dynamic=None, tunable=None)


def _multiplies_fp32(problem: Problem) -> bool:
    """Whether tensor cores would compute the problem in TF32."""
    has_fp32_input = any(tensor.dtype == "fp32" and tensor.value is None for tensor in problem.inputs)
    multiplies = any(node.op.startswith(("conv", "matmul", "sdpa")) for node in problem.nodes)
    return has_fp32_input and multiplies


class CudnnProvider(Provider):
    """Runs cuDNN's execution plans. A solver is an engine, such as `eng36`, and parameters are its knobs' settings."""

    needs_gpu = True
    automatic = 0
    compiles = True
    compiles_on_device = True
    sweeps = True
    runners_up = 1  # it has dozens of engines, and no file that lists them all
    consumers = ("hipdnn", "miopen")
    log_variables = MappingProxyType({"CUDNN_LOGLEVEL_DBG": "3", "CUDNN_LOGDEST_DBG": "stderr"})

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._recent_plans: deque[Plans] = deque(maxlen=2 * LOOK_AHEAD + 2)
        """Those of the problem that is being measured, and of the problems that are being compiled ahead.

        The latest to be used is last. A problem waits its turn while as many others are begun and ended.
        """

    @cached_property
    def runtime(self) -> GpuRuntime:
        return GpuRuntime(vendors.open_driver("nvidia", self.setup.ordinal))

    @cached_property
    def _cudnn(self) -> Any:
        return load_frontend()

    @cached_property
    def _handle(self) -> int:
        stream = self.runtime.driver.stream
        handle: int = self._cudnn.create_handle()
        self._cudnn.set_stream(handle, stream)
        return handle

    def use_stream(self, stream: int) -> None:
        self._cudnn.set_stream(self._handle, stream)

    def _plans(self, problem: Problem) -> "Plans":
        handle = self._handle  # raises Unavailable where the import below would fail
        from tunery_kernels.cudnn.plans import Plans

        for plans in reversed(self._recent_plans):
            # Equal problems may give their tensors other uids, so the graphs must be equal too.
            if plans.problem is problem or (plans.problem == problem and plans.problem.graph == problem.graph):
                plans.problem = problem  # comparing graphs is slow, and the same object comes many times
                self._recent_plans.remove(plans)
                break
        else:
            plans = Plans(problem, handle)
        self._recent_plans.append(plans)
        return plans

    def build(self) -> Mapping[str, str]:
        return {
            "cudnn": self._cudnn.backend_version_string(),
            "frontend": self._cudnn.__version__,
            "driver": self.runtime.driver.version,
        }

    def all_solvers(self) -> Sequence[Solver]:
        return list(map(_solver, range(_MAX_ENGINES)))

    def applicable(self, problem: Problem) -> list[Solver]:
        return list(map(_solver, self._plans(problem).engines()))

    def applicable_among(self, problem: Problem, names: Collection[str]) -> list[Solver]:
        wanted = {solver.id for solver in self.all_solvers() if solver.name in names}
        return list(map(_solver, self._plans(problem).engines(wanted)))

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return solver in self.applicable_among(problem, [solver.name])

    def default(self, problem: Problem) -> Candidate | None:
        choice = self._plans(problem).first_choice()
        if choice is None:
            return None
        return _solver(choice.engine).candidate(choice.params)

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        return list(self._plans(problem).of_engine(solver.id))

    def default_params(self, problem: Problem, solver: Solver) -> str:
        param_sets = self.all_params(problem, solver)
        return param_sets[0] if param_sets else ""

    def workspace_bytes(self, problem: Problem, candidate: Candidate) -> int:
        return self.prepare(problem, candidate, b"").workspace_bytes

    def _find(self, problem: Problem, candidate: Candidate) -> tuple["Plans", int, "PlanConfig"]:
        """The problem's plans, the number of the candidate's engine, and the candidate's plan."""
        plans = self._plans(problem)
        engine = int(candidate.solver.removeprefix("eng"))
        config = plans.find(engine, candidate.params)
        if config is None:
            raise CandidateError(Status.SKIPPED, "this cuDNN has no such plan for the problem")
        return plans, engine, config

    def needs_compiling(self, problem: Problem, candidate: Candidate) -> bool:
        plans, engine, config = self._find(problem, candidate)
        return plans.compiles_at_run_time(engine, config)

    def compile(self, problem: Problem, candidate: Candidate, arch: str) -> bytes:
        """Some engines compile for each plan, which takes a second or so. This gives such a plan, serialized."""

        def serialized_plan() -> bytes:
            _, _, config = self._find(problem, candidate)
            graph = config.built()
            try:
                return bytes(graph.serialize())
            except RuntimeError:  # not every engine's plans can be serialized, and `prepare` then builds it again
                return b""

        key = (problem.graph, candidate, self.build(), self.runtime.device)
        if not self.needs_compiling(problem, candidate):
            return b""
        return cached(key, serialized_plan)

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        plans, engine, config = self._find(problem, candidate)
        handle = self._handle
        from tunery_kernels.cudnn.graphs import cudnn_uid

        if code:
            graph = self._cudnn.pygraph(handle=handle)
            graph.deserialize(handle, list(code))
            index = 0
        else:
            graph = config.built()
            index = config.index
        # cuDNN reads these from the host's memory at each launch. They live as long as the Kernel, through `bind`.
        scalars = {tensor.uid: ctypes.c_float(tensor.value) for tensor in problem.inputs if tensor.value is not None}

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            variant_pack = {cudnn_uid(problem, uid): address for uid, address in addresses.items()}
            for uid, scalar in scalars.items():
                variant_pack[cudnn_uid(problem, uid)] = ctypes.addressof(scalar)
            return lambda: graph.execute_plan_at_index(variant_pack, workspace, index, handle)

        math = ""
        if _multiplies_fp32(problem) and plans.uses_tensor_cores(engine, config):
            math = "tf32"
        return Kernel(bind, graph.get_workspace_size_plan_at_index(index), math)

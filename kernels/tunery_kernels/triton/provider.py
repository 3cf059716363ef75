"""The provider that tunes captured Triton kernels."""

import importlib.util
import random
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, ClassVar

from tunery.errors import Unavailable
from tunery.formats.triton.calls import Identity
from tunery.hooks.triton_calls import cache_key_parts, text_digest
from tunery.hooks.triton_versions import why_unsupported
from tunery.ops.triton import TRITON
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Kernel, Provider, SearchPlan, Setup, Solver, Status, Trial
from tunery.runtime import Runtime
from tunery_kernels.fingerprint import source_digest
from tunery_kernels.triton.archive import Archive
from tunery_kernels.triton.compiling import compile_config, target_of
from tunery_kernels.triton.launching import BoundCall
from tunery_kernels.triton.spaces import widened
from tunery_kernels.triton.tuning_file import FILE_OPTION, TEXT_OPTION, Extras, extras_by_kernel, text_of_file

if TYPE_CHECKING:
    from tunery_kernels.triton.clocks import Clock

# A vote ends once over half agree, so it launches about half as many.
_MAX_VOTERS = 63
# Fewer than this cannot outvote one that is wrong.
_MIN_VOTERS = 3
# Jobs are prepared ahead, so a process works on several calls in turn.
_OPEN_CALLS = 16


def require_triton() -> None:
    for name in ("triton", "torch"):
        if importlib.util.find_spec(name) is None:
            raise Unavailable(f"{name} is not installed; Tunery's `triton` extra has it")
    import triton

    if reason := why_unsupported(triton.__version__):
        raise Unavailable(reason)


class TritonProvider(Provider):
    """A kernel is a solver, and its configs are the candidates. There is no default, since Triton would tune."""

    needs_gpu = True
    automatic: ClassVar[int | None] = 0
    compiles = True
    brings_data = True
    consumers = (TRITON,)
    runners_up = 3

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._archive = lru_cache(_OPEN_CALLS)(lambda problem: Archive(setup.attachment_path(problem)))
        self._added = lru_cache(_OPEN_CALLS)(self._find_added)

    @classmethod
    def is_for(cls, problem: Problem) -> bool:
        return problem.op == TRITON

    @classmethod
    def options_for_workers(cls, options: Mapping[str, str], problems: Sequence[Problem]) -> Mapping[str, str]:
        if FILE_OPTION not in options:
            return {}
        kernels = sorted({call.kernel for call in map(Identity.of, problems) if call})
        return {TEXT_OPTION: text_of_file(options[FILE_OPTION], kernels)}

    @cached_property
    def runtime(self) -> Runtime:
        from tunery_kernels.gpu.runtime import GpuRuntime
        from tunery_kernels.gpu.vendors import open_driver

        driver = open_driver()
        require_triton()
        return GpuRuntime(driver)

    def build(self) -> Mapping[str, str]:
        parts = cache_key_parts(target_of(self.runtime.device.arch))
        return {**parts, "runtime": source_digest("tunery_kernels.triton")}

    @cached_property
    def _all_extras(self) -> Mapping[str, Extras]:
        return extras_by_kernel(self.setup.options)

    def _extras(self, problem: Problem) -> Extras:
        return self._all_extras.get(self._archive(problem).name, Extras())

    def variant(self) -> str:
        return text_digest(self.setup.options[TEXT_OPTION]) if self._all_extras else ""

    def all_solvers(self) -> Sequence[Solver]:
        return []

    def applicable(self, problem: Problem) -> list[Solver]:
        call = Identity.of(problem)
        if call is None:
            return []
        self._added(problem)  # so that a fault of the archive or the space is the whole problem's
        return [Solver(call.kernel, 1, "Triton", "TRITON", dynamic=False, tunable=True)]

    def is_applicable(self, problem: Problem, solver: Solver) -> bool:
        return solver in self.applicable(problem)

    def default(self, problem: Problem) -> None:
        return None

    def default_params(self, problem: Problem, solver: Solver) -> str:
        return self._archive(problem).listed[0]

    def _find_added(self, problem: Problem) -> list[str]:
        return widened(self._archive(problem), self._extras(problem).space, self.runtime.device.arch)

    def all_params(self, problem: Problem, solver: Solver) -> Sequence[str]:
        return list(dict.fromkeys([*self._archive(problem).listed, *self._added(problem)]))

    def search_plan(self, problem: Problem) -> SearchPlan | None:
        tries = self._extras(problem).tries
        return SearchPlan(len(self._archive(problem).listed), tries) if len(self._added(problem)) > tries else None

    def voters(self, problem: Problem) -> Sequence[Candidate]:
        if self._extras(problem).reference:
            return []
        (solver,) = self.applicable(problem)
        configs = list(dict.fromkeys(self._archive(problem).listed))
        if len(configs) < _MIN_VOTERS:
            configs += self._added(problem)
        # Neighbours in a list are alike, and so are their mistakes. In its order they are compiled, though.
        places = random.Random(0).sample(range(len(configs)), min(len(configs), _MAX_VOTERS))
        return [solver.candidate(configs[place]) for place in sorted(places)]

    def compile(self, problem: Problem, candidate: Candidate, arch: str) -> bytes:
        call = BoundCall.for_compiling(self._archive(problem))
        return compile_config(call, candidate.params, arch, {tensor.dtype for tensor in problem.inputs}).encode()

    def prepare(self, problem: Problem, candidate: Candidate, code: bytes) -> Kernel:
        raise CandidateError(Status.SKIPPED, "a Triton kernel runs only on its captured arguments")

    @cached_property
    def clock(self) -> "Clock":
        import torch

        from tunery_kernels.triton.clocks import GpuClock

        if not torch.cuda.is_available():
            raise CandidateError(Status.ERROR, f"PyTorch {torch.__version__} cannot use this GPU")
        return GpuClock(self.runtime.cache_bytes)

    def trial(self, problem: Problem) -> Trial:
        from tunery_kernels.triton.trial import TritonTrial

        return TritonTrial(self._archive(problem), self._extras(problem), self.clock, seed=int(problem.id, 16))

"""One problem's buffers on the device, on which candidates are checked and timed. Runs in the child."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from tunery.measure.problem_data import ProblemData, tolerance
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Kernel, Provider
from tunery.runtime import POISON, Launch

# Poisoned bytes on both sides of each output and of the workspace, which a kernel must leave alone.
_GUARD_BYTES = 4096
# A kernel that is too short for the clock is launched up to this many times for one sample.
_MAX_REPEATS = 32
# With the check before them, this many catch a kernel that is wrong one time in ten, 19 times out of 20.
_RECHECKS = 28
# A slow kernel gets only the rechecks that start within this time.
_RECHECK_S = 0.25


@dataclass(frozen=True, slots=True)
class Check:
    """What one run of a kernel showed. Its outputs are poisoned first, so that an unwritten element stands out."""

    workspace_bytes: int
    math: str
    """As `Kernel.math`."""
    error: float | None = None
    tolerance: float | None = None
    """None if the output was not checked."""
    fault: str = ""
    """Why the result is wrong; empty if it is not."""


@dataclass
class _Prepared:
    kernel: Kernel
    launch: Launch | None = None
    """None until the kernel is bound to the present workspace."""
    repeats: int | None = None
    """How many launches make one sample. The first sample decides it."""


class _Region(NamedTuple):
    """Device memory that a kernel may write. It has a guard on each side."""

    name: str
    address: int
    nbytes: int


class DeviceBuffers:
    """A problem's inputs, outputs and workspace on the device, which all its candidates use in turn."""

    def __init__(self, provider: Provider, problem: Problem, data: ProblemData, flush_cache: bool = False) -> None:
        self._provider = provider
        self._runtime = provider.runtime
        self._problem = problem
        self._data = data
        self._flush_cache = flush_cache
        self._prepared: dict[Candidate, _Prepared] = {}

        self._workspace = ExitStack()
        self._workspace_address = 0
        self._workspace_bytes: int | None = None
        """None while there is no workspace. Even one of no bytes is allocated, for its guards."""

        self._inputs = [tensor for tensor in problem.inputs if tensor.value is None]  # a constant has no buffer
        with ExitStack() as stack:
            tensors = self._inputs + problem.outputs
            self._addresses = {tensor.uid: self._allocate(stack, tensor.nbytes) for tensor in tensors}
            self._upload_inputs()
            self._comparisons = self._start_comparisons(stack)
            self._allocations = stack.pop_all()

    def _allocate(self, stack: ExitStack, nbytes: int) -> int:
        """The address of poisoned memory between two guards, which is freed when the stack closes."""
        guarded_bytes = nbytes + 2 * _GUARD_BYTES
        address = self._runtime.allocate(guarded_bytes)
        stack.callback(self._runtime.free, address)
        self._runtime.fill(address, guarded_bytes, POISON)
        return address + _GUARD_BYTES

    def _upload_inputs(self) -> None:
        for tensor in self._inputs:
            self._runtime.upload(self._addresses[tensor.uid], self._data.storage(tensor))

    def _start_comparisons(self, stack: ExitStack) -> list[Callable[[], float]]:
        """For each output that has expected values, a function that gives its present error."""
        comparisons = []
        for tensor in self._problem.outputs:
            if scale := self._data.scales.get(tensor.uid):
                address = self._addresses[tensor.uid]
                comparison = self._runtime.comparison(address, tensor, self._data.expected(tensor), scale)
                comparisons.append(stack.enter_context(comparison))
        return comparisons

    def _grow_workspace(self, nbytes: int) -> None:
        """All candidates share one workspace, which only grows. When it moves, they must be bound again."""
        if self._workspace_bytes is not None and nbytes <= self._workspace_bytes:
            return
        self._workspace.close()
        self._workspace_bytes = None  # in case the allocation fails
        for prepared in self._prepared.values():
            prepared.launch = None
        self._workspace_address = self._allocate(self._workspace, nbytes)
        self._workspace_bytes = nbytes

    def _bound_launch(self, prepared: _Prepared) -> Launch:
        self._grow_workspace(prepared.kernel.workspace_bytes)
        if prepared.launch is None:
            prepared.launch = prepared.kernel.bind(self._addresses, self._workspace_address)
        return prepared.launch

    def prepare(self, candidate: Candidate, code: bytes) -> Check:
        """Load a candidate and check it, which also warms it up."""
        self._prepared[candidate] = _Prepared(self._provider.prepare(self._problem, candidate, code))
        return self.check(candidate)

    def check(self, candidate: Candidate) -> Check:
        """Run a prepared candidate once, and look at its outputs and at the guards."""
        prepared = self._prepared[candidate]
        kernel = prepared.kernel
        launch = self._bound_launch(prepared)
        regions = self._writable_regions(kernel)
        for region in regions:
            self._runtime.fill(region.address - _GUARD_BYTES, region.nbytes + 2 * _GUARD_BYTES, POISON)
        launch()
        self._runtime.synchronize()
        if not self._comparisons:
            return Check(kernel.workspace_bytes, kernel.math)
        overrun = ""
        for region in regions:
            if self._is_overrun(region):
                overrun = f"it wrote outside its {region.name}"
        return self._compare_outputs(kernel, overrun)

    def _writable_regions(self, kernel: Kernel) -> list[_Region]:
        outputs = [
            _Region(f"output {tensor.name}".strip(), self._addresses[tensor.uid], tensor.nbytes)
            for tensor in self._problem.outputs
        ]
        return [*outputs, _Region("workspace", self._workspace_address, kernel.workspace_bytes)]

    def _is_overrun(self, region: _Region) -> bool:
        for guard_address in (region.address - _GUARD_BYTES, region.address + region.nbytes):
            guard = self._runtime.download(guard_address, _GUARD_BYTES)
            if guard.min() != POISON:  # which is the largest value of a byte
                return True
        return False

    def _compare_outputs(self, kernel: Kernel, overrun: str = "") -> Check:
        error = max(compare() for compare in self._comparisons)
        allowed = tolerance(self._problem, kernel.math)
        if overrun:
            fault = overrun
        elif error == math.inf:
            fault = "an output element is unwritten or not finite"
        elif error > allowed:
            fault = f"an error of {error:.3g} exceeds the tolerance of {allowed:.3g}"
        else:
            fault = ""
        if fault:  # a wrong kernel may have written anywhere
            self._upload_inputs()
        return Check(kernel.workspace_bytes, kernel.math, error, allowed, fault)

    def recheck(self, candidate: Candidate) -> Check:
        """Many checks in a row, for a kernel that is only sometimes wrong. Gives the first that fails, or the last."""
        check = self.check(candidate)
        stop_at = time.monotonic() + _RECHECK_S
        prepared = self._prepared[candidate]
        launch = self._bound_launch(prepared)
        for _ in range(_RECHECKS):
            if check.fault or check.tolerance is None or time.monotonic() > stop_at:
                break
            for tensor in self._problem.outputs:
                self._runtime.fill(self._addresses[tensor.uid], tensor.nbytes, POISON)
            launch()
            self._runtime.synchronize()
            check = self._compare_outputs(prepared.kernel)
        return check

    def sample(self, candidate: Candidate) -> float:
        """The time of one launch, in milliseconds."""
        prepared = self._prepared[candidate]
        launch = self._bound_launch(prepared)
        if self._flush_cache:
            self._runtime.flush_cache()
            return self._runtime.time_ms(launch, 1)
        if prepared.repeats is None:
            once_ms = self._runtime.time_ms(launch, 1)
            prepared.repeats = self._repeats_for(once_ms)
            if prepared.repeats == 1:
                return once_ms
        return self._runtime.time_ms(launch, prepared.repeats)

    def _repeats_for(self, once_ms: float) -> int:
        """Enough launches to fill the shortest time that the clock measures well.

        It is rounded up to a power of two. With so few counts, candidates can share launch graphs.
        """
        needed = math.ceil(self._runtime.min_sample_ms / max(once_ms, 1e-6))
        repeats = min(_MAX_REPEATS, needed)
        return 1 << (repeats - 1).bit_length()

    def close(self) -> None:
        for prepared in self._prepared.values():
            prepared.kernel.close()
        self._workspace.close()
        self._allocations.close()

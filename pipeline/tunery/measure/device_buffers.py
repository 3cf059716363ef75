"""One problem's buffers on the device, on which candidates are checked and timed. Runs in the child."""

import math
import time
from contextlib import ExitStack
from dataclasses import dataclass

from tunery.measure.problem_data import ProblemData, tolerance
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Kernel, Provider
from tunery.runtime import POISON, Launch

# Poisoned bytes on both sides of each output and of the workspace, which a kernel must leave alone.
_GUARD_BYTES = 4096
_MAX_REPEATS = 32
# That many catch a kernel that is wrong one time in ten, 19 times out of 20.
_RECHECKS, _RECHECK_S = 28, 0.25


@dataclass(frozen=True, slots=True)
class Check:
    """What one run from poisoned outputs showed."""

    workspace_bytes: int
    math: str
    error: float | None = None
    tolerance: float | None = None
    """None if the output was not checked."""
    fault: str = ""
    """Why the result is wrong; empty if it is not."""


@dataclass
class _Prepared:
    kernel: Kernel
    launch: Launch | None = None
    repeats: int = 0


class DeviceBuffers:
    def __init__(self, provider: Provider, problem: Problem, case: ProblemData, flush_cache: bool = False) -> None:
        self._flush_cache = flush_cache
        self._provider, self._runtime, self._problem, self._case = provider, provider.runtime, problem, case
        self._prepared: dict[Candidate, _Prepared] = {}
        self._workspace = ExitStack()
        self._workspace_address, self._workspace_bytes = 0, -1
        with ExitStack() as stack:
            self._inputs = [tensor for tensor in problem.inputs if tensor.value is None]
            self._addresses = {t.uid: self._allocate(stack, t.nbytes) for t in self._inputs + problem.outputs}
            self._upload_inputs()
            self._comparisons = [
                stack.enter_context(self._runtime.comparison(self._addresses[t.uid], t, case.expected(t), scale))
                for t in problem.outputs
                if (scale := case.scales.get(t.uid))
            ]
            self._buffers = stack.pop_all()

    def _allocate(self, stack: ExitStack, nbytes: int) -> int:
        address = self._runtime.allocate(nbytes + 2 * _GUARD_BYTES)
        stack.callback(self._runtime.free, address)
        self._runtime.fill(address, nbytes + 2 * _GUARD_BYTES, POISON)
        return address + _GUARD_BYTES

    def _upload_inputs(self) -> None:
        for tensor in self._inputs:
            self._runtime.upload(self._addresses[tensor.uid], self._case.storage(tensor))

    def _launcher(self, prepared: _Prepared) -> Launch:
        """All candidates share one workspace, which only grows."""
        if prepared.kernel.workspace_bytes > self._workspace_bytes:
            self._workspace.close()
            self._workspace_bytes = -1
            for other in self._prepared.values():
                other.launch = None
            self._workspace_address = self._allocate(self._workspace, prepared.kernel.workspace_bytes)
            self._workspace_bytes = prepared.kernel.workspace_bytes
        if prepared.launch is None:
            prepared.launch = prepared.kernel.bind(self._addresses, self._workspace_address)
        return prepared.launch

    def prepare(self, candidate: Candidate, code: bytes) -> Check:
        """Load a candidate and check it, which also warms it up."""
        self._prepared[candidate] = _Prepared(self._provider.prepare(self._problem, candidate, code))
        return self.check(candidate)

    def check(self, candidate: Candidate) -> Check:
        runtime, kernel = self._runtime, self._prepared[candidate].kernel
        launch = self._launcher(self._prepared[candidate])
        regions = [(f"output {t.name}".strip(), self._addresses[t.uid], t.nbytes) for t in self._problem.outputs]
        regions.append(("workspace", self._workspace_address, kernel.workspace_bytes))
        for _, address, nbytes in regions:
            runtime.fill(address - _GUARD_BYTES, nbytes + 2 * _GUARD_BYTES, POISON)
        launch()
        runtime.synchronize()
        if not self._comparisons:
            return Check(kernel.workspace_bytes, kernel.math)
        overrun = ""
        for name, address, nbytes in regions:
            guards = (runtime.download(at, _GUARD_BYTES) for at in (address - _GUARD_BYTES, address + nbytes))
            if any(guard.min() != POISON for guard in guards):
                overrun = f"it wrote outside its {name}"
        return self._judged(kernel, overrun)

    def _judged(self, kernel: Kernel, fault: str = "") -> Check:
        error, allowed = (max(compare() for compare in self._comparisons), tolerance(self._problem, kernel.math))
        if error == math.inf:
            fault = fault or "an output element is unwritten or not finite"
        elif error > allowed:
            fault = fault or f"an error of {error:.3g} exceeds the tolerance of {allowed:.3g}"
        if fault:  # it may have written anywhere
            self._upload_inputs()
        return Check(kernel.workspace_bytes, kernel.math, error, allowed, fault)

    def recheck(self, candidate: Candidate) -> Check:
        """Many checks in a row, for a kernel that is only sometimes wrong. Gives the first that fails, or the last."""
        check, stop = self.check(candidate), time.monotonic() + _RECHECK_S
        launch = self._launcher(self._prepared[candidate])
        for _ in range(_RECHECKS):
            if check.fault or check.tolerance is None or time.monotonic() > stop:
                break
            for tensor in self._problem.outputs:
                self._runtime.fill(self._addresses[tensor.uid], tensor.nbytes, POISON)
            launch()
            self._runtime.synchronize()
            check = self._judged(self._prepared[candidate].kernel)
        return check

    def sample(self, candidate: Candidate) -> float:
        """The time of one launch, in milliseconds."""
        prepared = self._prepared[candidate]
        launch = self._launcher(prepared)
        if self._flush_cache:
            self._runtime.flush_cache()
            return self._runtime.time_ms(launch, 1)
        if not prepared.repeats:
            once_ms = self._runtime.time_ms(launch, 1)
            wanted = min(_MAX_REPEATS, math.ceil(self._runtime.min_sample_ms / max(once_ms, 1e-6)))
            prepared.repeats = 1 << (wanted - 1).bit_length()  # few counts, so that candidates share launch graphs
            if prepared.repeats == 1:
                return once_ms
        return self._runtime.time_ms(launch, prepared.repeats)

    def close(self) -> None:
        for prepared in self._prepared.values():
            prepared.kernel.close()
        self._workspace.close()
        self._buffers.close()

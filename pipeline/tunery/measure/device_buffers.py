"""One problem's buffers on the device, on which candidates are checked and timed. Runs in the child."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tunery.measure.problem_data import Data, InputSet, buffered_inputs, whole_set
from tunery.measure.rotation import Rotation
from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Kernel, Provider
from tunery.runtime import POISON, Array, Compare, Launch, OneLaunch, Original, Repeated, numpy_type

# Poisoned bytes on both sides of each buffer, which a kernel must leave alone.
_GUARD_BYTES = 4096
# A kernel that is too short for the clock is launched up to this many times for one sample.
_MAX_REPEATS = 32
# A rough sample has this many times fewer launches.
_ROUGHER = 4


@dataclass
class _Loaded:
    kernel: Kernel
    code: bytes
    launch: Launch | None = None
    """None until the kernel is bound to the present workspace."""
    rotating_launch: Launch | None = None
    """The same, for timing it on copies of an input."""
    repeats: int | None = None
    """How many launches make one sample. The first sample decides it."""
    known_ms: float | None = None
    """The time of a launch that had no one-off costs."""


class _Region(NamedTuple):
    """A buffer on the device. It has a guard on each side."""

    name: str
    address: int
    nbytes: int

    @property
    def guards(self) -> tuple[int, int]:
        return self.address - _GUARD_BYTES, self.address + self.nbytes


class Sample(NamedTuple):
    """The time of one launch."""

    time_ms: float
    held_up_ms: float
    """How much of that may have gone to other processes."""


class Unchecked(NamedTuple):
    """A candidate's first launch, whose output was not looked at."""

    launch: OneLaunch
    workspace_bytes: int


def _fewer(repeats: int) -> int:
    """For a rough sample."""
    return math.ceil(repeats / _ROUGHER)


class DeviceBuffers:
    """A problem's inputs, outputs and workspace on the device, which all its candidates use in turn."""

    def __init__(self, provider: Provider, problem: Problem, data: Data, flush_cache: bool = False) -> None:
        self.problem = problem
        self.random_inputs = whole_set("random", problem, data)
        """The first set of inputs, on which candidates are timed."""
        self._provider = provider
        self.runtime = provider.runtime
        self._flush_cache = flush_cache
        self._loaded: dict[Candidate, _Loaded] = {}

        self._workspace = ExitStack()
        self._workspace_address = 0
        self._workspace_bytes: int | None = None
        """None while there is no workspace. Even one of no bytes is allocated, for its guards."""

        # Both are by the data's key and the tensor's uid, and are made when they are first needed.
        self._originals: dict[tuple[object, int], Original] = {}
        self._comparisons: dict[tuple[object, int], Compare] = {}
        self._in_place: dict[int, Original] = {}
        """By uid, what each input was last given."""
        self._is_verified = False
        """No launch since the inputs were last written or found intact."""
        self._inputs_in_use: InputSet | None = None

        self._inputs = buffered_inputs(problem)
        self._allocations = ExitStack()
        try:
            self._addresses = {
                tensor.uid: self._allocate(self._allocations, tensor.nbytes)
                for tensor in self._inputs + problem.outputs
            }
            self.put(self.random_inputs)
        except BaseException:
            self._allocations.close()
            raise

    def _allocate(self, stack: ExitStack, nbytes: int) -> int:
        """The address of poisoned memory between two guards, which is freed when the stack closes."""
        guarded_bytes = nbytes + 2 * _GUARD_BYTES
        address = self.runtime.allocate(guarded_bytes)
        stack.callback(self.runtime.free, address)
        self.runtime.fill(address, guarded_bytes, POISON)
        return address + _GUARD_BYTES

    def _region(self, kind: str, tensor: Tensor) -> _Region:
        return _Region(f"{kind} {tensor.name}".strip(), self._addresses[tensor.uid], tensor.nbytes)

    def _workspace_region(self, candidate: Candidate) -> _Region:
        return _Region("workspace", self._workspace_address, self.kernel(candidate).workspace_bytes)

    def _poison_guards(self, region: _Region) -> None:
        for guard in region.guards:
            self.runtime.fill(guard, _GUARD_BYTES, POISON)

    def _has_whole_guards(self, region: _Region) -> bool:
        # POISON is the largest value of a byte.
        return all(self.runtime.download(guard, _GUARD_BYTES).min() == POISON for guard in region.guards)

    def _original(self, tensor: Tensor, data: Data) -> Original:
        key = (data.key, tensor.uid)
        if key not in self._originals:
            keeping = data.keeping(self.runtime, self._addresses[tensor.uid], tensor)
            self._originals[key] = self._allocations.enter_context(keeping)
        return self._originals[key]

    def put(self, inputs: InputSet) -> None:
        """Give the inputs these values. That also undoes whatever an earlier kernel did to them."""
        for tensor in self._inputs:
            original = self._original(tensor, inputs.inputs[tensor.uid])
            if not self._is_verified:
                self._poison_guards(self._region("input", tensor))
            if not self._is_verified or self._in_place.get(tensor.uid) is not original:
                original.restore()
                self._in_place[tensor.uid] = original
        self._is_verified = True
        self._inputs_in_use = inputs

    def overwrite(self, tensor: Tensor, storage: Array) -> None:
        """Give one input other values, until the next `put`."""
        self.runtime.upload(self._addresses[tensor.uid], storage.view(np.uint8))
        self._is_verified = False
        self._inputs_in_use = None

    def touched_input(self) -> str | None:
        """Where a kernel has written among the inputs since the last `put`, such as `to its input x`."""
        inputs_in_use = self._inputs_in_use
        self._inputs_in_use = None  # until they are found intact
        for tensor in self._inputs:
            region = self._region("input", tensor)
            if not self._in_place[tensor.uid].is_intact():
                return f"to its {region.name}"
            if not self._has_whole_guards(region):
                return f"just outside its {region.name}"
        self._is_verified = True
        self._inputs_in_use = inputs_in_use
        return None

    def overrun(self, candidate: Candidate) -> str | None:
        """The name of an output or the workspace, if a launch since the last `run` has written just outside it."""
        regions = [self._region("output", tensor) for tensor in self.problem.outputs]
        for region in [*regions, self._workspace_region(candidate)]:
            if not self._has_whole_guards(region):
                return region.name
        return None

    def error(self, output: Tensor, inputs: InputSet, scale: float | None = None) -> float:
        """`largest_error` of what an output holds now. `scale` replaces that of the set."""
        data = inputs.outputs
        key = (data.key, output.uid)
        if key not in self._comparisons:
            expecting = data.expecting(self.runtime, self._addresses[output.uid], output)
            self._comparisons[key] = self._allocations.enter_context(expecting)
        factor = inputs.factors.get(output.uid, 1.0)
        return self._comparisons[key](scale or factor * data.scales[output.uid], factor)

    def read(self, output: Tensor, window: slice) -> Array:
        """A run of an output's storage, in single precision."""
        dtype = np.dtype(numpy_type(output.dtype))
        address = self._addresses[output.uid] + window.start * dtype.itemsize
        nbytes = (window.stop - window.start) * dtype.itemsize
        values: Array = self.runtime.download(address, nbytes).view(dtype)
        return values.astype(np.float32)

    def stored(self, tensor: Tensor) -> Array:
        """A copy of what a tensor's storage holds now."""
        storage = self.runtime.download(self._addresses[tensor.uid], tensor.nbytes)
        return np.array(storage.view(numpy_type(tensor.dtype)))

    def load(self, candidate: Candidate, code: bytes) -> None:
        """A kernel that the candidate had is replaced."""
        old = self._loaded.get(candidate)
        self._loaded[candidate] = _Loaded(self._provider.prepare(self.problem, candidate, code), code)
        if old is not None:
            old.kernel.close()

    def load_again(self, candidate: Candidate) -> None:
        """Replace the candidate's kernel by a new one, which has never been launched."""
        self.load(candidate, self._loaded[candidate].code)

    def has_loaded(self, candidate: Candidate) -> bool:
        return candidate in self._loaded

    def kernel(self, candidate: Candidate) -> Kernel:
        return self._loaded[candidate].kernel

    def _grow_workspace(self, nbytes: int) -> None:
        """All candidates share one workspace, which only grows. When it moves, they must be bound again."""
        if self._workspace_bytes is not None and nbytes <= self._workspace_bytes:
            return
        self._workspace.close()
        self._workspace_bytes = None  # in case the allocation fails
        for loaded in self._loaded.values():
            loaded.launch = loaded.rotating_launch = None
        self._workspace_address = self._allocate(self._workspace, nbytes)
        self._workspace_bytes = nbytes

    def _launch_of(self, candidate: Candidate) -> Launch:
        """The caller is about to launch it, so the inputs can no longer be trusted."""
        loaded = self._loaded[candidate]
        self._is_verified = False
        self._grow_workspace(loaded.kernel.workspace_bytes)
        if loaded.launch is None:
            loaded.launch = loaded.kernel.bind(self._addresses, self._workspace_address)
        return loaded.launch

    @cached_property
    def _rotation(self) -> Rotation | None:
        """It is made at the first sample, when the random inputs are in place."""
        tensor = self._provider.rotated(self.problem) if self._provider.rotates else None
        if tensor is None:
            return None
        return self._allocations.enter_context(closing(Rotation(self.runtime, tensor, self._addresses[tensor.uid])))

    def _launch_to_time(self, candidate: Candidate) -> Launch:
        if self._inputs_in_use is not self.random_inputs:
            self.put(self.random_inputs)
        launch = self._launch_of(candidate)
        if self._rotation is None:
            return launch
        loaded = self._loaded[candidate]
        if loaded.rotating_launch is None:
            loaded.rotating_launch = self._rotation.launch_of(loaded.kernel, self._addresses, self._workspace_address)
        return loaded.rotating_launch

    def run(self, candidate: Candidate, *, poison_outputs: bool = True, workspace_byte: int | None = POISON) -> None:
        """Launch a candidate between fresh guards. With no `workspace_byte`, the workspace is left as it is."""
        launch = self._readied(candidate, poison_outputs, workspace_byte)
        launch()
        self.runtime.synchronize()

    def run_timed(self, candidate: Candidate) -> OneLaunch:
        """`run`, and the time that it took."""
        launch = self._readied(candidate, poison_outputs=True, workspace_byte=POISON)
        self.runtime.synchronize()
        return self._time_once(candidate, launch)

    def time_unchecked(self, candidate: Candidate) -> Unchecked:
        timed = self._time_once(candidate, self._launch_to_time(candidate))
        return Unchecked(timed, self.kernel(candidate).workspace_bytes)

    def _time_once(self, candidate: Candidate, launch: Launch) -> OneLaunch:
        timed = self.runtime.time_once(launch)
        self._loaded[candidate].known_ms = None if timed.host_ms else timed.time_ms
        return timed

    def _readied(self, candidate: Candidate, poison_outputs: bool, workspace_byte: int | None) -> Launch:
        launch = self._launch_of(candidate)
        if poison_outputs:
            for tensor in self.problem.outputs:
                self.runtime.fill(self._addresses[tensor.uid] - _GUARD_BYTES, tensor.nbytes + 2 * _GUARD_BYTES, POISON)
        workspace = self._workspace_region(candidate)
        self._poison_guards(workspace)
        if workspace_byte is not None and workspace.nbytes:
            self.runtime.fill(workspace.address, workspace.nbytes, workspace_byte)
        return launch

    def run_again(self, candidate: Candidate) -> None:
        """Launch it after poisoning only the outputs, so that the guards keep what any launch does to them.

        It does not wait. Reading an output does.
        """
        launch = self._launch_of(candidate)
        for tensor in self.problem.outputs:
            self.runtime.fill(self._addresses[tensor.uid], tensor.nbytes, POISON)
        launch()

    def sample(self, candidate: Candidate, rough: bool = False) -> float:
        """The time of one launch, in milliseconds. It is taken on the random inputs, since values affect the clock.

        A `rough` sample of a short kernel is quicker to take, and may be a few percent too long.
        """
        loaded = self._loaded[candidate]
        launch = self._launch_to_time(candidate)
        if self._flush_cache:
            self.runtime.flush_cache()
            return self.runtime.time_ms(launch, 1)
        if rough and loaded.known_ms is not None:
            return self.runtime.time_ms(launch, _fewer(self._repeats_for(loaded.known_ms)))
        if loaded.repeats is None:
            once_ms = self.runtime.time_ms(launch, 1)
            loaded.repeats = self._repeats_for(once_ms)
            if loaded.repeats <= (_ROUGHER if rough else 1):
                return once_ms
        return self.runtime.time_ms(launch, _fewer(loaded.repeats) if rough else loaded.repeats)

    def samples(self, candidates: Sequence[Candidate], rough: bool) -> list[float]:
        """A `sample` of each. Until the time of a candidate's launch is known, its sample has only one."""
        if self._flush_cache:
            return [self.sample(candidate) for candidate in candidates]
        self._grow_workspace(max(self.kernel(candidate).workspace_bytes for candidate in candidates))
        times_ms = self.runtime.times_ms([self._repeated(candidate, rough) for candidate in candidates])
        for candidate, time_ms in zip(candidates, times_ms, strict=True):
            self._loaded[candidate].known_ms = time_ms
        return times_ms

    def _repeated(self, candidate: Candidate, rough: bool) -> Repeated:
        loaded = self._loaded[candidate]
        launch = self._launch_to_time(candidate)
        if loaded.known_ms is None:
            return Repeated(launch, 1, expected_ms=0.0)
        repeats = self._repeats_for(loaded.known_ms)
        return Repeated(launch, _fewer(repeats) if rough else repeats, loaded.known_ms)

    def _repeats_for(self, once_ms: float) -> int:
        """Enough launches to fill the shortest time that the clock measures well."""
        return min(_MAX_REPEATS, math.ceil(self.runtime.min_sample_ms / max(once_ms, 1e-6)))

    def close(self) -> None:
        for loaded in self._loaded.values():
            loaded.kernel.close()
        self._workspace.close()
        self._allocations.close()

"""A GPU as measurement sees it, on either vendor's driver."""

import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from tunery.problems.graph import Tensor
from tunery.providers import CandidateError
from tunery.runtime import Array, Conditions, Launch, Probe, Runtime
from tunery_kernels.gpu.compiling import TYPE_NUMBERS, compiled, read_source
from tunery_kernels.gpu.driver import Driver, KernelLaunch
from tunery_kernels.gpu.launches import InTurn, KernelGraph
from tunery_kernels.gpu.probe import run_probe
from tunery_kernels.rounding import ceil_div

# The hold kernel keeps the stream busy while the host queues the launches that are to be timed.
_MIN_HOLD_S = 5e-5
_MAX_HOLD_S = 0.02
_HOLD_MARGIN = 1.5  # times as long as the queueing is expected to take
_HOLD_TRIES = 3
# No GPU reads its clock and goes round a loop faster than this. It bounds the hold kernel's loop.
_MIN_ROUND_S = 2e-9
# A hold that ended too early does no harm if queueing took less than this share of the measured time.
_NEGLIGIBLE_QUEUEING = 0.002

_COMPARE_THREADS = 256
_COMPARE_BLOCKS_PER_COMPUTE_UNIT = 8
# The compare kernel's buffer holds its result, and from this offset on the expected values.
_EXPECTED_OFFSET = 16
_COMPARE_RESULT = struct.Struct("fI")  # the largest error, and how many blocks finished


def measuring_code(arch: str) -> bytes:
    """measure.cu, compiled through the cache."""
    return compiled(read_source("tunery_kernels.gpu", "measure.cu"), {}, arch)


class GpuRuntime(Runtime):
    """A GPU's memory and clock. It times launches without the host's overhead, and checks outputs on the device.

    With `graphs`, repeated launches are timed as one replayed graph. That is for providers that launch their own
    kernels, since a library's calls cannot be made into nodes.
    """

    min_sample_ms = 0.2

    def __init__(self, driver: Driver, graphs: bool = False) -> None:
        self.driver = driver
        self.device = driver.device
        self.device_count = driver.device_count
        self._modules: dict[bytes, Any] = {}
        self._start_event = driver.new_event()
        self._stop_event = driver.new_event()
        self._queueing_s = 2e-5
        """The host's time to queue one launch, as last seen."""
        self._graphs_by_length: dict[int, KernelGraph] = {}
        self._replays_graphs = False
        if graphs:
            self._replays_graphs = self._graph_updates_work()
        self.timing = "graph-replay" if self._replays_graphs else "device-events"

    def _graph_updates_work(self) -> bool:
        """HIP does not promise to take a module's function in a node, and a stale node would time the wrong kernel."""
        counter = self.allocate(4)
        try:
            adds_1 = self._mark_launch(counter, blocks=1, value=1)
            adds_30 = self._mark_launch(counter, blocks=3, value=10)
            graph = KernelGraph(self.driver, [adds_1, adds_1])
            graph.update([adds_1, adds_30])
            self.fill(counter, 4, 0)
            graph()
            total = self.download(counter, 4).view(np.uint32)[0]
            if total != 31:
                return False
            return self.driver.node_grid(graph.nodes[1]) == adds_30.grid
        except (CandidateError, RuntimeError):  # the bindings raise RuntimeError for a function that the library lacks
            return False
        finally:
            self.free(counter)

    def _mark_launch(self, counter: int, *, blocks: int, value: int) -> KernelLaunch:
        """A launch in which each block adds `value` to the number at the address `counter`."""
        packed = struct.pack("Pq", counter, value)
        return self.driver.launcher(self._measuring_kernels["mark"], (blocks, 1, 1), (1, 1, 1), packed)

    def function(self, code: bytes, name: str) -> Any:
        """The kernel of that name in compiled code, which is loaded on first use and stays loaded."""
        if code not in self._modules:
            self._modules[code] = self.driver.load_module(code)
        return self.driver.function(self._modules[code], name)

    @cached_property
    def _measuring_kernels(self) -> dict[str, Any]:
        code = measuring_code(self.device.arch)
        return {name: self.function(code, name) for name in ("hold", "mark", "compare")}

    def allocate(self, nbytes: int) -> int:
        return self.driver.allocate(nbytes)

    def free(self, address: int) -> None:
        self.driver.free(address)

    def upload(self, address: int, data: Array) -> None:
        self.driver.upload(address, data)

    def download(self, address: int, nbytes: int) -> Array:
        data = np.empty(nbytes, dtype=np.uint8)
        self.driver.download(address, data)
        return data

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        self.driver.fill(address, nbytes, byte)

    def synchronize(self) -> None:
        self.driver.synchronize()

    @cached_property
    def _cache_filler(self) -> int:
        return self.allocate(2 * self.driver.cache_bytes)

    def flush_cache(self) -> None:
        self.fill(self._cache_filler, 2 * self.driver.cache_bytes, 0)

    def conditions(self) -> Conditions:
        return self.driver.conditions()

    def probe(self) -> Probe | None:
        return None if self.device.synthetic else run_probe(self)

    def time_ms(self, launch: Launch, repeats: int) -> float:
        if self._replays_graphs and repeats != 1:
            if isinstance(launch, InTurn):
                return self._time_graph(list(launch) * repeats) / repeats
            if isinstance(launch, KernelLaunch):
                return self._time_graph([launch] * repeats) / repeats
        return self._time_held(launch, repeats)

    def _time_graph(self, launches: list[KernelLaunch]) -> float:
        """The time of all the launches together, in milliseconds."""
        if len(launches) not in self._graphs_by_length:
            self._graphs_by_length[len(launches)] = KernelGraph(self.driver, launches)
        graph = self._graphs_by_length[len(launches)]
        graph.update(launches)
        graph()  # not timed: the first launch after an update also carries the update to the device
        return self._time_held(graph, 1)

    def _time_held(self, launch: Launch, repeats: int) -> float:
        """The device is held until all launches are queued, so the events see none of the host's overhead."""
        driver = self.driver
        for _ in range(_HOLD_TRIES):
            hold_s = min(_MAX_HOLD_S, _MIN_HOLD_S + _HOLD_MARGIN * repeats * self._queueing_s)
            self._hold(hold_s)
            began = time.perf_counter()
            driver.record(self._start_event)
            for _ in range(repeats):
                launch()
            driver.record(self._stop_event)
            is_still_held = not driver.has_happened(self._start_event)
            queueing_s = time.perf_counter() - began
            self._queueing_s = queueing_s / repeats
            elapsed_ms = driver.elapsed_ms(self._start_event, self._stop_event)
            if is_still_held or 1e3 * queueing_s < _NEGLIGIBLE_QUEUEING * elapsed_ms:
                break
        return elapsed_ms / repeats

    def _hold(self, hold_s: float) -> None:
        """Queue a kernel that does nothing for that long."""
        ticks = int(hold_s * self.driver.hold_clock_hz)
        max_rounds = int(hold_s / _MIN_ROUND_S)
        packed = struct.pack("2q", ticks, max_rounds)
        launch = self.driver.launcher(self._measuring_kernels["hold"], (1, 1, 1), (1, 1, 1), packed)
        launch()

    @contextmanager
    def comparison(self, address: int, tensor: Tensor, expected: Array, scale: float) -> Iterator[Callable[[], float]]:
        """Compares on the device, so that eight bytes come back for each candidate, and not its whole output."""
        if tensor.dtype not in TYPE_NUMBERS:
            with super().comparison(address, tensor, expected, scale) as compare_on_host:
                yield compare_on_host
            return
        max_blocks = _COMPARE_BLOCKS_PER_COMPUTE_UNIT * self.device.compute_units
        blocks = min(max_blocks, ceil_div(len(expected), _COMPARE_THREADS))
        result_address = self.allocate(_EXPECTED_OFFSET + expected.nbytes)
        expected_address = result_address + _EXPECTED_OFFSET
        try:
            self.upload(expected_address, expected)
            type_number = TYPE_NUMBERS[tensor.dtype]
            # `struct Compare` of measure.cu
            packed = struct.pack("3Pqfi", address, expected_address, result_address, len(expected), scale, type_number)
            kernel = self._measuring_kernels["compare"]
            launch = self.driver.launcher(kernel, (blocks, 1, 1), (_COMPARE_THREADS, 1, 1), packed)
            with super().comparison(address, tensor, expected, scale) as compare_on_host:

                def compare() -> float:
                    self.fill(result_address, _COMPARE_RESULT.size, 0)
                    launch()
                    result = self.download(result_address, _COMPARE_RESULT.size)
                    error, finished_blocks = _COMPARE_RESULT.unpack(result.tobytes())
                    if finished_blocks != blocks:
                        # A device that skips kernels has also skipped this one, and would seem to find no error.
                        return compare_on_host()
                    return float(error)

                yield compare
        finally:
            self.free(result_address)

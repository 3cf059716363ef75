"""A GPU as measurement sees it, on either vendor's driver."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tunery.problems.graph import Tensor
from tunery.providers import CandidateError
from tunery.runtime import Array, Compare, Conditions, Launch, OneLaunch, Original, Probe, Repeated, Runtime
from tunery_kernels.gpu.compiling import TYPE_NUMBERS
from tunery_kernels.gpu.driver import Driver, KernelLaunch
from tunery_kernels.gpu.generating import GpuGenerator
from tunery_kernels.gpu.launches import InTurn, KernelGraph
from tunery_kernels.gpu.own_kernels import OwnKernels
from tunery_kernels.gpu.own_kernels import measuring_code as measuring_code
from tunery_kernels.gpu.probe import run_probe
from tunery_kernels.gpu.stopwatch import MIN_ROUND_S, Stopwatch

# Processes that share an NVIDIA GPU take turns of about 2 ms, so this is long enough to see one.
_WATCH_S = 0.005
_WATCH_GAP_S = 5e-5


class GpuRuntime(Runtime):
    """A GPU's memory and clock. It times launches without the host's overhead, and checks outputs on the device.

    With `graphs`, repeated launches are timed as one replayed graph. That is for providers that launch their own
    kernels, since a library's calls cannot be made into nodes.
    """

    min_sample_ms = 0.2
    usual_repeating_s = 0.01
    max_repeating_s = 0.1

    def __init__(self, driver: Driver, graphs: bool = False) -> None:
        self.driver = driver
        self.device = driver.device
        self.device_count = driver.device_count
        self.card = driver.bus_id.lower() or None
        self.cache_bytes = driver.cache_bytes
        self._modules: dict[bytes, Any] = {}
        self._own_kernels = OwnKernels(driver)
        self._stopwatch = Stopwatch(self._own_kernels)
        # A stand-in for a device may run no kernels, or run them far slower than the host makes the data.
        if not self.device.synthetic:
            self.generator = GpuGenerator(self._own_kernels)
            self._own_kernels.start_compiling()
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
        return self.driver.launcher(self._own_kernels.function("mark"), (blocks, 1, 1), (1, 1, 1), packed)

    def function(self, code: bytes, name: str) -> Any:
        """The kernel of that name in compiled code, which is loaded on first use and stays loaded."""
        if code not in self._modules:
            self._modules[code] = self.driver.load_module(code)
        return self.driver.function(self._modules[code], name)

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

    def copy(self, to: int, source: int, nbytes: int) -> None:
        self.driver.copy(to, source, nbytes)

    def synchronize(self) -> None:
        self.driver.synchronize()

    @cached_property
    def _cache_filler(self) -> int:
        return self.allocate(2 * self.driver.cache_bytes)

    def flush_cache(self) -> None:
        self.fill(self._cache_filler, 2 * self.driver.cache_bytes, 0)

    def conditions(self) -> Conditions:
        if self.device.synthetic:
            return self.driver.conditions()
        contention = self._contention()
        return replace(self.driver.conditions(), contention=contention)

    def _contention(self) -> float:
        """The share of a short while in which the GPU set our kernel aside for another process's."""
        clock_hz = self.driver.hold_clock_hz
        ticks = int(_WATCH_S * clock_hz)
        result = self.allocate(8)
        try:
            self.fill(result, 8, 0)
            # `struct Watch` of measure.cu
            packed = struct.pack("P3q", result, ticks, int(_WATCH_S / MIN_ROUND_S), int(_WATCH_GAP_S * clock_hz))
            launch = self.driver.launcher(self._own_kernels.function("watch"), (1, 1, 1), (1, 1, 1), packed)
            launch()
            lost_ticks = int(self.download(result, 8).view(np.int64)[0])
        finally:
            self.free(result)
        return min(1.0, lost_ticks / max(1, ticks))

    def probe(self) -> Probe | None:
        return None if self.device.synthetic else run_probe(self)

    def time_ms(self, launch: Launch, repeats: int) -> float:
        if self._replays_graphs and repeats != 1 and isinstance(launch, InTurn | KernelLaunch):
            rounded = 1 << (repeats - 1).bit_length()  # with only powers of two, candidates can share graphs
            launches = list(launch) if isinstance(launch, InTurn) else [launch]
            return self._time_graph(launches * rounded) / rounded
        return self._stopwatch.time_ms(launch, repeats)

    def times_ms(self, samples: Sequence[Repeated]) -> list[float]:
        if self._replays_graphs:
            return super().times_ms(samples)
        return self._stopwatch.times_ms(samples)

    def _time_graph(self, launches: list[KernelLaunch]) -> float:
        """The time of all the launches together, in milliseconds."""
        if len(launches) not in self._graphs_by_length:
            self._graphs_by_length[len(launches)] = KernelGraph(self.driver, launches)
        graph = self._graphs_by_length[len(launches)]
        graph.update(launches)
        graph()  # not timed: the first launch after an update also carries the update to the device
        return self._stopwatch.time_ms(graph, 1)

    def time_once(self, launch: Launch) -> OneLaunch:
        return self._stopwatch.time_once(launch)

    def _device_copy(self, stack: ExitStack, data: Array) -> int | None:
        """The address of a copy that lasts as long as the stack. None if there is no room: the host must compare."""
        try:
            address = self.allocate(data.nbytes)
        except MemoryError:
            return None
        stack.callback(self.free, address)
        self.upload(address, data)
        return address

    @contextmanager
    def expecting(self, address: int, tensor: Tensor, expected: Array) -> Iterator[Compare]:
        with ExitStack() as stack:
            compare_on_host = stack.enter_context(super().expecting(address, tensor, expected))
            copy = self._device_copy(stack, expected) if tensor.dtype in TYPE_NUMBERS else None

            def compare(scale: float, factor: float) -> float:
                error = None if copy is None else self._own_kernels.largest_error(address, tensor, copy, scale, factor)
                return compare_on_host(scale, factor) if error is None else error

            yield compare

    @contextmanager
    def keeping(self, address: int, data: Array) -> Iterator[Original]:
        with ExitStack() as stack:
            on_host = stack.enter_context(super().keeping(address, data))
            copy = self._device_copy(stack, data)
            if copy is None:
                yield on_host
                return

            def is_intact() -> bool:
                is_equal = self._own_kernels.are_equal(address, copy, data.nbytes)
                return on_host.is_intact() if is_equal is None else is_equal

            yield Original(partial(self.driver.copy, address, copy, data.nbytes), is_intact)

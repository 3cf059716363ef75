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
from tunery_kernels.gpu.driver import Driver
from tunery_kernels.gpu.launches import InTurn, KernelGraph, KernelLaunch
from tunery_kernels.gpu.probe import run_probe

# No GPU reads its clock and goes round a loop faster than this.
_MIN_ROUND_S = 2e-9
_MIN_HOLD_S, _MAX_HOLD_S = 5e-5, 0.02
_HOLD_TRIES = 3
_COMPARE_THREADS = 256


def measuring_code(arch: str) -> bytes:
    return compiled(read_source("tunery_kernels.gpu", "measure.cu"), {}, arch)


class GpuRuntime(Runtime):
    min_sample_ms = 0.2

    def __init__(self, driver: Driver, graphs: bool = False) -> None:
        """`graphs` is for providers that launch their own kernels. A library's calls cannot be made into nodes."""
        self.driver, self.device, self.device_count = driver, driver.device, driver.device_count
        self._modules: dict[bytes, Any] = {}
        self._events = driver.new_event(), driver.new_event()
        self._queueing_s = 2e-5
        """The host's time to queue one launch, as last seen."""
        self._graphs: dict[int, KernelGraph] | None = {} if graphs and self._graph_updates_work() else None
        self.timing = "device-events" if self._graphs is None else "graph-replay"

    def _graph_updates_work(self) -> bool:
        """HIP does not promise to take a module's function in a node, and a stale node would time the wrong kernel."""
        driver, total = self.driver, self.allocate(4)
        try:
            first, second = (
                driver.launcher(self._own_kernels["mark"], (blocks, 1, 1), (1, 1, 1), struct.pack("Pq", total, value))
                for blocks, value in ((1, 1), (3, 10))
            )
            graph = KernelGraph(driver, [first, first])
            graph.update([first, second])
            self.fill(total, 4, 0)
            graph()
            return bool(self.download(total, 4).view(np.uint32)[0] == 31) and driver.node_grid(graph.nodes[1]) == (
                3,
                1,
                1,
            )
        except (CandidateError, RuntimeError):  # the second is a function that the runtime lacks
            return False
        finally:
            self.free(total)

    def function(self, code: bytes, name: str) -> Any:
        if code not in self._modules:
            self._modules[code] = self.driver.load_module(code)
        return self.driver.function(self._modules[code], name)

    @cached_property
    def _own_kernels(self) -> dict[str, Any]:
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
        if self._graphs is None or repeats == 1 or not isinstance(launch, KernelLaunch | InTurn):
            return self._time_held(launch, repeats)
        launches = [*launch] * repeats if isinstance(launch, InTurn) else [launch] * repeats
        if len(launches) not in self._graphs:
            self._graphs[len(launches)] = KernelGraph(self.driver, launches)
        graph = self._graphs[len(launches)]
        graph.update(launches)
        graph()  # the first launch after an update also carries the update to the device
        return self._time_held(graph, 1) / repeats

    def _time_held(self, launch: Launch, repeats: int) -> float:
        """The device is held until all launches are queued, so the events see none of the host's overhead."""
        driver, (start, stop) = self.driver, self._events
        for _ in range(_HOLD_TRIES):
            hold_s = min(_MAX_HOLD_S, _MIN_HOLD_S + 1.5 * repeats * self._queueing_s)
            limits = struct.pack("2q", int(hold_s * driver.hold_clock_hz), int(hold_s / _MIN_ROUND_S))
            driver.launcher(self._own_kernels["hold"], (1, 1, 1), (1, 1, 1), limits)()
            began = time.perf_counter()
            driver.record(start)
            for _ in range(repeats):
                launch()
            driver.record(stop)
            held, queueing_s = not driver.has_happened(start), time.perf_counter() - began
            self._queueing_s = queueing_s / repeats
            elapsed_ms = driver.elapsed_ms(start, stop)
            if held or 1e3 * queueing_s < 0.002 * elapsed_ms:
                break
        return elapsed_ms / repeats

    @contextmanager
    def comparison(self, address: int, tensor: Tensor, expected: Array, scale: float) -> Iterator[Callable[[], float]]:
        """On the device, so that eight bytes come back for each candidate, and not its output."""
        if tensor.dtype not in TYPE_NUMBERS:
            with super().comparison(address, tensor, expected, scale) as on_host:
                yield on_host
            return
        blocks = min(8 * self.device.compute_units, -(-len(expected) // _COMPARE_THREADS))
        result = self.allocate(16 + expected.nbytes)
        try:
            self.upload(result + 16, expected)
            packed = struct.pack(
                "3Pqfi", address, result + 16, result, len(expected), scale, TYPE_NUMBERS[tensor.dtype]
            )
            launch = self.driver.launcher(
                self._own_kernels["compare"], (blocks, 1, 1), (_COMPARE_THREADS, 1, 1), packed
            )
            with super().comparison(address, tensor, expected, scale) as on_host:

                def compare() -> float:
                    self.fill(result, 8, 0)
                    launch()
                    error, finished = struct.unpack("fI", self.download(result, 8).tobytes())
                    # A device that skips kernels would also skip this one, and report no error.
                    return float(error) if finished == blocks else on_host()

                yield compare
        finally:
            self.free(result)

"""The host's CPU as a device."""

import ctypes
import math
import platform
import re
import time
from functools import cached_property
from pathlib import Path

import numpy as np
import psutil

from tunery.runtime.arrays import (
    Array,
    host_bytes,
)
from tunery.runtime.device import WRONG_PROBE, Device, Probe
from tunery.runtime.interface import Launch, Runtime
from tunery.support.names import slug

_HOST_CACHE_BYTES = 128 << 20
_PROBE_ELEMENTS, _PROBE_LAUNCHES = 1 << 16, 20
# A core is slowed this much by nothing worse than a busy sibling and a lower clock.
_HOST_SLOWDOWN = 4.0


class HostRuntime(Runtime):
    timing = "host-clock"
    min_sample_ms = 1.0

    def __init__(self) -> None:
        found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        product, cores = found[1] if found else platform.machine(), len(psutil.Process().cpu_affinity())
        self.device = Device(f"cpu-{slug(product)}-{cores}", product, "cpu", platform.machine(), cores, f"cpu_{cores}")
        self._blocks: dict[int, Array] = {}

    def allocate(self, nbytes: int) -> int:
        if nbytes > psutil.virtual_memory().available:  # Linux would promise it, and kill something later
            raise MemoryError(f"{nbytes} bytes are more than the host has free")
        block = np.empty(nbytes + 64, dtype=np.uint8)
        address = (int(block.ctypes.data) + 63) & -64
        self._blocks[address] = block
        return address

    def free(self, address: int) -> None:
        del self._blocks[address]

    def upload(self, address: int, data: Array) -> None:
        host_bytes(address, data.nbytes)[:] = data.view(np.uint8)

    def download(self, address: int, nbytes: int) -> Array:
        return host_bytes(address, nbytes)

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        ctypes.memset(address, byte, nbytes)

    def probe(self) -> Probe | None:
        n = _PROBE_ELEMENTS
        values, times_ns, right = np.arange(n, dtype=np.float64), [], True
        for _ in range(_PROBE_LAUNCHES):
            start_ns = time.thread_time_ns()  # waiting for a core is not the device's fault
            right &= bool(np.sqrt(values * values).sum() == n * (n - 1) // 2)
            times_ns.append(time.thread_time_ns() - start_ns)
        # Some sandboxes count a thread's time in ticks, which is no measure of so short a kernel.
        return Probe(
            max(min(times_ns), 1) / 1e6, _HOST_SLOWDOWN if min(times_ns) else math.inf, "" if right else WRONG_PROBE
        )

    @cached_property
    def _cache_filler(self) -> Array:
        return np.zeros(_HOST_CACHE_BYTES, dtype=np.uint8)

    def flush_cache(self) -> None:
        self._cache_filler += 1  # reading too: a plain fill may go round the cache

    def time_ms(self, launch: Launch, repeats: int) -> float:
        start_ns = time.perf_counter_ns()
        for _ in range(repeats):
            launch()
        return (time.perf_counter_ns() - start_ns) / 1e6 / repeats

"""The host's CPU as a device."""

import ctypes
import math
import platform
import re
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import psutil

from tunery.runtime.arrays import Array, host_bytes
from tunery.runtime.device import WRONG_PROBE, Conditions, Device, Probe
from tunery.runtime.interface import Launch, Runtime
from tunery.support.names import slug

# More than the last-level cache of a usual CPU.
_HOST_CACHE_BYTES = 128 << 20
# Buffers start on a cache line.
_ALIGNMENT = 64
_PROBE_ELEMENTS = 1 << 16
_PROBE_LAUNCHES = 20
# A healthy core can be this much slower, through no more than a busy sibling thread and a lower clock.
_HOST_SLOWDOWN = 4.0


def _host_device() -> Device:
    """The number of cores that this process may use is part of it, since times depend on that."""
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    product = found[1] if found else platform.machine()
    cores = len(psutil.Process().cpu_affinity())
    return Device(
        name=f"cpu-{slug(product)}-{cores}",
        product=product,
        vendor="cpu",
        arch=platform.machine(),
        compute_units=cores,
        db_name=f"cpu_{cores}",
    )


class _ThreadTimes(NamedTuple):
    running_ns: int
    waiting_ns: int
    """For a core."""


def _thread_times() -> _ThreadTimes:
    """Summed over this process's threads. Both are zero where Linux does not keep them."""
    running_ns = 0
    waiting_ns = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            running, waiting, _ = path.read_bytes().split()
            running_ns += int(running)
            waiting_ns += int(waiting)
    return _ThreadTimes(running_ns, waiting_ns)


class HostRuntime(Runtime):
    """For providers whose kernels run on the CPU. Buffers are NumPy arrays, and time is the wall clock's."""

    timing = "host-clock"
    min_sample_ms = 1.0

    def __init__(self) -> None:
        self.device = _host_device()
        self._blocks: dict[int, Array] = {}
        self._waiting_shares: list[float] = []
        """For each sample since `conditions` was last called, the share of its time spent waiting for a core."""

    def allocate(self, nbytes: int) -> int:
        if nbytes > psutil.virtual_memory().available:  # Linux would promise it, and kill something later
            raise MemoryError(f"{nbytes} bytes are more than the host has free")
        block = np.empty(nbytes + _ALIGNMENT, dtype=np.uint8)
        start = int(block.ctypes.data)
        address = (start + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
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
        values = np.arange(_PROBE_ELEMENTS, dtype=np.float64)
        expected = _PROBE_ELEMENTS * (_PROBE_ELEMENTS - 1) // 2
        times_ns = []
        fault = ""
        for _ in range(_PROBE_LAUNCHES):
            start_ns = time.thread_time_ns()  # waiting for a core is not the device's fault
            total = np.sqrt(values * values).sum()
            times_ns.append(time.thread_time_ns() - start_ns)
            if total != expected:
                fault = WRONG_PROBE
        fastest_ns = min(times_ns)
        if fastest_ns == 0:
            # Some sandboxes count a thread's time in ticks, which is no measure of so short a kernel.
            return Probe(time_ms=1e-6, allowed_slowdown=math.inf, fault=fault)
        return Probe(time_ms=fastest_ns / 1e6, allowed_slowdown=_HOST_SLOWDOWN, fault=fault)

    @cached_property
    def _cache_filler(self) -> Array:
        return np.zeros(_HOST_CACHE_BYTES, dtype=np.uint8)

    def flush_cache(self) -> None:
        self._cache_filler += 1  # this reads too, since a plain fill may bypass the cache

    def time_ms(self, launch: Launch, repeats: int) -> float:
        before = _thread_times()
        start_ns = time.perf_counter_ns()
        for _ in range(repeats):
            launch()
        elapsed_ns = time.perf_counter_ns() - start_ns
        after = _thread_times()
        waiting_ns = max(0, after.waiting_ns - before.waiting_ns)
        running_ns = max(elapsed_ns - waiting_ns, after.running_ns - before.running_ns, 1)
        self._waiting_shares.append(waiting_ns / (waiting_ns + running_ns))
        self.held_up_ms = min(waiting_ns, elapsed_ns) / 1e6 / repeats
        return elapsed_ns / 1e6 / repeats

    def conditions(self) -> Conditions:
        shares = self._waiting_shares
        self._waiting_shares = []
        return Conditions(contention=fmean(shares) if shares else None)

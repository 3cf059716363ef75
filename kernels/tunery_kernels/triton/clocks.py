"""Timing one launch at a time, as `triton.autotune` does: on the test data, with the cache emptied before it."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from statistics import median
from typing import Protocol

import torch

from tunery.runtime import Launch

Readying = Callable[[], AbstractContextManager[object]]
"""Does what must happen round each launch, and is not timed."""

# A launch that is shorter than this is timed several times for one sample.
_SAMPLE_MS = 0.2
_MAX_LAUNCHES = 5
_MIN_FILLER_BYTES = 256 << 20
# In ticks of the GPU's clock. The hold doubles whenever the host was too slow for it.
_FIRST_HOLD = 100_000
_MAX_HOLD = 4_000_000


class Clock(Protocol):
    """PyTorch's name for a device, and a way to time a launch there."""

    device: str

    def sample_ms(self, launch: Launch, readied: Readying, rough: bool) -> float: ...


class HostClock:
    """For Triton's interpreter."""

    device = "cpu"

    def sample_ms(self, launch: Launch, readied: Readying, rough: bool) -> float:
        with readied():
            started = time.perf_counter()
            launch()
            return 1e3 * (time.perf_counter() - started)


class GpuClock:
    """Times by events on PyTorch's stream, which a kernel holds while the host queues the launch."""

    device = "cuda"

    def __init__(self, cache_bytes: int) -> None:
        self._filler_bytes = max(_MIN_FILLER_BYTES, 2 * cache_bytes)
        self._hold = _FIRST_HOLD

    @cached_property
    def _filler(self) -> torch.Tensor:
        return torch.empty(self._filler_bytes // 4, dtype=torch.int32, device=self.device)

    def _once_ms(self, launch: Launch, readied: Readying) -> float:
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        while True:
            with readied():
                self._filler.zero_()
                torch.cuda._sleep(self._hold)
                start.record()
                launch()
                stop.record()
                was_held = not start.query()
            stop.synchronize()
            if was_held or self._hold >= _MAX_HOLD:
                return float(start.elapsed_time(stop))
            self._hold *= 2

    def sample_ms(self, launch: Launch, readied: Readying, rough: bool) -> float:
        times_ms = [self._once_ms(launch, readied)]
        while not rough and sum(times_ms) < _SAMPLE_MS and len(times_ms) < _MAX_LAUNCHES:
            times_ms.append(self._once_ms(launch, readied))
        self._hold = max(_FIRST_HOLD, int(0.9 * self._hold))  # one slow moment must not slow all later samples
        return median(times_ms)

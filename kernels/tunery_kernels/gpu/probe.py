"""The probe kernel, by which a GPU shows that it is still right and still fast."""

import struct
from typing import TYPE_CHECKING

import numpy as np

from tunery.runtime import WRONG_PROBE, Probe
from tunery_kernels.gpu.compiling import compiled, read_source

if TYPE_CHECKING:
    from tunery_kernels.gpu.runtime import GpuRuntime

_FACTOR, _ROUNDS, _BYTE, _THREADS = 2654435761, 32, 0x5A, 256
# It reads twice the cache, or this much for each compute unit, so that it is long enough to time well.
_UNIT_BYTES = 512 << 10
_LAUNCHES = 30
# The best of that many launches varies by under a percent on an H200. The rest is room for a hot card.
_ALLOWED_SLOWDOWN = 1.25


def probe_code(arch: str) -> bytes:
    return compiled(read_source("tunery_kernels.gpu", "probe.cu"), {}, arch)


def _expected_sum(count: int) -> int:
    """The kernel's integer steps are linear, so they can be applied to the sum of its words. `count` is even."""
    total = count * _BYTE * 0x01010101 + count * (count - 1) // 2
    for _ in range(_ROUNDS):
        total = total * _FACTOR + count
    return total + count * _ROUNDS + count // 2


def run_probe(runtime: "GpuRuntime") -> Probe:
    count = max(2 * runtime.driver.cache_bytes, _UNIT_BYTES * runtime.device.compute_units) // 8 * 2
    words = runtime.allocate(4 * count + 4)
    try:
        runtime.fill(words, 4 * count, _BYTE)
        runtime.fill(words + 4 * count, 4, 0)
        packed = struct.pack("2Pq2Ifi", words, words + 4 * count, count, _FACTOR, _ROUNDS, 1.0, 0)
        kernel = runtime.function(probe_code(runtime.device.arch), "probe")
        launch = runtime.driver.launcher(kernel, (8 * runtime.device.compute_units, 1, 1), (_THREADS, 1, 1), packed)
        launched = 0

        def counted() -> None:
            nonlocal launched
            launched += 1
            launch()

        time_ms = min(runtime.time_ms(counted, 1) for _ in range(_LAUNCHES))
        right = runtime.download(words + 4 * count, 4).view(np.uint32)[0] == launched * _expected_sum(count) % 2**32
    finally:
        runtime.free(words)
    return Probe(time_ms, _ALLOWED_SLOWDOWN, "" if right else WRONG_PROBE)

"""The probe kernel, by which a GPU shows that it is still right and still fast."""

import struct
from typing import Any, Protocol

import numpy as np

from tunery.runtime import WRONG_PROBE, Array, Launch, Probe
from tunery_kernels.gpu.compiling import compiled, read_source
from tunery_kernels.gpu.driver import Driver

# The kernel multiplies each word by _FACTOR and adds 1, _ROUNDS times, and adds all the words up.
_FACTOR = 2654435761
_ROUNDS = 32
_FILL_BYTE = 0x5A
_WORD_BYTES = 4
_THREADS = 256
_BLOCKS_PER_COMPUTE_UNIT = 8
# It reads twice the cache, and at least this much for each compute unit, so that it is long enough to time well.
_BYTES_PER_COMPUTE_UNIT = 512 << 10
_TIMINGS = 30
# The best of that many timings varies by under a percent on an H200. The rest is room for a hot card.
_ALLOWED_SLOWDOWN = 1.25


class ProbedGpu(Protocol):
    """The part of a `GpuRuntime` that the probe uses."""

    driver: Driver

    def allocate(self, nbytes: int) -> int: ...

    def free(self, address: int) -> None: ...

    def fill(self, address: int, nbytes: int, byte: int) -> None: ...

    def download(self, address: int, nbytes: int) -> Array: ...

    def function(self, code: bytes, name: str) -> Any: ...

    def time_ms(self, launch: Launch, repeats: int) -> float: ...


def probe_code(arch: str) -> bytes:
    """probe.cu, compiled through the cache."""
    return compiled(read_source("tunery_kernels.gpu", "probe.cu"), {}, arch)


def _word_count(driver: Driver) -> int:
    """How many words the kernel reads. It is even, as `_expected_sum` needs."""
    nbytes = max(2 * driver.cache_bytes, _BYTES_PER_COMPUTE_UNIT * driver.device.compute_units)
    pairs = nbytes // (2 * _WORD_BYTES)
    return 2 * pairs


def _expected_sum(count: int) -> int:
    """What one launch adds. The kernel's integer steps are linear, so they can be applied to the sum of its words."""
    filled_word = _FILL_BYTE * 0x01010101
    sum_of_indices = count * (count - 1) // 2
    total = count * filled_word + sum_of_indices
    for _ in range(_ROUNDS):
        total = total * _FACTOR + count
    # The floating-point counter goes up by 1 each round, and starts at 1 for every other word.
    sum_of_counters = count * _ROUNDS + count // 2
    return total + sum_of_counters


def run_probe(runtime: ProbedGpu) -> Probe:
    """Time the probe kernel, and check the sum that all its launches leave."""
    device = runtime.driver.device
    count = _word_count(runtime.driver)
    words_bytes = _WORD_BYTES * count
    words_address = runtime.allocate(words_bytes + _WORD_BYTES)
    sum_address = words_address + words_bytes
    try:
        runtime.fill(words_address, words_bytes, _FILL_BYTE)
        runtime.fill(sum_address, _WORD_BYTES, 0)
        # `struct Probe` of probe.cu
        packed = struct.pack("2Pq2Ifi", words_address, sum_address, count, _FACTOR, _ROUNDS, 1.0, 0)
        kernel = runtime.function(probe_code(device.arch), "probe")
        blocks = _BLOCKS_PER_COMPUTE_UNIT * device.compute_units
        launch = runtime.driver.launcher(kernel, (blocks, 1, 1), (_THREADS, 1, 1), packed)
        launch_count = 0

        def counted_launch() -> None:
            """A timing may be retried, so it can launch more than once."""
            nonlocal launch_count
            launch_count += 1
            launch()

        time_ms = min(runtime.time_ms(counted_launch, 1) for _ in range(_TIMINGS))
        found_sum = runtime.download(sum_address, _WORD_BYTES).view(np.uint32)[0]
    finally:
        runtime.free(words_address)
    expected_sum = launch_count * _expected_sum(count) % 2**32
    fault = "" if found_sum == expected_sum else WRONG_PROBE
    return Probe(time_ms, _ALLOWED_SLOWDOWN, fault)

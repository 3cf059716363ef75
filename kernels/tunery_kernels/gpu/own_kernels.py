"""Launching the kernels that measurement itself needs: those of measure.cu and generate.cu."""

import struct
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tunery.problems.graph import Tensor
from tunery_kernels.gpu.compiling import TYPE_NUMBERS, compiled, read_source
from tunery_kernels.gpu.driver import Driver
from tunery_kernels.gpu.probe import probe_code
from tunery_kernels.rounding import ceil_div

_GENERATING_KERNELS = ("pattern", "contract", "elementwise", "totals")
_THREADS = 256
_BLOCKS_PER_COMPUTE_UNIT = 8
# A kernel's answer, and how many of its blocks finished.
_RESULT_BYTES = 8


def measuring_code(arch: str) -> bytes:
    """measure.cu, compiled through the cache."""
    return compiled(read_source("tunery_kernels.gpu", "measure.cu"), {}, arch)


def generating_code(arch: str) -> bytes:
    """generate.cu, compiled through the cache. It is the slower to compile, and many runs do not need it."""
    return compiled(read_source("tunery_kernels.gpu", "generate.cu"), {}, arch)


class OwnKernels:
    """They are loaded on first use.

    A comparison gives None if the device did not run it. One that skips kernels would otherwise seem to find no fault.
    """

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._modules: dict[Callable[[str], bytes], Any] = {}
        self._functions: dict[str, Any] = {}

    def start_compiling(self) -> None:
        """Put them into the cache on other threads, while this one loads a library. Their first use waits for that."""
        for code_for in (measuring_code, generating_code, probe_code):
            threading.Thread(target=code_for, args=[self.driver.device.arch]).start()

    def function(self, name: str) -> Any:
        if name not in self._functions:
            code_for = generating_code if name in _GENERATING_KERNELS else measuring_code
            if code_for not in self._modules:
                self._modules[code_for] = self.driver.load_module(code_for(self.driver.device.arch))
            self._functions[name] = self.driver.function(self._modules[code_for], name)
        return self._functions[name]

    @cached_property
    def result(self) -> int:
        """The address to which a kernel writes its answer."""
        return self.driver.allocate(_RESULT_BYTES)

    def blocks_for(self, count: int) -> int:
        """For a kernel whose threads stride over that many elements."""
        return min(_BLOCKS_PER_COMPUTE_UNIT * self.driver.device.compute_units, ceil_div(count, _THREADS))

    def launch(self, name: str, blocks: int, arguments: bytes) -> None:
        launch = self.driver.launcher(self.function(name), (blocks, 1, 1), (_THREADS, 1, 1), arguments)
        launch()

    def answer(self, name: str, count: int, arguments: bytes) -> int | None:
        """The four bytes that a kernel over `count` elements writes to `result`."""
        blocks = self.blocks_for(count)
        self.driver.fill(self.result, _RESULT_BYTES, 0)
        self.launch(name, blocks, arguments)
        words = np.empty(2, dtype=np.uint32)
        self.driver.download(self.result, words.view(np.uint8))
        return int(words[0]) if words[1] == blocks else None

    def largest_error(self, address: int, tensor: Tensor, expected: int, scale: float, factor: float) -> float | None:
        """Of an output against the expected values at another address."""
        numbers = tensor.span, scale, TYPE_NUMBERS[tensor.dtype], factor, 0
        # `struct Compare` of measure.cu
        bits = self.answer("compare", tensor.span, struct.pack("3Pqfifi", address, expected, self.result, *numbers))
        return None if bits is None else float(np.uint32(bits).view(np.float32))

    def are_equal(self, first: int, second: int, nbytes: int) -> bool | None:
        """Whether the buffers at two addresses have the same bytes."""
        # `struct Differ` of measure.cu
        differs = self.answer("differ", nbytes, struct.pack("3Pq", first, second, self.result, nbytes))
        return None if differs is None else not differs

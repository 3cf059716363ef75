"""Comparing buffers on the GPU, so that eight bytes come back for each check, and not a whole tensor."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from tunery.runtime import Array
from tunery_kernels.gpu.compiling import TYPE_NUMBERS
from tunery_kernels.gpu.driver import Driver
from tunery_kernels.rounding import ceil_div

_THREADS = 256
_BLOCKS_PER_COMPUTE_UNIT = 8
# A copy's buffer begins with a kernel's result: its answer, and how many blocks finished.
_RESULT_BYTES = 8
_DATA_OFFSET = 256


class DeviceCopy:
    """An array that is kept on the GPU, and that buffers there are compared with.

    A comparison gives None if the device did not run it. One that skips kernels would otherwise seem to find no fault.
    """

    def __init__(self, driver: Driver, kernels: Mapping[str, Any], data: Array) -> None:
        """`kernels` are those of measure.cu. Raises MemoryError if there is no room."""
        self._driver = driver
        self._kernels = kernels
        self._count = len(data)
        self._nbytes = data.nbytes
        self._result = driver.allocate(_DATA_OFFSET + data.nbytes)
        self._data = self._result + _DATA_OFFSET
        driver.upload(self._data, data)

    def _answer(self, kernel: str, arguments: bytes) -> Array | None:
        """The kernel's four bytes."""
        max_blocks = _BLOCKS_PER_COMPUTE_UNIT * self._driver.device.compute_units
        blocks = min(max_blocks, ceil_div(self._count, _THREADS))
        self._driver.fill(self._result, _RESULT_BYTES, 0)
        launch = self._driver.launcher(self._kernels[kernel], (blocks, 1, 1), (_THREADS, 1, 1), arguments)
        launch()
        result = np.empty(2, dtype=np.uint32)
        self._driver.download(self._result, result.view(np.uint8))
        return result[:1] if result[1] == blocks else None

    def largest_error(self, address: int, dtype: str, scale: float, factor: float) -> float | None:
        """Of an output against the copy, which holds expected values."""
        pointers = (address, self._data, self._result)
        # `struct Compare` of measure.cu
        arguments = struct.pack("3Pqfifi", *pointers, self._count, scale, TYPE_NUMBERS[dtype], factor, 0)
        answer = self._answer("compare", arguments)
        return None if answer is None else float(answer.view(np.float32)[0])

    def equals(self, address: int) -> bool | None:
        """Whether a buffer has the copy's bytes."""
        # `struct Differ` of measure.cu
        answer = self._answer("differ", struct.pack("3Pq", address, self._data, self._result, self._nbytes))
        return None if answer is None else not answer[0]

    def copy_to(self, address: int) -> None:
        self._driver.copy(address, self._data, self._nbytes)

    def close(self) -> None:
        self._driver.free(self._result)

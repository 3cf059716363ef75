"""Copies of one input that together exceed the cache, so that each timed launch finds its copy cold."""

import math
from collections.abc import Mapping

from tunery.problems.graph import Tensor
from tunery.providers import Kernel
from tunery.runtime import Launch, Runtime

# What the name of such a timing method ends in.
ROTATED = "+rotated"

# Caches do not evict strictly by age, so once their size is not enough.
_TIMES_THE_CACHE = 3
_ALIGNMENT = 256


class Rotation:
    """All of a problem's candidates go round the same copies, each from where the last has stopped."""

    def __init__(self, runtime: Runtime, tensor: Tensor, address: int) -> None:
        """Copies what the tensor holds now at that address."""
        self._runtime = runtime
        self._uid = tensor.uid
        self._stride = _ALIGNMENT * math.ceil(tensor.nbytes / _ALIGNMENT)
        self._count = max(1, math.ceil(_TIMES_THE_CACHE * runtime.cache_bytes / self._stride))
        self._turn = 0
        self._is_copied = self._count > 1
        self._first = address
        if self._is_copied:
            self._first = runtime.allocate(self._count * self._stride)
            runtime.copy(self._first, address, tensor.nbytes)
            self._fill_by_doubling()

    def _fill_by_doubling(self) -> None:
        filled = 1
        while filled < self._count:
            more = min(filled, self._count - filled)
            self._runtime.copy(self._first + filled * self._stride, self._first, more * self._stride)
            filled += more

    def launch_of(self, kernel: Kernel, addresses: Mapping[int, int], workspace: int) -> Launch:
        def launch_on_next_copy() -> None:
            copy = self._first + self._turn * self._stride
            self._turn = (self._turn + 1) % self._count
            launch = kernel.bind({**addresses, self._uid: copy}, workspace)
            launch()

        return launch_on_next_copy

    def close(self) -> None:
        if self._is_copied:
            self._runtime.free(self._first)

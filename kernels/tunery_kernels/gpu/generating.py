"""Making a problem's inputs and expected outputs on the GPU, with the kernels of generate.cu."""

import math
import struct
from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from tunery.problems.epilogue import steps_of
from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem
from tunery.providers import CandidateError, Status
from tunery.runtime import POISON, Array, Generator, Pattern, Solution
from tunery_kernels.gpu.contractions import GENERATED_TYPES, Contraction, contraction_of, count_of
from tunery_kernels.gpu.own_kernels import OwnKernels
from tunery_kernels.gpu.steps import fits_the_kernel, packed_step
from tunery_kernels.rounding import ceil_div

_FLOAT_BYTES = 4
# The rows, and the columns, that one block of `contract` gives.
_TILE = 64
# A launch does about this many multiplications at most, so that a watchdog leaves even a slow GPU alone.
_PRODUCTS_PER_LAUNCH = 1 << 36
_MIN_TILES_PER_COMPUTE_UNIT = 4


def _answered(answer: float | None) -> float:
    if answer is None:
        raise CandidateError(Status.ERROR, "the device did not run a kernel of the output check")
    return answer


class GpuSolution(Solution):
    """An expected output in the GPU's memory. It is NaN until the reference kernel has written it."""

    def __init__(self, kernels: OwnKernels, tensor: Tensor) -> None:
        self._kernels = kernels
        self._driver = kernels.driver
        self._tensor = tensor
        self.address = self._driver.allocate(_FLOAT_BYTES * tensor.span)
        self._driver.fill(self.address, _FLOAT_BYTES * tensor.span, POISON)

    def add_up(self) -> None:
        """Find the root mean square and the largest value. Raises CandidateError if an element was not written."""
        blocks = self._kernels.blocks_for(self._tensor.span)
        results = np.zeros((blocks, 3))
        address = self._driver.allocate(results.nbytes)
        try:
            self._driver.fill(address, results.nbytes, 0)
            # `struct Totals` of generate.cu
            self._kernels.launch("totals", blocks, struct.pack("2Pq", self.address, address, self._tensor.span))
            self._driver.download(address, results.reshape(-1).view(np.uint8))
        finally:
            self._driver.free(address)
        counts, sums, largest = results.T
        if counts.sum() != self._tensor.size:
            raise CandidateError(Status.ERROR, "the device did not compute the whole reference")
        self.root_mean_square = math.sqrt(sums.sum() / self._tensor.size)
        self.largest = math.sqrt(largest.max())

    def read(self, window: slice) -> Array:
        values = np.empty(window.stop - window.start, dtype=np.float32)
        self._driver.download(self.address + _FLOAT_BYTES * window.start, values.view(np.uint8))
        return values

    def largest_error(self, address: int, scale: float, factor: float) -> float:
        return _answered(self._kernels.largest_error(address, self._tensor, self.address, scale, factor))

    def close(self) -> None:
        self._driver.free(self.address)


class GpuGenerator(Generator):
    """Has references for convolutions and matmuls, with the usual steps after them."""

    def __init__(self, kernels: OwnKernels) -> None:
        self._kernels = kernels
        self._driver = kernels.driver

    def can_solve(self, problem: Problem) -> bool:
        contraction = contraction_of(problem)
        return contraction is not None and all(
            fits_the_kernel(step, contraction.out) for step in steps_of(problem) or ()
        )

    @staticmethod
    def _packed(address: int, result: int, tensor: Tensor, pattern: Pattern) -> bytes:
        """`struct Pattern` of generate.cu."""
        numbers = pattern.low, pattern.high, pattern.factor, pattern.density, pattern.only_bounds
        return struct.pack(
            "2PqQ4f2i", address, result, tensor.span, pattern.seed, *numbers, GENERATED_TYPES[tensor.dtype]
        )

    def write(self, address: int, tensor: Tensor, pattern: Pattern) -> None:
        packed = self._packed(address, 0, tensor, pattern)
        self._kernels.launch("pattern", self._kernels.blocks_for(tensor.span), packed)

    def holds(self, address: int, tensor: Tensor, pattern: Pattern) -> bool:
        packed = self._packed(address, self._kernels.result, tensor, pattern)
        return not _answered(self._kernels.answer("pattern", tensor.span, packed))

    def solve(self, problem: Problem, patterns: Mapping[int, Pattern]) -> Solution:
        contraction = contraction_of(problem)
        assert contraction is not None, "`can_solve` comes first"
        with ExitStack() as inputs, ExitStack() as on_failure:
            addresses = {}
            for uid, pattern in patterns.items():
                addresses[uid] = self._driver.allocate(problem.tensors[uid].nbytes)
                inputs.callback(self._driver.free, addresses[uid])
                self.write(addresses[uid], problem.tensors[uid], pattern)
            solution = GpuSolution(self._kernels, contraction.out)
            on_failure.callback(solution.close)
            self._contract(contraction, addresses[contraction.a.uid], addresses[contraction.b.uid], solution.address)
            for step in steps_of(problem) or ():
                packed = packed_step(step, contraction.out, solution.address, addresses)
                self._kernels.launch("elementwise", self._kernels.blocks_for(contraction.out.size), packed)
            solution.add_up()
            on_failure.pop_all()
        return solution

    def _contract(self, contraction: Contraction, a: int, b: int, out: int) -> None:
        batch, rows, columns, depth = map(count_of, contraction.groups)
        tiles = batch * ceil_div(rows, _TILE) * ceil_div(columns, _TILE)
        enough_for_all = _MIN_TILES_PER_COMPUTE_UNIT * self._driver.device.compute_units
        # Even a tile of one term takes as long as one of several.
        per_launch = max(enough_for_all, _PRODUCTS_PER_LAUNCH // (_TILE * _TILE * max(depth, _TILE)))
        for first_tile in range(0, tiles, per_launch):
            packed = contraction.packed(a, b, out, first_tile)
            self._kernels.launch("contract", min(per_launch, tiles - first_tile), packed)

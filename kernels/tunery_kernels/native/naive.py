"""The direct convolution that runs every problem."""

import struct
from collections.abc import Mapping, Sequence

from tunery.problems.conv import DGRAD, FPROP, ROLES, WGRAD, Conv
from tunery.problems.graph import Dims, Tensor
from tunery.problems.problem import Problem
from tunery.providers import Kernel, Solver
from tunery.runtime import Device, Launch
from tunery_kernels.gpu.compiling import TYPE_NUMBERS
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.native.geometry import in_3d
from tunery_kernels.native.solver import NativeSolver, single_type
from tunery_kernels.rounding import ceil_div

_THREADS = 128
_MAX_BLOCKS = 1 << 20
# The values of the macro OP.
_OP_NUMBERS = {FPROP: 0, DGRAD: 1, WGRAD: 2}


def _five_strides(tensor: Tensor) -> Dims:
    return tensor.strides[:2] + in_3d(tensor.strides[2:], 0)


def _packed_geometry(conv: Conv, tensors: Sequence[Tensor], output: Tensor) -> bytes:
    """All of `struct Naive` that follows its pointers. `tensors` are x, w and y, and `output` is one of them."""
    longs: list[int] = []
    for tensor in tensors:
        longs += _five_strides(tensor)
    longs.append(output.size)

    output_strides = _five_strides(output)
    ints = [*output.dims[:2], *in_3d(output.dims[2:], 1)]
    ints += sorted(range(5), key=lambda axis: output_strides[axis])
    ints += [conv.n, conv.c // conv.groups, conv.k // conv.groups]
    ints += in_3d(conv.image, 1)
    ints += in_3d(conv.filter, 1)
    ints += in_3d(conv.out, 1)
    ints += in_3d(conv.pad, 0)
    ints += in_3d(conv.stride, 1)
    ints += in_3d(conv.dilation, 1)
    return struct.pack("16q31i0q", *longs, *ints)  # 0q pads the end to a multiple of 8 bytes, as C does


class NaiveDirect(NativeSolver):
    """One thread for each output element. It is slow, but takes any strides, and tensors beyond 32-bit offsets."""

    solver = Solver("TuneryNaiveDirect", 1, "Direct", "TUNERY_DIRECT_ENGINE")
    sources = ("naive.cu",)

    def param_sets(self, problem: Problem, device: Device) -> Sequence[str]:
        conv = Conv.of(problem)
        if conv is None or not conv.is_plain or single_type(problem) is None:
            return []
        return [""]

    def defines(self, problem: Problem, params: str) -> Mapping[str, int]:
        return {"DTYPE": TYPE_NUMBERS[problem.outputs[0].dtype], "OP": _OP_NUMBERS[problem.op]}

    def kernel(self, runtime: GpuRuntime, problem: Problem, params: str, code: bytes) -> Kernel:
        node = problem.nodes[0]
        operands = problem.operands(node)
        conv = Conv.at(node, operands)
        tensors = [operands[role] for role in ROLES[conv.op]]
        output = problem.outputs[0]
        geometry = _packed_geometry(conv, tensors, output)
        function = runtime.function(code, "naive")
        blocks = min(_MAX_BLOCKS, ceil_div(output.size, _THREADS))

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            pointers = struct.pack("3P", *(addresses[tensor.uid] for tensor in tensors))
            return runtime.driver.launcher(function, (blocks, 1, 1), (_THREADS, 1, 1), pointers + geometry)

        return Kernel(bind)

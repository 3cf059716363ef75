"""The direct convolution that runs every problem."""

import struct
from collections.abc import Mapping, Sequence

from tunery.problems.conv import ROLES, Conv
from tunery.problems.problem import Problem
from tunery.providers import Kernel, Solver
from tunery.runtime import Device, Launch
from tunery_kernels.gpu.compiling import TYPE_NUMBERS
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.native.geometry import in_3d
from tunery_kernels.native.solver import NativeSolver, single_type

_THREADS, _MAX_BLOCKS = 128, 1 << 20


class NaiveDirect(NativeSolver):
    solver = Solver("TuneryNaiveDirect", 1, "Direct", "TUNERY_DIRECT_ENGINE")
    sources = ("naive.cu",)

    def param_sets(self, problem: Problem, device: Device) -> Sequence[str]:
        conv = Conv.of(problem)
        return [""] if conv and conv.is_plain and single_type(problem) else []

    def defines(self, problem: Problem, params: str) -> Mapping[str, int]:
        return {"DTYPE": TYPE_NUMBERS[problem.outputs[0].dtype], "OP": list(ROLES).index(problem.op)}

    def kernel(self, runtime: GpuRuntime, problem: Problem, params: str, code: bytes) -> Kernel:
        operands, out = problem.operands(problem.nodes[0]), problem.outputs[0]
        conv = Conv.at(problem.nodes[0], operands)
        tensors = [operands[role] for role in ROLES[conv.op]]
        strides = [(*tensor.strides[:2], *in_3d(tensor.strides[2:], 0)) for tensor in (*tensors, out)]
        sizes = (
            *(*out.dims[:2], *in_3d(out.dims[2:], 1), *sorted(range(5), key=strides[3].__getitem__)),
            *(conv.n, conv.c // conv.groups, conv.k // conv.groups),
            *(*in_3d(conv.image, 1), *in_3d(conv.filter, 1), *in_3d(conv.out, 1)),
            *(*in_3d(conv.pad, 0), *in_3d(conv.stride, 1), *in_3d(conv.dilation, 1)),
        )
        geometry = struct.pack("16q31i0q", *strides[0], *strides[1], *strides[2], out.size, *sizes)
        function, blocks = runtime.function(code, "naive"), min(_MAX_BLOCKS, -(-out.size // _THREADS))

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            pointers = struct.pack("3P", *(addresses[tensor.uid] for tensor in tensors))
            return runtime.driver.launcher(function, (blocks, 1, 1), (_THREADS, 1, 1), pointers + geometry)

        return Kernel(bind)

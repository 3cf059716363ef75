"""The batch norm solver."""

import struct
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from tunery.ops.batchnorm import BACKWARD_EPSILON
from tunery.problems.batchnorm import BACKWARD, TRAINING, BatchNorm
from tunery.problems.graph import Node
from tunery.problems.problem import Problem
from tunery.providers import Kernel, Solver
from tunery.runtime import Device, Launch
from tunery_kernels.gpu.compiling import TYPE_NUMBERS
from tunery_kernels.gpu.launches import InTurn
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.native.solver import NativeSolver
from tunery_kernels.rounding import ceil_div

_MAX_ELEMENTS = 2**31 - 2**20  # the kernels' offsets are 32 bits wide
_MAX_SPLITS = 256
# The first of each is the default.
_THREADS = (256, 128, 512)
_UNROLLS = (4, 1, 8)
_BLOCKS_PER_COMPUTE_UNIT = (8, 2, 32)

# The values of the macro PASS.
_INFERENCE_PASS = 0
_PASSES = {TRAINING: 1, BACKWARD: 2}
# For each feature the workspace has four floats of coefficients, and four floats of sums for each split.
_FEATURE_BYTES = 16
# The roles of the pointers to one value for each feature, in the order of `struct Norm`.
_READ = ("scale", "bias", "mean", "variance", "inv_variance", "prev_running_mean", "prev_running_variance")
_WRITTEN = ("mean", "inv_variance", "next_running_mean", "next_running_variance", "dscale", "dbias")


class _Shape(NamedTuple):
    """x as the kernels see it: x[outer][feature][inner], where each feature has a mean of its own."""

    outer: int
    features: int
    inner: int

    @classmethod
    def of(cls, problem: Problem) -> "_Shape":
        operands = problem.operands(problem.nodes[0])
        x = operands["x"]
        features = operands["scale"].size
        features_are_channels = features > 1 and features == x.dims[1]
        inner = x.strides[1] if features_are_channels else 1
        return cls(outer=x.size // (features * inner), features=features, inner=inner)

    @property
    def size(self) -> int:
        return self.outer * self.features * self.inner

    @property
    def lanes(self) -> int:
        """How many features one block adds up. It takes several if they are neighbours in memory."""
        return 32 if self.inner == 1 else 1

    @property
    def blocks_per_split(self) -> int:
        return ceil_div(self.features, self.lanes)


class _Params(NamedTuple):
    threads: int
    """Of a block."""
    unroll: int
    """How many elements a thread takes at a time."""
    splits: int
    """Into how many parts each feature's sums are split."""

    @classmethod
    def parse(cls, params: str) -> "_Params":
        return cls(*map(int, params.split(",")))


def _needs_sums(problem: Problem) -> bool:
    """Inference is given the mean and the variance, and adds nothing up."""
    return problem.op in (TRAINING, BACKWARD)


def _tensor_pointers(node: Node, addresses: Mapping[int, int]) -> list[int]:
    """Those of `struct Norm`. A tensor that the node lacks has a null pointer."""
    inputs = {role: addresses.get(uid, 0) for role, uid in node.inputs.items()}
    outputs = {role: addresses.get(uid, 0) for role, uid in node.outputs.items()}
    result = outputs["dx"] if node.op == BACKWARD else outputs["y"]
    pointers = [inputs["x"], inputs.get("dy", 0), result]
    pointers += [inputs.get(role, 0) for role in _READ]
    pointers += [outputs.get(role, 0) for role in _WRITTEN]
    return pointers


class BatchNormSolver(NativeSolver):
    """Batch norm for inference, training and the backward pass. Its parameters are `threads,unroll,splits`."""

    solver = Solver("TuneryBatchNorm", 4, "Direct", "TUNERY_DIRECT_ENGINE", tunable=True)
    sources = ("batchnorm.cu",)

    def param_sets(self, problem: Problem, device: Device) -> Sequence[str]:
        norm = BatchNorm.of(problem)
        if norm is None or not norm.is_plain(problem) or norm.dtype not in TYPE_NUMBERS:
            return []
        shape = _Shape.of(problem)
        if shape.size > _MAX_ELEMENTS:
            return []
        param_sets = []
        for threads, unroll, blocks_per_unit in product(_THREADS, _UNROLLS, _BLOCKS_PER_COMPUTE_UNIT):
            splits = 1
            if _needs_sums(problem):
                wanted = blocks_per_unit * device.compute_units // shape.blocks_per_split
                one_element_per_thread = shape.outer * shape.inner * shape.lanes // threads
                splits = max(1, min(wanted, one_element_per_thread, _MAX_SPLITS))
            param_sets.append(f"{threads},{unroll},{splits}")
        return list(dict.fromkeys(param_sets))

    def defines(self, problem: Problem, params: str) -> Mapping[str, int]:
        threads, unroll, _ = _Params.parse(params)
        x = problem.operands(problem.nodes[0])["x"]
        return {
            "DTYPE": TYPE_NUMBERS[x.dtype],
            "PASS": _PASSES.get(problem.op, _INFERENCE_PASS),
            "THREADS": threads,
            "UNROLL": unroll,
            "LANES": _Shape.of(problem).lanes,
        }

    def workspace_bytes(self, problem: Problem, params: str) -> int:
        splits = _Params.parse(params).splits
        return _FEATURE_BYTES * _Shape.of(problem).features * (1 + splits)

    def kernel(self, runtime: GpuRuntime, problem: Problem, params: str, code: bytes) -> Kernel:
        threads, unroll, splits = _Params.parse(params)
        shape = _Shape.of(problem)
        node = problem.nodes[0]
        scalars = {role: tensor.value for role, tensor in problem.operands(node).items()}
        epsilon = scalars.get("epsilon", BACKWARD_EPSILON)
        momentum = scalars.get("momentum", 0)
        # By kernel, in the order in which they run.
        grids = {}
        if _needs_sums(problem):
            grids["add_up"] = (shape.blocks_per_split, splits, 1)
        grids["derive"] = (ceil_div(shape.features, threads), 1, 1)
        grids["apply"] = (ceil_div(shape.size, threads * unroll), 1, 1)

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            coefficients = workspace
            sums = workspace + _FEATURE_BYTES * shape.features
            pointers = struct.pack("18P", *_tensor_pointers(node, addresses), coefficients, sums)
            numbers = struct.pack("4I2f", shape.outer, shape.features, shape.inner, splits, epsilon, momentum)
            launches = []
            for name, grid in grids.items():
                function = runtime.function(code, name)
                launches.append(runtime.driver.launcher(function, grid, (threads, 1, 1), pointers + numbers))
            return InTurn(launches)

        return Kernel(bind, self.workspace_bytes(problem, params))

"""The batch norm solver."""

import struct
from collections.abc import Mapping, Sequence
from itertools import product

from tunery.ops.batchnorm import BACKWARD_EPSILON
from tunery.problems.batchnorm import BACKWARD, TRAINING, BatchNorm
from tunery.problems.problem import Problem
from tunery.providers import Kernel, Solver
from tunery.runtime import Device, Launch
from tunery_kernels.gpu.compiling import TYPE_NUMBERS
from tunery_kernels.gpu.launches import InTurn
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.native.solver import NativeSolver

_MAX_ELEMENTS, _MAX_SPLITS = 2**31 - 2**20, 256
_READ = ("scale", "bias", "mean", "variance", "inv_variance", "prev_running_mean", "prev_running_variance")
_WRITTEN = ("mean", "inv_variance", "next_running_mean", "next_running_variance", "dscale", "dbias")


def _extents(problem: Problem) -> tuple[int, int, int]:
    """Of x as (outer, feature, inner)."""
    operands = problem.operands(problem.nodes[0])
    x, features = operands["x"], operands["scale"].size
    inner = x.strides[1] if 1 < features == x.dims[1] else 1
    return x.size // (features * inner), features, inner


def _lanes(problem: Problem) -> int:
    return 32 if _extents(problem)[2] == 1 else 1


class BatchNormSolver(NativeSolver):
    """Its parameters are the threads of a block, the elements of a thread, and the parts that sums are split into."""

    solver = Solver("TuneryBatchNorm", 4, "Direct", "TUNERY_DIRECT_ENGINE", tunable=True)
    sources = ("batchnorm.cu",)

    def param_sets(self, problem: Problem, device: Device) -> Sequence[str]:
        norm = BatchNorm.of(problem)
        if not (norm and norm.is_plain(problem) and norm.dtype in TYPE_NUMBERS):
            return []
        outer, features, inner = _extents(problem)
        if outer * features * inner > _MAX_ELEMENTS:
            return []
        blocks, sets = -(-features // _lanes(problem)), []
        for threads, unroll, waves in product((256, 128, 512), (4, 1, 8), (8, 2, 32)):
            most = outer * inner * _lanes(problem) // threads if norm.op in (TRAINING, BACKWARD) else 1
            sets.append(f"{threads},{unroll},{max(1, min(waves * device.compute_units // blocks, most, _MAX_SPLITS))}")
        return list(dict.fromkeys(sets))

    def defines(self, problem: Problem, params: str) -> Mapping[str, int]:
        threads, unroll, _ = map(int, params.split(","))
        dtype, number = problem.operands(problem.nodes[0])["x"].dtype, {TRAINING: 1, BACKWARD: 2}.get(problem.op, 0)
        return {
            "DTYPE": TYPE_NUMBERS[dtype],
            "PASS": number,
            "THREADS": threads,
            "UNROLL": unroll,
            "LANES": _lanes(problem),
        }

    def workspace_bytes(self, problem: Problem, params: str) -> int:
        return 16 * _extents(problem)[1] * (1 + int(params.split(",")[2]))

    def kernel(self, runtime: GpuRuntime, problem: Problem, params: str, code: bytes) -> Kernel:
        (threads, unroll, splits), (outer, features, inner) = map(int, params.split(",")), _extents(problem)
        node = problem.nodes[0]
        scalars = {role: tensor.value for role, tensor in problem.operands(node).items()}
        tail = (outer, features, inner, splits, scalars.get("epsilon", BACKWARD_EPSILON), scalars.get("momentum", 0))
        grids = {"add_up": (-(-features // _lanes(problem)), splits, 1)} if node.op in (TRAINING, BACKWARD) else {}
        grids |= {
            "derive": (-(-features // threads), 1, 1),
            "apply": (-(-outer * features * inner // (threads * unroll)), 1, 1),
        }

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            read, written = (
                {role: addresses.get(uid, 0) for role, uid in own.items()} for own in (node.inputs, node.outputs)
            )
            pointers = [read["x"], read.get("dy", 0), written.get("y") or written["dx"]]
            pointers += [*(read.get(role, 0) for role in _READ), *(written.get(role, 0) for role in _WRITTEN)]
            packed = struct.pack("18P4I2f", *pointers, workspace, workspace + 16 * features, *tail)
            launcher = runtime.driver.launcher
            return InTurn(
                [launcher(runtime.function(code, name), grids[name], (threads, 1, 1), packed) for name in grids]
            )

        return Kernel(bind, self.workspace_bytes(problem, params))

"""The implicit GEMM solvers and their parameter spaces."""

import struct
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import product

from tunery.problems.conv import Conv
from tunery.problems.problem import Problem
from tunery.providers import Kernel, Solver
from tunery.runtime import Device, Launch
from tunery_kernels.gpu.compiling import TYPE_NUMBERS
from tunery_kernels.gpu.launches import InTurn
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.native.geometry import Gemm, conv_gemm, matmul_gemm
from tunery_kernels.native.solver import NativeSolver, single_type

ENGINE = "TUNERY_GEMM_ENGINE"

Tile = tuple[int, ...]
"""BM, BN and BK, and then what the solver has of its own."""

_MAX_SPLITS, _MAX_WORKSPACE_BYTES = 512, 1 << 30
# A split shorter than this many terms costs more to add up than it saves.
_MIN_SPLIT_TERMS = 128


def gemm_of(problem: Problem) -> Gemm | None:
    if not single_type(problem):
        return None
    conv = Conv.of(problem)
    return (
        conv_gemm(problem, conv) if conv and conv.is_plain else matmul_gemm(problem) if problem.op == "matmul" else None
    )


def _parsed(problem: Problem, params: str) -> tuple[Gemm, Tile, int]:
    gemm, (*tile, splits) = gemm_of(problem), map(int, params.split(","))
    assert gemm
    return gemm, tuple(tile), splits


def _blocks(count: int, size: int) -> int:
    return -(-count // size)


def _most_splits(gemm: Gemm) -> int:
    packed = gemm.c.span == gemm.c.size  # the splits are added up as flat arrays
    return max(1, min(_MAX_SPLITS, gemm.k // _MIN_SPLIT_TERMS, _MAX_WORKSPACE_BYTES // (4 * gemm.c.span)) * packed)


class _ImplicitGemm(NativeSolver):
    """Its parameters are a tile's numbers and then the number of parts that the sum is split into."""

    names: tuple[str, ...]
    tiles: Sequence[Tile]
    """In the order in which they are preferred as the default."""

    def applies(self, gemm: Gemm, device: Device) -> bool:
        return True

    @abstractmethod
    def threads(self, tile: Tile) -> int: ...

    def shared_bytes(self, gemm: Gemm, tile: Tile) -> int:
        return 0

    def param_sets(self, problem: Problem, device: Device) -> Sequence[str]:
        gemm = gemm_of(problem)
        if gemm is None or not self.applies(gemm, device):
            return []

        def waste(tile: Tile) -> int:
            return _blocks(gemm.m, tile[0]) * tile[0] * _blocks(gemm.n, tile[1]) * tile[1]

        # Not worth trying: tiles that mostly overhang the matrix, and thin ones on a wide matrix.
        least = min(map(waste, self.tiles))
        tiles = [tile for tile in self.tiles if waste(tile) < 2 * least and tile[1] >= min(gemm.n, 128) // 2]
        sets = []
        for tile in tiles or [min(self.tiles, key=waste)]:
            blocks = _blocks(gemm.m, tile[0]) * _blocks(gemm.n, tile[1]) * gemm.groups
            # Enough blocks for two, one and four to a compute unit.
            splits = (min(_most_splits(gemm), max(1, waves * device.compute_units // blocks)) for waves in (2, 1, 4))
            sets += [",".join(map(str, (*tile, count))) for count in dict.fromkeys(splits)]
        return sets

    def is_valid(self, problem: Problem, device: Device, params: str) -> bool:
        if not self.param_sets(problem, device) or not all(word.isdecimal() for word in params.split(",")):
            return False
        gemm, tile, splits = _parsed(problem, params)
        return tile in self.tiles and 1 <= splits <= _most_splits(gemm)

    def defines(self, problem: Problem, params: str) -> Mapping[str, int]:
        gemm, tile, _ = _parsed(problem, params)
        return dict(zip(self.names, tile, strict=True)) | gemm.contiguity | {"DTYPE": TYPE_NUMBERS[gemm.c.dtype]}

    def workspace_bytes(self, problem: Problem, params: str) -> int:
        gemm, _, splits = _parsed(problem, params)
        return 4 * splits * gemm.c.span if splits > 1 else 0

    def kernel(self, runtime: GpuRuntime, problem: Problem, params: str, code: bytes) -> Kernel:
        gemm, tile, splits = _parsed(problem, params)
        multiply, add_splits = runtime.function(code, "gemm"), runtime.function(code, "add_splits")
        block, launcher = (self.threads(tile), 1, 1), runtime.driver.launcher

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            a, b, c = (addresses[tensor.uid] for tensor in (gemm.a, gemm.b, gemm.c))
            launches = []
            for phase, (m, k) in enumerate(gemm.phases):
                grid = _blocks(m.count, tile[0]) * _blocks(gemm.n, tile[1]), splits, gemm.groups
                k_per_split = _blocks(k.count, splits * tile[2]) * tile[2]
                packed = gemm.packed(phase, (a, b, c, workspace if splits > 1 else 0), k_per_split)
                launches.append(launcher(multiply, grid, block, packed, self.shared_bytes(gemm, tile)))
            if splits > 1:
                grid = _blocks(gemm.c.span, 32 if splits > 16 else 256), 1, 1
                launches.append(
                    launcher(add_splits, grid, (256, 1, 1), struct.pack("2P2q", workspace, c, gemm.c.span, splits))
                )
            return InTurn(launches)

        return Kernel(bind, self.workspace_bytes(problem, params))


_PORTABLE_TILES = tuple(
    (bm, bn, bk, tm, tn)
    for (tm, tn), bm, bn, bk in product(((4, 4), (8, 4), (8, 8)), (64, 128, 32, 256), (64, 32, 128, 16, 4), (16, 8))
    # Two to eight warps, whose threads have registers enough for their share of the next tile.
    if 64 <= (threads := bm // tm * (bn // tn)) <= 256 and (bm + bn) * bk <= (40 if bn == 4 else 16) * threads
)


class TiledGemm(_ImplicitGemm):
    """Runs on every GPU, in single precision."""

    solver = Solver("TuneryImplicitGemm", 2, "ImplicitGEMM", ENGINE, tunable=True)
    sources = ("gemm_index.cu", "gemm_tiled.cu")
    names = ("BM", "BN", "BK", "TM", "TN")
    tiles = _PORTABLE_TILES

    def threads(self, tile: Tile) -> int:
        bm, bn, _, tm, tn = tile
        return bm // tm * (bn // tn)


class MatrixCoreGemm(_ImplicitGemm):
    """NVIDIA's matrix instructions, for FP16 and BF16 with the channels last."""

    solver = Solver("TuneryImplicitGemmMma", 3, "ImplicitGEMM", ENGINE, tunable=True)
    sources = ("gemm_index.cu", "gemm_mma.cu")
    names = ("BM", "BN", "BK", "WM", "WN", "STAGES")
    # With at most 96 KiB of shared memory, which every GPU from sm_80 on has.
    tiles = tuple(
        (bm, bn, bk, wm, wn, stages)
        for (bm, bn, wm, wn), (bk, stages) in product(
            (
                (128, 64, 2, 2),
                (64, 64, 2, 2),
                (128, 128, 2, 4),
                (128, 128, 2, 2),
                (64, 128, 2, 2),
                (256, 64, 4, 2),
                (128, 32, 4, 1),
            ),
            ((32, 3), (32, 4), (64, 2), (64, 3)),
        )
        if (bm + bn) * (bk + 8) * stages <= 44 << 10
    )

    def applies(self, gemm: Gemm, device: Device) -> bool:
        modern = device.vendor == "nvidia" and int(device.arch.removeprefix("sm_")) >= 80
        return modern and gemm.c.dtype != "fp32" and gemm.has_runs_of_8

    def threads(self, tile: Tile) -> int:
        return 32 * tile[3] * tile[4]

    def shared_bytes(self, gemm: Gemm, tile: Tile) -> int:
        bm, bn, bk, _, _, stages = tile
        operands = zip((bm, bn), (gemm.contiguity["A_K_FAST"], gemm.contiguity["B_K_FAST"]), strict=True)
        stage = sum(rows * (bk + 8) if k_fast else bk * (rows + 8) for rows, k_fast in operands)
        return 2 * max(stages * stage, bm * (bn + 8))

"""The implicit GEMM solvers and their parameter spaces."""

import struct
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from tunery.problems.conv import Conv
from tunery.problems.problem import Problem
from tunery.providers import Kernel, Solver
from tunery.runtime import Device, Launch
from tunery_kernels.gpu.compiling import TYPE_NUMBERS
from tunery_kernels.gpu.driver import KernelLaunch
from tunery_kernels.gpu.launches import InTurn
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.native.geometry import Gemm, conv_gemm, matmul_gemm
from tunery_kernels.native.solver import NativeSolver, single_type
from tunery_kernels.rounding import ceil_div

ENGINE = "TUNERY_GEMM_ENGINE"

Tile = tuple[int, ...]
"""A block computes BM rows and BN columns of C, BK terms at a time. These three come first, then a solver's others."""

# The sum over k can be split into parts, which other blocks compute and a second kernel adds up.
_MAX_SPLITS = 512
_MAX_WORKSPACE_BYTES = 1 << 30
# A split shorter than this many terms costs more to add up than it saves.
_MIN_SPLIT_TERMS = 128
# The splits are chosen to give each compute unit about this many blocks. The first is the default.
_BLOCKS_PER_COMPUTE_UNIT = (2, 1, 4)
_FLOAT_BYTES = 4


def gemm_of(problem: Problem) -> Gemm | None:
    """The problem as implicit GEMMs, or None if the kernels cannot compute it."""
    if single_type(problem) is None:
        return None
    conv = Conv.of(problem)
    if conv is not None and conv.is_plain:
        return conv_gemm(problem, conv)
    if problem.op == "matmul":
        return matmul_gemm(problem)
    return None


def _parsed(problem: Problem, params: str) -> tuple[Gemm, Tile, int]:
    """The GEMM of a problem that has one, and the tile and the number of splits that `params` give."""
    gemm = gemm_of(problem)
    assert gemm is not None
    *tile, splits = map(int, params.split(","))
    return gemm, tuple(tile), splits


def _tile_count(rows: int, columns: int, tile: Tile) -> int:
    """How many tiles cover a matrix."""
    bm, bn = tile[:2]
    return ceil_div(rows, bm) * ceil_div(columns, bn)


def _covered_elements(gemm: Gemm, tile: Tile) -> int:
    """How many elements the tiles compute, including those that overhang the matrix."""
    bm, bn = tile[:2]
    return _tile_count(gemm.m, gemm.n, tile) * bm * bn


def _most_splits(gemm: Gemm) -> int:
    if gemm.c.span != gemm.c.size:
        return 1  # the splits are added up as flat arrays, which would overwrite the gaps in C
    worthwhile = gemm.k // _MIN_SPLIT_TERMS
    fitting = _MAX_WORKSPACE_BYTES // (_FLOAT_BYTES * gemm.c.span)
    return max(1, min(_MAX_SPLITS, worthwhile, fitting))


def _splits_to_try(gemm: Gemm, tile: Tile, device: Device) -> list[int]:
    blocks_per_split = _tile_count(gemm.m, gemm.n, tile) * gemm.groups
    most = _most_splits(gemm)
    counts = []
    for blocks_per_unit in _BLOCKS_PER_COMPUTE_UNIT:
        wanted = blocks_per_unit * device.compute_units // blocks_per_split
        counts.append(min(most, max(1, wanted)))
    return list(dict.fromkeys(counts))


class _ImplicitGemm(NativeSolver):
    """Its parameters are a tile's numbers and then the number of splits."""

    names: tuple[str, ...]
    """The macros by which a tile's numbers reach the kernel."""
    tiles: Sequence[Tile]
    """In the order in which they are preferred as the default."""

    def applies(self, gemm: Gemm, device: Device) -> bool:
        return True

    @abstractmethod
    def threads(self, tile: Tile) -> int:
        """How many a block has."""

    def shared_bytes(self, gemm: Gemm, tile: Tile) -> int:
        """The dynamic shared memory of a block."""
        return 0

    def _tiles_to_try(self, gemm: Gemm) -> list[Tile]:
        """Leaves out tiles that mostly overhang the matrix, and narrow ones on a wide matrix."""
        tightest = min(self.tiles, key=lambda tile: _covered_elements(gemm, tile))
        least_covered = _covered_elements(gemm, tightest)
        least_bn = min(gemm.n, 128) // 2
        tiles = []
        for tile in self.tiles:
            bn = tile[1]
            if bn >= least_bn and _covered_elements(gemm, tile) < 2 * least_covered:
                tiles.append(tile)
        if not tiles:
            return [tightest]
        return tiles

    def param_sets(self, problem: Problem, device: Device) -> Sequence[str]:
        gemm = gemm_of(problem)
        if gemm is None or not self.applies(gemm, device):
            return []
        param_sets = []
        for tile in self._tiles_to_try(gemm):
            for splits in _splits_to_try(gemm, tile, device):
                param_sets.append(",".join(map(str, (*tile, splits))))
        return param_sets

    def is_valid(self, problem: Problem, device: Device, params: str) -> bool:
        """Any of its tiles can run, with any possible number of splits, even if it is not worth trying."""
        if not self.param_sets(problem, device):
            return False
        if not all(word.isdecimal() for word in params.split(",")):
            return False
        gemm, tile, splits = _parsed(problem, params)
        return tile in self.tiles and 1 <= splits <= _most_splits(gemm)

    def defines(self, problem: Problem, params: str) -> Mapping[str, int]:
        gemm, tile, _ = _parsed(problem, params)
        return {
            **dict(zip(self.names, tile, strict=True)),
            "A_K_FAST": int(gemm.a_k_fast),
            "B_K_FAST": int(gemm.b_k_fast),
            "C_N_FAST": int(gemm.c_n_fast),
            "DTYPE": TYPE_NUMBERS[gemm.c.dtype],
        }

    def workspace_bytes(self, problem: Problem, params: str) -> int:
        gemm, _, splits = _parsed(problem, params)
        if splits <= 1:
            return 0
        return _FLOAT_BYTES * splits * gemm.c.span

    def kernel(self, runtime: GpuRuntime, problem: Problem, params: str, code: bytes) -> Kernel:
        gemm, tile, splits = _parsed(problem, params)
        multiply = runtime.function(code, "gemm")
        add_splits = runtime.function(code, "add_splits")
        block = (self.threads(tile), 1, 1)
        shared_bytes = self.shared_bytes(gemm, tile)
        bk = tile[2]

        def adding_launch(workspace: int, c_address: int) -> KernelLaunch:
            elements_per_block = 32 if splits > 16 else 256  # `lanes` in the kernel
            grid = (ceil_div(gemm.c.span, elements_per_block), 1, 1)
            packed = struct.pack("2P2q", workspace, c_address, gemm.c.span, splits)  # `struct Splits`
            return runtime.driver.launcher(add_splits, grid, (256, 1, 1), packed)

        def bind(addresses: Mapping[int, int], workspace: int) -> Launch:
            a, b, c = (addresses[tensor.uid] for tensor in (gemm.a, gemm.b, gemm.c))
            partial_sums = workspace if splits > 1 else 0  # with a null pointer, the kernel writes straight to C
            launches = []
            for phase in gemm.phases:
                grid = (_tile_count(phase.m.count, gemm.n, tile), splits, gemm.groups)
                k_per_split = ceil_div(phase.k.count, splits * bk) * bk
                packed = gemm.packed(phase, (a, b, c, partial_sums), k_per_split)
                launches.append(runtime.driver.launcher(multiply, grid, block, packed, shared_bytes))
            if splits > 1:
                launches.append(adding_launch(workspace, c))
            return InTurn(launches)

        return Kernel(bind, self.workspace_bytes(problem, params))


def _portable_threads(tile: Tile) -> int:
    bm, bn, _, tm, tn = tile
    return (bm // tm) * (bn // tn)


def _portable_tiles() -> Iterator[Tile]:
    thread_shapes = ((4, 4), (8, 4), (8, 8))
    for (tm, tn), bm, bn, bk in product(thread_shapes, (64, 128, 32, 256), (64, 32, 128, 16, 4), (16, 8)):
        tile = (bm, bn, bk, tm, tn)
        threads = _portable_threads(tile)
        if not 64 <= threads <= 256:  # two to eight warps
            continue
        # Each thread holds its share of the next tiles of A and B in registers.
        max_elements_per_thread = 40 if bn == 4 else 16
        if (bm + bn) * bk <= max_elements_per_thread * threads:
            yield tile


class TiledGemm(_ImplicitGemm):
    """The implicit GEMM that runs on every GPU, in single precision. A thread computes TM x TN elements of a tile."""

    solver = Solver("TuneryImplicitGemm", 2, "ImplicitGEMM", ENGINE, tunable=True)
    sources = ("gemm_index.cu", "gemm_tiled.cu")
    names = ("BM", "BN", "BK", "TM", "TN")
    tiles = tuple(_portable_tiles())

    def threads(self, tile: Tile) -> int:
        return _portable_threads(tile)


_WARP_THREADS = 32
_MMA_ELEMENT_BYTES = 2
# Each line of a tile in shared memory is this many elements longer, against bank conflicts.
_LINE_PADDING = 8
# With the kernel's static arrays this stays within 96 KiB of shared memory, which every GPU from sm_80 on has.
_MAX_STAGED_BYTES = 88 << 10


def _matrix_core_tiles() -> Iterator[Tile]:
    block_shapes = (
        (128, 64, 2, 2),
        (64, 64, 2, 2),
        (128, 128, 2, 4),
        (128, 128, 2, 2),
        (64, 128, 2, 2),
        (256, 64, 4, 2),
        (128, 32, 4, 1),
    )
    pipelines = ((32, 3), (32, 4), (64, 2), (64, 3))
    for (bm, bn, wm, wn), (bk, stages) in product(block_shapes, pipelines):
        staged_elements = stages * (bm + bn) * (bk + _LINE_PADDING)
        if _MMA_ELEMENT_BYTES * staged_elements <= _MAX_STAGED_BYTES:
            yield (bm, bn, bk, wm, wn, stages)


def _staged_elements(rows: int, bk: int, *, k_fast: bool) -> int:
    """The size of one operand's tile in shared memory, as `Tile::SIZE` in the kernel."""
    if k_fast:
        return rows * (bk + _LINE_PADDING)
    return bk * (rows + _LINE_PADDING)


class MatrixCoreGemm(_ImplicitGemm):
    """The implicit GEMM on NVIDIA's matrix instructions, for FP16 and BF16 with the channels last.

    A block has WM x WN warps, and loads STAGES tiles of A and B ahead.
    """

    solver = Solver("TuneryImplicitGemmMma", 3, "ImplicitGEMM", ENGINE, tunable=True)
    sources = ("gemm_index.cu", "gemm_mma.cu")
    names = ("BM", "BN", "BK", "WM", "WN", "STAGES")
    tiles = tuple(_matrix_core_tiles())

    def applies(self, gemm: Gemm, device: Device) -> bool:
        if device.vendor != "nvidia" or int(device.arch.removeprefix("sm_")) < 80:
            return False
        return gemm.c.dtype in ("fp16", "bf16") and gemm.has_runs_of_8

    def threads(self, tile: Tile) -> int:
        _, _, _, wm, wn, _ = tile
        return _WARP_THREADS * wm * wn

    def shared_bytes(self, gemm: Gemm, tile: Tile) -> int:
        bm, bn, bk, _, _, stages = tile
        a_elements = _staged_elements(bm, bk, k_fast=gemm.a_k_fast)
        b_elements = _staged_elements(bn, bk, k_fast=gemm.b_k_fast)
        c_elements = bm * (bn + _LINE_PADDING)  # at the end, the tile of C passes through the same memory
        return _MMA_ELEMENT_BYTES * max(stages * (a_elements + b_elements), c_elements)

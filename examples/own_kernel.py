"""Tune a kernel of your own: python examples/own_kernel.py"""

from pathlib import Path

import numpy as np

import tunery
from tunery_kernels.custom import TunableKernel

SIZE = 2048
MATRIX = (SIZE, SIZE), "fp32"

gemm = TunableKernel(
    source=Path(__file__).with_name("gemm.cu"),
    name="gemm",
    inputs={"a": MATRIX, "b": MATRIX},
    outputs={"c": MATRIX},
    arguments=["c", "a", "b", np.int32(SIZE)],
    space={"block_size_x": [16, 8, 32, 64], "block_size_y": [16, 4, 8, 32], "TILE_X": [2, 1, 4, 8]}
    | {"TILE_Y": [2, 1, 4, 8], "TILE_K": [16, 8, 32], "PAD": [0, 4]},
    constraints=[
        lambda p: 64 <= p.block_size_x * p.block_size_y <= 512,
        lambda p: (p.block_size_x * p.TILE_X + p.block_size_y * p.TILE_Y + p.PAD) * p.TILE_K * 4 <= 48 << 10,
    ],
    grid=lambda p: (SIZE // (p.block_size_x * p.TILE_X), SIZE // (p.block_size_y * p.TILE_Y)),
    block=lambda p: (p.block_size_x, p.block_size_y),
    reference=lambda a, b: a @ b,
    terms=SIZE,
)

if __name__ == "__main__":
    winner = tunery.open_release(gemm.tune().release).select(gemm.problem)[0]
    print(gemm.point(winner.params), winner.time_ms, "ms")

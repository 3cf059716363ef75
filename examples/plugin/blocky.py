"""Blocky, a made-up library that multiplies FP32 matrices. It knows nothing of Tunery.

It has two kernels. For each shape it uses the one that its table names, and otherwise `by_rows`.

- BLOCKY_TABLE names the table: a CSV file with the columns `shape`, `kernel` and `params`.
- With BLOCKY_LOG=1, each call writes a line to stderr, such as `blocky: matmul 64x32x16 by_rows`.
"""

import csv
import os
import sys
from functools import cache
from pathlib import Path

import numpy as np

VERSION = "1.0"
DEFAULT_KERNEL = "by_rows"


def by_rows(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(a)):
        out[row] = a[row] @ b


def by_blocks(a: np.ndarray, b: np.ndarray, out: np.ndarray, BLOCK_M: int, BLOCK_N: int) -> None:
    for top in range(0, a.shape[0], BLOCK_M):
        for left in range(0, b.shape[1], BLOCK_N):
            rows = slice(top, top + BLOCK_M)
            columns = slice(left, left + BLOCK_N)
            out[rows, columns] = a[rows] @ b[:, columns]


KERNELS = {"by_rows": by_rows, "by_blocks": by_blocks}


def run(kernel: str, params: str, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Run one kernel. `params` is such as `BLOCK_M=16;BLOCK_N=64`."""
    settings = dict(item.split("=") for item in params.split(";") if item)
    KERNELS[kernel](a, b, out, **{name: int(value) for name, value in settings.items()})


@cache
def _table() -> dict[str, tuple[str, str]]:
    path = os.environ.get("BLOCKY_TABLE")
    if not path:
        return {}
    with Path(path).open(newline="") as file:
        return {row["shape"]: (row["kernel"], row["params"]) for row in csv.DictReader(file)}


def choose(shape: str) -> tuple[str, str]:
    """The kernel and the parameters for a shape, which is written MxNxK."""
    return _table().get(shape, (DEFAULT_KERNEL, ""))


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    m, k = a.shape
    n = b.shape[1]
    shape = f"{m}x{n}x{k}"
    kernel, params = choose(shape)
    if os.environ.get("BLOCKY_LOG") == "1":
        sys.stderr.write(f"blocky: matmul {shape} {kernel}\n")
    out = np.empty((m, n), np.float32)
    run(kernel, params, a, b, out)
    return out

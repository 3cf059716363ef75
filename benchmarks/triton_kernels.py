"""An application of Triton kernels that knows nothing of Tunery, for against_triton.py.

    python benchmarks/triton_kernels.py matmul|others

For each call it prints a line of JSON: the first call's time, the config, and the output's error against PyTorch.
"""

import json
import sys
import time
from itertools import product
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

SHAPES = [(4096, 4096, 4096), (1, 4096, 11008), (200, 11008, 4096), (1000, 1000, 1000), (512, 4096, 1024)]


def configs(warps, stages=(3,), **blocks):
    combinations = product(warps, stages, *blocks.values())
    return [triton.Config(dict(zip(blocks, sizes, strict=True)), w, s) for w, s, *sizes in combinations]


@triton.autotune(configs((4, 8), (2, 3, 4, 5), BM=(64, 128), BN=(64, 128, 256), BK=(32, 64)), key=["M", "N", "K"])
@triton.jit
def matmul(c, a, b, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    columns = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        steps = start + tl.arange(0, BK)
        left = tl.load(a + rows * K + steps[None, :], (rows < M) & (steps[None, :] < K), 0)
        right = tl.load(b + steps[:, None] * N + columns, (steps[:, None] < K) & (columns < N), 0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * N + columns, total, (rows < M) & (columns < N))


@triton.autotune(configs((4, 8), BM=(64, 128), BN=(32, 64, 128)), key=["LENGTH"])
@triton.jit
def attention(out, q, k, v, LENGTH, WIDTH: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head = tl.program_id(1) * LENGTH * WIDTH + tl.arange(0, WIDTH)[None, :]
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    queries = tl.load(q + head + rows[:, None] * WIDTH)
    largest = tl.full((BM,), -float("inf"), tl.float32)
    weight = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BM, BN):
        columns = start + tl.arange(0, BN)
        scores = tl.dot(queries, tl.load(k + head + columns[:, None] * WIDTH).T) * WIDTH**-0.5
        scores = tl.where(columns[None, :] <= rows[:, None], scores, -float("inf"))
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        shrink = tl.exp(largest - new_largest)
        shares = tl.exp(scores - new_largest[:, None])
        weight = weight * shrink + tl.sum(shares, 1)
        values = tl.load(v + head + columns[:, None] * WIDTH)
        total = tl.dot(shares.to(values.dtype), values, total * shrink[:, None])
        largest = new_largest
    tl.store(out + head + rows[:, None] * WIDTH, total / weight[:, None])


@triton.autotune(configs((4, 8), BLOCK=(256, 1024, 4096)), key=["size"], restore_value=["x"])
@triton.jit
def decay(x, step, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < size
    tl.store(x + offsets, 0.9 * tl.load(x + offsets, mask) + tl.load(step + offsets, mask), mask)


@triton.autotune(configs((2, 8), BLOCK=(256, 1024, 4096)), key=["WIDTH"])
@triton.jit
def embedding(out, table, tokens, WIDTH, BLOCK: tl.constexpr):
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(table + tl.load(tokens + tl.program_id(0)) * WIDTH + columns, columns < WIDTH)
    tl.store(out + tl.program_id(0) * WIDTH + columns, row, columns < WIDTH)


@triton.autotune(configs((4, 8), BLOCK=(2048, 4096, 8192)), key=["WIDTH"])
@triton.jit
def row_sum(out, x, WIDTH, BLOCK: tl.constexpr):
    """A block that is shorter than a row is fast and wrong."""
    columns = tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * WIDTH + columns, columns < WIDTH, 0)))


class Call(NamedTuple):
    """The first argument is the output."""

    name: str
    kernel: Any
    grid: Any
    arguments: tuple
    expected: Any


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda", dtype=dtype)


def matmul_call(m, n, k):
    a, b = random(m, k, dtype=torch.half), random(k, n, dtype=torch.half)

    def grid(meta):
        return triton.cdiv(m, meta["BM"]), triton.cdiv(n, meta["BN"])

    return Call(f"matmul {m}x{n}x{k}", matmul, grid, (a.new_empty(m, n), a, b, m, n, k), a @ b)


def matmul_calls():
    return [matmul_call(*shape) for shape in SHAPES]


def other_calls():
    q, k, v = (random(2, 16, 2048, 128, dtype=torch.bfloat16) for _ in range(3))
    attended = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True)
    x, step = random(10_000_000), random(10_000_000)
    table, tokens = random(32000, 4096, dtype=torch.half), torch.randint(32000, [8192], device="cuda")
    rows = random(16384, 4096)
    return [
        Call(
            "attention",
            attention,
            lambda meta: (2048 // meta["BM"], 32),
            (torch.empty_like(q), q, k, v, 2048, 128),
            attended,
        ),
        Call("decay", decay, lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),), (x, step, len(x)), 0.9 * x + step),
        Call(
            "embedding",
            embedding,
            lambda meta: (8192, 4096 // meta["BLOCK"]),
            (table[:8192] * 0, table, tokens, 4096),
            table[tokens],
        ),
        Call("row_sum", row_sum, (16384,), (random(16384), rows, 4096), rows.sum(1)),
    ]


CALLS = {"matmul": matmul_calls, "others": other_calls}

if __name__ == "__main__":
    for call in CALLS[sys.argv[1]]():
        torch.cuda.synchronize()
        started = time.perf_counter()
        call.kernel[call.grid](*call.arguments)
        torch.cuda.synchronize()
        first_s = time.perf_counter() - started
        error = ((call.arguments[0].float() - call.expected).norm() / call.expected.float().norm()).item()
        config = call.kernel.best_config.all_kwargs()
        has_tuned = hasattr(call.kernel, "bench_time")
        print(json.dumps({"first_s": first_s, "config": config, "error": error, "has_tuned": has_tuned}))

"""What the kernels use from another module."""

import threading

import triton
import triton.language as tl

UNPICKLABLE = threading.Lock()
FACTOR = tl.constexpr(2.0)


@triton.jit
def offsets_of(BLOCK: tl.constexpr):
    return tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def doubled(values):
    return values * FACTOR


def blocks(size, block):
    return (triton.cdiv(size, block),)

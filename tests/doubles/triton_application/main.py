"""An application that knows nothing of Tunery: main.py WHERE CALL...

WHERE is `cuda`, `interpreter`, or an architecture for the stand-in. Each CALL is a function below.
"""

import os
import sys

import parts
import stand_in_gpu
import torch
import triton
import triton.language as tl
from parts import offsets_of
from triton import Config
from triton.tools.tensor_descriptor import TensorDescriptor

DEVICE = "cuda" if sys.argv[1:2] == ["cuda"] else "cpu"
SIZE = int(os.environ.get("SIZE", 1000))


def blocks(*sizes, **more):
    return [Config({"BLOCK": size, **more}) for size in sizes]


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, device=DEVICE, dtype=dtype)


def grid(size):
    return lambda meta: parts.blocks(size, meta["BLOCK"])


def no_small_blocks(configs, named_args, **keywords):
    return [config for config in configs if config.kwargs["BLOCK"] >= named_args["size"] // 16]


@triton.autotune(blocks(16, 128, 256, 512), key=["size"], prune_configs_by={"early_config_prune": no_small_blocks})
@triton.jit
def twice_kernel(y, x, size, stride, seed, BLOCK: tl.constexpr):
    offsets = offsets_of(BLOCK)
    tl.store(y + offsets, parts.doubled(tl.load(x + offsets * stride, offsets < size)), offsets < size)


def twice():
    x = random(2 * SIZE + 1)
    for seed, view in enumerate([x[:SIZE], x[:SIZE], x[:SIZE], x[1::2]]):
        twice_kernel[grid(SIZE)](torch.empty(SIZE, device=DEVICE), view, SIZE, view.stride(0), seed=2 + seed)
    return twice_kernel


def many_sizes():
    for size in [*range(100, 130), 1000]:
        twice_kernel[grid(100)](random(size), random(size), 100, 1, seed=2)
    return twice_kernel


FLAWS = ["drops_the_tail", "", "", "", "", "overruns", "writes_its_input", "fails_to_compile", "declines"]


@triton.autotune(
    [*(Config({"BLOCK": 256, "FLAW": flaw}, num_stages=1 + place) for place, flaw in enumerate(FLAWS))], key=["size"]
)
@triton.jit
def flawed_kernel(y, x, size, BLOCK: tl.constexpr, FLAW: tl.constexpr):
    tl.static_assert(FLAW != "declines")
    offsets = offsets_of(BLOCK)
    values = tl.load(x + offsets, offsets < size)
    end = size
    if FLAW == "drops_the_tail":
        end = size - size % BLOCK
    if FLAW == "overruns":
        end = size + 1
    if FLAW == "writes_its_input":
        tl.store(x + offsets, values + 1, offsets == 0)
    if FLAW == "fails_to_compile":
        values += tl.arange(0, 3)
    if FLAW == "crashes":
        tl.store(y + (1 << 44) + offsets, values)
    if FLAW == "hangs":
        while size > 0:
            tl.store(y, 0.0)
    tl.store(y + offsets, values + 1, offsets < end)


def flawed():
    flawed_kernel[grid(SIZE)](random(SIZE), random(SIZE), SIZE)
    return flawed_kernel


def with_flaws(*flaws):
    configs = [Config({"BLOCK": 256, "FLAW": flaw}, num_stages=1 + place) for place, flaw in enumerate(flaws)]
    kernel = triton.autotune(configs, key=["size"])(flawed_kernel.fn)
    kernel[grid(SIZE)](random(SIZE), random(SIZE), SIZE)
    return kernel


def crashing():
    return with_flaws("", "crashes", "", "")


def hanging():
    return with_flaws("", "hangs", "", "")


def split():
    return with_flaws("drops_the_tail", "")


@triton.autotune(blocks(128, 256, 512), key=["size"], restore_value=["x"], reset_to_zero=["total"])
@triton.heuristics({"IS_EVEN": lambda args: args["x"].numel() % args["BLOCK"] == 0})
@triton.jit
def update_kernel(x, same, total, size, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr):
    offsets = offsets_of(BLOCK)
    mask = None if IS_EVEN else offsets < size
    values = tl.load(same + offsets) if IS_EVEN else tl.load(same + offsets, mask, 0)
    tl.store(x + offsets, 3 * values, mask)
    tl.atomic_add(total, tl.sum(values * values))


def update():
    x = random(768)
    update_kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, x, random(1), 768)
    return update_kernel


@triton.autotune(blocks(128, 256, 512), key=["size"])
@triton.jit
def gather_kernel(y, table, lookup, bias, size, BLOCK: tl.constexpr):
    offsets = offsets_of(BLOCK)
    index = tl.load(lookup[0] + offsets, offsets < size, 0)
    is_wanted = tl.load(lookup[1] + offsets, offsets < size, 0)
    scores = tl.load(table + index, is_wanted, 0) + tl.load(bias + offsets, offsets < size)
    tl.store(y + offsets, tl.exp(scores), offsets < size)


def gather():
    index = torch.arange(SIZE, device=DEVICE).flip(0)
    is_wanted = index < 50  # the others are beyond the table
    bias = torch.where(index % 3 == 0, -torch.inf, 0)
    gather_kernel[(8,)](random(SIZE), random(50), (index, is_wanted), bias, size=SIZE)
    return gather_kernel


def huge_index():
    index = torch.ones((8 << 20) + 1, dtype=torch.int64)
    gather_kernel[(8,)](random(SIZE), random(50), (index, index[:SIZE] > 0), random(SIZE), size=SIZE)
    return gather_kernel


def set_block(args):
    args["x"].block_shape = [args["BLOCK"], 16]


@triton.autotune([Config({"BLOCK": size}, pre_hook=set_block) for size in (16, 32, 64)], key=[])
@triton.jit
def hooked_kernel(y, x, BLOCK: tl.constexpr):
    offsets = offsets_of(BLOCK)[:, None] * 16 + tl.arange(0, 16)
    tl.store(y + offsets, x.load([tl.program_id(0) * BLOCK, 0]))


def hooked():
    hooked_kernel[grid(64)](random(64, 16), TensorDescriptor.from_tensor(random(64, 16), [1, 16]))
    return hooked_kernel


def clear(args, reset_only=False):
    args["total"].fill_(5.0)


def tuning_hook():
    kernel = triton.autotune(blocks(128, 256, 512), key=["size"], pre_hook=clear)(update_kernel.fn)
    x = random(768)
    kernel[grid(768)](random(768), x, random(1), 768)
    return kernel


TILES = [(32, 32, 2), (64, 32, 2), (32, 16, 2), (128, 128, 6)]


@triton.autotune(
    [*(Config({"BLOCK": m, "STEP": k}, num_stages=s) for m, k, s in TILES), Config({"BLOCK": 32, "STEP": 32}, 64)],
    key=["DEPTH"],
)
@triton.jit
def product_kernel(c, a, b, DEPTH: tl.constexpr, BLOCK: tl.constexpr, STEP: tl.constexpr):
    rows = offsets_of(BLOCK)[:, None]
    columns = tl.arange(0, 32)[None, :]
    total = tl.zeros((BLOCK, 32), tl.float32)
    for start in range(0, DEPTH, STEP):
        steps = start + tl.arange(0, STEP)
        total = tl.dot(tl.load(a + rows * DEPTH + steps[None, :]), tl.load(b + steps[:, None] * 32 + columns), total)
    tl.store(c + rows * 32 + columns, total)


def product():
    product_kernel[grid(128)](random(128, 32), random(128, 1024), random(1024, 32), 1024)
    return product_kernel


if __name__ == "__main__":
    where, *calls = sys.argv[1:]
    if where in stand_in_gpu.TARGETS:
        stand_in_gpu.install(where)
    for name in calls:
        print(f"{name} runs", globals()[name]().best_config)

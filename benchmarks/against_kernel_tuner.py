"""examples/gemm.cu under Tunery and under Kernel Tuner: same source, space and shapes, whole processes, cold caches.

    python benchmarks/against_kernel_tuner.py

Kernel Tuner's runs with and without its output check go at the same time. Each uses one core, and leaves the GPU idle.
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import numpy as np
from own_kernel import SIZE, gemm

import tunery

# The example's constraints, in Kernel Tuner's form.
RESTRICTIONS = [
    "block_size_x * block_size_y >= 64",
    "block_size_x * block_size_y <= 512",
    "(block_size_x * TILE_X + block_size_y * TILE_Y + PAD) * TILE_K * 4 <= 49152",
]


def with_kernel_tuner(check, out):
    import kernel_tuner

    a, b = np.random.default_rng(0).uniform(-0.25, 0.25, (2, SIZE, SIZE)).astype(np.float32)
    results, _ = kernel_tuner.tune_kernel(
        *("gemm", gemm.text, (SIZE, SIZE), [np.zeros_like(a), a, b, np.int32(SIZE)], dict(gemm.space)),
        grid_div_x=["block_size_x", "TILE_X"],
        grid_div_y=["block_size_y", "TILE_Y"],
        restrictions=RESTRICTIONS,
        answer=[(a.astype(np.float64) @ b).astype(np.float32), None, None, None] if check == "check" else None,
        atol=1e-4,
        lang="nvcuda",
        quiet=True,
    )
    best = min((row for row in results if isinstance(row["time"], float)), key=lambda row: row["time"])
    Path(out).write_text(",".join(str(best[name]) for name in gemm.space))
    print(f"  Kernel Tuner tried {len(results)}")


def with_tunery(budget_s, out):
    summary = gemm.tune(store=f"{out}.store", out=f"{out}.out", use_ray=False, budget_s=float(budget_s) or None)
    Path(out).write_text(tunery.open_release(summary.release).select(gemm.problem)[0].params)
    print(f"  Tunery tried {dict(summary.statuses)}", {name: round(s, 1) for name, s in summary.device_seconds.items()})


def main():
    from common import cold_seconds, retimed

    from tunery.providers import Setup, provider_class

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def run(label, *arguments):
            return cold_seconds(__file__, *arguments, folder / label)

        seconds = {"exhaustive": run("exhaustive", "tunery", 0)}
        seconds["budget"] = run("budget", "tunery", seconds["exhaustive"] / 5)
        if "--skip-rival" not in sys.argv:
            with ThreadPoolExecutor() as pool:
                kinds = ["check", "no-check"]
                seconds |= zip(kinds, pool.map(lambda kind: run(kind, "kernel-tuner", kind), kinds), strict=True)
        provider = provider_class("custom")(Setup(folder, gemm.options))
        winners = {
            label: (provider, provider.all_solvers()[0].candidate((folder / label).read_text())) for label in seconds
        }
        times = retimed(gemm.problem, list(winners.values()), rounds=100)
    print(provider.runtime.device.product)
    for label, entry in winners.items():
        ratio = seconds[label] / seconds["exhaustive"]
        print(f"{label:11} {seconds[label]:6.1f} s  {ratio:5.2f}x  winner {entry[1].params:16} {times[entry]:.4f} ms")


if __name__ == "__main__":
    if len(sys.argv) == 4:
        {"tunery": with_tunery, "kernel-tuner": with_kernel_tuner}[sys.argv[1]](*sys.argv[2:])
    else:
        main()

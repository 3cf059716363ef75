"""examples/gemm.cu under Tunery and under Kernel Tuner: same source, space and shapes, whole processes, cold caches.

    python benchmarks/against_kernel_tuner.py [--skip-rival]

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


def with_kernel_tuner(mode, winner_file):
    """Runs in a process of its own, and writes the winner's parameters. `mode` is `check` or `no-check`."""
    import kernel_tuner

    a, b = np.random.default_rng(0).uniform(-0.25, 0.25, (2, SIZE, SIZE)).astype(np.float32)
    answer = None
    if mode == "check":
        expected = (a.astype(np.float64) @ b).astype(np.float32)
        answer = [expected, None, None, None]
    results, _ = kernel_tuner.tune_kernel(
        kernel_name="gemm",
        kernel_source=gemm.text,
        problem_size=(SIZE, SIZE),
        arguments=[np.zeros_like(a), a, b, np.int32(SIZE)],
        tune_params=dict(gemm.space),
        grid_div_x=["block_size_x", "TILE_X"],
        grid_div_y=["block_size_y", "TILE_Y"],
        restrictions=RESTRICTIONS,
        answer=answer,
        atol=1e-4,
        lang="nvcuda",
        quiet=True,
    )
    timed = [row for row in results if isinstance(row["time"], float)]
    best = min(timed, key=lambda row: row["time"])
    Path(winner_file).write_text(",".join(str(best[name]) for name in gemm.space))
    print(f"  Kernel Tuner tried {len(results)}")


def with_tunery(budget, winner_file):
    """Runs in a process of its own, and writes the winner's parameters. `budget` is in seconds, or 0 for none."""
    budget_s = float(budget) if float(budget) > 0 else None
    summary = gemm.tune(store=f"{winner_file}.store", out=f"{winner_file}.out", use_ray=False, budget_s=budget_s)
    winner = tunery.open_release(summary.release).select(gemm.problem)[0]
    Path(winner_file).write_text(winner.params)
    device_seconds = {name: round(seconds, 1) for name, seconds in summary.device_seconds.items()}
    print(f"  Tunery tried {dict(summary.statuses)}", device_seconds)


def time_tuners(folder):
    """The wall time of each run, by label. Each leaves its winner in `folder`, in a file named by its label."""
    from common import cold_seconds

    def time_kernel_tuner(mode):
        return cold_seconds(__file__, "kernel-tuner", mode, folder / mode)

    seconds = {}
    seconds["exhaustive"] = cold_seconds(__file__, "tunery", 0, folder / "exhaustive")
    seconds["budget"] = cold_seconds(__file__, "tunery", seconds["exhaustive"] / 5, folder / "budget")
    if "--skip-rival" not in sys.argv:
        with ThreadPoolExecutor() as pool:
            seconds["check"], seconds["no-check"] = pool.map(time_kernel_tuner, ["check", "no-check"])
    return seconds


def main():
    # Imported only here, so that the processes that are timed do not pay for it.
    from common import retimed

    from tunery.providers import Setup, provider_class

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seconds = time_tuners(folder)
        provider = provider_class("custom")(Setup(folder, gemm.options))
        (solver,) = provider.all_solvers()
        winners = {label: solver.candidate((folder / label).read_text()) for label in seconds}
        times_ms = retimed(gemm.problem, [(provider, winner) for winner in winners.values()], rounds=100)
    print(provider.runtime.device.product)
    for label, winner in winners.items():
        ratio = seconds[label] / seconds["exhaustive"]
        time_ms = times_ms[provider, winner]
        print(f"{label:11} {seconds[label]:6.1f} s  {ratio:5.2f}x  winner {winner.params:16} {time_ms:.4f} ms")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["tunery", budget, winner_file]:
            with_tunery(budget, winner_file)
        case ["kernel-tuner", mode, winner_file]:
            with_kernel_tuner(mode, winner_file)
        case _:
            main()

"""Every cuDNN plan of ResNet-50 layers: Tunery beside a plain loop, and whether five runs find the true best.

    python benchmarks/cudnn_search.py 8             # the number of layers, up to 8
    python benchmarks/cudnn_search.py resnet50      # all of it, in FP16 NHWC and FP32 NCHW
    python benchmarks/cudnn_search.py 8 --repeat

The plain loop gets the same plans, without repeats. It builds each, checks it against PyTorch and launches it 31 times.
It has no time limit, so it is spared the plans that Tunery gave up on after 15 s.
"""

import sys
import tempfile
from pathlib import Path

from common import candidate_of, cold_seconds, retimed, write_layers

import tunery
from tunery.inputs.listing import problem_lines
from tunery.problems.conv import Conv
from tunery.providers import CandidateError, Setup, provider_class

RUNS, LAUNCHES, RETIMING_ROUNDS = 5, 31, 60


def plain_loop(layers):
    import torch
    from cudnn_release import TYPES, pytorch_launch

    provider, count = provider_class("cudnn")(Setup(Path(layers).parent)), 0
    torch.cuda.set_stream(torch.cuda.ExternalStream(provider.runtime.driver.stream))
    hung = tunery.sql(
        "SELECT problem_id, solver, params FROM results WHERE status = 'timeout'", store=f"{layers}.store"
    )
    spared = {tuple(row.values()) for row in hung.to_pylist()}
    for problem in tunery.read_problems(layers).problems:
        tensors = {
            t.uid: torch.empty_strided(t.dims, t.strides, dtype=TYPES[t.dtype], device="cuda").uniform_(-0.1, 0.1)
            for t in problem.tensors.values()
        }
        expected = pytorch_launch(Conv.of(problem), *(t.double() for t in tensors.values()))()
        expected = next(t for t in expected if t is not None) if isinstance(expected, tuple) else expected
        out, times = tensors[problem.outputs[0].uid], {}
        for solver in provider.applicable(problem):
            for candidate in map(solver.candidate, provider.all_params(problem, solver)):
                if (problem.id, candidate.solver, candidate.params) in spared:
                    continue
                try:
                    kernel = provider.prepare(problem, candidate, b"")
                except CandidateError:
                    continue
                workspace = torch.empty(kernel.workspace_bytes + 1, dtype=torch.uint8, device="cuda")
                launch = kernel.bind({uid: t.data_ptr() for uid, t in tensors.items()}, workspace.data_ptr())
                out.fill_(torch.nan)
                launch()
                if (out - expected).norm() < 5e-3 * expected.norm():
                    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                    start.record()
                    for _ in range(LAUNCHES):
                        launch()
                    stop.record()
                    stop.synchronize()
                    times[candidate] = start.elapsed_time(stop)
        count += len(times)
        print(f"  the plain loop has timed {count} plans", end="\r", flush=True)
    print()


def with_tunery(layers):
    places, settings = {"store": f"{layers}.store", "out": f"{layers}.out"}, tunery.MeasureSettings(timeout_s=15)
    summary = tunery.tune(layers, providers=["cudnn"], use_ray=False, measure=settings, **places)
    print(f"  Tunery tried {dict(summary.statuses)}", {name: round(s, 1) for name, s in summary.device_seconds.items()})


def repeatability(folder, layers):
    places = {"store": folder / "store", "out": folder / "out"}
    runs = []
    for number in range(1, RUNS + 1):
        runs.append(tunery.tune(layers, providers=["cudnn"], use_ray=False, remeasure=True, **places))
        print(f"  run {number} of {RUNS} is done")
    provider, losses = provider_class("cudnn")(Setup(folder)), []
    for problem in tunery.read_problems(layers).problems:
        plans = [tunery.open_release(run.release).select(problem) for run in runs]
        # The true best is among those that came within half of a winner's time in any run.
        near = {(provider, candidate_of(c)) for plan in plans for c in plan if c.time_ms < 1.5 * plan[0].time_ms}
        times = retimed(problem, near, RETIMING_ROUNDS)
        losses += [times[provider, candidate_of(plan[0])] / min(times.values()) - 1 for plan in plans]
    within = sum(loss <= 0.02 for loss in losses)
    print(f"{within} of {len(losses)} winners ({within / len(losses):.1%}) are within 2%; worst {max(losses):.1%}")


def main():
    with tempfile.TemporaryDirectory() as name:
        layers = Path(name, "layers.txt")
        if sys.argv[1].isdecimal():
            write_layers(layers, int(sys.argv[1]))
        else:
            problems = tunery.read_problems("resnet50:dtype=fp16,layout=nhwc", "resnet50")
            layers.write_text("\n".join(problem_lines(problems, "driver")))
        if "--repeat" in sys.argv:
            repeatability(Path(name), layers)
            return
        ours = cold_seconds(__file__, "tunery", layers)
        print(f"  Tunery took {ours:.1f} s")
        plain = cold_seconds(__file__, "plain", layers)
        print(f"Tunery {ours:.1f} s, plain loop {plain:.1f} s: {plain / ours:.2f}x")


if __name__ == "__main__":
    if sys.argv[1] not in ("tunery", "plain"):
        main()
    else:
        {"tunery": with_tunery, "plain": plain_loop}[sys.argv[1]](sys.argv[2])

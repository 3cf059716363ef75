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

RUNS = 5
LAUNCHES = 31
RETIMING_ROUNDS = 60

# PyTorch is imported inside the plain loop's functions, so that Tunery's timed process does not pay for it.


def timed_out_plans(layers):
    """The (problem id, solver, params) that Tunery's run gave up on."""
    statement = "SELECT problem_id, solver, params FROM results WHERE status = 'timeout'"
    rows = tunery.sql(statement, store=f"{layers}.store").to_pylist()
    return {(row["problem_id"], row["solver"], row["params"]) for row in rows}


def candidates_of(provider, problem):
    for solver in provider.applicable(problem):
        for params in provider.all_params(problem, solver):
            yield solver.candidate(params)


def pytorch_result(problem, tensors):
    """In double precision."""
    from cudnn_release import pytorch_launch

    doubles = [tensor.double() for tensor in tensors.values()]
    launch = pytorch_launch(Conv.of(problem), *doubles)
    result = launch()
    if isinstance(result, tuple):  # a backward pass gives three gradients, of which one was asked for
        return next(gradient for gradient in result if gradient is not None)
    return result


def plain_time_ms(launch):
    import torch

    start = torch.cuda.Event(enable_timing=True)
    stop = torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(LAUNCHES):
        launch()
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop)


def plain_times(provider, problem, spared):
    """The time of each of the problem's candidates that gives the right result."""
    import torch
    from cudnn_release import bound_launch, random_tensors

    tensors = random_tensors(problem)
    expected = pytorch_result(problem, tensors)
    output = tensors[problem.outputs[0].uid]
    times_ms = {}
    for candidate in candidates_of(provider, problem):
        if (problem.id, candidate.solver, candidate.params) in spared:
            continue
        try:
            kernel = provider.prepare(problem, candidate, b"")
        except CandidateError:
            continue
        launch, _workspace = bound_launch(kernel, tensors)
        output.fill_(torch.nan)
        launch()
        if (output - expected).norm() < 5e-3 * expected.norm():
            times_ms[candidate] = plain_time_ms(launch)
    return times_ms


def plain_loop(layers):
    import torch

    provider = provider_class("cudnn")(Setup(Path(layers).parent))
    torch.cuda.set_stream(torch.cuda.ExternalStream(provider.runtime.driver.stream))
    spared = timed_out_plans(layers)
    count = 0
    for problem in tunery.read_problems(layers).problems:
        count += len(plain_times(provider, problem, spared))
        print(f"  the plain loop has timed {count} plans", end="\r", flush=True)
    print()


def with_tunery(layers):
    summary = tunery.tune(
        layers,
        providers=["cudnn"],
        use_ray=False,
        measure=tunery.MeasureSettings(timeout_s=15),
        store=f"{layers}.store",
        out=f"{layers}.out",
    )
    device_seconds = {name: round(seconds, 1) for name, seconds in summary.device_seconds.items()}
    print(f"  Tunery tried {dict(summary.statuses)}", device_seconds)


def losses_of_winners(provider, problem, releases):
    """For each release, by what share its winner is slower than the true best."""
    plans = [tunery.open_release(release).select(problem) for release in releases]
    # The true best is taken to be among those that took less than 1.5 times the winner's time in any run.
    contenders = set()
    for plan in plans:
        limit_ms = 1.5 * plan[0].time_ms
        contenders |= {(provider, candidate_of(choice)) for choice in plan if choice.time_ms < limit_ms}
    times_ms = retimed(problem, contenders, RETIMING_ROUNDS)
    best_ms = min(times_ms.values())
    return [times_ms[provider, candidate_of(plan[0])] / best_ms - 1 for plan in plans]


def repeatability(folder, layers):
    releases = []
    for number in range(1, RUNS + 1):
        summary = tunery.tune(
            layers, providers=["cudnn"], use_ray=False, remeasure=True, store=folder / "store", out=folder / "out"
        )
        releases.append(summary.release)
        print(f"  run {number} of {RUNS} is done")
    provider = provider_class("cudnn")(Setup(folder))
    losses = []
    for problem in tunery.read_problems(layers).problems:
        losses += losses_of_winners(provider, problem, releases)
    within = len([loss for loss in losses if loss <= 0.02])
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
    match sys.argv[1:]:
        case ["tunery", layers_file]:
            with_tunery(layers_file)
        case ["plain", layers_file]:
            plain_loop(layers_file)
        case _:
            main()

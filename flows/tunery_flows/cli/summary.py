"""What `tunery tune` prints at its end."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection
from humanfriendly import format_timespan
from humanfriendly.text import pluralize

from tunery.inputs.workload import Workload
from tunery.problems.describe import describe
from tunery.problems.dtypes import SIXTEEN_BIT_FLOATS
from tunery.problems.problem import Problem
from tunery.store.store import Store, reading, records
from tunery.tuning.estimating import Estimate
from tunery.tuning.summary import TuneSummary, Work
from tunery_flows.cli.output import print_table

_ROWS_SHOWN = 25
_SOLVER_WIDTH = 64
_PARAMS_WIDTH = 60
_MESSAGE_WIDTH = 100
_OF_THE_WORK = "device = $device AND provider = $provider AND problem_id IN (SELECT unnest($problems::TEXT[]))"
_WINNERS = f"""
    SELECT problem_id, solver, params, time_ms, tied, math, default_ms, gain_low, gain_high,
        coalesce(best_error, 0) AS best_error, coalesce(default_error, 0) AS default_error, b.noise
    FROM (FROM best WHERE {_OF_THE_WORK} AND source = 'measured') b
    LEFT JOIN (SELECT * EXCLUDE (default_ms) FROM gains) USING (device, provider, problem_id)
    LEFT JOIN (FROM races WHERE {_OF_THE_WORK}) USING (device, provider, problem_id)"""
# Those of the deciding races, and those of this run's races that do not decide.
_FAILURES = f"""
    SELECT status, solver, count(DISTINCT (problem_id, find_key, params)) AS count, min(message)
    FROM (FROM latest UNION ALL FROM results WHERE run_id = $run AND status = 'wrong_result')
    WHERE {_OF_THE_WORK} AND status <> 'ok' AND skip_reason IS NULL AND source = 'measured'
    GROUP BY status, solver ORDER BY count DESC, status, solver"""
_REJECTED_DEFAULTS = f"""
    SELECT problem_id, solver, message, rejected_ms FROM latest
    WHERE {_OF_THE_WORK} AND is_default AND status = 'wrong_result' ORDER BY ALL"""


@dataclass(frozen=True)
class _WonProblem:
    """A problem of the run, with its winner."""

    problem: Problem
    calls: float
    solver: str
    params: str
    tied: bool
    time_ms: float
    math: str | None
    default_ms: float | None
    gain_low: float | None
    gain_high: float | None
    best_error: float
    """The standard error of `time_ms`, as a share of it."""
    default_error: float
    noise: str | None


def _heading(work: Work) -> str:
    device = work.profile.device
    heading = f"{work.profile.provider} on {device.name}"
    return f"{heading} (synthetic times)" if device.synthetic else heading


def _rough_time(seconds: float) -> str:
    """Its largest unit alone, as more would claim a precision that it has not."""
    return str(format_timespan(max(1, round(seconds)), max_units=1))


def _cost_sentence(work: Work, estimate: Estimate) -> str:
    counted = f"{estimate.candidates:,} candidates"
    if estimate.sampled < len(work.jobs):
        counted = f"About {counted}, judged from {estimate.sampled} problems"
    sentence = f"{counted}; roughly {_rough_time(estimate.seconds)} on {pluralize(estimate.devices, 'device')}"
    if estimate.search_seconds:
        sentence += f", and up to {_rough_time(estimate.search_seconds)} more for the library's own searches"
    return sentence


def print_plan(summary: TuneSummary) -> None:
    """What a dry run found to do."""
    for work in summary.work:
        print(f"{_heading(work)}: {len(work.jobs)} problems to measure, {work.already_done} already in the store")
        total_weight = sum(job.weight for job in work.jobs)
        rows = []
        for job in work.jobs:
            rows.append((job.problem.id, job.problem.op, describe(job.problem), f"{job.weight / total_weight:.1%}"))
        if rows:
            print_table(("problem", "op", "shape", "weight"), rows)
        if rows and work.estimate:
            print(_cost_sentence(work, work.estimate))
    print(f"The inputs have {pluralize(len(summary.workload), 'distinct problem')}")


def _of_the_work(workload: Workload, work: Work) -> dict[str, object]:
    problem_ids = [problem.id for problem in workload.problems]
    return {"device": work.profile.device.name, "provider": work.profile.provider, "problems": problem_ids}


def _won_problems(db: DuckDBPyConnection, workload: Workload, work: Work) -> list[_WonProblem]:
    """Those of the workload's problems that have a winner. The one that takes the most time in all comes first."""
    winners = {row.pop("problem_id"): row for row in records(db, _WINNERS, _of_the_work(workload, work))}
    won = []
    for entry in workload:
        if entry.problem.id in winners:
            won.append(_WonProblem(entry.problem, entry.calls, **winners[entry.problem.id]))
    return sorted(won, key=lambda item: item.calls * item.time_ms, reverse=True)


def _winner_row(won: _WonProblem) -> tuple[object, ...]:
    params = won.params if len(won.params) <= _PARAMS_WIDTH else f"{won.params[:_PARAMS_WIDTH]}..."
    winner = f"{won.solver[:_SOLVER_WIDTH]} {params}".strip()
    if won.tied:
        winner += " (tie)"
    if won.noise:
        winner += " (noisy)"
    gain = f"{won.default_ms / won.time_ms:.2f}x" if won.default_ms else None
    interval = f"{won.gain_low:.2f} to {won.gain_high:.2f}" if won.gain_low else None
    return won.problem.op, describe(won.problem), won.calls, winner, won.time_ms, won.default_ms, gain, interval


def _print_winners(won: Sequence[_WonProblem]) -> None:
    if won:
        rows = [_winner_row(item) for item in won[:_ROWS_SHOWN]]
        print_table(("op", "shape", "calls", "winner", "ms", "default ms", "gain", "95% interval"), rows)
    if len(won) > _ROWS_SHOWN:
        print(f"... and {len(won) - _ROWS_SHOWN} lighter problems: tunery sql 'FROM gains'")


def _print_gain(db: DuckDBPyConnection, won: Sequence[_WonProblem]) -> None:
    """Over the problems whose default ran."""
    default_ms = 0.0
    tuned_ms = 0.0
    default_errors_ms = []
    tuned_errors_ms = []
    for item in won:
        if item.default_ms:
            default_ms += item.calls * item.default_ms
            tuned_ms += item.calls * item.time_ms
            default_errors_ms.append(item.calls * item.default_ms * item.default_error)
            tuned_errors_ms.append(item.calls * item.time_ms * item.best_error)
    if tuned_ms == 0:
        return
    gain = default_ms / tuned_ms
    errors = [math.hypot(*default_errors_ms) / default_ms, math.hypot(*tuned_errors_ms) / tuned_ms]
    [(margin,)] = db.execute("SELECT gain_margin(?, ?)", errors).fetchall()
    print(
        f"Gain over the defaults, weighted by calls: {gain:.2f}x ({default_ms:.4g} ms to {tuned_ms:.4g} ms), "
        f"95% interval {gain / margin:.2f}x to {gain * margin:.2f}x"
    )


def _print_cautions(won: Sequence[_WonProblem]) -> None:
    noise = [item.noise for item in won if item.noise]
    if noise:
        print(f"Noisy: {len(noise)} of these races were disturbed, for example because {noise[0]}.")
        print("Do not trust their times and gains. The same command repeats them, so run it when the machine is quiet.")
    rounding = [item for item in won if item.math in SIXTEEN_BIT_FLOATS]
    if rounding:
        print(f"{len(rounding)} of the winners sum in 16 bits, which is less accurate. --no-16-bit-sums forbids that.")


def _print_rejected_defaults(db: DuckDBPyConnection, workload: Workload, work: Work) -> None:
    rejected = db.execute(_REJECTED_DEFAULTS, _of_the_work(workload, work)).fetchall()
    if not rejected:
        return
    problems = {problem.id: problem for problem in workload.problems}
    rows = []
    for problem_id, solver, message, rejected_ms in rejected[:_ROWS_SHOWN]:
        problem = problems[problem_id]
        rows.append((problem.op, describe(problem), solver[:_SOLVER_WIDTH], rejected_ms, message[:_MESSAGE_WIDTH]))
    print(f"The library's own default gives wrong results on {len(rejected)} problems, and was rejected:")
    print_table(("op", "shape", "default", "ms", "why"), rows)


def _print_failures(db: DuckDBPyConnection, summary: TuneSummary, work: Work) -> None:
    failures = db.execute(_FAILURES, _of_the_work(summary.workload, work) | {"run": summary.run_id}).fetchall()
    if not failures:
        print("Failures: none")
        return
    rows = []
    for status, solver, count, message in failures[:_ROWS_SHOWN]:
        rows.append((status, solver[:_SOLVER_WIDTH], count, message[:_MESSAGE_WIDTH]))
    print("Failed or skipped:")
    print_table(("status", "solver", "count", "for example"), rows)


def _print_results(store: Store, summary: TuneSummary, work: Work) -> None:
    workload = summary.workload
    with reading(store.path) as db:
        won = _won_problems(db, workload, work)
        print(f"\n{_heading(work)}: winners for {len(won)} of {len(workload) - work.left_to_others} problems")
        _print_winners(won)
        _print_gain(db, won)
        _print_cautions(won)
        _print_rejected_defaults(db, workload, work)
        _print_failures(db, summary, work)


def _times(seconds: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {spent:.1f} s" for name, spent in seconds.items())


def print_summary(summary: TuneSummary, store: Path) -> None:
    """The winners and failures of each device and provider, and then the run's totals."""
    for work in summary.work:
        _print_results(Store(store), summary, work)
    candidates = summary.statuses.total()
    reused = sum(work.already_done for work in summary.work)
    print(f"\nMeasured {summary.measured} problems ({candidates} candidates); {reused} were already in the store.")
    if summary.hopeless:
        print(f"{summary.hopeless} of the candidates were skipped as too slow. --exhaustive times them too.")
    if summary.is_narrowed:
        print("This run's races were narrowed, so a problem that has a full race keeps that one's winner.")
    if summary.remaining:
        print(f"{summary.remaining} are unfinished; the same command again goes on with them.")
    print(f"Time: {_times(summary.stage_seconds)}")
    if summary.device_seconds:
        print(f"On the devices: {_times(summary.device_seconds)}")
    if summary.busy_share is not None:
        print(f"The devices were busy for {summary.busy_share:.0%} of the stage measure.")
    print(f"Store: {store}")
    if summary.release:
        print(f"Release: {summary.release} (now {summary.release.parent / 'current'})")

"""What `tunery tune` prints at its end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection

from tunery.inputs.workload import Workload
from tunery.problems.describe import describe
from tunery.problems.problem import Problem
from tunery.store.store import Store, records
from tunery.tuning.summary import TuneSummary, Work
from tunery_flows.cli.output import print_table

_ROWS_SHOWN = 25
_PARAMS_WIDTH = 40
_MESSAGE_WIDTH = 100
_WINNERS = """
    SELECT b.problem_id, b.solver, b.params, b.time_ms, b.tied, g.default_ms
    FROM best b LEFT JOIN gains g USING (device, provider, problem_id)
    WHERE b.device = ? AND b.provider = ? AND b.source = 'measured'"""
_FAILURES = """
    SELECT status, solver, count(*), min(message) FROM latest
    WHERE device = ? AND provider = ? AND status <> 'ok' AND source = 'measured' AND problem_id IN (SELECT unnest(?))
    GROUP BY ALL ORDER BY count(*) DESC, status, solver"""


@dataclass(frozen=True)
class _WonProblem:
    """A problem of the run, with its winner."""

    problem: Problem
    calls: float
    solver: str
    params: str
    tied: bool
    time_ms: float
    default_ms: float | None


def _heading(work: Work) -> str:
    device = work.profile.device
    heading = f"{work.profile.provider} on {device.name}"
    return f"{heading} (synthetic times)" if device.synthetic else heading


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


def _won_problems(db: DuckDBPyConnection, workload: Workload, work: Work) -> list[_WonProblem]:
    """Those of the workload's problems that have a winner. The one that takes the most time in all comes first."""
    rows = records(db, _WINNERS, [work.profile.device.name, work.profile.provider])
    winners = {row["problem_id"]: row for row in rows}
    won = []
    for entry in workload:
        winner = winners.get(entry.problem.id)
        if winner is None:
            continue
        won.append(
            _WonProblem(
                problem=entry.problem,
                calls=entry.calls,
                solver=winner["solver"],
                params=winner["params"],
                tied=winner["tied"],
                time_ms=winner["time_ms"],
                default_ms=winner["default_ms"],
            )
        )
    return sorted(won, key=lambda item: item.calls * item.time_ms, reverse=True)


def _winner_row(won: _WonProblem) -> tuple[object, ...]:
    winner = f"{won.solver} {won.params[:_PARAMS_WIDTH]}".strip()
    if won.tied:
        winner += " (tie)"
    gain = f"{won.default_ms / won.time_ms:.2f}x" if won.default_ms else None
    return won.problem.op, describe(won.problem), won.calls, winner, won.time_ms, won.default_ms, gain


def _print_winners(won: Sequence[_WonProblem]) -> None:
    if won:
        rows = [_winner_row(item) for item in won[:_ROWS_SHOWN]]
        print_table(("op", "shape", "calls", "winner", "ms", "default ms", "gain"), rows)
    if len(won) > _ROWS_SHOWN:
        print(f"... and {len(won) - _ROWS_SHOWN} lighter problems: tunery sql 'FROM gains'")


def _print_gain(won: Sequence[_WonProblem]) -> None:
    """Over the problems whose default ran."""
    default_ms = 0.0
    tuned_ms = 0.0
    for item in won:
        if item.default_ms:
            default_ms += item.calls * item.default_ms
            tuned_ms += item.calls * item.time_ms
    if tuned_ms > 0:
        gain = default_ms / tuned_ms
        print(f"Gain over the defaults, weighted by calls: {gain:.2f}x ({default_ms:.4g} ms to {tuned_ms:.4g} ms)")


def _print_failures(db: DuckDBPyConnection, workload: Workload, work: Work) -> None:
    problem_ids = [problem.id for problem in workload.problems]
    failures = db.execute(_FAILURES, [work.profile.device.name, work.profile.provider, problem_ids]).fetchall()
    if not failures:
        print("Failures: none")
        return
    rows = []
    for status, solver, count, message in failures[:_ROWS_SHOWN]:
        rows.append((status, solver, count, message[:_MESSAGE_WIDTH]))
    print("Failed or skipped:")
    print_table(("status", "solver", "count", "for example"), rows)


def _print_results(store: Store, workload: Workload, work: Work) -> None:
    with store.connect() as db:
        won = _won_problems(db, workload, work)
        print(f"\n{_heading(work)}: winners for {len(won)} of {len(workload)} problems")
        _print_winners(won)
        _print_gain(won)
        _print_failures(db, workload, work)


def _times(seconds: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {spent:.1f} s" for name, spent in seconds.items())


def print_summary(summary: TuneSummary, store: Path) -> None:
    """The winners and failures of each device and provider, and then the run's totals."""
    for work in summary.work:
        _print_results(Store(store), summary.workload, work)
    candidates = summary.statuses.total()
    reused = sum(work.already_done for work in summary.work)
    print(f"\nMeasured {summary.measured} problems ({candidates} candidates); {reused} were already in the store.")
    if summary.is_narrowed:
        print("This run's races were narrowed, so a problem that has a full race keeps that one's winner.")
    if summary.remaining:
        print(f"{summary.remaining} are unfinished; the same command again goes on with them.")
    print(f"Time: {_times(summary.stage_seconds)}")
    if summary.device_seconds:
        print(f"On the devices: {_times(summary.device_seconds)}")
    print(f"Store: {store}")
    if summary.release:
        print(f"Release: {summary.release} (now {summary.release.parent / 'current'})")

"""What `tunery tune` prints at its end."""

from pathlib import Path

from tunery.problems.describe import describe
from tunery.store.store import Store, records
from tunery.tuning.summary import TuneSummary, Work
from tunery_flows.cli.output import print_table

_ROWS_SHOWN = 25
_WINNERS = """
    SELECT b.problem_id, b.solver, b.params, b.time_ms, b.tied, g.default_ms
    FROM best b LEFT JOIN gains g USING (device, provider, problem_id)
    WHERE b.device = ? AND b.provider = ? AND b.source = 'measured'"""
_FAILURES = """
    SELECT status, solver, count(*), min(message) FROM latest
    WHERE device = ? AND provider = ? AND status <> 'ok' AND source = 'measured' AND problem_id IN (SELECT unnest(?))
    GROUP BY ALL ORDER BY count(*) DESC, status, solver"""


def _heading(work: Work) -> str:
    profile = work.profile
    return f"{profile.provider} on {profile.device.name}" + " (synthetic times)" * profile.device.synthetic


def print_plan(summary: TuneSummary) -> None:
    for work in summary.work:
        print(f"{_heading(work)}: {len(work.jobs)} problems to measure, {work.already_done} already in the store")
        if work.jobs:
            total = sum(job.weight for job in work.jobs)
            rows = ((j.problem.id, j.problem.op, describe(j.problem), f"{j.weight / total:.1%}") for j in work.jobs)
            print_table(("problem", "op", "shape", "weight"), rows)


def _print_results(store: Store, summary: TuneSummary, work: Work) -> None:
    target = [work.profile.device.name, work.profile.provider]
    with store.connect() as db:
        winners = {row["problem_id"]: row for row in records(db, _WINNERS, target)}
        failures = db.execute(_FAILURES, [*target, [problem.id for problem in summary.workload.problems]]).fetchall()
    won = [(entry, winners[entry.problem.id]) for entry in summary.workload if entry.problem.id in winners]
    won.sort(key=lambda pair: -pair[0].calls * pair[1]["time_ms"])
    print(f"\n{_heading(work)}: winners for {len(won)} of {len(summary.workload)} problems")
    rows = [
        (
            *(entry.problem.op, describe(entry.problem), entry.calls),
            f"{row['solver']} {row['params'][:40]}".strip() + " (tie)" * row["tied"],
            *(row["time_ms"], row["default_ms"], row["default_ms"] and f"{row['default_ms'] / row['time_ms']:.2f}x"),
        )
        for entry, row in won[:_ROWS_SHOWN]
    ]
    if rows:
        print_table(("op", "shape", "calls", "winner", "ms", "default ms", "gain"), rows)
    if len(won) > _ROWS_SHOWN:
        print(f"... and {len(won) - _ROWS_SHOWN} lighter problems: tunery sql 'FROM gains'")
    if compared := [(entry.calls, row) for entry, row in won if row["default_ms"]]:
        before, after = (sum(calls * row[name] for calls, row in compared) for name in ("default_ms", "time_ms"))
        print(f"Gain over the defaults, weighted by calls: {before / after:.2f}x ({before:.4g} ms to {after:.4g} ms)")
    print("Failed or skipped:" if failures else "Failures: none")
    if failures:
        print_table(
            ("status", "solver", "count", "for example"), [(*row[:3], row[3][:100]) for row in failures[:_ROWS_SHOWN]]
        )


def _times(seconds: dict[str, float]) -> str:
    return ", ".join(f"{name} {spent:.1f} s" for name, spent in seconds.items())


def print_summary(summary: TuneSummary, store: Path) -> None:
    for work in summary.work:
        _print_results(Store(store), summary, work)
    candidates = summary.statuses.total()
    reused = sum(work.already_done for work in summary.work)
    print(f"\nMeasured {summary.measured} problems ({candidates} candidates); {reused} were already in the store.")
    if summary.remaining:
        print(f"{summary.remaining} are unfinished; the same command again goes on with them.")
    print(f"Time: {_times(summary.stage_seconds)}")
    if summary.device_seconds:
        print(f"On the devices: {_times(summary.device_seconds)}")
    print(f"Store: {store}")
    if summary.release:
        print(f"Release: {summary.release} (now {summary.release.parent / 'current'})")

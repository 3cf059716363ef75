"""The command `upgrade`, and what it prints."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, fields, replace
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import tunery
from tunery.errors import Refused, log
from tunery.options.tuning import TuneOptions
from tunery_flows.cli.flags import AllBut, with_option_flags
from tunery_flows.cli.output import RowFormat, print_rows, print_table
from tunery_flows.cli.parameters import LibraryFlags, NoPrefect, RowFormatFlag
from tunery_flows.cli.tune import progress_bar

if TYPE_CHECKING:
    from tunery import Upgraded, UpgradeSummary

app = typer.Typer()
_OF_INPUTS = ("workload", "batch", "dims", "share", "strict")
_OF_CHOOSING_RACES = ("remeasure", "retry_failed", "max_age_s", "solvers", "quick", "top", "builds")
_ROWS_SHOWN = 25
_WINNER_WIDTH = 48


def _winner(solver: str | None, params: str | None) -> str:
    name = f"{solver or ''} {params or ''}".strip()
    return name if len(name) <= _WINNER_WIDTH else f"{name[:_WINNER_WIDTH]}..."


def _row(one: "Upgraded") -> tuple[object, ...]:
    is_same = (one.old_solver, one.old_params) == (one.new_solver, one.new_params)
    new_winner = "the same" if is_same and one.new_solver else _winner(one.new_solver, one.new_params)
    verdict = f"{one.verdict}, searched" if one.searched else one.verdict
    speedup = f"{one.speedup:.2f}x" if one.speedup else None
    old_winner = _winner(one.old_solver, one.old_params)
    return one.shape, one.calls, one.worth_ms, old_winner, one.old_ms, verdict, new_winner, one.new_ms, speedup


def _print_worth(problems: Sequence["Upgraded"]) -> None:
    stale = [one for one in problems if one.new_solver is None and one.old_solver]
    if stale:
        worth_ms = sum(one.worth_ms or 0 for one in stale)
        tuned_ms = sum(one.calls * (one.old_ms or 0) for one in stale)
        print(
            f"Stale: {len(stale)} problems have no winner on this build. Their old winners saved {worth_ms:.4g} ms of "
            f"{worth_ms + tuned_ms:.4g} ms, weighted by calls"
        )


def _print_totals(problems: Sequence["Upgraded"]) -> None:
    verdicts = Counter(one.verdict for one in problems)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    print(f"Old winners: {counts}. Searched again: {sum(one.searched for one in problems)}")
    old_ms = sum(one.calls * one.old_ms for one in problems if one.old_ms and one.speedup)
    new_ms = sum(one.calls * one.new_ms for one in problems if one.new_ms and one.speedup)
    if new_ms:
        print(f"New build over old, weighted by calls: {old_ms / new_ms:.3f}x ({old_ms:.4g} ms to {new_ms:.4g} ms)")
    if waiting := sum(one.needs_search for one in problems):
        print(f"{waiting} still need their search; the same command again goes on with them")


def _print_comparison(summary: "UpgradeSummary") -> None:
    """Those whose old winner was not kept come first."""
    synthetic = {work.profile.device.name for work in summary.tuning.work if work.profile.device.synthetic}
    header = ("problem", "calls", "worth ms", "old winner", "old ms", "verdict", "new winner", "new ms", "speed-up")
    for (device, provider, build), group in groupby(summary.problems, attrgetter("device", "provider", "new_build")):
        problems = sorted(group, key=lambda one: one.verdict == "kept")
        old_builds = ", ".join(dict.fromkeys(one.old_build for one in problems))
        caution = " (synthetic times)" if device in synthetic else ""
        print(f"\n{provider} on {device}{caution}: from the build {old_builds} to {build}")
        print_table(header, map(_row, problems[:_ROWS_SHOWN]))
        if len(problems) > _ROWS_SHOWN:
            print(f"... and {len(problems) - _ROWS_SHOWN} more: --dry-run --format csv lists all")
        _print_totals(problems)
        _print_worth(problems)


def _log_run(summary: "UpgradeSummary") -> None:
    tuning = summary.tuning
    if tuning.run_id is None:
        log.info("%d problems would have their old winners timed", tuning.remaining)
        return
    log.info("%d races took %.1f s on the devices", tuning.measured, sum(tuning.device_seconds.values()))
    for release in summary.releases:
        log.info("For a mixed fleet: %s", release)
    if tuning.release:
        log.info("Release: %s (now %s)", tuning.release, tuning.release.parent / "current")


@app.command()
@with_option_flags
def upgrade(
    options: Annotated[TuneOptions, AllBut(*_OF_INPUTS, *_OF_CHOOSING_RACES)],
    libraries: LibraryFlags,
    from_builds: Annotated[
        list[str] | None, Option("--from", metavar="ID", help="Take the winners of this build, and no earlier one's.")
    ] = None,
    no_prefect: NoPrefect = False,
    output_format: RowFormatFlag = RowFormat.TABLE,
) -> None:
    """Bring the store's winners over to a new build of a library, and publish for the old build and the new."""
    from tunery.tuning.upgrading import Upgrading
    from tunery_flows.flow import run_as_flow

    options = replace(options, measure=libraries.added_to(options.measure))
    with progress_bar(hidden=options.dry_run) as show_progress:
        upgrading = Upgrading(options, from_builds or (), show_progress)
        tuning = upgrading.run() if no_prefect else run_as_flow(upgrading)
    summary = upgrading.upgrade_summary()
    if output_format is RowFormat.TABLE:
        _print_comparison(summary)
    else:
        print_rows([field.name for field in fields(tunery.Upgraded)], map(astuple, summary.problems), output_format)
    _log_run(summary)
    if tuning.refusal:
        raise Refused(tuning.refusal)

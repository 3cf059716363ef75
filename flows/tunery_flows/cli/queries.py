"""The commands that ask a store."""

from collections.abc import Sequence
from dataclasses import astuple, fields
from pathlib import Path
from typing import Annotated

import typer

import tunery
from tunery.errors import log
from tunery.options.places import DEFAULT_OUT, DEFAULT_REPORT
from tunery_flows.cli.output import RowFormat, print_rows, print_table
from tunery_flows.cli.parameters import STORE, RowFormatFlag, StorePath

app = typer.Typer()

_SOLVER_WIDTH = 80
_RACE_COLUMNS = ("find_key", "device", "provider", "build", "method", "source", "synthetic", "run_id", "driver")


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One SELECT. SHOW TABLES lists the views.")],
    store: StorePath = STORE,
    output_format: RowFormatFlag = RowFormat.TABLE,
) -> None:
    """Query the store's views."""
    table = tunery.sql(query, store=store)
    columns = [column.to_pylist() for column in table.columns]
    print_rows(table.column_names, zip(*columns, strict=True), output_format)


def _notes(candidate: "tunery.ShownCandidate") -> str:
    notes = []
    if candidate.is_default:
        notes.append("default")
    if candidate.tied:
        notes.append("tie")
    if candidate.status == "ok" and not candidate.checked:
        notes.append("unchecked")
    if candidate.math:
        notes.append(candidate.math)
    if candidate.status == "ok" and candidate.check_level == "quick":
        notes.append("quick check only")
    if candidate.message:
        notes.append(candidate.message)
    return ", ".join(notes)


def _shortened(solver: str) -> str:
    """hipBLASLt's names have hundreds of characters. The other formats give them whole."""
    return solver if len(solver) <= _SOLVER_WIDTH else f"{solver[: _SOLVER_WIDTH - 3]}..."


def _candidate_cells(candidate: "tunery.ShownCandidate") -> dict[str, object]:
    return {
        "rank": candidate.rank,
        "solver": _shortened(candidate.solver),
        "params": candidate.params,
        "status": candidate.status,
        "ms": candidate.time_ms,
        "spread %": None if candidate.spread is None else round(100 * candidate.spread, 1),
        "error": candidate.error,
        "workspace bytes": candidate.workspace_bytes,
        "notes": _notes(candidate),
    }


def _print_race(race: "tunery.ShownRace") -> None:
    from tunery.problems.describe import describe

    print(f"{race.problem.id} {race.problem.op} {describe(race.problem)}")
    device = f"{race.device} (synthetic times)" if race.synthetic else race.device
    origin = "imported" if race.source == "imported" else f"build {race.build}, timed by {race.method}"
    print(f"{race.provider} on {device}: {origin}, run {race.run_id}")
    rows = [_candidate_cells(candidate) for candidate in race.candidates]
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    if race.find_key:
        print(f"Find key: {race.find_key}")
    if race.driver:
        print(f"Driver: {race.driver}")
    print(f"To race it again, on such a device (--solver NAME narrows it):\n{race.command}")


def _print_candidate_rows(races: Sequence["tunery.ShownRace"], output_format: RowFormat) -> None:
    """One row for each candidate, which repeats the columns of its race."""
    candidate_columns = [field.name for field in fields(tunery.ShownCandidate)]
    rows = []
    for race in races:
        race_cells = [getattr(race, name) for name in _RACE_COLUMNS]
        rows += [(race.problem.id, *race_cells, *astuple(candidate)) for candidate in race.candidates]
    print_rows(["problem_id", *_RACE_COLUMNS, *candidate_columns], rows, output_format)


@app.command()
def show(
    problem: Annotated[str, typer.Argument(help="An id or its start, a find key, or a driver command in quotes.")],
    store: StorePath = STORE,
    device: Annotated[str | None, typer.Option(metavar="NAME", help="Only this device.")] = None,
    provider: Annotated[str | None, typer.Option(metavar="NAME", help="Only this provider.")] = None,
    output_format: RowFormatFlag = RowFormat.TABLE,
) -> None:
    """List a problem's candidates, with a command that races them again."""
    races = tunery.show(problem, store=store, device=device, provider=provider)
    if output_format is not RowFormat.TABLE:
        _print_candidate_rows(races, output_format)
        return
    for index, race in enumerate(races):
        if index > 0:
            print()
        _print_race(race)


@app.command()
def report(
    store: StorePath = STORE,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")] = Path(DEFAULT_REPORT),
    releases: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help=f"The releases for the history. By default {DEFAULT_OUT}, if it is there."),
    ] = None,
) -> None:
    """Write one self-contained page about the store."""
    page = tunery.write_report(store=store, out=out, releases=releases)
    log.info("Wrote %s", page)

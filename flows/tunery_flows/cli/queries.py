"""The commands that ask a store."""

from dataclasses import astuple, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tunery
from tunery.errors import log
from tunery.problems.describe import describe
from tunery_flows.cli import options as o
from tunery_flows.cli.output import RowFormat, print_rows, print_table

if TYPE_CHECKING:
    from tunery.report.inspection import ShownCandidate, ShownRace

app = typer.Typer()

_RACE_COLUMNS = ("find_key", "device", "provider", "build", "method", "source", "synthetic", "run_id", "driver")


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One SELECT. SHOW TABLES lists the views.")],
    store: o.StorePath = o.STORE,
    format: RowFormat = RowFormat.TABLE,
) -> None:
    """Query the store's views."""
    table = tunery.sql(query, store=store)
    print_rows(table.column_names, zip(*(column.to_pylist() for column in table.columns), strict=True), format)


def _candidate_cells(one: "ShownCandidate") -> dict[str, Any]:
    notes = {"default": one.is_default, "tie": one.tied, "unchecked": one.status == "ok" and not one.checked}
    return {
        "rank": one.rank,
        "solver": one.solver,
        "params": one.params,
        "status": one.status,
        "ms": one.time_ms,
        "spread %": one.spread and round(100 * one.spread, 1),
        "error": one.error,
        "workspace bytes": one.workspace_bytes,
        "notes": ", ".join(filter(None, [*(note for note, applies in notes.items() if applies), one.message])),
    }


def _print_race(race: "ShownRace") -> None:
    print(f"{race.problem.id} {race.problem.op} {describe(race.problem)}")
    origin = "imported" if race.source == "imported" else f"build {race.build}, timed by {race.method}"
    print(f"{race.provider} on {race.device}{' (synthetic times)' * race.synthetic}: {origin}, run {race.run_id}")
    cells = list(map(_candidate_cells, race.candidates))
    print_table(list(cells[0]), (list(row.values()) for row in cells))
    for label, text in (("Find key", race.find_key), ("Driver", race.driver)):
        if text:
            print(f"{label}: {text}")
    print(f"To race it again, on such a device (--solver NAME narrows it):\n{race.command}")


@app.command()
def show(
    problem: Annotated[str, typer.Argument(help="An id or its start, a find key, or a driver command in quotes.")],
    store: o.StorePath = o.STORE,
    device: Annotated[str | None, typer.Option(metavar="NAME", help="Only this device.")] = None,
    provider: Annotated[str | None, typer.Option(metavar="NAME", help="Only this provider.")] = None,
    format: RowFormat = RowFormat.TABLE,
) -> None:
    """List a problem's candidates, with a command that races them again."""
    from tunery.report import inspection

    races = inspection.show(problem, store=store, device=device, provider=provider)
    if format is RowFormat.TABLE:
        for index, race in enumerate(races):
            print(end="\n" * bool(index))
            _print_race(race)
        return
    header = ["problem_id", *_RACE_COLUMNS, *(field.name for field in fields(inspection.ShownCandidate))]
    rows = (
        (race.problem.id, *(getattr(race, name) for name in _RACE_COLUMNS), *astuple(candidate))
        for race in races
        for candidate in race.candidates
    )
    print_rows(header, rows, format)


@app.command()
def report(
    store: o.StorePath = o.STORE,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")] = Path("tunery-report.html"),
) -> None:
    """Write one self-contained page about the store."""
    from tunery.report.page import write_report

    log.info("Wrote %s", write_report(store=store, out=out))

"""The command `bug-report`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import tunery
from tunery.errors import log
from tunery.options.places import DEFAULT_BUG_REPORT
from tunery.options.publishing import Thresholds
from tunery_flows.cli.flags import Only, with_option_flags
from tunery_flows.cli.output import RowFormat, print_rows
from tunery_flows.cli.parameters import STORE, LibraryFlags, ProviderSettings, RowFormatFlag, StorePath

app = typer.Typer()
_COLUMNS = ("problem_id", "fault", "solver", "params", "device", "provider", "build", "message")
_BUG_REPORT = Path(DEFAULT_BUG_REPORT)


@app.command()
@with_option_flags
def bug_report(
    settings: ProviderSettings,
    libraries: LibraryFlags,
    thresholds: Annotated[Thresholds, Only("sampled")],
    problem: Annotated[str | None, Argument(help="As for `show`. Without it, all suspects are listed.")] = None,
    solver: Annotated[str | None, Option(metavar="NAME", help="Which solver, if several have a fault.")] = None,
    params: Annotated[str | None, Option(metavar="TEXT", help="Which of its parameter sets.")] = None,
    device: Annotated[str | None, Option(metavar="NAME", help="On which device.")] = None,
    provider: Annotated[str | None, Option(metavar="NAME", help="Of which provider.")] = None,
    build: Annotated[str | None, Option(metavar="ID", help="Of which build. By default the latest.")] = None,
    store: StorePath = STORE,
    out: Annotated[Path, Option(metavar="FILE", help="The zip file to write.")] = _BUG_REPORT,
    no_rerun: Annotated[bool, Option("--no-rerun", help="Do not run the candidate for its library's log.")] = False,
    output_format: RowFormatFlag = RowFormat.TABLE,
) -> None:
    """Pack a wrong, crashing or regressed candidate for the vendor of its library."""
    wanted = {"solver": solver, "params": params, "device": device, "provider": provider, "build": build}
    if problem is None:
        found = [one for one in tunery.suspects(store=store, threshold=thresholds.sampled) if one.fits(**wanted)]
        print_rows(_COLUMNS, ([getattr(one, name) for name in _COLUMNS] for one in found), output_format)
        log.info("`tunery bug-report PROBLEM_ID --solver NAME` packs one")
        return
    report = tunery.bug_report(
        problem,
        **wanted,
        store=store,
        out=out,
        threshold=thresholds.sampled,
        run_again=not no_rerun,
        settings=libraries.added_to(settings),
    )
    candidate = f"{report.suspect.solver} {report.suspect.params}".strip()
    log.info("%s: %s. On this machine: %s", candidate, report.suspect.fault, report.rerun)
    log.info("Files: %s. Environment variables: %s", ", ".join(report.files), ", ".join(report.variables) or "none")
    print(report.path)

"""The commands that look after stores."""

from pathlib import Path
from typing import Annotated

import typer

import tunery
from tunery.errors import log
from tunery_flows.cli.parameters import STORE, StorePath

app = typer.Typer()


def _in_place_of_run(context: typer.Context, host: str | None) -> str | None:
    """RUN is required unless a host is given."""
    for parameter in context.command.params:
        if parameter.name == "run":
            parameter.required = host is None
    return host


@app.command()
def withdraw(
    run: Annotated[str | None, typer.Argument(help="A run_id of the view `runs`. Leave it out with --host.")],
    store: StorePath = STORE,
    host: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            callback=_in_place_of_run,
            is_eager=True,
            help="Withdraw every race that this host of the view `cards` has had a part in so far.",
        ),
    ] = None,
    gpu: Annotated[str | None, typer.Option(metavar="CARD", help="Only this card of the host.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only from this time on, in UTC, such as '2026-12-24 18:30'.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Put the run, the host or the card back.")] = False,
) -> None:
    """Take the results of a bad run, host or card out of use. They are kept."""
    count = tunery.withdraw(run, host=host, gpu=gpu, since=since, store=store, undo=undo)
    state = "back" if undo else "withdrawn"
    log.info("%d results are %s; releases change with the next `tunery publish`", count, state)


@app.command()
def combine(
    sources: Annotated[list[Path], typer.Argument(metavar="STORE...", help="The stores to read.")],
    store: StorePath = STORE,
) -> None:
    """Add what other stores hold to this one. Doing it again adds only what is new."""
    added = tunery.combine(*sources, store=store)
    log.info("%s has %d new results", store, added)


@app.command()
def repair(store: StorePath = STORE) -> None:
    """Check every file of a store, mend what can be mended, and say what is lost."""
    summary = tunery.repair(store=store)
    for sentence in summary.mended:
        print(f"Mended: {sentence}")
    for sentence in summary.lost:
        print(f"Lost: {sentence}")
    if summary.lost:
        log.info("%s is usable, and the next release will lack what is lost", store)
    else:
        log.info("%s is sound", store)

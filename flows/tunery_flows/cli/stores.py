"""The commands that look after stores."""

from pathlib import Path
from typing import Annotated

import typer

import tunery
from tunery.errors import log
from tunery_flows.cli.parameters import STORE, StorePath

app = typer.Typer()


@app.command()
def withdraw(
    run: Annotated[str, typer.Argument(help="A run_id of the view `runs`.")],
    store: StorePath = STORE,
    undo: Annotated[bool, typer.Option("--undo", help="Put the run back.")] = False,
) -> None:
    """Take a bad run's results out of use. They are kept."""
    count = tunery.withdraw(run, store=store, undo=undo)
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

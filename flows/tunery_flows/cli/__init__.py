"""The command line. Commands import what they need when they run, so that each starts quickly."""

import atexit
import gc
import logging
import signal
import sys
from typing import Annotated

import typer

import tunery
from tunery.errors import Refused, TuneryError, log
from tunery.support.signals import exit_once
from tunery_flows.cli import (
    applications,
    bugs,
    formats,
    machine,
    queries,
    releases,
    selectors,
    status,
    stores,
    tune,
    upgrade,
)
from tunery_flows.cli.output import MessageHandler

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (tune, upgrade, status, selectors, formats, queries, stores, releases, applications, machine, bugs):
    app.add_typer(module.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(tunery.__version__)
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Tune DNN problems, and publish the files that libraries such as MIOpen choose their kernels from.

    Exit status: 0 done, 1 a check said no, 2 bad input or usage.
    """


def main() -> None:
    """The program `tunery`. It owns the process, so it sets up logging and signals."""
    log.addHandler(MessageHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    signal.signal(signal.SIGTERM, exit_once)
    atexit.register(gc.freeze)  # Python's last collection takes half a second once Prefect is imported
    try:
        app(prog_name="tunery")
    except (TuneryError, OSError) as error:
        log.error("tunery: %s", error)
        sys.exit(1 if isinstance(error, Refused) else 2)

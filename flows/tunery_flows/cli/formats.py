"""The commands that read and write the libraries' files."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import tunery
from tunery.consumers.miopen.merging import MergePolicy
from tunery.errors import log
from tunery.inputs.listing import ProblemFormat, distinct, problem_lines
from tunery.problems.describe import describe
from tunery_flows.cli import options as o
from tunery_flows.cli.output import TextFormat, print_json, print_table

app = typer.Typer()
Files = Annotated[list[str], Argument(metavar="FILE...")]


@app.command()
def problems(
    inputs: o.Inputs, format: ProblemFormat = ProblemFormat.TABLE, batch: o.Batch = None, strict: o.Strict = False
) -> None:
    """List the distinct problems of logs, driver lines, databases, graphs and data sets."""
    workload = tunery.read_problems(*inputs, batch=batch, strict=strict)
    if format is ProblemFormat.TABLE:
        rows = ((e.problem.id, e.problem.op, describe(e.problem), e.calls) for e in distinct(workload))
        print_table(("problem", "op", "shape", "calls"), rows)
    else:
        for line in problem_lines(workload, format):
            print(line)


@app.command("import")
def import_(
    files: Files,
    store: o.StorePath = o.STORE,
    device: Annotated[
        str | None, Option(metavar="NAME", help="Such as gfx90a68.  [default: from the file's name]")
    ] = None,
    strict: o.Strict = False,
) -> None:
    """Add find-dbs, perf-dbs and Fin output to the store."""
    done = tunery.import_files(*files, store=store, device=device, strict=strict)
    if done.results:
        log.info("Imported %d results in %d records for %s", done.results, done.records, ", ".join(done.devices))
    if done.invalid_times:
        log.info("%d have a time of zero or less, and will never be published", done.invalid_times)


@app.command()
def merge(
    files: Files,
    out: Annotated[Path, Option(metavar="FILE", help="A perf-db named *.db or *.udb is written as SQLite.")],
    policy: Annotated[
        MergePolicy,
        Option(
            help="For one key and solver: the lower time (of parameters, the first), the first file's entry or the "
            "last file's; or replace: the last file's whole record."
        ),
    ] = MergePolicy.FASTEST,
    strict: o.Strict = False,
) -> None:
    """Merge find-dbs, or perf-dbs, into one file."""
    done = tunery.merge(files, out, policy=policy, strict=strict)
    message = "Wrote %d records to %s; %d conflicts settled as %s, %d invalid entries dropped"
    log.info(message, done.records, out, done.conflicts, policy, done.invalid)


@app.command()
def explain(
    table: Annotated[Path, Argument(help="An engine-override file.")],
    graph: Annotated[str, Argument(help="A graph, as JSON or FlatBuffer.")],
    engines: Annotated[str, Option(metavar="A,B,C", help="The engines that accept the graph, in order.")],
    format: TextFormat = TextFormat.TABLE,
) -> None:
    """Say what hipDNN does with this table and graph, and why."""
    decision = tunery.explain(table, graph, [name.strip() for name in engines.split(",") if name.strip()])
    if format is TextFormat.JSON:
        print_json(asdict(decision))
    else:
        print(
            f"Order: {', '.join(decision.order)}"
            if decision.order
            else "The policy declines, and the next one decides."
        )
        print(f"Reason: {decision.reason}")

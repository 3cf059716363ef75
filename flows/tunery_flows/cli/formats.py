"""The commands that read and write the libraries' files."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import tunery
from tunery.errors import log
from tunery.options.tuning import TuneOptions
from tunery_flows.cli.flags import Only, with_option_flags
from tunery_flows.cli.output import TextFormat, print_json, print_table
from tunery_flows.cli.parameters import STORE, Inputs, StorePath, Strict, TextFormatFlag

if TYPE_CHECKING:
    from tunery import ImportSummary

_SHOWN_DISAGREEMENTS = 5

app = typer.Typer()
Files = Annotated[list[str], Argument(metavar="FILE...")]


def _checked_choice(word: str, choices: Sequence[str]) -> str:
    """For choices that take long to load. As a parameter's type, they would slow the start of every command."""
    if word not in choices:
        raise typer.BadParameter(f"expected one of {', '.join(choices)}, got {word!r}")
    return word


def _problem_format(word: str) -> str:
    from tunery.inputs.listing import format_names

    return _checked_choice(word, format_names())


def _merge_policy(word: str) -> str:
    return _checked_choice(word, list(tunery.MergePolicy))


@app.command()
@with_option_flags
def problems(
    inputs: Inputs,
    output_format: Annotated[
        str,
        Option(
            "--format",
            metavar="FORMAT",
            parser=_problem_format,
            help="table, json, tunery, driver, find-key, perf-key, graph, or a plug-in's notation.",
        ),
    ] = "table",
    *,
    options: Annotated[TuneOptions, Only("batch", "dims", "share", "strict")],
) -> None:
    """List the distinct problems of models, logs, driver lines, databases, graphs and data sets."""
    from tunery.inputs.listing import ProblemFormat, distinct, problem_lines
    from tunery.problems.describe import describe

    workload = tunery.read_problems(
        *inputs, batch=options.batch, strict=options.strict, dims=options.dims, share=options.share
    )
    if output_format == ProblemFormat.TABLE:
        rows = []
        for entry in distinct(workload):
            rows.append((entry.problem.id, entry.problem.op, describe(entry.problem), entry.calls))
        print_table(("problem", "op", "shape", "calls"), rows)
    else:
        for line in problem_lines(workload, output_format):
            print(line)


def _print_pooling(summary: "ImportSummary") -> None:
    if summary.nodes:
        log.info("Pooled %d records of %d nodes", summary.pooled_records, len(summary.nodes))
    else:
        log.info("Pooled %d records whose keys are repeated", summary.pooled_records)
    for outlier in summary.outliers:
        node = " ".join(filter(None, (outlier.host, outlier.gpu)))
        print(f"Outlier: {node} takes {outlier.slowdown:.2f} times as long as is usual on {outlier.device}")
    if not summary.disagreements:
        return
    print(f"Keys on whose winner the nodes disagree: {len(summary.disagreements)}")
    for one in summary.disagreements[:_SHOWN_DISAGREEMENTS]:
        print(
            f"  {one.key}: {one.solver} wins, but loses on {one.dissenters} of {one.nodes} nodes, "
            f"by up to {one.factor:.2f} times to {one.rival}"
        )
    log.info("`tunery sql 'FROM disagreements'` lists them all")


@app.command("import")
def import_files(
    files: Files,
    store: StorePath = STORE,
    device: Annotated[
        str | None, Option(metavar="NAME", help="Such as gfx90a68.  [default: from the file's name]")
    ] = None,
    strict: Strict = False,
) -> None:
    """Add the results in a library's files, such as find-dbs, perf-dbs and Fin output, to the store.

    A folder's user databases of several nodes are pooled, so that no slow node decides.
    """
    summary = tunery.import_files(*files, store=store, device=device, strict=strict)
    if summary.results:
        log.info(
            "Imported %d results in %d records for %s", summary.results, summary.records, ", ".join(summary.devices)
        )
    if summary.invalid_times:
        log.info("%d have a time of zero or less, and will never be published", summary.invalid_times)
    if summary.pooled_records:
        _print_pooling(summary)


@app.command()
def merge(
    files: Files,
    out: Annotated[Path, Option(metavar="FILE", help="A perf-db named *.db or *.udb is written as SQLite.")],
    policy: Annotated[
        str,
        Option(
            "--policy",
            metavar="POLICY",
            parser=_merge_policy,
            help="What is kept when files disagree about one key and solver. fastest: the lower time or, in a perf-db, "
            "the first file's entry. first, last: that file's entry. replace: the last file's whole record.",
        ),
    ] = "fastest",
    strict: Strict = False,
) -> None:
    """Merge find-dbs, or perf-dbs, into one file."""
    summary = tunery.merge(files, out, policy=policy, strict=strict)
    message = "Wrote %d records to %s; %d conflicts settled as %s, %d invalid entries dropped"
    log.info(message, summary.records, out, summary.conflicts, policy, summary.invalid)


@app.command()
def explain(
    table: Annotated[Path, Argument(help="An engine-override file.")],
    graph: Annotated[str, Argument(help="A graph, as JSON or FlatBuffer.")],
    engines: Annotated[str, Option(metavar="A,B,C", help="The engines that accept the graph, in order.")],
    output_format: TextFormatFlag = TextFormat.TABLE,
) -> None:
    """Say what hipDNN does with this table and graph, and why."""
    engine_names = [name.strip() for name in engines.split(",") if name.strip()]
    decision = tunery.explain(table, graph, engine_names)
    if output_format is TextFormat.JSON:
        print_json(asdict(decision))
        return
    if decision.order:
        print(f"Order: {', '.join(decision.order)}")
    else:
        print("The policy declines, and the next one decides.")
    print(f"Reason: {decision.reason}")

"""The commands that do the work: `tune`, `recheck`, `schedule` and `compile`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import tunery
import tunery_flows
from tunery.errors import Refused, log
from tunery.options.places import DEFAULT_PORT
from tunery.options.tuning import DEFAULT_COMPILED_PROVIDER, TuneOptions
from tunery_flows.cli.flags import Only, with_option_flags
from tunery_flows.cli.output import messages
from tunery_flows.cli.parameters import Batch, Inputs, LibraryFlags, NoPrefect

app = typer.Typer()
_COMING_RUNS_SHOWN = 3
_RECHECK_OPTIONS = ("store", "out", "providers", "address", "use_ray", "timeout_s", "options", "devices")


@contextmanager
def progress_bar(*, hidden: bool) -> Iterator[Callable[[int, int], None]]:
    """Gives the function that moves the bar."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = [TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()]
    hidden = hidden or not messages().is_terminal  # a log gets plain lines
    with Progress(*columns, console=messages(), redirect_stdout=False, refresh_per_second=2, disable=hidden) as bar:
        task = bar.add_task("Starting", total=None)

        def show_progress(done: int, total: int) -> None:
            bar.update(task, description="Tuning", completed=done, total=total)

        yield show_progress


@app.command()
@with_option_flags
def tune(
    inputs: Inputs,
    options: TuneOptions,
    libraries: LibraryFlags,
    no_prefect: NoPrefect = False,
) -> None:
    """Plan, measure, store and publish. The same command again resumes."""
    from tunery.tuning.run import Tuning
    from tunery_flows.cli.summary import print_plan, print_summary
    from tunery_flows.flow import run_as_flow

    options = replace(options, measure=libraries.added_to(options.measure))
    with progress_bar(hidden=options.dry_run) as show_progress:
        tuning = Tuning(inputs, options, show_progress)
        summary = tuning.run() if no_prefect else run_as_flow(tuning)
    if options.dry_run:
        print_plan(summary)
        return
    print_summary(summary, Path(options.store))
    if summary.refusal:
        raise Refused(summary.refusal)


@app.command()
@with_option_flags
def recheck(
    options: Annotated[TuneOptions, Only(*_RECHECK_OPTIONS)],
    libraries: LibraryFlags,
) -> None:
    """Check the candidates that the store would publish, without racing. Exit with 1 if one is wrong."""
    with progress_bar(hidden=False) as show_progress:
        found = tunery.recheck(
            store=options.store,
            out=options.out,
            providers=options.providers,
            address=options.address,
            use_ray=options.use_ray,
            settings=libraries.added_to(options.measure),
            progress=show_progress,
        )
    for sentence in found.wrong:
        print(sentence)
    for sentence in found.unchecked:
        log.warning("Not checked: %s", sentence)
    log.info("Right candidates: %d. Wrong ones: %d", found.passed, len(found.wrong))
    if found.wrong:
        raise typer.Exit(1)


@app.command()
def schedule(
    path: Annotated[Path, Argument(metavar="CAMPAIGN", help="A TOML file.")],
    check: Annotated[bool, Option("--check", help="Validate the file, show its next runs, and serve nothing.")] = False,
    now: Annotated[bool, Option("--now", help="Also start a run at once.")] = False,
    port: Annotated[
        int, Option(min=1, max=65535, help="The local server's port, if PREFECT_API_URL names no other server.")
    ] = DEFAULT_PORT,
) -> None:
    """Serve a campaign as a Prefect deployment, until stopped."""
    campaign = tunery_flows.read_campaign(path)
    options = campaign.tune_options()
    workload = tunery.read_problems(*campaign.inputs, batch=options.batch, dims=options.dims, share=options.share)
    coming_runs = islice(campaign.coming_runs(), _COMING_RUNS_SHOWN)
    times = ", ".join(f"{moment:%a %Y-%m-%d %H:%M %Z}" for moment in coming_runs)
    print(f"{campaign.name}: {len(workload)} problems into {campaign.store}", flush=True)
    print(f"Next runs: {times or 'none, as it has no cron'}", flush=True)
    if not check:
        tunery_flows.schedule(path, port=port, now=now)


@app.command("compile")
def compile_kernels(
    inputs: Inputs,
    target: Annotated[str, Option(help="Architecture and compute units, such as gfx942130 or sm90_132.")],
    provider: Annotated[str, Option(metavar="NAME", help="Whose kernels to compile.")] = DEFAULT_COMPILED_PROVIDER,
    batch: Batch = None,
) -> None:
    """Fill the kernel cache for a GPU that this machine need not have."""
    summary = tunery.compile_kernels(*inputs, target=target, provider=provider, batch=batch)
    for failure in summary.failures:
        print(failure)
    compiled = summary.candidates - len(summary.failures)
    log.info("%d of %d candidates are in the cache", compiled, summary.candidates)
    if summary.failures:
        raise typer.Exit(1)

"""The commands that do the work: `tune`, `schedule` and `compile`."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import tunery
from tunery.errors import Refused, log
from tunery_flows.cli import options as o
from tunery_flows.cli.output import messages

app = typer.Typer()


@app.command()
def tune(
    inputs: o.Inputs,
    store: o.StorePath = o.STORE,
    out: o.OutPath = o.OUT,
    provider: o.Providers = None,
    workload: Annotated[
        str | None, Option(metavar="NAME", help="One name for all inputs.  [default: each its own]")
    ] = None,
    batch: o.Batch = None,
    strict: o.Strict = False,
    address: Annotated[str | None, Option(metavar="RAY", help="Join this Ray cluster.")] = None,
    budget: Annotated[float | None, o.seconds(help="Start nothing new after this long, such as 10m.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the work, and do none.")] = False,
    remeasure: Annotated[bool, Option("--remeasure", help="Also measure what the store has.")] = False,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Race again wherever a candidate failed.")] = False,
    max_age: Annotated[float | None, o.seconds(help="Race again where the store's race is older, such as 30d.")] = None,
    device: Annotated[list[str] | None, Option(metavar="PATTERN", help="Use only such devices, as in gfx94*.")] = None,
    patience: Annotated[
        float | None, o.seconds(help="How long work waits for a worker or for disk space.  [default: 10m; 1m locally]")
    ] = None,
    node_timeout: Annotated[float, o.seconds(help="A node that is silent for longer is taken for lost.")] = 30,
    probe_every: Annotated[float, o.seconds(help="Check each device with a known kernel; 0 for never.")] = 60,
    no_prefect: Annotated[bool, Option("--no-prefect", help="Call the stages directly.")] = False,
    no_ray: Annotated[bool, Option("--no-ray", help="Use one device of this machine, without Ray.")] = False,
    solver: Annotated[list[str] | None, Option(metavar="NAME", help="Race only these and the default.")] = None,
    timeout: Annotated[float, o.seconds(help="For one step of one candidate.")] = 120,
    search_time: Annotated[float, o.seconds(help="For a library's own search of one solver.")] = 60,
    no_verify: o.NoVerify = False,
    no_tf32: Annotated[bool, Option("--no-tf32", help="Skip candidates that compute FP32 in TF32.")] = False,
    flush_cache: Annotated[bool, Option("--flush-cache", help="Empty the device's cache before each sample.")] = False,
    max_candidates: Annotated[int, Option(help="Of a larger space, a guided search tries this many.")] = 4096,
    option: o.ProviderOptions = None,
    miopen_lib: o.MiopenLib = None,
    from_python: o.FromPython = None,
    plugin_dir: o.PluginDirs = None,
    build: o.Builds = None,
    max_workspace: o.MaxWorkspace = None,
    allow_unverified: o.AllowUnverified = False,
    rocm: o.Rocm = None,
    user_db: o.UserDb = False,
    user_version: o.UserVersion = None,
    db_name: o.DbName = None,
    base: o.Bases = None,
    no_base: o.NoBase = False,
    compact: o.Compact = False,
    max_loss: o.MaxLoss = None,
    max_problem_loss: o.MaxProblemLoss = None,
    threshold: o.Threshold = None,
    unsampled_threshold: o.UnsampledThreshold = None,
    force: o.Force = False,
    consumer_option: o.ConsumerOptions = None,
) -> None:
    """Plan, measure, store and publish. The same command again resumes."""
    given = dict(locals())
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    import tunery_flows
    from tunery.options.measuring import MeasureSettings
    from tunery_flows.cli.summary import print_plan, print_summary

    settings = MeasureSettings(
        timeout_s=timeout,
        search_s=search_time,
        verify=not no_verify,
        allow_tf32=not no_tf32,
        flush_cache=flush_cache,
        max_candidates=max_candidates,
        solvers=tuple(solver or ()),
        options=o.provider_options(given),
        devices=tuple(device or ()),
    )
    console = messages()
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, redirect_stdout=False, refresh_per_second=2, disable=dry_run) as bar:
        task = bar.add_task("Starting", total=None)
        summary = (tunery if no_prefect else tunery_flows).tune(
            *inputs,
            progress=lambda done, total: bar.update(task, description="Tuning", completed=done, total=total),
            **{name: given[name] for name in ("store", "out", "workload", "batch", "strict", "address")},
            **{name: given[name] for name in ("dry_run", "remeasure", "retry_failed")},
            **{f"{name}_s": given[name] for name in ("budget", "max_age", "patience", "node_timeout", "probe_every")},
            providers=provider or (),
            use_ray=not no_ray,
            measure=settings,
            publish=o.publish_options(given),
        )
    if dry_run:
        print_plan(summary)
        return
    print_summary(summary, store)
    if summary.refusal:
        raise Refused(summary.refusal)


@app.command()
def schedule(
    campaign: Annotated[Path, typer.Argument(help="A TOML file.")],
    check: Annotated[bool, Option("--check", help="Validate the file, show its next runs, and serve nothing.")] = False,
    now: Annotated[bool, Option("--now", help="Also start a run at once.")] = False,
    port: Annotated[int, Option(min=1, max=65535, help="Of the local server, if PREFECT_API_URL names none.")] = 4200,
) -> None:
    """Serve a campaign as a Prefect deployment, until stopped."""
    import tunery_flows

    read = tunery_flows.read_campaign(campaign)
    coming = ", ".join(f"{moment:%a %Y-%m-%d %H:%M %Z}" for moment in islice(read.coming_runs(), 3))
    print(f"{read.name}: {len(tunery.read_problems(*read.inputs))} problems into {read.store}", flush=True)
    print(f"Next runs: {coming or 'none, as it has no cron'}", flush=True)
    if not check:
        tunery_flows.schedule(campaign, port=port, now=now)


@app.command("compile")
def compile_(
    inputs: o.Inputs,
    target: Annotated[str, Option(help="Architecture and compute units, such as gfx942130 or sm90_132.")],
    provider: str = "kernels",
    batch: o.Batch = None,
) -> None:
    """Fill the kernel cache for a GPU that this machine need not have."""
    done = tunery.compile_kernels(*inputs, target=target, provider=provider, batch=batch)
    for failure in done.failures:
        print(failure)
    log.info("%d of %d candidates are in the cache", done.candidates - len(done.failures), done.candidates)
    raise typer.Exit(bool(done.failures))

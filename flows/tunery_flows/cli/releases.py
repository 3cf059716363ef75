"""The commands that write and check releases."""

from dataclasses import astuple, fields
from itertools import compress, groupby, islice
from operator import itemgetter
from typing import Annotated

import typer

import tunery
from tunery.errors import Refused, log
from tunery_flows.cli import options as o
from tunery_flows.cli.output import RowFormat, print_rows

app = typer.Typer()
# Of each verdict, in a table.
_ROWS_SHOWN = 50


@app.command()
def publish(
    store: o.StorePath = o.STORE,
    out: o.OutPath = o.OUT,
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
    """Write a release from the store and, unless it is worse than the current one, make it current."""
    options = o.publish_options(dict(locals()))
    from tunery.publishing.publisher import publish_with
    from tunery.release.layout import read_manifest

    release = publish_with(tunery.open_store(store), out, options)
    for folder in read_manifest(release)["folders"]:
        rules = folder["overrides"]
        log.info(
            "%s/%s: %d measured and %d imported problems; %d override rules, %.1f%% behind each problem's best engine",
            *(folder["device"], folder["provider"], folder["measured"], folder["imported"]),
            *(rules["rules"], 100 * rules["weighted_loss"]),
        )
    print(release)


@app.command()
def verify(
    release: o.ReleasePath,
    live: Annotated[
        bool, typer.Option("--live", help="Also ask the installed MIOpen and hipDNN what they pick.")
    ] = False,
    option: o.ProviderOptions = None,
    miopen_lib: o.MiopenLib = None,
    from_python: o.FromPython = None,
    plugin_dir: o.PluginDirs = None,
) -> None:
    """Check a release's checksums, and replay its files as their consumers would."""
    settings = tunery.MeasureSettings(options=o.provider_options(dict(locals())))
    faults = tunery.verify(release, live=live, settings=settings)
    for fault in faults:
        print(fault)
    if faults:
        raise Refused(f"{release} is not sound")
    log.info("%s is sound", release)


@app.command()
def diff(
    old: Annotated[str, typer.Argument(help="A release, a find-db or a perf-db.")],
    new: Annotated[str, typer.Argument(help="Another of that kind.")],
    threshold: o.Threshold = None,
    unsampled_threshold: o.UnsampledThreshold = None,
    format: RowFormat = RowFormat.TABLE,
) -> None:
    """List changed winners, lost coverage, and faster, slower or inconclusive problems. Exit with 1 on a regression."""
    limits = o.thresholds(dict(locals()))
    found = tunery.diff(old, new, limits)
    header = "verdict device provider problem_id key old_winner new_winner old_ms new_ms ratio".split()  # noqa: SIM905
    rows = [
        (
            *(own.verdict, own.device, own.provider, own.problem_id, own.key),
            *(winner and str(winner) for winner in (own.old, own.new)),
            *(winner and winner.time_ms for winner in (own.old, own.new)),
            own.ratio,
        )
        for own in found.differences
    ]
    if format is not RowFormat.TABLE:
        print_rows(header, rows, format)
    elif rows:
        shown = [row for _, own in groupby(rows, itemgetter(0)) for row in islice(own, _ROWS_SHOWN)]
        used = [any(row[column] is not None for row in shown) for column in range(len(header))]
        print_rows(list(compress(header, used)), [list(compress(row, used)) for row in shown], format)
        if len(shown) < len(rows):
            log.info("%d more rows are shown by --format csv or json", len(rows) - len(shown))
    log.info("Of %d problems: %s", found.compared, ", ".join(f"{n} {name}" for name, n in found.counts.items()))
    log.info(
        "Thresholds: %g%% beyond the noise with samples, %g%% without", 100 * limits.sampled, 100 * limits.unsampled
    )
    raise typer.Exit(bool(found.regressions))


@app.command()
def releases(out: o.OutPath = o.OUT, format: RowFormat = RowFormat.TABLE) -> None:
    """List a folder's releases, the oldest first."""
    from tunery.release.history import Listed

    print_rows([field.name for field in fields(Listed)], map(astuple, tunery.releases(out)), format)


@app.command()
def rollback(
    release: Annotated[str | None, typer.Argument(help="[default: the one before the current one]")] = None,
    out: o.OutPath = o.OUT,
) -> None:
    """Make an earlier release current, and print its folder."""
    print(tunery.rollback(release, out=out))

"""The commands that write and check releases."""

from typing import Annotated

import typer

import tunery
from tunery.errors import Refused, log
from tunery_flows.cli import options as o

app = typer.Typer()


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
) -> None:
    """Write a release from the store, make it current, and print its folder."""
    options = o.publish_options(dict(locals()))
    from tunery.publishing.layout import read_manifest
    from tunery.publishing.publisher import publish_with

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

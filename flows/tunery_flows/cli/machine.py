"""The commands that look at this machine, or lend it to a cluster."""

from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import Annotated

import typer

import tunery
from tunery_flows.cli import options as o
from tunery_flows.cli.output import RowFormat, TextFormat, print_json, print_rows

app = typer.Typer()


@app.command()
def solvers(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Only these.")] = None,
    provider: o.Providers = None,
    option: o.ProviderOptions = None,
    miopen_lib: o.MiopenLib = None,
    from_python: o.FromPython = None,
    plugin_dir: o.PluginDirs = None,
    format: RowFormat = RowFormat.TABLE,
) -> None:
    """List the available providers' solvers and their traits."""
    settings = tunery.MeasureSettings(options=o.provider_options(dict(locals())))
    from tunery.providers import Solver

    tables = tunery.solvers(provider or (), names or (), settings)
    rows = ((name, *astuple(solver)) for name, table in tables.items() for solver in table)
    print_rows(["provider", *(field.name for field in fields(Solver))], rows, format)


@app.command()
def node(
    ray_flags: Annotated[list[str] | None, typer.Argument(metavar="[-- FLAG...]", help="For `ray start`.")] = None,
    address: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Join this head, and do not be one.")] = None,
) -> None:
    """Run a node of a Ray cluster, with a token and without Ray's calls to the outside."""
    raise typer.Exit(tunery.run_node(address, ray_flags or ()))


@app.command()
def doctor(
    provider: o.Providers = None,
    option: o.ProviderOptions = None,
    miopen_lib: o.MiopenLib = None,
    from_python: o.FromPython = None,
    plugin_dir: o.PluginDirs = None,
    format: TextFormat = TextFormat.TABLE,
    self_test: Annotated[bool, typer.Option("--self-test", help="Tune, publish and read back three problems.")] = False,
    bundle: Annotated[Path, typer.Option(metavar="FILE", help="Where the self-test leaves what it saw.")] = Path(
        "tunery-self-test.zip"
    ),
    no_verify: o.NoVerify = False,
) -> None:
    """Show devices and providers, and why one is unavailable."""
    settings = tunery.MeasureSettings(verify=not no_verify, options=o.provider_options(dict(locals())))
    if self_test:
        outcome = tunery.self_test(provider or (), settings, bundle)
        print("\n".join(outcome.faults) or "The self-test passed" + ", with outputs unchecked" * no_verify)
        print(f"Diagnostic bundle: {outcome.bundle}")
        raise typer.Exit(bool(outcome.faults))
    found = tunery.doctor(provider or (), settings)
    if format is TextFormat.JSON:
        print_json({name: {"unavailable": own} if isinstance(own, str) else asdict(own) for name, own in found.items()})
        return
    for name, own in found.items():
        if isinstance(own, str):
            print(f"{name}: unavailable: {own}")
            continue
        device = own.device
        print(f"{name}: {len(own.solvers)} solvers, build {own.build}")
        print(f"  device: {device.name}")
        print(f"  found: {own.device_count} x {device.product} ({device.arch}, {device.compute_units} units)")
        for fact, value in own.facts.items():
            print(f"  {fact}: {value}")

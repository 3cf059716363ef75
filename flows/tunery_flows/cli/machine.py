"""The commands that look at this machine, or lend it to a cluster."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import tunery
from tunery.options.measuring import MeasureSettings
from tunery.options.places import DEFAULT_BUNDLE
from tunery_flows.cli.flags import Only, with_option_flags
from tunery_flows.cli.output import RowFormat, TextFormat, print_json, print_rows
from tunery_flows.cli.parameters import LibraryFlags, ProviderSettings, RowFormatFlag, TextFormatFlag

app = typer.Typer()
Providers = Annotated[
    list[str] | None, Option("--provider", metavar="NAME", help="Only this provider. May be repeated.")
]
Bundle = Annotated[Path, Option(metavar="FILE", help="Where the self-test leaves what it saw.")]


@app.command()
@with_option_flags
def solvers(
    *,
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help="Only these solvers.")] = None,
    providers: Providers = None,
    settings: ProviderSettings,
    libraries: LibraryFlags,
    output_format: RowFormatFlag = RowFormat.TABLE,
) -> None:
    """List the available providers' solvers and their traits."""
    tables = tunery.solvers(providers or (), names or (), libraries.added_to(settings))
    header = ["provider", *(field.name for field in fields(tunery.Solver))]
    rows = []
    for provider, table in tables.items():
        rows += [(provider, *astuple(solver)) for solver in table]
    print_rows(header, rows, output_format)


@app.command()
def node(
    ray_flags: Annotated[list[str] | None, Argument(metavar="[-- FLAG...]", help="For `ray start`.")] = None,
    address: Annotated[str | None, Option(metavar="HOST:PORT", help="Join this head, and do not be one.")] = None,
) -> None:
    """Run a node of a Ray cluster, with a token and without Ray's calls to the outside."""
    raise typer.Exit(tunery.run_node(address, ray_flags or ()))


def _run_self_test(providers: Sequence[str], settings: MeasureSettings, bundle: Path) -> None:
    outcome = tunery.self_test(providers, settings, bundle)
    if outcome.faults:
        print("\n".join(outcome.faults))
    elif settings.verify:
        print("The self-test passed")
    else:
        print("The self-test passed, with outputs unchecked")
    print(f"Diagnostic bundle: {outcome.bundle}")
    if outcome.faults:
        raise typer.Exit(1)


def _provider_json(info: "tunery.ProviderInfo | str") -> dict[str, object]:
    return {"unavailable": info} if isinstance(info, str) else asdict(info)


def _print_provider(name: str, info: "tunery.ProviderInfo | str") -> None:
    if isinstance(info, str):
        print(f"{name}: unavailable: {info}")
        return
    device = info.device
    solvers = f"{len(info.solvers)} solvers" if info.solvers else "solvers by problem"
    print(f"{name}: {solvers}, build {info.build}")
    print(f"  device: {device.name}")
    print(f"  found: {info.device_count} x {device.product} ({device.arch}, {device.compute_units} units)")
    for fact, value in info.facts.items():
        print(f"  {fact}: {value}")


@app.command()
@with_option_flags
def doctor(
    *,
    providers: Providers = None,
    settings: Annotated[MeasureSettings, Only("options", "verify")],
    libraries: LibraryFlags,
    output_format: TextFormatFlag = TextFormat.TABLE,
    self_test: Annotated[bool, Option("--self-test", help="Tune, publish and read back three problems.")] = False,
    bundle: Bundle = Path(DEFAULT_BUNDLE),
) -> None:
    """Show devices and providers, and why one is unavailable."""
    settings = libraries.added_to(settings)
    if self_test:
        _run_self_test(providers or (), settings, bundle)
        return
    found = tunery.doctor(providers or (), settings)
    if output_format is TextFormat.JSON:
        print_json({name: _provider_json(info) for name, info in found.items()})
        return
    for name, info in found.items():
        _print_provider(name, info)

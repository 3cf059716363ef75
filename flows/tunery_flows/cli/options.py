"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Argument, Option

from tunery.errors import InputError
from tunery.support.quantities import parse_bytes, parse_seconds, parse_share

if TYPE_CHECKING:
    from tunery.options.publishing import PublishOptions, Thresholds

Value = TypeVar("Value")
STORE, OUT = Path("tunery-store"), Path("tunery-releases")


def _parser(read: Callable[[str], Value]) -> Callable[[str], Value]:
    def parse(text: str) -> Value:
        try:
            return read(str(text))
        except InputError as error:
            raise typer.BadParameter(str(error)) from None

    return parse


def seconds(*names: str, help: str) -> Any:
    return Option(*names, parser=_parser(parse_seconds), metavar="TIME", help=help)


def share(help: str) -> Any:
    return Option(parser=_parser(parse_share), metavar="SHARE", help=help)


_size = _parser(parse_bytes)

Inputs = Annotated[
    list[str], Argument(metavar="INPUT...", help="Files, folders, - or data sets such as resnet50:batch=64.")
]
StorePath = Annotated[Path, Option("--store", metavar="DIR", help="The store of results.")]
OutPath = Annotated[Path, Option("--out", metavar="DIR", help="The folder of releases.")]
ReleasePath = Annotated[Path, Argument(help="A release, or the folder that it is current in.")]
Strict = Annotated[bool, Option("--strict", help="Exit with 2 if a line is damaged.")]
Batch = Annotated[int | None, Option(min=1, help="The batch size of data sets.")]
Providers = Annotated[list[str] | None, Option("--provider", metavar="NAME", help="May be repeated.")]
ProviderOptions = Annotated[
    list[str] | None, Option("--option", metavar="NAME=VALUE", help="A setting for a provider.")
]
MiopenLib = Annotated[Path | None, Option(metavar="PATH", help="Use this libMIOpen, and the HIP runtime beside it.")]
FromPython = Annotated[str | None, Option(metavar="PYTHON", help="Use the MIOpen that this Python's PyTorch bundles.")]
PluginDirs = Annotated[list[Path] | None, Option("--plugin-dir", metavar="DIR", help="More hipDNN engine plug-ins.")]
NoVerify = Annotated[bool, Option("--no-verify", help="Do not check outputs. Such results are marked.")]

Builds = Annotated[list[str] | None, Option("--build", metavar="ID", help="Publish this build, and not the newest.")]
MaxWorkspace = Annotated[int | None, Option(parser=_size, metavar="SIZE", help="Publish nothing that needs more.")]
AllowUnverified = Annotated[bool, Option("--allow-unverified", help="Publish unchecked or synthetic results, marked.")]
Rocm = Annotated[str | None, Option(metavar="VERSION", help="Write the database formats of this ROCm, such as 6.1.")]
UserDb = Annotated[bool, Option("--user-db", help="Name the databases as user databases.")]
UserVersion = Annotated[str | None, Option(metavar="VER", help="The version in user databases' names.")]
DbName = Annotated[str | None, Option(metavar="BASE", help="Name the databases for this device, such as gfx110060.")]
Bases = Annotated[list[Path] | None, Option("--base", metavar="PATH", help="Databases to lay the records over.")]
NoBase = Annotated[bool, Option("--no-base", help="Leave out the workers' installed databases.")]
Compact = Annotated[bool, Option("--compact", help="Merge override rules into wildcards.")]
MaxLoss = Annotated[float | None, share("What --compact may lose overall.  [default: 1%]")]
MaxProblemLoss = Annotated[float | None, share("What --compact may lose on any one problem.")]
Threshold = Annotated[float | None, share("A time must differ by this much, beyond its samples' noise.  [default: 5%]")]
UnsampledThreshold = Annotated[float | None, share("The same for times without samples.  [default: 10%]")]
Force = Annotated[bool, Option("--force", help="Publish even if it is worse than the current release.")]
ConsumerOptions = Annotated[
    list[str] | None, Option("--consumer-option", metavar="NAME=VALUE", help="A setting for a consumer plug-in.")
]


def thresholds(given: dict[str, Any]) -> "Thresholds":
    """From a command's parameters."""
    from tunery.options.publishing import Thresholds

    shares = {"sampled": given["threshold"], "unsampled": given["unsampled_threshold"]}
    return Thresholds(**{name: value for name, value in shares.items() if value is not None})


def provider_options(given: dict[str, Any]) -> dict[str, str]:
    """From a command's parameters."""
    named = {"miopen_lib": given["miopen_lib"], "from_python": given["from_python"]}
    if all(named.values()):
        raise typer.BadParameter("give --miopen-lib or --from-python, and not both")
    named["plugin_dir"] = ":".join(map(str, given["plugin_dir"] or []))
    options = {name: str(value) for name, value in named.items() if value}
    for text in given["option"] or []:
        name, equals, value = text.partition("=")
        if not equals:
            raise typer.BadParameter(f"--option needs NAME=VALUE, got {text!r}")
        options[name] = value
    return options


def publish_options(given: dict[str, Any]) -> "PublishOptions":
    """From a command's parameters."""
    from tunery.formats.miopen.names import MiopenTarget
    from tunery.options.publishing import LossBounds, PublishOptions

    bounds = {"overall": given["max_loss"], "per_problem": given["max_problem_loss"]}
    bounds = {name: bound for name, bound in bounds.items() if bound is not None}
    return PublishOptions(
        builds=given["build"] or (),
        max_workspace_bytes=given["max_workspace"],
        allow_unverified=given["allow_unverified"],
        miopen=MiopenTarget(
            given["rocm"], given["user_db"] or bool(given["user_version"]), given["user_version"], given["db_name"]
        ),
        bases=given["base"] or (),
        use_base=not given["no_base"],
        compact=LossBounds(**bounds) if given["compact"] or bounds else None,
        thresholds=thresholds(given),
        force=given["force"],
        consumer_options=dict(text.partition("=")[::2] for text in given["consumer_option"] or ()),
    )

"""Parameters that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from tunery.options.measuring import MeasureSettings
from tunery.options.places import DEFAULT_OUT, DEFAULT_STORE
from tunery.options.tuning import TuneOptions
from tunery.support.declarations import Option
from tunery.support.value_types import ListOf, Place, Text
from tunery_flows.cli.flags import Only, flag_of
from tunery_flows.cli.output import RowFormat, TextFormat

STORE = Path(DEFAULT_STORE)
OUT = Path(DEFAULT_OUT)

Inputs = Annotated[
    list[str],
    typer.Argument(metavar="INPUT...", help="Files, models, folders, - or data sets such as resnet50:batch=1+64."),
]
ReleasePath = Annotated[Path, typer.Argument(help="A release, or the folder that it is current in.")]
FORMAT_FLAG = typer.Option("--format", help="How to print it.")
RowFormatFlag = Annotated[RowFormat, FORMAT_FLAG]
TextFormatFlag = Annotated[TextFormat, FORMAT_FLAG]

StorePath = Annotated[Path, flag_of(TuneOptions, "store")]
OutPath = Annotated[Path, flag_of(TuneOptions, "out")]
Strict = Annotated[bool, flag_of(TuneOptions, "strict")]
Batch = Annotated[int | None, flag_of(TuneOptions, "batch")]
NoPrefect = Annotated[bool, typer.Option("--no-prefect", help="Call the stages directly, without Prefect.")]

# For commands that load providers, and race nothing.
ProviderSettings = Annotated[MeasureSettings, Only("options")]


@dataclass(frozen=True)
class LibraryFlags:
    """Shorthands for the provider options that say where a library is: `--miopen-lib X` is `--option miopen_lib=X`."""

    miopen_lib: Annotated[
        Path | None,
        Option("Use this libMIOpen, and the HIP runtime beside it.", Place("PATH"), flag="--miopen-lib"),
    ] = None
    from_python: Annotated[
        str | None,
        Option("Use the libraries that this Python's PyTorch bundles.", Text("PYTHON"), flag="--from-python"),
    ] = None
    plugin_dirs: Annotated[
        Sequence[Path],
        Option("More hipDNN engine plug-ins.", ListOf(Place("DIR")), flag="--plugin-dir"),
    ] = ()

    def added_to(self, settings: MeasureSettings) -> MeasureSettings:
        """The settings with these provider options too. Where `--option` gives the same one, that wins."""
        if self.miopen_lib and self.from_python:
            raise typer.BadParameter("give --miopen-lib or --from-python, and not both")
        options = {}
        if self.miopen_lib:
            options["miopen_lib"] = str(self.miopen_lib)
        if self.from_python:
            options["from_python"] = self.from_python
        if self.plugin_dirs:
            options["plugin_dir"] = ":".join(map(str, self.plugin_dirs))
        return replace(settings, options={**options, **settings.options})

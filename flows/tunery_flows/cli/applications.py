"""The commands between Tunery and an application: collecting its problems, and bringing it a release."""

import resource
import signal
from collections import Counter
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import tunery
from tunery.errors import log
from tunery_flows.cli import options as o
from tunery_flows.cli.output import print_json

if TYPE_CHECKING:
    from tunery.capturing.session import Capture

app = typer.Typer()
Device = Annotated[str | None, Option(metavar="NAME", help="Which of the release's devices, if it has several.")]
NoCheck = Annotated[bool, Option("--no-check", help="Do not compare the release with this machine's GPU and build.")]
_LISTED_MISSES = 10


class EnvFormat(StrEnum):
    SHELL = "shell"
    JSON = "json"


def _report(done: "Capture") -> None:
    from tunery.problems.describe import describe

    if not done.entries:
        log.warning("No call of MIOpen or hipDNN was seen, so %s is not written", done.path)
        log.warning("MIOpen logs to stderr, which must reach this command or be a file on this machine")
        return
    workload = done.workload
    log.info("Captured %d calls of %d problems in %s", sum(e.executions for e in workload), len(workload), done.path)
    if others := Counter((e.command or "").partition(" ")[0] for e in done.entries if not e.problem):
        log.info("It also holds commands that Tunery does not tune: %s", ", ".join(sorted(others)))
    asked = [entry for entry in done.entries if entry.lookup]
    for library in sorted({entry.library for entry in asked}):
        counts = []
        for lookup in ("hit", "miss", "ignored"):
            calls = [entry.calls for entry in asked if (entry.library, entry.lookup) == (library, lookup)]
            if calls or lookup != "ignored":
                counts.append(f"{lookup} {len(calls)} ({sum(calls)} calls)")
        log.info("%s under the release: %s", library, ", ".join(counts))
    for entry in [entry for entry in asked if entry.lookup != "hit"][:_LISTED_MISSES]:
        if entry.problem:
            log.info("  %s, %d calls: %s %s", entry.lookup, entry.calls, entry.problem.op, describe(entry.problem))
    if any(entry.lookup == "ignored" for entry in asked):
        log.warning(
            "MIOpen ignored records that the release has. It does so under torch.backends.cudnn.benchmark or "
            "the NORMAL find mode, on another device, and where no solver of a record applies"
        )


def _end_as(status: int) -> None:
    """A shell stops a script after Ctrl-C only if the command died of the signal."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the application's
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise typer.Exit(status if status >= 0 else 128 - status)


@app.command(context_settings={"allow_interspersed_args": False})
def capture(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="The application, or its launcher.")],
    out: Annotated[Path, Option(metavar="FILE", help="The workload to write.")] = Path("tunery-capture.jsonl"),
    release: Annotated[
        Path | None, Option(metavar="DIR", help="Run under this release, and report hits and misses.")
    ] = None,
    device: Device = None,
    no_check: NoCheck = False,
    option: o.ProviderOptions = None,
    miopen_lib: o.MiopenLib = None,
    from_python: o.FromPython = None,
    plugin_dir: o.PluginDirs = None,
) -> None:
    """Run an application, and collect its MIOpen calls and hipDNN graphs into a workload.

    The exit status is the application's.
    """
    settings = tunery.MeasureSettings(options=o.provider_options(dict(locals())))
    done = tunery.capture(command, out=out, release=release, device=device, check=not no_check, settings=settings)
    with suppress(BrokenPipeError, SystemExit):  # how Rich answers a closed stderr
        _report(done)
    _end_as(done.status)


@app.command()
def env(
    release: o.ReleasePath,
    device: Device = None,
    format: EnvFormat = EnvFormat.SHELL,
    user_folder: Annotated[
        Path | None, Option(metavar="DIR", help="For MIOpen's user databases; empty.  [default: a temporary one]")
    ] = None,
    no_check: NoCheck = False,
    option: o.ProviderOptions = None,
    miopen_lib: o.MiopenLib = None,
    from_python: o.FromPython = None,
    plugin_dir: o.PluginDirs = None,
) -> None:
    """Print the variables that make MIOpen and hipDNN load a release, for eval."""
    settings = tunery.MeasureSettings(options=o.provider_options(dict(locals())))
    from tunery.deploying.environment import release_environment

    found = release_environment(release, device=device, user_folder=user_folder, check=not no_check, settings=settings)
    for warning in found.warnings:
        log.warning("Warning: %s", warning)
    if format is EnvFormat.JSON:
        print_json(dict(found.variables))
    else:
        for line in found.exports():
            print(line)


@app.command()
def pack(
    release: o.ReleasePath, out: Annotated[Path, Option(metavar="FILE", help="A .tar, .tar.gz, .tgz or .tar.xz.")]
) -> None:
    """Write a release as one reproducible archive, and print the name of the folder in it."""
    from tunery.deploying import shipping
    from tunery.support.files import sha256

    folder = shipping.pack(release, out)
    log.info("Wrote %s, with SHA-256 %s", out, sha256(out))
    print(folder)


@app.command()
def push(
    release: o.ReleasePath,
    uri: Annotated[str, Argument(help="The folder that is to be the release, such as s3://bucket/resnet/v3.")],
) -> None:
    """Copy a release to S3 or another of Arrow's file systems, the manifest last."""
    from tunery.deploying import shipping

    print(shipping.push(release, uri))

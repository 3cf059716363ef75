"""The commands between Tunery and an application: collecting its problems, and bringing it a release."""

import resource
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

import tunery
from tunery.errors import log
from tunery.formats.pytorch import PYTORCH
from tunery.options.applying import DEFAULT_PAIRS, ApplyOptions
from tunery.options.places import DEFAULT_CAPTURE
from tunery.support.files import sha256
from tunery_flows.cli.flags import with_option_flags
from tunery_flows.cli.output import TextFormat, print_json
from tunery_flows.cli.parameters import FORMAT_FLAG, LibraryFlags, ProviderSettings, ReleasePath, TextFormatFlag

app = typer.Typer()
DeviceName = Annotated[str | None, Option(metavar="NAME", help="Which of the release's devices, if it has several.")]
NoCheck = Annotated[bool, Option("--no-check", help="Do not compare the release with this machine's GPU and build.")]
Command = Annotated[list[str], Argument(metavar="-- COMMAND...", help="The application, or its launcher.")]
_LISTED_MISSES = 10


class EnvFormat(StrEnum):
    """How `tunery env` prints the variables."""

    SHELL = "shell"
    JSON = "json"


def _lookup_counts(entries: Sequence["tunery.Captured"]) -> str:
    """Such as `hit 3 (12 calls), miss 0 (0 calls)`. Ignored records are mentioned only if there are some."""
    counts = []
    for lookup in ("hit", "miss", "ignored"):
        calls = [entry.calls for entry in entries if entry.lookup == lookup]
        if calls or lookup != "ignored":
            counts.append(f"{lookup} {len(calls)} ({sum(calls)} calls)")
    return ", ".join(counts)


def _report_lookups(entries: Sequence["tunery.Captured"]) -> None:
    """Say which of the problems the release answered for."""
    from tunery.consumers.registry import consumer_named
    from tunery.problems.describe import describe

    for library in sorted({entry.library for entry in entries}):
        of_library = [entry for entry in entries if entry.library == library]
        log.info("%s under the release: %s", library, _lookup_counts(of_library))
    misses = [entry for entry in entries if entry.lookup != "hit"]
    for entry in misses[:_LISTED_MISSES]:
        if entry.problem:
            problem = f"{entry.problem.op} {describe(entry.problem)}"
            why = f": {entry.why_missed}" if entry.why_missed else ""
            log.info("  %s %s, %d calls: %s%s", entry.library, entry.lookup, entry.calls, problem, why)
    for name in sorted({entry.consumer for entry in entries if entry.lookup == "ignored"}):
        consumer = consumer_named(name)
        log.warning("%s ignored records that the release has. %s", consumer.title, consumer.why_ignored)


def _kind_of_call(entry: "tunery.Captured") -> str:
    """The first word of a library's command. For PyTorch's calls the kind is all that is kept."""
    command = entry.command or ""
    return command if entry.consumer == PYTORCH else command.partition(" ")[0]


def _report(captured: "tunery.Capture") -> None:
    from tunery.consumers.collector import CODE_WARNING
    from tunery.consumers.registry import any_library

    if not captured.entries:
        log.warning("No call of PyTorch, %s was seen, so %s is not written", any_library(), captured.path)
        log.warning("A library that logs to stderr is seen only if that reaches this command, or is a file here")
        return
    workload = captured.workload
    calls = sum(entry.executions for entry in workload)
    log.info("Captured %d calls of %d problems in %s", calls, len(workload), captured.path)
    if any(problem.attachment for problem in workload.problems):
        log.info("It %s", CODE_WARNING)

    if kinds := {_kind_of_call(entry) for entry in captured.entries if not entry.problem}:
        log.info("It also holds commands that Tunery does not tune: %s", ", ".join(sorted(kinds)))
    _report_lookups([entry for entry in captured.entries if entry.lookup])


def _exit_like_application(status: int) -> NoReturn:
    """Exit with the application's status or, if that is negative, die of the signal that killed it.

    A shell stops a script after Ctrl-C only if the command died of the signal.
    """
    if status >= 0:
        raise typer.Exit(status)
    signal_number = -status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core file would overwrite the application's
    with suppress(OSError):  # SIGKILL has no handler
        signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    raise typer.Exit(128 + signal_number)  # we survived it, so report it as a shell would


@app.command(context_settings={"allow_interspersed_args": False})
@with_option_flags
def capture(
    command: Command,
    out: Annotated[Path, Option(metavar="FILE", help="The workload to write.")] = Path(DEFAULT_CAPTURE),
    release: Annotated[
        Path | None, Option(metavar="DIR", help="Run under this release, and report hits and misses.")
    ] = None,
    device: DeviceName = None,
    no_check: NoCheck = False,
    *,
    settings: ProviderSettings,
    libraries: LibraryFlags,
) -> None:
    """Run an application, and collect what it asks of the libraries into a workload.

    The exit status is the application's.
    """
    settings = libraries.added_to(settings)
    captured = tunery.capture(command, out=out, release=release, device=device, check=not no_check, settings=settings)
    with suppress(BrokenPipeError, SystemExit):  # how Rich answers a closed stderr
        _report(captured)
    _exit_like_application(captured.status)


@app.command()
@with_option_flags
def run(
    release: ReleasePath, command: Command, options: ApplyOptions, device: DeviceName = None, no_check: NoCheck = False
) -> None:
    """Run an unchanged application under a release. The exit status is the application's."""
    _exit_like_application(tunery.run(release, command, options, device=device, check=not no_check))


@app.command()
@with_option_flags
def prove(
    release: ReleasePath,
    command: Command,
    options: ApplyOptions,
    pairs: Annotated[int, Option(min=2, metavar="N", help="How many runs of each are counted.")] = DEFAULT_PAIRS,
    metric: Annotated[
        str | None,
        Option(metavar="REGEX", help="Its one group finds a time in the output.  [default: the wall time]"),
    ] = None,
    rate: Annotated[bool, Option("--rate", help="The metric is a rate, so more is better.")] = False,
    output_format: TextFormatFlag = TextFormat.TABLE,
    device: DeviceName = None,
    no_check: NoCheck = False,
) -> None:
    """Run an application with and without a release, in alternation. Exit with 1 if the release makes it slower."""
    proof = tunery.prove(
        release, command, options, pairs=pairs, metric=metric, is_rate=rate, device=device, check=not no_check
    )
    if output_format is TextFormat.JSON:
        print_json(asdict(proof) | {"verdict": proof.verdict})
    else:
        interval = f"95% interval {proof.low:.3f}x to {proof.high:.3f}x"
        print(f"With the release it is {proof.ratio:.3f}x as fast, {interval}: {proof.verdict}")
    if proof.verdict == "slower":
        raise typer.Exit(1)


@app.command()
@with_option_flags
def env(
    release: ReleasePath,
    device: DeviceName = None,
    output_format: Annotated[EnvFormat, FORMAT_FLAG] = EnvFormat.SHELL,
    user_folder: Annotated[
        Path | None,
        Option(metavar="DIR", help="An empty folder for the libraries to write to.  [default: a temporary one]"),
    ] = None,
    no_check: NoCheck = False,
    *,
    settings: ProviderSettings,
    libraries: LibraryFlags,
) -> None:
    """Print the variables that make the libraries load a release, for eval."""
    settings = libraries.added_to(settings)
    environment = tunery.release_environment(
        release, device=device, user_folder=user_folder, check=not no_check, settings=settings
    )
    for warning in environment.warnings:
        log.warning("Warning: %s", warning)
    if output_format is EnvFormat.JSON:
        print_json(dict(environment.variables))
    else:
        for line in environment.exports():
            print(line)


@app.command()
def pack(
    release: ReleasePath, out: Annotated[Path, Option(metavar="FILE", help="A .tar, .tar.gz, .tgz or .tar.xz.")]
) -> None:
    """Write a release as one reproducible archive, and print the name of the folder in it."""
    folder = tunery.pack(release, out)
    log.info("Wrote %s, with SHA-256 %s", out, sha256(out))
    print(folder)


@app.command()
def push(
    release: ReleasePath,
    uri: Annotated[str, Argument(help="The folder that is to be the release, such as s3://bucket/resnet/v3.")],
) -> None:
    """Copy a release to S3 or another of Arrow's file systems, the manifest last."""
    print(tunery.push(release, uri))

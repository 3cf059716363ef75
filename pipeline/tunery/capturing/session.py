"""`tunery capture`: running an application to collect its problems, and to see which of them a release answers."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from tunery import consumers
from tunery.capturing.application import Application, command_words
from tunery.capturing.collection import Collection, with_library
from tunery.consumers import Captured, Lookup
from tunery.errors import InputError, log
from tunery.formats.pytorch import PYTORCH
from tunery.inputs.captures import application_line, attachment_lines, is_capture
from tunery.inputs.workload import Workload
from tunery.options.measuring import MeasureSettings
from tunery.options.places import DEFAULT_CAPTURE
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import COMPRESSED_SUFFIXES, Source, StrPath, write_lines
from tunery.support.plugins import passed_over_if_broken

if TYPE_CHECKING:
    from tunery.deploying.environment import Environment

# Far less than a rank needs to open its GPU, so its stderr is found before a library writes to it.
_LOOK_S = 0.1
# A scheduler may kill us together with the application.
_SAVE_S = 5.0


@dataclass(frozen=True)
class Capture:
    """What one run of an application asked of the libraries."""

    status: int
    """The application's exit status, or minus the signal that ended it."""
    path: Path
    """The file is written only if there are entries."""
    entries: Sequence[Captured]
    """The most called first."""
    applications: Sequence[consumers.Application] = ()
    """What consumers have learnt of the application itself."""

    @property
    def workload(self) -> Workload:
        """The problems that Tunery can tune, with their calls."""
        calls = [(entry.problem, entry.calls) for entry in self.entries if entry.problem]
        workload = Workload(self.path.stem, calls)
        workload.applications += self.applications
        return workload


def _may_be_replaced(path: Path) -> bool:
    if not path.is_file():
        return False
    return path.stat().st_size == 0 or is_capture(Source(path, str(path)).head())


def _prepare_out(out: Path) -> None:
    if out.suffix.lower() in COMPRESSED_SUFFIXES:
        raise InputError(f"{out}: a capture is plain text; name it such as {DEFAULT_CAPTURE}")
    if out.exists() and not _may_be_replaced(out):
        raise InputError(f"{out} exists and is not a capture; choose another --out")
    out.parent.mkdir(parents=True, exist_ok=True)


def _save(out: Path, entries: Sequence[Captured], applications: Sequence[consumers.Application] = ()) -> None:
    if entries:
        parts = [attachment_lines(entry.consumer, entry.problem.attachment) for entry in entries if entry.problem]
        write_lines(out, chain((entry.line for entry in entries), map(application_line, applications), *parts))


def _follow(application: Application, collection: Collection, out: Path) -> int:
    """Collect and save until the application ends. Returns its status."""
    saved_at = time.monotonic()
    while True:
        status = application.wait(_LOOK_S)
        if status is not None:
            collection.finish()
            return status
        with suppress(OSError):  # a full disk must not end the application; the last attempt reports it
            collection.poll(application.pid)
            if time.monotonic() > saved_at + _SAVE_S:
                saved_at = time.monotonic()
                _save(out, collection.entries(), collection.applications())


def _with_planned_hits(entries: Sequence[Captured], release: StrPath) -> list[Captured]:
    """PyTorch loads no files, so one of its calls is a hit if the release's plans have the problem."""
    from tunery.release.opening import open_release

    has_pytorch = any(entry.consumer == PYTORCH for entry in entries)
    planned = open_release(release).problem_ids() if has_pytorch else set()
    marked = []
    for entry in entries:
        is_hit = entry.consumer == PYTORCH and entry.problem is not None and entry.problem.id in planned
        marked.append(replace(entry, lookup=Lookup.HIT) if is_hit else entry)
    return marked


def _with_lookups(entries: Sequence[Captured], environment: "Environment") -> list[Captured]:
    """A library that loads nothing from the release misses every problem."""
    loading_consumers = {files.folder.consumer for files, _ in environment.loaded}
    marked = []
    for entry in entries:
        is_miss = entry.problem is not None and entry.consumer not in loading_consumers
        marked.append(replace(entry, lookup=Lookup.MISS) if is_miss else entry)
    asked = set()
    for files, loading in environment.loaded:
        if files.folder.consumer not in asked:  # of two folders for one library, the first is loaded
            asked.add(files.folder.consumer)
            with passed_over_if_broken(f"the consumer {files.folder.consumer}"):
                marked = files.with_lookups(marked, loading)
    return [with_library(entry) for entry in marked]


def capture(
    command: Sequence[StrPath],
    *,
    out: StrPath = DEFAULT_CAPTURE,
    release: StrPath | None = None,
    device: str | None = None,
    check: bool = True,
    settings: MeasureSettings | None = None,
) -> Capture:
    """Run a command, and write what it asks of the consumers' libraries to a file, however it ends.

    Args:
        command: The application or its launcher, as a list of words.
        out: The file to write. An earlier capture is replaced, and any other file is not.
        release: Run under this release, and say of each problem whether the release answered it.
        device: Which of the release's devices, if it has several.
        check: Compare the release with this machine's GPU and libraries.
        settings: For `check`. Its `options` can name the libraries.
    """
    words = command_words(command)
    if device and not release:
        raise InputError("--device chooses among the devices of --release, which is not given")
    out = Path(out)
    _prepare_out(out)
    with ExitStack() as stack:
        # Beside the output, which ranks on other nodes are likelier to reach than our temporary folder.
        folder = tempfile.TemporaryDirectory(prefix=".tunery-", dir=out.parent.resolve(), ignore_cleanup_errors=True)
        scratch = Path(stack.enter_context(folder))
        collection = stack.enter_context(closing(Collection(scratch)))
        variables = collection.variables()
        environment = None
        if release:
            from tunery.deploying.environment import release_environment  # it loads Arrow

            environment = release_environment(
                release,
                device=device,
                user_folder=scratch / "user-db",
                check=check,
                settings=settings,
            )
            variables.update(environment.variables)
            for warning in environment.warnings:
                log.warning("Warning: %s", warning)

        application = stack.enter_context(Application(collection.new_filter))
        application.start(words, variables)
        status = _follow(application, collection, out)
        entries = collection.entries(Diagnostics())
        applications = collection.applications()
        _save(out, entries, applications)  # at once, in case looking them up fails
        if environment and release:
            entries = _with_planned_hits(_with_lookups(entries, environment), release)
            _save(out, entries, applications)
        collection.warn_of_silenced()
        if application.outlived:
            log.warning("The application left processes running; their calls from now on are not counted")
    return Capture(status, out, entries, applications)

"""Running an application to collect its problems, and to see which of them a release answers."""

import json
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tunery.capturing.application import Application
from tunery.capturing.collectors import GraphFolder, LogFilter, RedirectedLogs
from tunery.errors import InputError, log
from tunery.formats.hipdnn.json_graph import graph_to_json
from tunery.formats.miopen.driver import driver_command
from tunery.formats.miopen.keys import conv_find_key, parse_find_key
from tunery.formats.miopen.logs import logged_passes
from tunery.formats.miopen.looked_up import LookedUp, shares
from tunery.formats.miopen.switches import TF32_VARIABLE, is_switched_on
from tunery.inputs.captures import is_capture
from tunery.inputs.workload import Workload
from tunery.problems.conv import Conv
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import COMPRESSED_SUFFIXES, Source, StrPath, write_lines

if TYPE_CHECKING:
    from tunery.deploying.environment import Environment
    from tunery.options.measuring import MeasureSettings
    from tunery.publishing.lookups import Lookup

DEFAULT_CAPTURE = "tunery-capture.jsonl"
_LOGGING, _GRAPHS = "MIOPEN_ENABLE_LOGGING_CMD", "HIPDNN_LOG_GRAPH_DIR"
# Far less than a rank needs to open its GPU, so its stderr is found before MIOpen writes to it.
_LOOK_S = 0.1
# A scheduler may kill us together with the application.
_SAVE_S = 5.0


@dataclass(frozen=True)
class Captured:
    """One distinct MIOpen command or hipDNN graph."""

    calls: int
    command: str | None
    """As MIOpen logged it. None for a graph."""
    problem: Problem | None
    """None for a command that Tunery does not tune, or cannot read."""
    lookup: "Lookup | None" = None
    key: str | None = None
    """The key that MIOpen looked up, where the command does not determine it."""

    @property
    def library(self) -> Literal["MIOpen", "hipDNN"]:
        return "hipDNN" if self.command is None else "MIOpen"

    @property
    def line(self) -> str:
        record: dict[str, Any] = {"calls": self.calls} | ({"lookup": self.lookup} if self.lookup else {})
        if self.command is None and self.problem:
            return json.dumps(record | {"graph": graph_to_json(self.problem.graph)})
        return json.dumps(record | {"miopen": self.command} | ({"key": self.key} if self.key else {}))


@dataclass(frozen=True)
class Capture:
    status: int
    """The application's exit status, or minus the signal that ended it."""
    path: Path
    """The file is written only if there are entries."""
    entries: Sequence[Captured]
    """The most called first."""

    @property
    def workload(self) -> Workload:
        return Workload(self.path.stem, ((entry.problem, entry.calls) for entry in self.entries if entry.problem))


class _Collection:
    """All that is gathered from one application."""

    def __init__(self, graph_folder: Path) -> None:
        self._keep, self._thread_ids = is_switched_on(_LOGGING), is_switched_on("MIOPEN_ENABLE_LOGGING_MPMT")
        self._tf32 = is_switched_on(TF32_VARIABLE)
        self._streams: list[LogFilter] = []
        self.files = RedirectedLogs(thread_ids=self._thread_ids)
        self.graphs = GraphFolder(
            graph_folder,
            keep_in=os.environ.get(_GRAPHS, "").strip(),
            by_id=os.environ.get("HIPDNN_LOG_LEVEL", "").strip().lower() == "info",
        )

    def new_filter(self) -> LogFilter:
        self._streams.append(LogFilter(keep=self._keep, thread_ids=self._thread_ids))
        return self._streams[-1]

    def _commands(self) -> Counter[str]:
        in_files = any(filter.commands for filter in self.files.filters)
        commands: Counter[str] = Counter()
        for filter in self._streams + self.files.filters:
            for (function, command, teed), count in dict(filter.commands).items():  # its thread may be adding
                executed = b"LogCmdFind" not in function and not (teed and in_files)
                commands[self._as_run(command.decode(errors="replace"))] += count if executed else 0
        return commands

    def _as_run(self, logged: str) -> str:
        """Older loggers do not say that a variable has turned TF32 on."""
        command = logged.strip().removesuffix(" -S 0")
        lacks_math_type = command.startswith("conv ") and " -M " not in command
        return f"{command} -M 0" if self._tf32 and lacks_math_type else command

    def _looked_up(self) -> Iterator[Conv]:
        for filter in self._streams + self.files.filters:
            for key in dict(filter.keys):  # its thread may be adding
                with suppress(InputError):  # the command then stands for itself
                    yield parse_find_key(key)

    def _miopen_entries(self, diagnostics: Diagnostics | None) -> Iterator[Captured]:
        commands, passes = self._commands(), {}
        for command in commands:
            try:
                passes[command] = logged_passes(command, diagnostics or Diagnostics())[:1]
            except InputError as error:
                if diagnostics:
                    diagnostics.damaged(f"MIOpen's {command[:200]!r}", error)
        looked_up = LookedUp(self._looked_up(), chain.from_iterable(passes.values()))
        for command, calls in commands.items():
            if not passes.get(command):
                yield Captured(calls, command, None)
                continue
            (one,) = passes[command]
            meant = looked_up.meant_by(one)
            if meant and (one.doubt or meant != [one.conv]):
                for conv, share in shares(calls, meant):
                    yield Captured(share, command, conv.problem(), key=conv_find_key(conv))
                continue
            if one.doubt and diagnostics:
                diagnostics.warn(f"MIOpen's {command[:200]!r}", one.doubt)
            yield Captured(calls, command, one.problem)

    def entries(self, diagnostics: Diagnostics | None = None) -> list[Captured]:
        """Faults are reported only with `diagnostics`."""
        entries = list(self._miopen_entries(diagnostics))
        # When hipDNN hands a graph to MIOpen, MIOpen's lines have counted its calls.
        counted = {entry.problem.id for entry in entries if entry.problem and entry.calls}
        executions = sum(
            (Counter(dict(own.executions)) for own in self._streams + self.files.filters), Counter[bytes]()
        )
        graphs = self.graphs.calls(executions)
        entries += [Captured(calls * (problem.id not in counted), None, problem) for problem, calls in graphs]
        return sorted(entries, key=lambda entry: (-entry.calls, entry.line))


def _check_out(out: Path) -> None:
    if out.suffix.lower() in COMPRESSED_SUFFIXES:
        raise InputError(f"{out}: a capture is plain text; name it such as {DEFAULT_CAPTURE}")
    if out.exists() and not (out.is_file() and (not out.stat().st_size or is_capture(Source(out, str(out)).head()))):
        raise InputError(f"{out} exists and is not a capture; choose another --out")
    out.parent.mkdir(parents=True, exist_ok=True)


def _save(out: Path, entries: Sequence[Captured]) -> None:
    if entries:
        write_lines(out, (entry.line for entry in entries))


def _follow(application: Application, collection: _Collection, save: Callable[[], None]) -> int:
    saved_at = time.monotonic()
    while (status := application.wait(_LOOK_S)) is None:
        with suppress(OSError):  # a full disk must not end the application; the last attempt reports it
            collection.files.discover(application.pid)
            collection.files.read()
            collection.graphs.sweep(final=False)
            if time.monotonic() > saved_at + _SAVE_S:
                saved_at = time.monotonic()
                save()
    collection.files.read()
    collection.graphs.sweep(final=True)
    return status


def _looked_up(entries: Sequence[Captured], environment: "Environment") -> list[Captured]:
    from tunery.publishing.lookups import Lookups

    lookups = Lookups(environment)
    entries = list(entries)
    for problem in lookups.unlogged([entry.problem for entry in entries if entry.problem]):
        if command := driver_command(problem):
            entries.append(Captured(0, command.removeprefix("MIOpenDriver "), problem))
    ask = {"MIOpen": lookups.in_miopen, "hipDNN": lookups.in_hipdnn}
    return [replace(e, lookup=ask[e.library](e.problem)) if e.problem else e for e in entries]


def capture(
    command: Sequence[StrPath],
    *,
    out: StrPath = DEFAULT_CAPTURE,
    release: StrPath | None = None,
    device: str | None = None,
    check: bool = True,
    settings: "MeasureSettings | None" = None,
) -> Capture:
    """Run a command and write what it asks of MIOpen and hipDNN to `out`, however it ends.

    With `release` it runs under that release; `device`, `check` and `settings` are those of `release_environment`.
    """
    if isinstance(command, str) or not command:
        raise InputError("expected the command as a list of words, such as ['python', 'train.py']")
    if device and not release:
        raise InputError("--device chooses among the devices of --release, which is not given")
    out = Path(out)
    _check_out(out)
    with ExitStack() as stack:
        # Beside the output, which ranks on other nodes are likelier to reach than our temporary folder.
        folder = tempfile.TemporaryDirectory(prefix=".tunery-", dir=out.parent.resolve(), ignore_cleanup_errors=True)
        scratch, environment = Path(stack.enter_context(folder)), None
        variables: Mapping[str, str] = {_LOGGING: "1", _GRAPHS: str(scratch)}
        if release:
            from tunery.deploying.environment import release_environment  # it loads Arrow and DuckDB

            environment = release_environment(
                release, device=device, user_folder=scratch / "user-db", check=check, settings=settings
            )
            variables = {**variables, **environment.variables}
            for warning in environment.warnings:
                log.warning("Warning: %s", warning)
        collection = _Collection(scratch)
        stack.enter_context(closing(collection.files))
        application = stack.enter_context(Application(collection.new_filter))
        application.start([os.fspath(word) for word in command], variables)
        status = _follow(application, collection, lambda: _save(out, collection.entries()))

        entries = collection.entries(collection.graphs.diagnostics)
        _save(out, entries)
        if environment:
            _save(out, entries := _looked_up(entries, environment))
        if silenced := len(collection.files.silenced):
            log.warning("%d processes with MIOpen sent stderr to /dev/null, so their calls are missing", silenced)
        if application.outlived:
            log.warning("The application left processes running; their calls from now on are not counted")
    return Capture(status, out, entries)

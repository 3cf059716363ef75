"""Counting what MIOpen and hipDNN tell of a running application, in memory that does not grow with its calls."""

import json
import os
import re
import shutil
import stat
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import psutil

from tunery.errors import InputError
from tunery.formats.hipdnn.graph_files import unknown_notes
from tunery.formats.hipdnn.json_graph import graph_from_json
from tunery.formats.miopen.looked_up import LOOKUP
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics

_NAME = b"MIOpen"
_START = rb"MIOpen(?:\(\w+\))?(?: *[0-9.]+)?(?: \([^)\n]*\))?: Command \["
# MIOpen writes a line with one call, so ranks never tear it, but it may land inside another's unfinished line.
_COMMAND = re.compile(_START + rb"([^\]\n]*)\] \S*MIOpenDriver\S* ([^\r\n]*)\r?\n")
_BEGUN = re.compile(_START)
# What launchers put before a line. torchrun and Ray copy it from a file; Open MPI, MPICH and srun pass it on.
_TEED = rb"\[[A-Za-z_]\w*[0-9]\]:|(?:\x1b\[[0-9]+m)*\([^)]*pid=[^)]*\)(?:\x1b\[0m)?"
_LABEL = rb"(?P<teed>" + _TEED + rb") ?|\[[0-9,]+\](?:<std(?:err|out)>:)? ?| *[0-9]+: "
_THREAD = rb"(?:[\w.-]+ )?[0-9]+ "
_EXECUTION = re.compile(rb"^(?=.*\bexecutionCount=).*?\bgraphId=([\w-]+)", re.MULTILINE)
_MAX_HELD_BYTES = 1 << 14
_READ_BYTES = 1 << 20


class LogFilter:
    """Counts MIOpen's commands in one stream and takes them out of it, unless `keep`. Other bytes pass."""

    def __init__(self, *, keep: bool = False, thread_ids: bool = False) -> None:
        self._keep, self._held, self._unfinished = keep, b"", b""
        self._label = re.compile(rb"(?:%b)?%b" % (_LABEL, _THREAD * thread_ids))
        self.commands: Counter[tuple[bytes, bytes, bool]] = Counter()
        """By logging function, command, and whether a launcher copied the line from a rank's file."""
        self.executions: Counter[bytes] = Counter()
        """By the id of hipDNN's graph."""
        self.keys: dict[str, None] = {}
        """The find keys that MIOpen looked up, in order. It names them at log level 6."""

    def _read_other_lines(self, data: bytes) -> None:
        lines, _, rest = (self._unfinished + data).rpartition(b"\n")
        self._unfinished = rest[-_MAX_HELD_BYTES:]
        if b"executionCount=" in lines:
            self.executions.update(_EXECUTION.findall(lines))
        if b"Looking for key" in lines:
            self.keys.update(dict.fromkeys(LOOKUP.findall(lines.decode(errors="replace"))))

    def feed(self, data: bytes, *, more: bool) -> bytes:
        self._read_other_lines(data)
        data, passed, done = self._held + data, [], 0
        for match in _COMMAND.finditer(data):
            before, label = data[done : match.start()], None
            if before:
                start = before.rfind(b"\n") + 1
                label = self._label.fullmatch(before, start)
                passed.append(before[:start] if label else before)
            self.commands[match[1], match[2], bool(label and label["teed"])] += 1
            done = match.end()
        line = max(done, data.rfind(b"\n") + 1)
        tail = data[line:]
        undecided = more or _NAME in tail or tail.endswith(tuple(_NAME[:size] for size in range(1, len(_NAME))))
        end = max(line, len(data) - _MAX_HELD_BYTES) if undecided else len(data)
        self._held = data[end:]
        return data[:end] if self._keep else b"".join([*passed, data[done:end]])

    def flush(self, *, final: bool) -> bytes:
        if not final and _BEGUN.search(self._held):
            return b""
        held, self._held = self._held, b""
        return held


class RedirectedLogs:
    """The files that processes of the application have as stderr. MIOpen can log nowhere else."""

    def __init__(self, *, thread_ids: bool) -> None:
        self._thread_ids = thread_ids
        self._files: dict[tuple[int, int], tuple[BinaryIO, LogFilter]] = {}
        self.filters: list[LogFilter] = []
        self.silenced: set[str] = set()
        """The processes that have loaded MIOpen and discard its log."""
        self._seen_silent: set[str] = set()

    def discover(self, pid: int) -> None:
        with suppress(psutil.Error):
            for own in [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]:
                with suppress(OSError):  # it has ended, or is another user's
                    self._open(Path(f"/proc/{own}"))

    def _open(self, process: Path) -> None:
        status = (process / "fd/2").stat()
        if status.st_rdev == Path(os.devnull).stat().st_rdev and b"/libMIOpen" in (process / "maps").read_bytes():
            # One sighting is not enough: a fork that is about to become a compiler looks the same for a moment.
            if process.name in self._seen_silent:
                self.silenced.add(process.name)
            self._seen_silent.add(process.name)
        if not stat.S_ISREG(status.st_mode) or (status.st_dev, status.st_ino) in self._files:
            return
        flags = int(re.findall(r"flags:\s*([0-7]+)", (process / "fdinfo/2").read_text())[0], 8)
        file = (process / "fd/2").open("rb")
        if flags & os.O_APPEND:  # what it holds may be an earlier run's
            file.seek(status.st_size)
        self.filters.append(LogFilter(thread_ids=self._thread_ids))
        self._files[status.st_dev, status.st_ino] = file, self.filters[-1]

    def read(self) -> None:
        for file, filter in self._files.values():
            size = os.fstat(file.fileno()).st_size
            if size < file.tell():  # a restarted rank has emptied it
                file.seek(0)
            while file.tell() < size and (data := file.read(_READ_BYTES)):
                filter.feed(data, more=True)

    def close(self) -> None:
        for file, _ in self._files.values():
            file.close()


class GraphFolder:
    """Where hipDNN writes a file for each graph. Files are counted and removed, or moved to `keep_in`."""

    def __init__(self, path: Path, *, keep_in: str, by_id: bool) -> None:
        self._path, self._keep_in, self._by_id = path, keep_in, by_id
        self._problems: dict[str, Problem] = {}
        self._files: Counter[str] = Counter()
        self._ids: dict[bytes, str] = {}
        self.diagnostics = Diagnostics()

    def _take(self, path: Path, final: bool) -> None:
        try:
            problem = Problem.of(graph_from_json(json.loads(path.read_bytes())))
        except (ValueError, RecursionError) as error:
            if not (final or isinstance(error, InputError)):
                return  # it is still being written
            self.diagnostics.damaged(f"hipDNN's {path.name}", error)
        else:
            if problem.id not in self._problems:
                self._problems[problem.id] = problem
                for note in unknown_notes(problem):
                    self.diagnostics.warn(f"hipDNN's {path.name}", note)
            self._files[problem.id] += 1
            if self._by_id:
                self._ids[os.fsencode(path.stem.removeprefix("graph_"))] = problem.id
        if self._keep_in:
            with suppress(OSError):  # hipDNN too carries on if it cannot write there
                Path(self._keep_in).mkdir(parents=True, exist_ok=True)
                shutil.copy(path, self._keep_in)
        path.unlink()

    def sweep(self, *, final: bool) -> None:
        for path in sorted(self._path.glob("*.json")):
            self._take(path, final)

    def calls(self, executions: Counter[bytes]) -> list[tuple[Problem, int]]:
        """Executions where hipDNN has logged them, and else the times that it wrote the graph."""
        executed: Counter[str] = Counter()
        for graph_id, problem_id in self._ids.items():
            executed[problem_id] += executions[graph_id]
        return [(problem, executed[name] or self._files[name]) for name, problem in self._problems.items()]

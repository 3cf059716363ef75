"""Collecting the graphs that hipDNN writes while an application runs, in memory that does not grow with its calls."""

import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from tunery.consumers import Captured, Collector, LineWatcher
from tunery.errors import InputError
from tunery.formats.hipdnn.graph_files import unknown_notes
from tunery.formats.hipdnn.json_graph import graph_from_json, graph_to_json
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics

CAPTURE_FIELD = "graph"
_GRAPH_FOLDER = "HIPDNN_LOG_GRAPH_DIR"
# At log level `info`, hipDNN logs a line with both of these fields for each execution.
_EXECUTION = re.compile(rb"^(?=.*\bexecutionCount=).*?\bgraphId=([\w-]+)", re.MULTILINE)


def problem_of_document(document: object, where: str, diagnostics: Diagnostics) -> Problem:
    """From a parsed JSON graph. Parts that Tunery does not know are reported."""
    problem = Problem.of(graph_from_json(document))
    for note in unknown_notes(problem):
        diagnostics.warn(where, note)
    return problem


def _count_executions(executions: Counter[bytes], lines: bytes) -> None:
    if b"executionCount=" in lines:
        executions.update(_EXECUTION.findall(lines))


class HipdnnCollector(Collector):
    """Has hipDNN write a file for each graph, and counts and removes those files as they appear."""

    passes_calls_to = ("miopen",)

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._users_folder = os.environ.get(_GRAPH_FOLDER, "").strip()
        self._logs_executions = os.environ.get("HIPDNN_LOG_LEVEL", "").strip().lower() == "info"
        self._problems: dict[str, Problem] = {}
        self._file_counts: Counter[str] = Counter()
        self._problem_ids: dict[bytes, str] = {}
        """By the id of hipDNN's graph."""
        self._executions: list[Counter[bytes]] = []
        """One for each stream, by the id of hipDNN's graph."""
        self._diagnostics = Diagnostics()

    def variables(self) -> Mapping[str, str]:
        return {_GRAPH_FOLDER: str(self._folder)}

    def new_filter(self, *, is_file: bool) -> LineWatcher:
        executions: Counter[bytes] = Counter()
        self._executions.append(executions)
        return LineWatcher(partial(_count_executions, executions))

    def _count(self, path: Path, problem: Problem) -> None:
        if problem.id not in self._problems:
            self._problems[problem.id] = problem
            for note in unknown_notes(problem):
                self._diagnostics.warn(f"hipDNN's {path.name}", note)
        self._file_counts[problem.id] += 1
        if self._logs_executions:
            graph_id = os.fsencode(path.stem.removeprefix("graph_"))
            self._problem_ids[graph_id] = problem.id

    def _remove(self, path: Path) -> None:
        """A user who had asked hipDNN for its graphs still gets them."""
        if self._users_folder:
            with suppress(OSError):  # hipDNN too carries on if it cannot write there
                Path(self._users_folder).mkdir(parents=True, exist_ok=True)
                shutil.copy(path, self._users_folder)
        path.unlink()

    def poll(self, *, final: bool) -> None:
        for path in sorted(self._folder.glob("*.json")):
            try:
                self._count(path, Problem.of(graph_from_json(json.loads(path.read_bytes()))))
            except (ValueError, RecursionError) as error:
                may_be_unfinished = not isinstance(error, InputError)
                if may_be_unfinished and not final:
                    continue
                self._diagnostics.damaged(f"hipDNN's {path.name}", error)
            self._remove(path)

    def entries(self, diagnostics: Diagnostics | None) -> Sequence[Captured]:
        """A problem's calls are its executions where hipDNN has logged them, and else the files of its graph."""
        executed: Counter[str] = Counter()
        for graph_id, problem_id in self._problem_ids.items():
            executed[problem_id] += sum(executions[graph_id] for executions in self._executions)
        entries = []
        for problem_id, problem in self._problems.items():
            calls = executed[problem_id] or self._file_counts[problem_id]
            entries.append(Captured(calls, None, problem, record={CAPTURE_FIELD: graph_to_json(problem.graph)}))
        return entries

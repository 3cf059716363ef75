"""Collecting an application's calls of kernels under `triton.autotune`."""

import json
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path

from tunery.consumers import Captured, Collector, Diagnostics
from tunery.consumers.triton.origins import Origin
from tunery.formats.triton.calls import problem_of
from tunery.hooks import (
    counting,
    importing,
    triton_calls,
    triton_pickling,
    triton_tensors,
    triton_versions,
    triton_watching,
)
from tunery.hooks.python_hook import program
from tunery.problems.problem import Problem

_HOOK = [importing, counting, triton_versions, triton_pickling, triton_tensors, triton_calls, triton_watching]


class TritonCollector(Collector):
    """Has each of the application's processes save its kernels' calls, once it imports Triton."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._called: dict[str, Problem | str] = {}
        """By a process's line, its problem or why it has none."""
        self._first: dict[Problem | str, Captured] = {}
        self._facts: dict[str, str] = {}

    def variables(self) -> Mapping[str, str]:
        return {}

    def python_code(self) -> str:
        shutil.copytree(str(resources.files("cloudpickle")), self._folder / "cloudpickle")
        return program(_HOOK, f"after_import('triton', lambda: watch_triton({str(self._folder)!r}))")

    def _read(self, line: str) -> Problem | str:
        call = json.loads(line)
        if "untunable" in call:
            command = f"{call['kernel']} {call['untunable']}"
            self._first[command] = Captured(0, command, None)
            return command
        problem = problem_of(call)
        origin = call["application"] and Origin(source=call["source"], **call["application"])
        if origin:
            self._facts.update([origin.fact])
        # Of ranks that differ, one that had to tune is the one to report.
        if problem not in self._first or call["was_cached"] is False:
            attached = problem.with_attachment((self._folder / call["archive"]).read_bytes())
            details = {"origin": origin, "was_cached": call["was_cached"]}
            self._first[problem] = Captured(0, None, attached, details=details)
        return problem

    def entries(self, diagnostics: Diagnostics | None) -> Sequence[Captured]:
        calls: Counter[Problem | str] = Counter()
        for line, count in counting.counted_lines(self._folder):
            if line not in self._called:
                self._called[line] = self._read(line)
            calls[self._called[line]] += count
        for called, count in calls.items():
            if diagnostics and isinstance(called, str):
                diagnostics.warn(f"{count} calls are left out", f"Triton's kernel {called}")
        return [replace(self._first[called], calls=count) for called, count in calls.items()]

    def application_facts(self) -> Mapping[str, str]:
        return dict(sorted(self._facts.items()))

"""Listing a workload's problems, as `tunery problems` does."""

import json
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from tunery.errors import log
from tunery.formats.miopen.driver import driver_command
from tunery.formats.miopen.keys import perf_key
from tunery.inputs.workload import Entry, Workload
from tunery.problems.describe import describe, graph_text


class ProblemFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    DRIVER = "driver"
    FIND_KEY = "find-key"
    PERF_KEY = "perf-key"
    GRAPH = "graph"


def _summary(entry: Entry) -> dict[str, Any]:
    problem = entry.problem
    return {
        "problem_id": problem.id,
        "op": problem.op,
        "calls": entry.calls,
        "shape": describe(problem),
        "find_key": entry.find_key,
        "perf_key": perf_key(problem),
        "driver": driver_command(problem),
        "tensors": [
            {"uid": t.uid, "name": t.name, "dtype": t.dtype, "dims": t.dims, "strides": t.strides}
            for t in problem.tensors.values()
        ],
    }


def distinct(workload: Workload) -> list[Entry]:
    """One entry for each problem id, with the calls of all its keys."""
    entries: dict[str, Entry] = {}
    for entry in workload:
        entries.setdefault(entry.problem.id, Entry(entry.problem, entry.find_key, 0)).executions += entry.calls
    return list(entries.values())


def problem_lines(workload: Workload, format: ProblemFormat | str) -> Iterator[str]:
    """One line a problem, without repeats. Problems that the format cannot state are counted in a message."""
    format = ProblemFormat(format)
    writers = {
        ProblemFormat.TABLE: lambda entry: f"{entry.problem.id} {entry.problem.op} {describe(entry.problem)}",
        ProblemFormat.JSON: lambda entry: json.dumps(_summary(entry)),
        ProblemFormat.DRIVER: lambda entry: driver_command(entry.problem),
        ProblemFormat.FIND_KEY: lambda entry: entry.find_key,
        ProblemFormat.PERF_KEY: lambda entry: perf_key(entry.problem),
        ProblemFormat.GRAPH: lambda entry: graph_text(entry.problem),
    }
    entries = distinct(workload) if format in (ProblemFormat.JSON, ProblemFormat.TABLE) else list(workload)
    lines = [writers[format](entry) for entry in entries]  # type: ignore[no-untyped-call]
    yield from filter(None, dict.fromkeys(lines))
    if None in lines:
        log.info("Left out, as they have no %s form: %d of %d problems", format, lines.count(None), len(lines))

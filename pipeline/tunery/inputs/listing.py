"""Listing a workload's problems, as `tunery problems` does."""

import json
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from tunery.consumers.notation import DRIVER, FIND_KEY, GRAPH, PERF_KEY
from tunery.consumers.registry import notation, notations, other_keys, perf_key
from tunery.errors import InputError, log, one_of
from tunery.inputs.workload import Entry, Workload
from tunery.problems.describe import describe
from tunery.problems.serialisation import problem_to_text


class ProblemFormat(StrEnum):
    """How `tunery problems` writes a problem. The last four are notations, and plug-ins can add more."""

    TABLE = "table"
    JSON = "json"
    TUNERY = "tunery"
    """Tunery's own form, which can state every problem."""
    DRIVER = DRIVER
    FIND_KEY = FIND_KEY
    PERF_KEY = PERF_KEY
    GRAPH = GRAPH


def _summary(entry: Entry) -> dict[str, Any]:
    problem = entry.problem
    tensors = [
        {"uid": tensor.uid, "name": tensor.name, "dtype": tensor.dtype, "dims": tensor.dims, "strides": tensor.strides}
        for tensor in problem.tensors.values()
    ]
    summary = {
        "problem_id": problem.id,
        "op": problem.op,
        "calls": entry.calls,
        "shape": describe(problem),
        "find_key": entry.find_key,
        "perf_key": perf_key(problem),
        "driver": notation(DRIVER).write(problem),
        "tensors": tensors,
    }
    keys = {name: key for _, name, key in other_keys(problem)}
    if keys:
        summary["keys"] = keys
    return summary


def distinct(workload: Workload) -> list[Entry]:
    """One entry for each problem id, with the calls of all its keys."""
    entries: dict[str, Entry] = {}
    for entry in workload:
        merged = entries.setdefault(entry.problem.id, Entry(entry.problem, entry.find_key, 0))
        merged.executions += entry.calls
    return list(entries.values())


def format_names() -> list[str]:
    """Those of ProblemFormat, and the notations of consumer plug-ins."""
    return list(dict.fromkeys([*ProblemFormat, *notations()]))


def _lines(workload: Workload, form: str) -> list[str | None]:
    if form == ProblemFormat.TABLE:
        return [f"{problem.id} {problem.op} {describe(problem)}" for problem in workload.problems]
    if form == ProblemFormat.JSON:
        return [json.dumps(_summary(entry)) for entry in distinct(workload)]
    write = problem_to_text if form == ProblemFormat.TUNERY else notation(form).write
    return [write(entry.problem) for entry in workload]


def problem_lines(workload: Workload, format: ProblemFormat | str) -> Iterator[str]:
    """One line a problem, without repeats. Problems that the format cannot state are counted in a message."""
    if format not in format_names():
        raise InputError(f"expected the format {one_of(format_names())}, got {format!r}")
    lines = _lines(workload, format)
    yield from (line for line in dict.fromkeys(lines) if line)
    if None in lines:
        log.info("Left out, as they have no %s form: %d of %d problems", format, lines.count(None), len(lines))

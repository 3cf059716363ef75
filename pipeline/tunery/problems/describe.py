"""Problems as people and programs read them."""

import json
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from tunery.errors import log
from tunery.formats.hipdnn.json_graph import graph_to_json
from tunery.formats.miopen.driver import driver_command
from tunery.formats.miopen.keys import perf_key
from tunery.problems.conv import Conv
from tunery.problems.graph import Dims
from tunery.problems.problem import Problem
from tunery.problems.workload import Entry, Workload


class ProblemFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    DRIVER = "driver"
    FIND_KEY = "find-key"
    PERF_KEY = "perf-key"
    GRAPH = "graph"


def _by(dims: Dims) -> str:
    return "x".join(map(str, dims))


def describe(problem: Problem) -> str:
    """The problem's shape in a few words."""
    conv = Conv.of(problem)
    if conv is None:
        largest = sorted(problem.inputs or problem.tensors.values(), key=lambda tensor: -tensor.size)[:2]
        shapes = ", ".join(_by(tensor.dims) for tensor in largest if tensor.value is None)
        is_ragged = any(tensor.ragged_offset_uid is not None for tensor in problem.tensors.values())
        return f"{largest[0].dtype} {shapes}{' ragged' if is_ragged else ''}"
    words = [conv.dtypes[0], "/".join(dict.fromkeys(conv.layouts)) or "strided"]
    words += [f"n{conv.n} {conv.c}>{conv.k} {_by(conv.image)} f{_by(conv.filter)}"]
    for letter, values, plain in (("p", conv.pad, 0), ("s", conv.stride, 1), ("d", conv.dilation, 1)):
        if set(values) != {plain}:
            words.append(letter + _by(values if len(set(values)) > 1 else values[:1]))
    return " ".join(words + [f"g{conv.groups}"] * (conv.groups > 1)) + conv.variant


def graph_text(problem: Problem) -> str:
    return json.dumps(graph_to_json(problem.graph), separators=(",", ":"))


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

"""A problem as one text in the store and in a release's plans.

The text is in the notation `graph` wherever that gives the same problem back, since other programs read that form. Any
other problem is in Tunery's own form, which can state them all.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tunery.consumers.notation import FIND_KEY, GRAPH, PERF_KEY
from tunery.consumers.registry import notation
from tunery.problems.problem import Problem
from tunery.problems.serialisation import is_own_text, problem_from_text, problem_to_text

# Publishing reads each problem to select it and again to replay it, for each device and provider.
_GRAPHS_KEPT = 2048


def stored_text(problem: Problem) -> str:
    return notation(GRAPH).write(problem) or problem_to_text(problem)


def read_as(name: str, text: str) -> Problem:
    """The problem that a text in one of the store's notations states."""
    read = notation(name).read
    assert read, f"the notation {name} must be readable"
    return read(text)


@lru_cache(maxsize=_GRAPHS_KEPT)
def _read_graph(graph: str) -> Problem:
    return read_as(GRAPH, graph)


def stored_problem(graph: str | None, find_key: str | None, perf_key: str | None = None) -> Problem:
    """From the columns of those names. Raises InputError for a graph that version 0.2 stored in an unreadable form."""
    if graph:
        return problem_from_text(graph) if is_own_text(graph) else _read_graph(graph)
    if find_key:
        return read_as(FIND_KEY, find_key)
    return read_as(PERF_KEY, perf_key or "")


def problem_from_row(row: Mapping[str, Any]) -> Problem:
    """From a row of the view `problems`."""
    return stored_problem(row["graph"], row.get("find_key"), row.get("perf_key"))

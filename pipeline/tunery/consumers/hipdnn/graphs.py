"""hipDNN's graphs as a notation for problems, and as input files."""

import json
from collections.abc import Iterator

from tunery.consumers import Notation, Reader
from tunery.consumers.notation import GRAPH
from tunery.errors import InputError
from tunery.formats.hipdnn.graph_files import is_graph_file, read_graph_problems
from tunery.formats.hipdnn.json_graph import graph_from_json, graph_to_json
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source


def problem_from_graph_text(text: str) -> Problem:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"invalid JSON: {error}") from None
    return Problem.of(graph_from_json(document))


def graph_text(problem: Problem) -> str | None:
    """hipDNN's JSON, on one line. None if that cannot state the problem, so that it would read back as another."""
    try:
        text = json.dumps(graph_to_json(problem.graph), separators=(",", ":"))
        read_back = problem_from_graph_text(text)
    except (ValueError, LookupError, TypeError, OverflowError):  # the schema has no place for some part of it
        return None
    return text if read_back == problem else None


GRAPH_NOTATION = Notation(GRAPH, write=graph_text, read=problem_from_graph_text)


class GraphReader(Reader):
    """Reads graphs as JSON, as JSON lines or as a FlatBuffer."""

    title = "a hipDNN graph"

    def recognises(self, file: Source, head: bytes) -> bool:
        return is_graph_file(file, head)

    def problems(self, file: Source, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
        for problem in read_graph_problems(file, diagnostics):
            yield problem, 1

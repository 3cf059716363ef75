"""Files that hold graphs: a FlatBuffer, one JSON graph, or one JSON graph a line."""

import json
import re
from collections.abc import Iterator

from tunery.errors import InputError, log
from tunery.formats.hipdnn.flatbuffer import graph_from_flatbuffer
from tunery.formats.hipdnn.json_graph import graph_from_json
from tunery.problems.graph import Graph
from tunery.problems.problem import Problem
from tunery.support.diagnostics import MAX_REPORTED_LINES, Diagnostics
from tunery.support.files import Source, StrPath, source

MAX_GRAPH_BYTES = 16 << 20
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_JSON_LINES = re.compile(rb"(\xef\xbb\xbf)?\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{")


def _is_json(file: Source, head: bytes) -> bool:
    return bool(_JSON_START.match(head)) or file.plain_name.lower().endswith(".json")


def is_graph_file(file: Source, head: bytes) -> bool:
    if _is_json(file, head):  # a log of JSON records is not
        return b'"nodes"' in head or b'"tensors"' in head or file.plain_name.lower().endswith(".json")
    # A FlatBuffer begins with the offset of its root, which no text does.
    return 4 <= int.from_bytes(head[:4], "little") < 1 << 16 or file.plain_name.endswith((".fb", ".bin"))


def _parse(data: bytes, name: str, line: int = 1) -> Graph:
    try:
        return graph_from_json(json.loads(data.decode("utf-8-sig", errors="replace"), parse_constant=str))
    except json.JSONDecodeError as error:
        raise InputError(f"{name}:{line + error.lineno - 1}: invalid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}:{line}: {error}") from None


def read_one_graph(path: StrPath) -> Graph | bytes:
    """A JSON graph, not validated; or the bytes of what should be a FlatBuffer."""
    with source(path) as file:
        data = file.read(MAX_GRAPH_BYTES)
        return _parse(data, file.name) if _is_json(file, data) else data


def unknown_notes(problem: Problem) -> list[str]:
    """What to tell the user of the parts of a graph that Tunery does not know."""
    notes = [f"Tunery cannot read {part}, so it will skip the problem" for part in problem.not_understood]
    for field in problem.unknown:
        notes.append(f"Tunery does not know the graph field {field.path!a}, and takes it not to change the work")
    return notes


def read_graph_problems(file: Source, diagnostics: Diagnostics) -> Iterator[Problem]:
    """A part that Tunery does not know is no damage. It is named once for each file, where it first occurs."""
    head = file.head()
    told: set[str] = set()
    if _JSON_LINES.match(head):
        parts = ((number, line.strip().encode()) for number, line in file.lines(diagnostics) if line.strip())
    else:
        parts = ((1, data) for data in [file.read(MAX_GRAPH_BYTES)])
    for number, data in parts:
        where = None  # a JSON error names its own line
        try:
            graph = _parse(data, file.name, number) if _is_json(file, head) else None
            where = f"{file.name}:{number}" if graph else file.name
            problem = Problem.of(graph or graph_from_flatbuffer(data))
        except InputError as error:
            diagnostics.damaged(where, error)
            continue
        for note in unknown_notes(problem):
            if note not in told and len(told) < MAX_REPORTED_LINES:
                told.add(note)
                log.warning("%s: %s", where, note)
        yield problem

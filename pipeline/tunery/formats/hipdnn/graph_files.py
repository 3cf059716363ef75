"""Files that hold graphs: a FlatBuffer, one JSON graph, a JSON array of graphs, or one JSON graph a line."""

import json
import re
from collections.abc import Iterator

from tunery.errors import InputError, log
from tunery.formats.hipdnn.flatbuffer import graph_from_flatbuffer
from tunery.formats.hipdnn.json_graph import graph_from_json
from tunery.formats.hipdnn.recognition import looks_like_flatbuffer_graph, looks_like_json_graphs, starts_like_json
from tunery.problems.graph import Graph
from tunery.problems.problem import Problem
from tunery.support.diagnostics import MAX_REPORTED_LINES, Diagnostics
from tunery.support.files import MAX_LINE_CHARS, Source, StrPath, source

MAX_GRAPH_BYTES = 16 << 20
# A whole object on the first line, and the start of another after it.
_JSON_LINES = re.compile(rb"(\xef\xbb\xbf)?\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{")


def is_graph_file(file: Source, head: bytes) -> bool:
    """Whether a file that begins with `head` is meant to hold hipDNN graphs, sound or damaged, whatever its name."""
    return looks_like_json_graphs(head) or looks_like_flatbuffer_graph(head)


def read_one_graph(path: StrPath) -> Graph | bytes:
    """A JSON graph, not validated; or the bytes of what should be a FlatBuffer."""
    with source(path) as file:
        data = file.read(MAX_GRAPH_BYTES)
    if not _is_json(file, data):
        return data
    document = _parse_json(data, file.name, first_line=1)
    try:
        return graph_from_json(document)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.name}:1: {error}") from None


def unknown_notes(problem: Problem) -> list[str]:
    """What to tell the user of the parts of a graph that Tunery does not know."""
    notes = [f"Tunery cannot read {part}, so it will skip the problem" for part in problem.not_understood]
    for field in problem.unknown:
        notes.append(f"Tunery does not know the graph field {field.path!a}, and takes it not to change the work")
    return notes


def read_graph_problems(file: Source, diagnostics: Diagnostics) -> Iterator[Problem]:
    """The problem of each sound graph in a file. Damaged graphs are reported to `diagnostics`, and passed over.

    A part that Tunery does not know is no damage. It is named once for each file, where it first occurs.
    """
    notes_given: set[str] = set()
    for where, graph in _read_graphs(file, diagnostics):
        try:
            problem = Problem.of(graph)
        except InputError as error:
            diagnostics.damaged(where, error)
            continue
        for note in unknown_notes(problem):
            if note not in notes_given and len(notes_given) < MAX_REPORTED_LINES:
                notes_given.add(note)
                log.warning("%s: %s", where, note)
        yield problem


def _is_json(file: Source, head: bytes) -> bool:
    """For content that is neither form, the name decides which form's error the user gets."""
    if looks_like_flatbuffer_graph(head):
        return False
    return starts_like_json(head) or file.plain_name.lower().endswith(".json")


def _read_graphs(file: Source, diagnostics: Diagnostics) -> Iterator[tuple[str, Graph]]:
    """Each graph that can be decoded, after its place as messages give it."""
    head = file.head(2 * MAX_LINE_CHARS)  # enough to see past the longest first line
    if _JSON_LINES.match(head):
        for number, line in file.lines(diagnostics):
            if text := line.strip():
                yield from _json_graphs(text.encode(), file.name, number, diagnostics)
        return

    data = file.read(MAX_GRAPH_BYTES)
    if _is_json(file, head):
        yield from _json_graphs(data, file.name, 1, diagnostics)
        return
    try:
        graph = graph_from_flatbuffer(data)
    except InputError as error:
        diagnostics.damaged(file.name, error)
    else:
        yield file.name, graph


def _json_graphs(data: bytes, file_name: str, first_line: int, diagnostics: Diagnostics) -> Iterator[tuple[str, Graph]]:
    """The graphs of one JSON text, which is a graph or an array of them."""
    try:
        document = _parse_json(data, file_name, first_line)
    except InputError as error:
        diagnostics.damaged(None, error)  # the error names its line
        return

    start = f"{file_name}:{first_line}"
    if isinstance(document, list):
        entries = {f"{start}: graph {number}": entry for number, entry in enumerate(document, 1)}
    else:
        entries = {start: document}
    for where, entry in entries.items():
        try:
            graph = graph_from_json(entry)
        except (ValueError, RecursionError) as error:
            diagnostics.damaged(where, error)
        else:
            yield where, graph


def _parse_json(data: bytes, file_name: str, first_line: int) -> object:
    text = data.decode("utf-8-sig", errors="replace")
    try:
        # NaN and Infinity are kept as strings, so that the field that holds one is refused by its name.
        return json.loads(text, parse_constant=str)
    except json.JSONDecodeError as error:
        raise InputError(f"{file_name}:{first_line + error.lineno - 1}: invalid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file_name}:{first_line}: {error}") from None

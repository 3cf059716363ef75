"""The file that a capture leaves: one JSON object a line, with a count of calls and what was called."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tunery.errors import InputError
from tunery.formats.hipdnn.graph_files import unknown_notes
from tunery.formats.hipdnn.json_graph import graph_from_json
from tunery.formats.miopen.keys import parse_find_key
from tunery.formats.miopen.logs import logged_passes
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

_RECORD = re.compile(rb'(?:^|\r|\xef\xbb\xbf)[ \t]*\{(?=[^\r\n]*"calls" *:)[^\r\n]*"(?:miopen|graph)" *:', re.MULTILINE)
_MAX_CALLS = 10**15  # so that sums stay within the store's 64 bits


def is_capture(head: bytes) -> bool:
    return bool(_RECORD.search(head))


def _calls(record: Any, where: str, diagnostics: Diagnostics) -> list[tuple[Problem, int]]:
    match record:
        case {"calls": calls} if type(calls) not in (int, float) or not 0 <= calls <= _MAX_CALLS or calls % 1:
            raise InputError(f"calls must be a whole number from 0 to 10^15, got {json.dumps(calls)[:40]}")
        case {"calls": calls, "key": str(key)}:  # what MIOpen looked up, where the command says otherwise
            return [(parse_find_key(key).problem(), int(calls))]
        case {"calls": calls, "miopen": str(command)}:
            passes = logged_passes(command, diagnostics)
            for doubt in filter(None, (one.doubt for one in passes)):
                diagnostics.warn(where, doubt)
            return [(one.problem, int(calls)) for one in passes]
        case {"calls": calls, "graph": graph}:
            problem = Problem.of(graph_from_json(graph))
            for note in unknown_notes(problem):
                diagnostics.warn(where, note)
            return [(problem, int(calls))]
    raise InputError('expected an object with "calls", and with "miopen" (a driver command) or "graph"')


def read_capture(file: Source, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
    for number, line in file.lines(diagnostics):
        try:
            yield from _calls(json.loads(line), f"{file.name}:{number}", diagnostics) if line.strip() else ()
        except json.JSONDecodeError as error:
            diagnostics.damaged(f"{file.name}:{number}", f"invalid JSON: {error.msg}")
        except (ValueError, RecursionError) as error:
            diagnostics.damaged(f"{file.name}:{number}", error)

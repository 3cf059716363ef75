"""The file that a capture leaves: one JSON object a line, with a count of calls and what was called."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tunery.errors import Diagnostics, InputError
from tunery.files import Source
from tunery.formats.hipdnn.json_graph import graph_from_json
from tunery.formats.miopen.logs import logged_problems
from tunery.problems.problem import Problem

_RECORD = re.compile(rb'(?:^|\r|\xef\xbb\xbf)[ \t]*\{(?=[^\r\n]*"calls" *:)[^\r\n]*"(?:miopen|graph)" *:', re.MULTILINE)
_MAX_CALLS = 10**15  # so that sums stay within the store's 64 bits


def is_capture(head: bytes) -> bool:
    return bool(_RECORD.search(head))


def _calls(record: Any, diagnostics: Diagnostics) -> list[tuple[Problem, int]]:
    match record:
        case {"calls": calls} if type(calls) not in (int, float) or not 0 <= calls <= _MAX_CALLS or calls % 1:
            raise InputError(f"calls must be a whole number from 0 to 10^15, got {json.dumps(calls)[:40]}")
        case {"calls": calls, "miopen": str(command)}:
            return [(problem, int(calls)) for problem in logged_problems(command, diagnostics)]
        case {"calls": calls, "graph": graph}:
            return [(Problem.of(graph_from_json(graph)), int(calls))]
    raise InputError('expected an object with "calls", and with "miopen" (a driver command) or "graph"')


def read_capture(file: Source, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
    for number, line in file.lines(diagnostics):
        try:
            yield from _calls(json.loads(line), diagnostics) if line.strip() else ()
        except json.JSONDecodeError as error:
            diagnostics.damaged(f"{file.name}:{number}", f"invalid JSON: {error.msg}")
        except (ValueError, RecursionError) as error:
            diagnostics.damaged(f"{file.name}:{number}", error)

"""The file that a capture leaves: one JSON object a line, with a count of calls and what was called."""

import base64
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tunery.consumers import Application, Reader
from tunery.consumers.collector import CODE_WARNING
from tunery.consumers.registry import installed_consumers
from tunery.errors import InputError, log
from tunery.formats.pytorch import PYTORCH
from tunery.problems.problem import Problem
from tunery.problems.serialisation import problem_from_json
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

_OBJECT_WITH_CALLS = rb'(?:^|\r|\xef\xbb\xbf)[ \t]*\{(?=[^\r\n]*"calls" *:)'
_APPLICATION = "application"
# An attachment has lines of its own, each with this many of its bytes.
_PART_BYTES = 1 << 19
_MAX_CALLS = 10**15  # so that sums stay within the store's 64 bits


def _marking_fields() -> list[str]:
    """Beside `calls`, every line has one of these."""
    fields = [consumer.capture_field for consumer in installed_consumers().values() if consumer.capture_field]
    return [*fields, "consumer"]


def is_capture(head: bytes) -> bool:
    """Whether a file that begins so is a capture."""
    fields = "|".join(map(re.escape, _marking_fields())).encode()
    return re.search(_OBJECT_WITH_CALLS + rb'[^\r\n]*"(?:%b)" *:' % fields, head, re.MULTILINE) is not None


def _checked_calls(calls: object) -> int:
    is_number = isinstance(calls, int | float) and not isinstance(calls, bool)
    if isinstance(calls, int | float) and is_number and 0 <= calls <= _MAX_CALLS and calls == int(calls):
        return int(calls)
    raise InputError(f"calls must be a whole number from 0 to 10^15, got {json.dumps(calls)[:40]}")


def application_line(application: Application) -> str:
    return json.dumps({"calls": 0, "consumer": application.consumer, _APPLICATION: dict(application.facts)})


def attachment_lines(consumer: str, attachment: bytes) -> Iterator[str]:
    fields = {"calls": 0, "consumer": consumer, "part_of": hashlib.sha256(attachment).hexdigest()}
    for start in range(0, len(attachment), _PART_BYTES):
        part = base64.b64encode(attachment[start : start + _PART_BYTES]).decode()
        yield json.dumps(fields | {"start": start, "base64": part})


class _Attachments:
    """Joins a capture's problems with their attachments, whose lines may stand anywhere."""

    def __init__(self) -> None:
        self._parts: dict[str, dict[int, bytes]] = defaultdict(dict)
        self._waiting: list[tuple[str, str, Problem, int]] = []

    def add_part(self, record: dict[str, object]) -> None:
        start = record.get("start")
        if not isinstance(start, int):
            raise InputError('a part of an attachment needs a number as its "start"')
        self._parts[str(record["part_of"])][start] = base64.b64decode(str(record.get("base64")))

    def add_problem(self, where: str, record: dict[str, object], calls: int) -> None:
        self._waiting.append((where, str(record["attachment"]), problem_from_json(record.get("problem")), calls))

    def problems(self, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
        joined = {}
        while self._parts:
            _, parts = self._parts.popitem()
            attachment = b"".join(parts[start] for start in sorted(parts))
            joined[hashlib.sha256(attachment).hexdigest()] = attachment
        for where, digest, problem, calls in self._waiting:
            if digest in joined:
                yield problem.with_attachment(joined[digest]), calls
            else:
                diagnostics.damaged(where, f"the lines that are part of {digest[:12]} are missing or have been changed")


def _application(record: dict[str, object]) -> Application:
    facts = record[_APPLICATION]
    if not isinstance(facts, dict) or not all(
        isinstance(text, str) and text.isprintable() for pair in facts.items() for text in pair
    ):
        raise InputError(f'"{_APPLICATION}" must be an object of printable texts')
    return Application(str(record.get("consumer")), facts)


def _problems(record: dict[str, object], where: str, diagnostics: Diagnostics) -> Sequence[Problem]:
    if "problem" in record:
        return [problem_from_json(record["problem"])]
    if _APPLICATION in record:
        _application(record)
        return []
    if record.get("consumer") == PYTORCH:
        diagnostics.other_operations[str(record.get("command"))[:60]] += 1
        return []
    if "consumer" in record:
        diagnostics.other_operations[f"a call of {str(record['consumer'])[:60]}"] += 1
        return []
    for consumer in installed_consumers().values():
        if consumer.capture_field in record:
            return consumer.captured_problems(record, where, diagnostics)
    raise InputError(_expected())


def _expected() -> str:
    return f'expected an object with "calls", and with one of {json.dumps(_marking_fields())[1:-1]}'


def _read_line(line: str, where: str, attachments: _Attachments, diagnostics: Diagnostics) -> list[tuple[Problem, int]]:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"invalid JSON: {error.msg}") from None
    if not isinstance(record, dict) or "calls" not in record:
        raise InputError(_expected())
    calls = _checked_calls(record["calls"])
    if "part_of" in record:
        attachments.add_part(record)
        return []
    if "attachment" in record:
        attachments.add_problem(where, record, calls)
        return []
    return [(problem, calls) for problem in _problems(record, where, diagnostics)]


class CaptureReader(Reader):
    """Reads what `tunery capture` wrote."""

    title = "a capture"

    def recognises(self, file: Source, head: bytes) -> bool:
        return is_capture(head)

    def problems(self, file: Source, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
        attachments = _Attachments()
        for number, line in file.lines(diagnostics):
            if not line.strip():
                continue
            where = f"{file.name}:{number}"
            try:
                yield from _read_line(line, where, attachments, diagnostics)
            except (ValueError, RecursionError) as error:
                diagnostics.damaged(where, error)
        attached = list(attachments.problems(diagnostics))
        if attached:
            log.info("%s %s", file.name, CODE_WARNING)
        yield from attached

    def applications(self, file: Source) -> Iterator[Application]:
        for _, line in file.lines(Diagnostics(is_silent=True)):
            if f'"{_APPLICATION}"' in line:
                with suppress(ValueError, LookupError, TypeError, RecursionError):  # `problems` has reported it
                    yield _application(json.loads(line))

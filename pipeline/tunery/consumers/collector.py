"""Collecting what a running application asks of a library."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, Protocol

from tunery.problems.problem import Problem
from tunery.problems.serialisation import problem_to_json
from tunery.support.diagnostics import Diagnostics

CODE_WARNING = "holds code and data of the application. Tuning it runs that code"


class Lookup(StrEnum):
    """Whether a release answered a problem that an application met."""

    HIT = "hit"
    MISS = "miss"
    IGNORED = "ignored"
    """The release has a record, but the library searched all the same or could not read it."""


@dataclass(frozen=True)
class Captured:
    """One distinct call that an application made to a library."""

    calls: int
    command: str | None
    """The call as the library logged it, if it logs text."""
    problem: Problem | None
    """None for a call that Tunery does not tune, or cannot read."""
    lookup: Lookup | None = None
    """Set if the application ran under a release."""
    consumer: str = ""
    """The consumer's name. Tunery fills it in, as it does `library`."""
    library: str = ""
    """The consumer's title."""
    record: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The fields of its line in the capture, for a consumer with a `capture_field`. Others leave it empty."""
    outline_in: str | None = None
    """For a call of which only a key is known: that key's notation. It is dropped if another call has that key."""
    why_missed: str | None = None
    """Why the release did not answer it, if its consumer can tell."""
    details: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What a collector passes on to `ReleaseFiles.with_lookups`. It is not saved."""

    @property
    def line(self) -> str:
        """Its line in the capture."""
        fields: dict[str, Any] = {"calls": self.calls}
        if self.lookup:
            fields["lookup"] = self.lookup
        if self.why_missed:
            fields["why"] = self.why_missed
        if self.record:
            return json.dumps({**fields, **self.record})
        fields["consumer"] = self.consumer
        if self.command is not None:
            fields["command"] = self.command
        if self.problem and self.problem.attachment:
            fields["warning"] = CODE_WARNING
            fields["attachment"] = hashlib.sha256(self.problem.attachment).hexdigest()
        if self.problem:
            fields["problem"] = problem_to_json(self.problem)
        return json.dumps(fields)


class StreamFilter(Protocol):
    """Sees one output stream of the application, and may take a library's lines out of it."""

    def feed(self, data: bytes, *, more: bool) -> bytes:
        """What to pass on. `data` may end in the middle of a line, and `more` says that further bytes are waiting."""

    def flush(self, *, final: bool) -> bytes:
        """What was held back, once the stream has gone quiet or has ended."""


class Collector(ABC):
    """Gathers one library's calls during one run of an application."""

    passes_calls_to: ClassVar[Sequence[str]] = ()
    """Consumers whose libraries this one's calls. A problem that one of them has counted is not counted again."""
    logs_to_stderr_from: ClassVar[str | None] = None
    """The start of the library's file name, if it logs to stderr. A process that has loaded it and sends stderr to
    /dev/null is then reported."""

    @abstractmethod
    def variables(self) -> Mapping[str, str]:
        """The environment variables that make the library tell of its calls."""

    @abstractmethod
    def entries(self, diagnostics: Diagnostics | None) -> Sequence[Captured]:
        """All distinct calls so far.

        It is called every few seconds, and once more when the application has ended. Only that last call has
        `diagnostics`, so that each fault is reported once.
        """

    def python_code(self) -> str | None:
        """Source that runs as each of the application's Python processes starts. Tunery may not be installed there."""
        return None

    def application_facts(self) -> Mapping[str, str]:
        """As `Application.facts`, as far as they are known yet. They are kept in the capture."""
        return {}

    def new_filter(self, *, is_file: bool) -> StreamFilter | None:
        """For a library that logs to stdout or stderr. Each filter is fed from a thread of its own.

        There is one for each of the application's streams, and one for each file that a process has as its stderr.
        """
        return None

    def poll(self, *, final: bool) -> None:  # noqa: B027
        """Called ten times a second and once at the end, for a library whose files must be taken as they appear."""

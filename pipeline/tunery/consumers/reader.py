"""Recognising and reading one kind of file."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple

from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source


class FileWinner(NamedTuple):
    """What a library's file selects under one key."""

    key: str
    solver: str
    params: str | None = None
    time_ms: float | None = None
    """None if the file has no times."""


class Application(NamedTuple):
    """What one consumer needs to know of an application in order to write files for it, such as its versions."""

    consumer: str
    facts: Mapping[str, str]


class Reader(ABC):
    """Knows one kind of file. A consumer lists its readers, and others join the entry-point group `tunery.inputs`."""

    title: ClassVar[str]
    """What messages call such a file, as in `a MIOpen find-db`."""
    is_log: ClassVar[bool] = False
    """The library's lines may stand among any others. Such a reader is asked only about a file that no other kind
    claims, it may search the whole file, and every such reader that recognises a file reads it."""
    holds_results: ClassVar[bool] = False
    """`tunery import` takes such files, and hands them to the consumer's `imported_results`."""

    @abstractmethod
    def recognises(self, file: Source, head: bytes) -> bool:
        """Whether the file is of this kind. `head` is its first 64 KiB, in UTF-8 if it is text.

        It may raise InputError for a file that is its library's but cannot be used, to say why.
        """

    @abstractmethod
    def problems(self, file: Source, diagnostics: Diagnostics) -> Iterable[tuple[Problem, int]]:
        """Each problem with its number of calls, or with 0 if the file does not count calls.

        Report a bad line with `diagnostics.damaged` and go on. Raise InputError only if nothing can be read.
        """

    def applications(self, file: Source) -> Iterable[Application]:
        """What the file says of the application behind it. It is stored, and returns in `Draft.applications`."""
        return ()

    def winners(self, file: Source, diagnostics: Diagnostics) -> Iterable[FileWinner] | None:
        """What the file selects, for `tunery diff` of two such files. None if this kind selects nothing."""
        return None

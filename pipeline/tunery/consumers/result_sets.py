"""Results that others measured, on their way from a library's files into the store."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tunery.problems.batchnorm import BatchNorm
from tunery.problems.conv import Conv
from tunery.problems.problem import Problem
from tunery.runtime import Device
from tunery.runtime.machine import Machine
from tunery.support.files import Source, StrPath

# A convolution or a batch norm is much cheaper than the problem that it stands for, and databases hold millions.
Shape = Problem | Conv | BatchNorm


class ImportedFile(NamedTuple):
    """A file that the user gave to `tunery import`."""

    source: Source
    folder: StrPath | None
    """The folder that the user named, if the file was found in one."""


class TimedSolver(Protocol):
    """One entry of a ranking. `ImportedTime` is the ready-made one."""

    @property
    def solver(self) -> str: ...
    @property
    def time_ms(self) -> float: ...
    @property
    def workspace_bytes(self) -> int: ...
    @property
    def algorithm(self) -> str: ...
    @property
    def text(self) -> str: ...


class ImportedTime(NamedTuple):
    """One solver's time. With a time of zero or less, or a negative workspace, it is kept but never published."""

    solver: str
    time_ms: float
    workspace_bytes: int = 0
    algorithm: str = ""
    text: str = ""
    """The entry as its file spells it, if that cannot be made from the other fields."""


class Ranking(NamedTuple):
    """The solvers that were timed on one problem, in any order."""

    shape: Shape | None
    """None if the file's key is not understood. The record is then carried under its `find_key` alone."""
    entries: Sequence[TimedSolver]
    params: Sequence[str] | None = None
    """Those of each entry. None if the file does not say with which parameters the times were taken."""
    find_key: str | None = None
    perf_key: str | None = None
    is_repeated: bool = False
    """Its file has other records of this key, as one that was joined from several nodes' files does."""


class ParameterRecord(NamedTuple):
    """The tuned parameters of several solvers under one perf key. They have no times."""

    shape: Shape | None
    perf_key: str
    params: Mapping[str, str]
    """By solver, in the file's order."""
    is_repeated: bool = False
    """As in `Ranking`."""


class Pool(NamedTuple):
    """Records of several nodes that are ranked together, where otherwise the last would replace the others.

    They are of one device and one version of the library, and their rankings have no `params`.
    """

    number: int
    """Tells it from the import's other pools."""
    version: str | None
    """The library's, in one word."""


class Node(NamedTuple):
    """Where one of a fleet's files was written."""

    machine: Machine
    file_name: str
    """The name that the library gave the file there."""


@dataclass(frozen=True, kw_only=True)
class ResultSet:
    """What some files say of one device. It replaces what earlier sets say of the same problems."""

    device: Device
    """With an empty `arch`, and 0 compute units, where the files do not tell."""
    provider: str
    """The provider that would have measured these results, in whose folder they are published."""
    engine: str
    kind: str
    """The kind of file, in a word. It is recorded with the import."""
    files: Sequence[Source]
    consumers: Sequence[str] | None
    """As `Provider.consumers`."""
    rankings: Iterable[Ranking] | None = None
    """Read once, and only if the files are not those that were imported last. So make it a generator."""
    parameters: Iterable[ParameterRecord] | None = None
    keeps_files: bool = False
    """The store keeps a copy of `files`, which returns in `Imported.files`."""
    pool: Pool | None = None
    """That of all its records, if it has a `node`. Otherwise that of its repeated ones. A pool's sets are adjacent."""
    node: Node | None = None

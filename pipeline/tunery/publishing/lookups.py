"""Which of an application's problems a release answered.

MIOpen names its look-ups only at a log level that floods the application. But whatever it has to search for, it
writes to its user find-db, under the name of the device that it runs on.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from tunery.consumers.hipdnn.writing import TABLE_NAME
from tunery.deploying.environment import USER_DB, Environment
from tunery.errors import InputError
from tunery.formats.hipdnn.policy import graph_keys
from tunery.formats.hipdnn.table import parse_table
from tunery.formats.miopen.keys import find_key, parse_find_key, perf_key
from tunery.formats.miopen.names import base_in
from tunery.problems.conv import TF32
from tunery.problems.problem import Problem
from tunery.release.plans import read_plans
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

_TF32_ARCHITECTURES = ("gfx942", "gfx95")


class Lookup(StrEnum):
    HIT = "hit"
    MISS = "miss"
    IGNORED = "ignored"
    """The release has a record, and MIOpen searched all the same or could not read it."""


def _lines(paths: Iterable[Path]) -> Iterable[str]:
    return (line.strip() for path in paths for _, line in Source(path, path.name).lines(Diagnostics()))


def _keys(lines: Iterable[str]) -> set[str]:
    return {line.partition("=")[0] for line in lines}


def _find_dbs(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*fdb.txt") if ".fusion." not in path.name]


class Lookups:
    """To be made once the application has ended."""

    def __init__(self, environment: Environment) -> None:
        self._records: set[str] = set()
        self._searched: set[str] = set()
        self._norms: set[str] = set()
        self._unread = environment.find_db_ignored
        self._has_tf32 = True
        if folder := environment.folders.get("miopen"):
            bases = filter(None, (base_in(path.name) for path in _find_dbs(folder)))
            self._has_tf32 = all(base.arch.startswith(_TF32_ARCHITECTURES) for base in bases)
            self._records = _keys(_lines(_find_dbs(folder)))
            self._norms = _keys(_lines(folder.glob("batchnorm_*.txt")))
            for path in _find_dbs(Path(environment.variables[USER_DB])):
                copied = set(_lines([folder / path.name])) if (folder / path.name).exists() else set()
                self._searched |= _keys(line for line in _lines([path]) if line not in copied)
        folder = environment.folders.get("hipdnn")
        self._table = parse_table((folder / TABLE_NAME).read_bytes()) if folder else None
        self._planned = {plan[0]["problem_id"] for plan in read_plans(folder.parent, "hipdnn")} if folder else set()

    def _as_filed(self, key: str) -> str:
        """MIOpen logs that TF32 is allowed also on a GPU that has none, and there looks up the plain key."""
        return key if self._has_tf32 else key.replace(TF32, "")

    def unlogged(self, logged: Iterable[Problem]) -> Iterator[Problem]:
        """What MIOpen searched for besides these. Its log leaves out a transposed convolution's output padding."""
        keys = {self._as_filed(key) for key in map(find_key, logged) if key}
        for key in sorted(self._searched - keys):
            with suppress(InputError):  # a line that a killed rank left
                yield parse_find_key(key).problem()

    def in_miopen(self, problem: Problem) -> Lookup | None:
        """None for a batch norm without parameters in the release, since many of their solvers have none."""
        if not (key := find_key(problem)):
            return Lookup.HIT if perf_key(problem) in self._norms else None
        key = self._as_filed(key)
        if key not in self._records:
            return Lookup.MISS
        return Lookup.IGNORED if self._unread or key in self._searched else Lookup.HIT

    def in_hipdnn(self, problem: Problem) -> Lookup:
        """A problem whose default engine won has no rule, and needs none."""
        table = self._table
        ruled = table and any(table.first_match(key) is not None for key in graph_keys(problem.graph))
        return Lookup.HIT if ruled or problem.id in self._planned else Lookup.MISS

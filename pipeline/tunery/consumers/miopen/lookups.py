"""Which of an application's problems MIOpen answered from a release.

MIOpen names its look-ups only at a log level that floods the application. But whatever it has to search for, it
writes to its user find-db, under the name of the device that it runs on.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tunery.consumers import Captured, Lookup, PublishedFolder
from tunery.consumers.miopen.collecting import captured_command
from tunery.errors import InputError
from tunery.formats.miopen.driver import driver_command
from tunery.formats.miopen.keys import find_key, parse_find_key, perf_key
from tunery.formats.miopen.names import base_in
from tunery.problems.conv import TF32
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

_TF32_ARCHITECTURES = ("gfx942", "gfx95")


def _lines(paths: Iterable[Path]) -> Iterator[str]:
    for path in paths:
        for _, line in Source(path, path.name).lines(Diagnostics()):
            yield line.strip()


def _keys(lines: Iterable[str]) -> set[str]:
    return {line.partition("=")[0] for line in lines}


def _find_dbs(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*fdb.txt") if ".fusion." not in path.name]


def _searched_keys(release_folder: Path, user_folder: Path) -> set[str]:
    """The keys that MIOpen has written. A user database may have begun as a copy of the release's."""
    searched = set()
    for path in _find_dbs(user_folder):
        original = release_folder / path.name
        copied = set(_lines([original])) if original.exists() else set()
        searched |= _keys(line for line in _lines([path]) if line not in copied)
    return searched


class Lookups:
    """What MIOpen found and what it searched for, once the application has ended."""

    def __init__(self, folder: PublishedFolder, user_folder: Path, *, is_ignored: bool) -> None:
        self._consumer = folder.consumer
        self._is_ignored = is_ignored
        self._find_keys = _keys(_lines(_find_dbs(folder.path)))
        self._norm_keys = _keys(_lines(folder.path.glob("batchnorm_*.txt")))
        self._searched = _searched_keys(folder.path, user_folder)
        base = base_in(folder.report["db_name"])
        self._has_tf32 = base is None or base.arch.startswith(_TF32_ARCHITECTURES)

    def _filed_key(self, problem: Problem) -> str | None:
        """MIOpen logs that TF32 is allowed also on a GPU that has none, and there looks up the plain key."""
        key = find_key(problem)
        if key is None or self._has_tf32:
            return key
        return key.replace(TF32, "")

    def _unlogged(self, entries: Sequence[Captured]) -> Iterator[Captured]:
        """What MIOpen searched for besides these. Its log leaves out a transposed convolution's output padding."""
        logged = {self._filed_key(entry.problem) for entry in entries if entry.problem}
        for key in sorted(self._searched - logged):
            try:
                problem = parse_find_key(key).problem()
            except InputError:
                continue  # a line that a killed rank left
            command = driver_command(problem)
            if command:
                entry = captured_command(0, command.removeprefix("MIOpenDriver "), problem)
                yield replace(entry, consumer=self._consumer)

    def _lookup(self, problem: Problem) -> Lookup | None:
        """None for a batch norm without parameters in the release, since many of their solvers have none."""
        key = self._filed_key(problem)
        if key is None:
            return Lookup.HIT if perf_key(problem) in self._norm_keys else None
        if key not in self._find_keys:
            return Lookup.MISS
        if self._is_ignored or key in self._searched:
            return Lookup.IGNORED
        return Lookup.HIT

    def applied_to(self, entries: Sequence[Captured]) -> list[Captured]:
        """The entries and those that the log left out, with `lookup` set on MIOpen's."""
        marked = []
        for entry in [*entries, *self._unlogged(entries)]:
            if entry.consumer == self._consumer and entry.problem:
                marked.append(replace(entry, lookup=self._lookup(entry.problem)))
            else:
                marked.append(entry)
        return marked

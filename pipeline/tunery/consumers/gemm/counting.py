"""Counting the calls in a running application's logs, in memory and on a disk that do not grow with them."""

import mmap
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tunery.consumers import Captured, Diagnostics
from tunery.errors import InputError, log
from tunery.formats.gemm.fields import NotTuned
from tunery.formats.gemm.logs import call_texts, logged_call
from tunery.problems.gemm.problems import problem_of

_READ_BYTES = 1 << 22
# What has been counted is given back to the file system in pieces of this size.
_HOLE_BYTES = 1 << 24
_SHOWN_CHARACTERS = 120
# These differ between lines of one call.
_INCIDENTAL = re.compile(r" algo=\[[^\]]*\]| --algo_method \S+| --solution_index \S+")


def count_calls(counts: Counter[str], lines: bytes) -> None:
    for line, count in Counter(lines.decode(errors="replace").splitlines()).items():
        for text in call_texts(line):
            counts[_INCIDENTAL.sub("", text)] += count


def captured_calls(counts: Counter[str], diagnostics: Diagnostics | None) -> list[Captured]:
    """One entry for each problem, and one for each other kind of call."""
    entries: dict[object, Captured] = {}
    for text, count in list(counts.items()):
        problem = None
        command = text
        try:
            problem = problem_of(logged_call(text).call)
        except NotTuned as kind:
            command = f"{text.split()[0]} ({kind})"
        except InputError as error:
            if diagnostics:
                diagnostics.damaged(f"the logged {text[:_SHOWN_CHARACTERS]!r}", error)
        earlier = entries.get(problem or command, Captured(0, command, problem))
        entries[problem or command] = Captured(earlier.calls + count, earlier.command, problem)
    return list(entries.values())


def _free_on_disk(path: Path, start: int, end: int) -> None:
    """The library goes on writing where it is, so the file keeps its size. Not every file system can do this."""
    with suppress(OSError), path.open("r+b") as file, mmap.mmap(file.fileno(), end - start, offset=start) as mapped:
        mapped.madvise(mmap.MADV_REMOVE)


class LogFiles:
    """The files to which a library logs each call, one for each process."""

    def __init__(self, folder: Path, library: str, mask: int) -> None:
        """`library` begins the names of its variables, such as `HIPBLASLT`."""
        self._folder = folder
        self._library = library
        self._mask = mask
        self._offsets: Counter[Path] = Counter()
        self.counts: Counter[str] = Counter()

    def variables(self) -> dict[str, str]:
        if f"{self._library}_LOG_LEVEL" in os.environ:
            log.warning("%s_LOG_LEVEL is set, so that library's calls may be missed; unset it", self._library)
        path = self._folder / f"{self._library}-%i.log"
        return {f"{self._library}_LOG_MASK": str(self._mask), f"{self._library}_LOG_FILE": str(path)}

    def _new_lines(self, path: Path) -> Iterator[bytes]:
        """Whole lines only, and no further than the file went at first, so that a busy writer cannot hold us here."""
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size < self._offsets[path]:  # a new process has the id of an old one
                self._offsets[path] = 0
            while self._offsets[path] < size:
                file.seek(self._offsets[path])
                data = file.read(_READ_BYTES)
                whole = data.rfind(b"\n") + 1
                if not whole and len(data) < _READ_BYTES:
                    return
                self._offsets[path] += whole or len(data)
                yield data[:whole]

    def _paths(self) -> Iterable[Path]:
        return self._folder.glob(f"{self._library}-*.log")

    def poll(self) -> None:
        for path in self._paths():
            freed = self._offsets[path] // _HOLE_BYTES * _HOLE_BYTES
            for lines in self._new_lines(path):
                count_calls(self.counts, lines)
            counted = self._offsets[path] // _HOLE_BYTES * _HOLE_BYTES
            if counted > freed:
                _free_on_disk(path, freed, counted)

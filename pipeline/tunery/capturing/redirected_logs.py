"""Following the files that an application's processes have as their stderr, for libraries that log nowhere else."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import psutil

from tunery.consumers import StreamFilter

_READ_BYTES = 1 << 20


class _FollowedFile(NamedTuple):
    file: BinaryIO
    stream_filter: StreamFilter


def _is_opened_for_appending(process: Path) -> bool:
    flags = re.findall(r"flags:\s*([0-7]+)", (process / "fdinfo/2").read_text())[0]
    return bool(int(flags, 8) & os.O_APPEND)


class RedirectedLogs:
    """Finds such files through /proc, and feeds what is added to each to a filter of its own."""

    def __init__(self, new_filter: Callable[[], StreamFilter], libraries: Sequence[str]) -> None:
        """`libraries` are the beginnings of the file names of those that log to stderr."""
        self._new_filter = new_filter
        self._libraries = libraries
        self._followed: dict[tuple[int, int], _FollowedFile] = {}
        """By device and inode."""
        self._seen_once: set[tuple[str, str]] = set()
        self.silenced: dict[str, set[str]] = {library: set() for library in libraries}
        """For each library, the ids of the processes that have loaded it and discard its log."""

    def discover(self, pid: int) -> None:
        """Look at a process and all its descendants."""
        with suppress(psutil.Error):
            descendants = psutil.Process(pid).children(recursive=True)
            for process_id in [pid, *(process.pid for process in descendants)]:
                with suppress(OSError):  # it has ended, or is another user's
                    self._inspect(Path(f"/proc/{process_id}"))

    def _inspect(self, process: Path) -> None:
        status = (process / "fd/2").stat()
        if stat.S_ISREG(status.st_mode):
            self._follow(process, status)
        elif status.st_rdev == Path(os.devnull).stat().st_rdev:
            self._note_silenced(process)

    def _note_silenced(self, process: Path) -> None:
        mapped_files = (process / "maps").read_bytes()
        for library in self._libraries:
            if os.fsencode(f"/{library}") not in mapped_files:
                continue
            # One sighting is not enough: a fork that is about to become a compiler looks the same for a moment.
            if (library, process.name) in self._seen_once:
                self.silenced[library].add(process.name)
            self._seen_once.add((library, process.name))

    def _follow(self, process: Path, status: os.stat_result) -> None:
        identity = (status.st_dev, status.st_ino)
        if identity in self._followed:
            return
        is_appended_to = _is_opened_for_appending(process)
        file = (process / "fd/2").open("rb")
        if is_appended_to:
            file.seek(status.st_size)  # what it holds may be an earlier run's
        self._followed[identity] = _FollowedFile(file, self._new_filter())

    def read(self) -> None:
        """Feed the filters what has been added since the last call."""
        for file, stream_filter in self._followed.values():
            size = os.fstat(file.fileno()).st_size
            if size < file.tell():  # a restarted rank has emptied it
                file.seek(0)
            while file.tell() < size:
                data = file.read(_READ_BYTES)
                if not data:
                    break
                stream_filter.feed(data, more=True)

    def close(self) -> None:
        for followed in self._followed.values():
            followed.file.close()

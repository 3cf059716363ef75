"""Taking MIOpen's command lines out of an application's output and counting them, in bounded memory."""

import re
from collections import Counter
from typing import NamedTuple

from tunery.consumers import LineWatcher
from tunery.formats.miopen.looked_up import LOOKUP

_NAME = b"MIOpen"
_NAME_BEGINNINGS = tuple(_NAME[:size] for size in range(1, len(_NAME)))
# As in `MIOpen(HIP): Command [`, perhaps with a time and a category before the colon.
_LINE_START = rb"MIOpen(?:\(\w+\))?(?: *[0-9.]+)?(?: \([^)\n]*\))?: Command \["
# MIOpen writes a line with one call, so ranks never tear it, but it may land inside another's unfinished line.
_COMMAND = re.compile(_LINE_START + rb"(?P<function>[^\]\n]*)\] \S*MIOpenDriver\S* (?P<command>[^\r\n]*)\r?\n")
_BEGUN = re.compile(_LINE_START)

# What launchers put before a rank's line. The first two copy the line from the rank's file, and the others pass it on.
_TORCHRUN_LABEL = rb"\[[A-Za-z_]\w*[0-9]\]:"  # [default0]:
_RAY_LABEL = rb"(?:\x1b\[[0-9]+m)*\([^)]*pid=[^)]*\)(?:\x1b\[0m)?"  # (Worker pid=7), in colour
_MPI_LABEL = rb"\[[0-9,]+\](?:<std(?:err|out)>:)? ?"  # [1,3]<stderr>: or [3]
_SRUN_LABEL = rb" *[0-9]+: "
_LABEL = rb"(?:(?P<copied>%b|%b) ?|%b|%b)?" % (_TORCHRUN_LABEL, _RAY_LABEL, _MPI_LABEL, _SRUN_LABEL)
# With MIOPEN_ENABLE_LOGGING_MPMT, MIOpen itself begins a line with a host's name and a thread's id.
_THREAD = rb"(?:[\w.-]+ )?[0-9]+ "
_MAX_HELD_BYTES = 1 << 14


class LoggedCommand(NamedTuple):
    """One distinct command line of MIOpen's log."""

    function: bytes
    """The function that logged it, which tells a Find call from an execution."""
    command: bytes
    is_copied: bool
    """A launcher copied the line from a rank's file."""


class LogFilter:
    """Counts MIOpen's commands in one stream and takes them out of it, unless `keep`. Other bytes pass."""

    def __init__(self, *, keep: bool = False, thread_ids: bool = False) -> None:
        self._keep = keep
        self._held = b""
        self._label = re.compile(_LABEL + _THREAD if thread_ids else _LABEL)
        self._key_watcher = LineWatcher(self._note_keys)
        self.commands: Counter[LoggedCommand] = Counter()
        self.keys: dict[str, None] = {}
        """The find keys that MIOpen looked up, in order. It names them at log level 6."""

    def _note_keys(self, lines: bytes) -> None:
        if b"Looking for key" in lines:
            self.keys.update(dict.fromkeys(LOOKUP.findall(lines.decode(errors="replace"))))

    def _without_label(self, before: bytes) -> tuple[bytes, bool]:
        """What stands before a command, less the command's own label; and whether that label marks a copied line."""
        line_start = before.rfind(b"\n") + 1
        label = self._label.fullmatch(before, line_start)
        if label is None:
            return before, False
        return before[:line_start], label["copied"] is not None

    def _held_from(self, data: bytes, commands_end: int, more: bool) -> int:
        """Where the bytes begin that may yet become a command. A prompt, or a progress bar, must not wait."""
        line_start = max(commands_end, data.rfind(b"\n") + 1)
        last_line = data[line_start:]
        if more or _NAME in last_line or last_line.endswith(_NAME_BEGINNINGS):
            return max(line_start, len(data) - _MAX_HELD_BYTES)
        return len(data)

    def feed(self, data: bytes, *, more: bool) -> bytes:
        self._key_watcher.feed(data, more=more)
        data = self._held + data
        others = []
        commands_end = 0
        for match in _COMMAND.finditer(data):
            is_copied = False
            if match.start() > commands_end:
                before, is_copied = self._without_label(data[commands_end : match.start()])
                others.append(before)
            self.commands[LoggedCommand(match["function"], match["command"], is_copied)] += 1
            commands_end = match.end()
        held_from = self._held_from(data, commands_end, more)
        self._held = data[held_from:]
        if self._keep:
            return data[:held_from]
        return b"".join([*others, data[commands_end:held_from]])

    def flush(self, *, final: bool) -> bytes:
        if not final and _BEGUN.search(self._held):
            return b""
        held = self._held
        self._held = b""
        return held

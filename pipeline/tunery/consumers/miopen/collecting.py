"""Collecting MIOpen's calls from a running application's log, and reading them back from a capture."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tunery.consumers import Captured, Collector
from tunery.consumers.miopen.log_filter import LogFilter
from tunery.errors import InputError
from tunery.formats.miopen.driver import Pass
from tunery.formats.miopen.keys import conv_find_key, parse_find_key
from tunery.formats.miopen.logs import logged_passes
from tunery.formats.miopen.looked_up import LookedUp, shares
from tunery.formats.miopen.switches import TF32_VARIABLE, is_switched_on
from tunery.problems.conv import Conv
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics

CAPTURE_FIELD = "miopen"
_LOGGING = "MIOPEN_ENABLE_LOGGING_CMD"


def captured_command(calls: int, command: str, problem: Problem | None, key: str | None = None) -> Captured:
    """`key` is what MIOpen looked up, where the command does not determine it."""
    record = {CAPTURE_FIELD: command}
    if key:
        record["key"] = key
    return Captured(calls, command, problem, record=record)


def captured_problems(record: Mapping[str, Any], where: str, diagnostics: Diagnostics) -> list[Problem]:
    """The problems of one of MIOpen's lines in a capture."""
    if isinstance(record.get("key"), str):
        return [parse_find_key(record["key"]).problem()]
    if not isinstance(record[CAPTURE_FIELD], str):
        raise InputError(f'"{CAPTURE_FIELD}" must be a driver command, as text')
    passes = logged_passes(record[CAPTURE_FIELD], diagnostics)
    for logged in passes:
        if logged.doubt:
            diagnostics.warn(where, logged.doubt)
    return [logged.problem for logged in passes]


def _place(command: str) -> str:
    return f"MIOpen's {command[:200]!r}"


def _first_pass(command: str, diagnostics: Diagnostics | None) -> Pass | None:
    """None for a command that Tunery does not tune, or cannot read."""
    try:
        passes = logged_passes(command, diagnostics or Diagnostics())
    except InputError as error:
        if diagnostics:
            diagnostics.damaged(_place(command), error)
        return None
    return passes[0] if passes else None


class MiopenCollector(Collector):
    """Turns MIOpen's log of commands on, and counts them in the application's output."""

    logs_to_stderr_from = "libMIOpen"

    def __init__(self) -> None:
        self._user_wants_log = is_switched_on(_LOGGING)
        self._has_thread_ids = is_switched_on("MIOPEN_ENABLE_LOGGING_MPMT")
        self._allows_tf32 = is_switched_on(TF32_VARIABLE)
        self._stream_filters: list[LogFilter] = []
        self._file_filters: list[LogFilter] = []

    def variables(self) -> Mapping[str, str]:
        return {_LOGGING: "1"}

    def new_filter(self, *, is_file: bool) -> LogFilter:
        log_filter = LogFilter(keep=self._user_wants_log, thread_ids=self._has_thread_ids)
        if is_file:
            self._file_filters.append(log_filter)
        else:
            self._stream_filters.append(log_filter)
        return log_filter

    def _as_run(self, logged: bytes) -> str:
        """Older versions do not log that a variable has turned TF32 on."""
        command = logged.decode(errors="replace").strip().removesuffix(" -S 0")
        lacks_math_type = command.startswith("conv ") and " -M " not in command
        if self._allows_tf32 and lacks_math_type:
            return f"{command} -M 0"
        return command

    def _calls_by_command(self) -> Counter[str]:
        """A Find call is no execution, and a line that a launcher copied has been counted in the rank's file."""
        files_have_commands = any(log_filter.commands for log_filter in self._file_filters)
        calls: Counter[str] = Counter()
        for log_filter in self._stream_filters + self._file_filters:
            for logged, count in dict(log_filter.commands).items():  # a copy, since its thread may be adding
                is_find = b"LogCmdFind" in logged.function
                is_repeat = logged.is_copied and files_have_commands
                calls[self._as_run(logged.command)] += 0 if is_find or is_repeat else count
        return calls

    def _looked_up_convs(self) -> Iterator[Conv]:
        for log_filter in self._stream_filters + self._file_filters:
            for key in list(log_filter.keys):  # a copy, since its thread may be adding
                try:
                    yield parse_find_key(key)
                except InputError:
                    continue  # the command then stands for itself

    def entries(self, diagnostics: Diagnostics | None) -> Sequence[Captured]:
        calls_by_command = self._calls_by_command()
        passes = {command: _first_pass(command, diagnostics) for command in calls_by_command}
        looked_up = LookedUp(self._looked_up_convs(), [logged for logged in passes.values() if logged])
        entries = []
        for command, calls in calls_by_command.items():
            logged = passes[command]
            if logged is None:
                entries.append(captured_command(calls, command, None))
                continue
            meant = looked_up.meant_by(logged)
            if meant and (logged.doubt or meant != [logged.conv]):
                for conv, share in shares(calls, meant):
                    entries.append(captured_command(share, command, conv.problem(), conv_find_key(conv)))
                continue
            if logged.doubt and diagnostics:
                diagnostics.warn(_place(command), logged.doubt)
            entries.append(captured_command(calls, command, logged.problem))
        return entries

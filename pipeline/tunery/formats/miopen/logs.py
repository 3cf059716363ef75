"""Reading the driver commands of logs, scripts, pasted terminals and Markdown."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from tunery.errors import InputError
from tunery.formats.miopen import log_lines
from tunery.formats.miopen.command_text import CommandText, begins_with_flags, commands_in, has_flags
from tunery.formats.miopen.driver import Pass, is_read, read_command
from tunery.formats.miopen.keys import parse_find_key
from tunery.formats.miopen.log_lines import LOGGED_PREFIX, MAX_COMMAND_CHARS, OLD_PREFIXES
from tunery.formats.miopen.looked_up import LOOKUP, LookedUp, shares
from tunery.formats.miopen.switches import TF32_VARIABLE, is_on
from tunery.formats.shell.commands import Shell, SimpleCommand
from tunery.formats.shell.variables import ASSIGNMENT, assignments
from tunery.problems.conv import Conv
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

_PRINTS = re.compile(r"\s*(?:echo|printf|Write-Host|Write-Output)\s", re.IGNORECASE)
# For some fusions MIOpen logs the data type, or nothing, in place of a subcommand.
_NAMELESS_FUSION = re.compile(r"^(b?fp16|int8)? ?(?=-J )")


@lru_cache(maxsize=4096)  # a training log repeats a few hundred commands without end
def _passes(command: str, logged: bool, only: str | None, tf32: bool) -> list[Pass]:
    return read_command(command.split(), logged=logged, only=only, tf32=tf32)


def _read(command: str, diagnostics: Diagnostics, *, logged: bool, only: str | None, tf32: bool) -> list[Pass]:
    """Commands of operations that Tunery does not read are counted."""
    if logged and "-J " in command:
        command = _NAMELESS_FUSION.sub(r"CBAInfer\1 ", command)
    subcommand, _, arguments = command.partition(" ")
    if not is_read(subcommand):
        if arguments.startswith("-"):
            diagnostics.other_operations[subcommand[:40]] += 1
        return []
    if len(command) > MAX_COMMAND_CHARS:
        raise InputError(f"the command is longer than {MAX_COMMAND_CHARS} characters")
    return _passes(command, logged, only, tf32)


def logged_passes(command: str, diagnostics: Diagnostics) -> list[Pass]:
    """Of a subcommand and its flags, as MIOpen logs them."""
    if not re.match(r"\s*(?:[\w?]+\s+-|-J )", command):
        raise InputError(f"expected a subcommand of MIOpenDriver and its flags, got {command[:40]!r}")
    return _read(" ".join(command.split()), diagnostics, logged=True, only=None, tf32=False)


@lru_cache(maxsize=4096)
def _logged_commands(line: str) -> list[tuple[str, str | None, int]]:
    """Each command, the pass that an old log's prefix names, and the calls that it stands for."""
    commands = []
    for text in commands_in(line):
        prefix = LOGGED_PREFIX.search(text.before)
        only = OLD_PREFIXES.get(prefix[0]) if prefix else None
        calls = 0 if "LogCmdFind" in text.before else 1
        commands.append((text.command.partition("MIOpen(")[0], only, calls))  # another rank's line may follow at once
    return commands


def _in_front(text: str) -> dict[str, str]:
    """The variables before a command. A sentence around a span of code may name others."""
    return assignments(text.rpartition("`")[2])


class _Log:
    """What has been seen of one file."""

    def __init__(self, source: Source, diagnostics: Diagnostics) -> None:
        self._source, self._diagnostics = source, diagnostics
        self._shell = Shell(source.plain_name)
        self._calls: dict[Pass, int] = {}
        self._first_seen: dict[Pass, str] = {}
        self._looked_up: dict[str, Conv | None] = {}
        self._running: Mapping[str, str] = {}
        """The variables in front of the command that was started last, which hold for what it prints."""
        self._echo: str | None = None
        """The command that was just typed, which the driver prints again."""
        self._was_prompted = False
        self._follows_driver = False

    def read(self) -> None:
        comments, variables = self._shell.comments, self._shell.variables
        for number, line in log_lines.whole_lines(self._source.lines(self._diagnostics), comments):
            where = f"{self._source.name}:{number}"
            if log_lines.is_utf16(line):
                self._diagnostics.damaged(where, "the line is UTF-16, but the file does not begin as that")
            if log_lines.is_logged(line, comments):
                self._add_logged_line(line, where)
            else:
                self._add_typed_line(line, where)
            while variables.doubts:
                name = variables.doubts.pop()[:60]
                self._diagnostics.warn(where, f"{name} changes in a loop or condition, which is not followed")
        for name, value in variables.never_expanded.items():
            if comments.in_script and any(has_flags(text.command) for text in commands_in(value)):
                self._diagnostics.commands_not_run.append(f"{self._source.name} (${name[:60]})")

    def _add_logged_line(self, line: str, where: str) -> None:
        self._echo, self._follows_driver = None, False
        for key in LOOKUP.findall(line):
            self._add_lookup(key, where)
        if "x across cluster]" in line:
            self._diagnostics.warn(where, "Ray has merged lines that differ in their numbers; set RAY_DEDUP_LOGS=0")
        for command, only, calls in _logged_commands(line):
            variables = {**self._shell.variables.environment, **self._running}
            self._add(command, where, calls, variables, logged=True, only=only)

    def _add_lookup(self, key: str, where: str) -> None:
        if key not in self._looked_up:
            self._looked_up[key] = None
            try:
                self._looked_up[key] = parse_find_key(key)
            except InputError as error:
                self._diagnostics.warn(where, error)

    def _add_typed_line(self, line: str, where: str) -> None:
        for simple in self._shell.commands(line):
            # A sentence may mention `MIOpenDriver conv`.
            found = [text for text in commands_in(simple.text) if " " in text.command or not text.after]
            if simple.is_comment or _PRINTS.match(simple.text):
                if any(has_flags(text.command) for text in found):
                    self._diagnostics.commands_not_run.append(where)
                continue
            for text in found:
                self._add_typed(text, simple, where)
            if not found:
                self._add_other(simple, where)
            self._follows_driver = bool(found)

    def _add_other(self, simple: SimpleCommand, where: str) -> None:
        """A command that is not the driver's. It may be an application, whose log follows."""
        if log_lines.has_image_size_flags(simple.text):
            self._diagnostics.damaged(where, "driver flags without a MIOpenDriver command; the line's start is missing")
        elif self._follows_driver and begins_with_flags(simple.text):
            self._diagnostics.damaged(where, f"the command ends before {simple.text[:60]!r}, so that is not read")
        elif simple.after_prompt or ASSIGNMENT.match(simple.text.removeprefix("env ")):
            self._running = assignments(simple.text)

    def _add_typed(self, text: CommandText, simple: SimpleCommand, where: str) -> None:
        if re.match(r"`\w", text.after):
            self._diagnostics.damaged(where, f"flags come from the output of {text.after[:60]}, which is not known")
            return
        is_echo = not text.before and not simple.after_prompt and text.command == self._echo
        # Without a prompt, the same command again may as well be the next of a list.
        if not (is_echo and self._was_prompted):
            self._running = _in_front(text.before)
        self._was_prompted = simple.after_prompt
        self._echo = text.command if text.before or simple.after_prompt else None
        exported = [name for name in simple.environment if name.startswith("MIOPEN_")]
        for name in [*self._running, *exported]:
            if name != TF32_VARIABLE:
                self._diagnostics.unused_variables.setdefault(name[:60], where)
        if has_flags(text.after) and not text.after.lstrip().startswith("#"):
            self._diagnostics.warn(where, f"the command ends before {text.after.strip()[:60]!r}, so that is not read")
        variables = {**simple.environment, **self._running}
        self._add(text.command, where, 0 if is_echo else 1, variables, logged=False, only=None)

    def _add(
        self, command: str, where: str, calls: int, variables: Mapping[str, str], *, logged: bool, only: str | None
    ) -> None:
        tf32 = is_on(variables.get(TF32_VARIABLE, ""))
        try:
            passes = _read(command, self._diagnostics, logged=logged, only=only, tf32=tf32)
        except InputError as error:
            self._diagnostics.damaged(where, error)
            return
        for one in passes:
            if one.doubt:
                self._first_seen.setdefault(one, where)
            self._calls[one] = self._calls.get(one, 0) + calls

    def calls(self) -> Iterator[tuple[Problem, int]]:
        convs = list(filter(None, self._looked_up.values()))
        looked_up = LookedUp(convs, self._calls)
        for one, calls in self._calls.items():
            if meant := looked_up.meant_by(one):
                yield from ((conv.problem(), share) for conv, share in shares(calls, meant))
                continue
            if one.doubt:
                self._diagnostics.warn(self._first_seen[one], one.doubt)
            yield one.problem, calls
        yield from ((conv.problem(), 0) for conv in convs)


def read_log(source: Source, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
    """Each problem that the file names, with its calls. Neither a Find call nor the driver's echo is one."""
    log = _Log(source, diagnostics)
    log.read()
    return log.calls()


def read_one_command(text: str) -> list[Problem]:
    """The problems of a text that is one command, with or without the driver's name. Raises InputError."""
    commands = [found for simple in Shell("").commands(text) for found in commands_in(simple.text)]
    if len(commands) > 1:
        raise InputError(f"expected one command, got {len(commands)}")
    found = commands[0] if commands else CommandText("", text, "")
    tf32 = is_on(_in_front(found.before).get(TF32_VARIABLE, ""))
    passes = read_command(found.command.split() or [""], logged="Command [" in found.before, tf32=tf32)
    return [one.problem for one in passes]

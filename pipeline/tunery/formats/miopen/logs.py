"""Reading the driver commands of logs, scripts, pasted terminals and Markdown.

A command is either logged, which means that MIOpen printed it, or typed by a person. The two are read differently:
MIOpen's logger has known faults, and typed text has prompts, variables and comments.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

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

# A command that only prints its arguments.
_PRINTING = re.compile(r"\s*(?:echo|printf|Write-Host|Write-Output)\s", re.IGNORECASE)
# For some fusions MIOpen logs the data type, or nothing, in place of a subcommand: `fp16 -J 3`, or `-J 3`.
_NAMELESS_FUSION = re.compile(r"^(?P<data_type>b?fp16|int8)? ?(?=-J )")
# The start of a logged command: a word and a flag, or a fusion without a name.
_LOGGED_COMMAND = re.compile(r"\s*(?:[\w?]+\s+-|-J )")
# A program in backticks, such as `cat flags.txt`, whose output a shell would put in its place.
_SUBSTITUTION = re.compile(r"`\w")


def read_log(source: Source, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
    """Each problem that the file names, with its number of calls.

    Only executions count as calls. A search (MIOpen's Find) does not, nor does the driver's echo of its command.
    """
    reader = _LogReader(source, diagnostics)
    reader.read()
    return reader.problems_with_calls()


def read_one_command(text: str) -> list[Problem]:
    """The problems of a text that is one command, with or without the driver's name. Raises InputError."""
    commands: list[CommandText] = []
    for simple in Shell(file_name="").commands(text):
        commands += commands_in(simple.text)
    if len(commands) > 1:
        raise InputError(f"expected one command, got {len(commands)}")
    # If none is found, the driver's reader says what is wrong with the text.
    found = commands[0] if commands else CommandText(before="", command=text, after="")
    passes = read_command(
        found.command.split() or [""],
        logged="Command [" in found.before,
        tf32=_allows_tf32(_variables_in_front(found)),
    )
    return [one_pass.problem for one_pass in passes]


def logged_passes(command: str, diagnostics: Diagnostics) -> list[Pass]:
    """The passes of a subcommand and its flags, as MIOpen logs them. Raises InputError."""
    if not _LOGGED_COMMAND.match(command):
        raise InputError(f"expected a subcommand of MIOpenDriver and its flags, got {command[:40]!r}")
    return _passes_of(" ".join(command.split()), diagnostics, logged=True, only=None, tf32=False)


def _passes_of(command: str, diagnostics: Diagnostics, *, logged: bool, only: str | None, tf32: bool) -> list[Pass]:
    """A command of an operation that Tunery does not read has none, and is counted in `diagnostics`."""
    if logged and "-J " in command:
        command = _NAMELESS_FUSION.sub(r"CBAInfer\g<data_type> ", command)
    subcommand, _, arguments = command.partition(" ")
    if not is_read(subcommand):
        if arguments.startswith("-"):  # and so not a sentence, such as "MIOpenDriver was built"
            diagnostics.other_operations[subcommand[:40]] += 1
        return []
    if len(command) > MAX_COMMAND_CHARS:
        raise InputError(f"the command is longer than {MAX_COMMAND_CHARS} characters")
    return _cached_passes(command, logged, only, tf32)


@lru_cache(maxsize=4096)  # a training log repeats a few hundred commands without end
def _cached_passes(command: str, logged: bool, only: str | None, tf32: bool) -> list[Pass]:
    return read_command(command.split(), logged=logged, only=only, tf32=tf32)


class _LoggedCommand(NamedTuple):
    """A command that MIOpen printed, with what the text in front of it says."""

    command: str
    only: str | None
    """The pass that an old log's prefix names."""
    calls: int
    """1 for an execution, and 0 for a search."""


@lru_cache(maxsize=4096)
def _logged_commands(line: str) -> list[_LoggedCommand]:
    commands = []
    for found in commands_in(line):
        command = found.command.partition("MIOpen(")[0]  # another rank's line may follow at once
        prefix = LOGGED_PREFIX.search(found.before)
        only = OLD_PREFIXES.get(prefix[0]) if prefix else None
        calls = 0 if "LogCmdFind" in found.before else 1
        commands.append(_LoggedCommand(command, only, calls))
    return commands


def _variables_in_front(found: CommandText) -> dict[str, str]:
    """The variables that are set for one command. A sentence around its span of code may name others."""
    in_same_span = found.before.rpartition("`")[2]
    return assignments(in_same_span)


def _allows_tf32(variables: Mapping[str, str]) -> bool:
    return is_on(variables.get(TF32_VARIABLE, ""))


def _is_only_a_mention(found: CommandText) -> bool:
    """As in "Run `MIOpenDriver conv` like so": one word, in a sentence that goes on."""
    return " " not in found.command and found.after != ""


def _unread_rest(text: str) -> str:
    return f"the command ends before {text[:60]!r}, so that is not read"


class _LogReader:
    """Reads one file, and counts the calls of each pass in it."""

    def __init__(self, source: Source, diagnostics: Diagnostics) -> None:
        self._source = source
        self._diagnostics = diagnostics
        self._shell = Shell(source.plain_name)
        self._calls: dict[Pass, int] = {}
        self._first_seen_at: dict[Pass, str] = {}
        """The file and line of each pass that has a doubt."""
        self._looked_up: dict[str, Conv | None] = {}
        """By key. None stands for a key that cannot be read, and has been reported."""
        self._program_variables: Mapping[str, str] = {}
        """The variables in front of the program that was started last, which hold for all that it prints."""
        self._expected_echo: str | None = None
        """The command that was just typed, which the driver prints again."""
        self._typed_at_prompt = False
        """Whether the last typed driver command stood behind a prompt."""
        self._follows_driver = False
        """Whether the last simple command was the driver's."""

    def read(self) -> None:
        comments = self._shell.comments
        for number, line in log_lines.whole_lines(self._source.lines(self._diagnostics), comments):
            where = f"{self._source.name}:{number}"
            if log_lines.is_utf16(line):
                self._diagnostics.damaged(where, "the line is UTF-16, but the file does not begin as that")
            if log_lines.is_logged(line, comments):
                self._add_logged_line(line, where)
            else:
                self._add_typed_line(line, where)
        if comments.in_script:
            self._note_commands_in_unused_variables()

    def problems_with_calls(self) -> Iterator[tuple[Problem, int]]:
        """What has been read. A problem may come more than once, and its calls then add up."""
        convs = [conv for conv in self._looked_up.values() if conv is not None]
        looked_up = LookedUp(convs, self._calls)
        for one_pass, calls in self._calls.items():
            if meant := looked_up.meant_by(one_pass):
                for conv, share in shares(calls, meant):
                    yield conv.problem(), share
                continue
            if one_pass.doubt:
                self._diagnostics.warn(self._first_seen_at[one_pass], one_pass.doubt)
            yield one_pass.problem, calls
        for conv in convs:
            yield conv.problem(), 0

    def _add_logged_line(self, line: str, where: str) -> None:
        self._expected_echo = None
        self._follows_driver = False
        for key in LOOKUP.findall(line):
            self._add_lookup(key, where)
        if "x across cluster]" in line:
            self._diagnostics.warn(where, "Ray has merged lines that differ in their numbers; set RAY_DEDUP_LOGS=0")
        for command, only, calls in _logged_commands(line):
            variables = {**self._shell.variables.environment, **self._program_variables}
            self._count(command, where, calls=calls, variables=variables, logged=True, only=only)

    def _add_lookup(self, key: str, where: str) -> None:
        if key in self._looked_up:
            return
        try:
            self._looked_up[key] = parse_find_key(key)
        except InputError as error:
            self._looked_up[key] = None
            self._diagnostics.warn(where, error)

    def _add_typed_line(self, line: str, where: str) -> None:
        for simple in self._shell.commands(line):
            commands = [found for found in commands_in(simple.text) if not _is_only_a_mention(found)]
            if simple.is_comment or _PRINTING.match(simple.text):
                if any(has_flags(found.command) for found in commands):
                    self._diagnostics.commands_not_run.append(where)
                continue
            for found in commands:
                self._add_typed_command(found, simple, where)
            if not commands:
                self._add_other_command(simple, where)
            self._follows_driver = bool(commands)
        for name in self._shell.variables.take_doubtful():
            self._diagnostics.warn(where, f"{name[:60]} changes in a loop or condition, which is not followed")

    def _add_other_command(self, simple: SimpleCommand, where: str) -> None:
        """A command that is not the driver's. It may be a piece of one, or an application whose log follows."""
        if log_lines.has_image_size_flags(simple.text):
            self._diagnostics.damaged(where, "driver flags without a MIOpenDriver command; the line's start is missing")
        elif self._follows_driver and begins_with_flags(simple.text):
            self._diagnostics.damaged(where, _unread_rest(simple.text))
        elif simple.after_prompt or ASSIGNMENT.match(simple.text.removeprefix("env ")):
            self._program_variables = assignments(simple.text)

    def _add_typed_command(self, found: CommandText, simple: SimpleCommand, where: str) -> None:
        if _SUBSTITUTION.match(found.after):
            self._diagnostics.damaged(where, f"flags come from the output of {found.after[:60]}, which is not known")
            return

        # The driver prints its command with neither a prompt nor a path in front.
        is_bare = not found.before and not simple.after_prompt
        is_echo = is_bare and found.command == self._expected_echo
        # An echo has the variables of the command that it repeats. But unless that was typed at a prompt,
        # the same command again may as well be the next of a list.
        keeps_variables = is_echo and self._typed_at_prompt
        if not keeps_variables:
            self._program_variables = _variables_in_front(found)
        self._typed_at_prompt = simple.after_prompt
        self._expected_echo = None if is_bare else found.command

        self._note_unused_variables(simple, where)
        rest = found.after.strip()
        if has_flags(found.after) and not rest.startswith("#"):
            self._diagnostics.warn(where, _unread_rest(rest))
        variables = {**simple.environment, **self._program_variables}
        self._count(found.command, where, calls=0 if is_echo else 1, variables=variables, logged=False, only=None)

    def _count(
        self, command: str, where: str, *, calls: int, variables: Mapping[str, str], logged: bool, only: str | None
    ) -> None:
        """Add `calls` to each pass of a command, or report the command as damaged."""
        try:
            passes = _passes_of(command, self._diagnostics, logged=logged, only=only, tf32=_allows_tf32(variables))
        except InputError as error:
            self._diagnostics.damaged(where, error)
            return
        for one_pass in passes:
            if one_pass.doubt:
                self._first_seen_at.setdefault(one_pass, where)
            self._calls[one_pass] = self._calls.get(one_pass, 0) + calls

    def _note_unused_variables(self, simple: SimpleCommand, where: str) -> None:
        """Of the variables that a command runs with, only the switch for TF32 becomes part of its problem."""
        exported = [name for name in simple.environment if name.startswith("MIOPEN_")]
        for name in [*self._program_variables, *exported]:
            if name != TF32_VARIABLE:
                self._diagnostics.unused_variables.setdefault(name[:60], where)

    def _note_commands_in_unused_variables(self) -> None:
        for name, value in self._shell.variables.never_expanded.items():
            if any(has_flags(found.command) for found in commands_in(value)):
                self._diagnostics.commands_not_run.append(f"{self._source.name} (${name[:60]})")

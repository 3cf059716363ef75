"""Finding driver commands in logs, scripts and pasted terminals."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tunery.errors import Diagnostics, InputError
from tunery.files import MAX_LINE_CHARS, Source
from tunery.formats.miopen.driver import parse_command
from tunery.problems.conv import DGRAD, FPROP, WGRAD
from tunery.problems.problem import Problem

_DRIVER = re.compile(r"""miopendriver(?:\.exe)?["']?:?\s+(?=\S)""", re.IGNORECASE)
_BARE = re.compile(r"\s*(?=(?:conv|bnorm)\w*\s+-)", re.IGNORECASE)
_FRAGMENT = re.compile(r" -H [0-9]+ -W [0-9]+ ")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_OLD_PREFIXES = {
    "miopenConvolutionForward": FPROP,
    "miopenConvolutionBackwardData": DGRAD,
    "miopenConvolutionBackwardWeights": WGRAD,
}
_OLD_PREFIX = re.compile("|".join(_OLD_PREFIXES))
_MAX_COMMAND_CHARS = 8192


@lru_cache(maxsize=4096)  # a training log repeats a few hundred commands without end
def _problems(command: str, logged: bool, only: str | None) -> list[Problem]:
    return parse_command(command.split(), logged=logged, only=only)


def _is_tuned(command: str, diagnostics: Diagnostics) -> bool:
    """Whether the command is of an operation that Tunery reads. The others are counted."""
    subcommand, *arguments = command.split(maxsplit=1)
    if not subcommand.lower().startswith(("conv", "bnorm")):
        if arguments and arguments[0].startswith("-"):
            diagnostics.other_operations[subcommand[:40]] += 1
        return False
    if len(command) > _MAX_COMMAND_CHARS:
        raise InputError(f"the command is longer than {_MAX_COMMAND_CHARS} characters")
    return True


def logged_problems(command: str, diagnostics: Diagnostics) -> list[Problem]:
    """Of a subcommand and its flags, as MIOpen logs them."""
    if not re.match(r"\s*[\w?]+\s+-", command):
        raise InputError(f"expected a subcommand of MIOpenDriver and its flags, got {command[:40]!r}")
    return _problems(command, True, None) if _is_tuned(command, diagnostics) else []


def _joined_lines(source: Source, diagnostics: Diagnostics) -> Iterator[tuple[int, str]]:
    """The lines that may hold a command, with their continuation lines."""
    lines = source.lines(diagnostics)
    for number, line in lines:
        if "-" not in line and "miopendriver" not in line.lower():
            continue
        line = line.rstrip()
        while line.endswith("\\") and len(line) < MAX_LINE_CHARS and (_DRIVER.search(line) or _BARE.match(line)):
            line = f"{line[:-1]} {next(lines, (0, ''))[1].strip().removeprefix('> ')}"
        yield number, _COLOUR.sub("", line) if "\x1b" in line else line


def read_log(source: Source, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
    """Each problem that a line names, with the calls that the line stands for: 1 or 0."""
    typed = None
    for number, line in _joined_lines(source, diagnostics):
        found = _DRIVER.search(line) or _BARE.match(line)
        try:
            if not found:
                if _FRAGMENT.search(line):
                    raise InputError("driver flags without a MIOpenDriver command; the line's start is missing")
                continue
            prefix, command = line[: found.start()], line[found.end() :]
            if not _is_tuned(command, diagnostics):
                continue
            old = _OLD_PREFIX.search(prefix)
            logged = bool(old) or "Command [" in prefix
            problems = _problems(command, logged, _OLD_PREFIXES[old[0]] if old else None)
        except InputError as error:
            diagnostics.damaged(f"{source.name}:{number}", error)
            continue
        # Neither a Find call nor the driver's echo of the command just typed is an execution.
        echo = not prefix and command == typed
        typed = command if prefix and not logged else None
        for problem in problems:
            yield problem, 0 if echo or "LogCmdFind" in prefix else 1

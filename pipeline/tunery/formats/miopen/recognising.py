"""Telling MIOpen's logs and commands from other text, before anything is read from them.

These tests find commands as `logs.read_log` does, but do not parse them, so a faulty command counts too.
"""

import io
import re
from collections.abc import Iterable

from tunery.formats.miopen import log_lines
from tunery.formats.miopen.command_text import CommandText, commands_in, has_flags
from tunery.formats.miopen.driver import is_read
from tunery.formats.miopen.looked_up import LOOKUP
from tunery.formats.shell.commands import Shell
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

# The start of any message of MIOpen's, such as `MIOpen(HIP): Info [get_device_name]`.
_MESSAGE = re.compile(r"^MIOpen\((?:HIP|OpenCL)\): \w+ \[", re.MULTILINE)
# The driver's name as a program, such as `./bin/MIOpenDriver`, but not a file such as `MIOpenDriver.log`.
_DRIVER_AS_PROGRAM = re.compile(r"""miopendriver(?:\.exe)?["'`]?(?:\s|$)""", re.IGNORECASE)
# A subcommand, such as `conv` or `bnormfp16`. The type may be misspelt, but `convert` is another word.
_SUBCOMMAND = re.compile(r"(?:conv|bnorm|cb?ainfer)(?:[a-z]{0,4}[0-9]\w*)?", re.IGNORECASE)
# A subcommand's first flag, such as ` -n` or ` --batchsize`, but not the ` ->` or ` - ` of prose.
_FLAG_START = re.compile(r" --?[A-Za-z_!@#$%^&]")
# Two flags of one letter with numbers, such as ` -n 8 -c 64`.
_SIZE_FLAGS = re.compile(r" -[A-Za-z] [0-9]+ -[A-Za-z] [0-9]+")


def looks_like_log(head: bytes) -> bool:
    """Whether a file's first bytes, in UTF-8, hold a driver command, a looked-up key or a message of MIOpen's.

    A log whose first such line comes later is found by `holds_commands`.
    """
    text = head.decode("utf-8-sig", errors="replace")
    if _MESSAGE.search(text):
        return True
    lines = io.StringIO(text, newline=None)
    return _any_command(enumerate(lines, 1), file_name="")


def holds_commands(file: Source) -> bool:
    """Whether there is a driver command or a looked-up key anywhere in the file. One that is commented out counts.

    It stops at the first, and needs constant memory. Raises InputError if the file cannot be read.
    """
    return _any_command(file.lines(Diagnostics(is_silent=True)), file.plain_name)


def looks_like_command(text: str) -> bool:
    """Whether a typed text is meant as a MIOpenDriver command, even a faulty one, and not as a key or a file's name."""
    if _DRIVER_AS_PROGRAM.search(text):
        return True
    words = text.split()
    if words and _SUBCOMMAND.fullmatch(words[0]):
        return True
    return _any_command(enumerate(text.splitlines(), 1), file_name="")


def _any_command(lines: Iterable[tuple[int, str]], file_name: str) -> bool:
    shell = Shell(file_name)
    for _, line in log_lines.whole_lines(lines, shell.comments):
        if LOOKUP.search(line) or log_lines.is_utf16(line) or _has_command(line):
            return True
        if log_lines.is_logged(line, shell.comments):
            continue
        # A command may show only once prompts are taken off and variables are put in.
        if any(_has_command(simple.text) for simple in shell.commands(line)):
            return True
        shell.variables.take_doubtful()  # or they would pile up
    return False


def _has_command(text: str) -> bool:
    if log_lines.has_image_size_flags(text):
        return True
    if "miopendriver" in text.lower():
        return any(map(_is_command_of_driver, commands_in(text)))
    return any(map(_is_command_without_driver, commands_in(text)))


def _is_command_of_driver(found: CommandText) -> bool:
    """Whether what follows the driver's name is a command, and not the rest of a sentence about the driver."""
    return is_read(found.command) or " -" in found.command or has_flags(found.after)


def _is_command_without_driver(found: CommandText) -> bool:
    """More is asked of these, since `convert -resize` and `conv -> relu` begin as a command does."""
    subcommand = found.command.partition(" ")[0]
    if _SUBCOMMAND.fullmatch(subcommand):
        return _FLAG_START.match(found.command, len(subcommand)) is not None
    return _SIZE_FLAGS.search(found.command) is not None

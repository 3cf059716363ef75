"""The lines of a log or script that are worth a closer look, with broken ones put together again."""

import re
from collections.abc import Iterable, Iterator

from tunery.formats.miopen import command_text
from tunery.formats.shell.comments import Comments
from tunery.problems.conv import DGRAD, FPROP, WGRAD

MAX_COMMAND_CHARS = 8192

# Old versions of MIOpen begin a logged command with the function that was called, which names the pass.
OLD_PREFIXES = {
    "miopenConvolutionForward": FPROP,
    "miopenConvolutionBackwardData": DGRAD,
    "miopenConvolutionBackwardWeights": WGRAD,
}
# What MIOpen prints in front of a command, as in `MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv`.
LOGGED_PREFIX = re.compile("|".join([r"Command \[", *OLD_PREFIXES]))

_MIOPEN_IN_UTF16 = "M\0I\0O\0"
_IMAGE_SIZE_FLAGS = re.compile(r" -H [0-9]+ -W [0-9]+ ")
_FLAG_START = re.compile(r" -[-A-Za-z]")
# The start of a line that a shell or Markdown gives a meaning, such as `export K=8` or `me@node:~$ ls`.
_SHELL_START = re.compile(
    r"""
    [\s>]*                      # indentation, and Markdown's quote marks
    (?:
        [#`~%<(]                # a prompt, a comment, a fence or a subshell
      | -[-A-Za-z]              # a flag
      | [A-Z_][A-Z0-9_]*\+?=    # the setting of a variable
      | \S*@                    # a prompt with the user's name
      | :[ ]                    # the command that does nothing, which scripts use for long comments
      | (?:export|unset|set|let|read|for|while|do|done|then|fi|esac)\b
    )
    """,
    re.VERBOSE,
)


def is_utf16(line: str) -> bool:
    """Whether MIOpen's name stands in the line as UTF-16, as when PowerShell has appended to a UTF-8 file."""
    return _MIOPEN_IN_UTF16 in line


def has_image_size_flags(text: str) -> bool:
    """Whether the text holds `-H 56 -W 56`, which marks a driver command even if its start is lost."""
    return _IMAGE_SIZE_FLAGS.search(text) is not None


def is_logged(line: str, comments: Comments) -> bool:
    """Whether MIOpen printed the line to state a command or a key. Such a line is not read as a shell's."""
    if comments.in_block_comment:
        return False
    if comments.in_script and line.lstrip().startswith("#"):
        return False
    return "Looking for key" in line or LOGGED_PREFIX.search(line) is not None


def whole_lines(lines: Iterable[tuple[int, str]], comments: Comments) -> Iterator[tuple[int, str]]:
    """The numbered lines that may matter, each joined with those that continue it.

    What matters depends on `comments`, which the caller moves on as it reads each line that is yielded.
    """
    held_number = 0
    held_line: str | None = None
    for number, raw_line in lines:
        line = command_text.without_colour(raw_line).rstrip()
        if held_line is not None:
            joined = _joined(held_line, line, comments)
            if joined:
                held_line = joined
                continue
            yield held_number, held_line
            held_line = None
        if comments.in_script or comments.in_block_comment or _may_matter(line):
            held_number = number
            held_line = line
    if held_line is not None:
        yield held_number, held_line


def _may_matter(line: str) -> bool:
    """Most lines of a log are the application's, and this passes them over quickly."""
    if "miopen" in line.lower() or "$" in line or _MIOPEN_IN_UTF16 in line:
        return True
    return bool(_FLAG_START.search(line) or _SHELL_START.match(line))


def _joined(line: str, following: str, comments: Comments) -> str | None:
    """The two lines as one, or None if the second does not continue the first."""
    if "MIOpen(" in following or len(line) > 2 * MAX_COMMAND_CHARS:
        return None
    if command_text.is_unfinished_lookup(line):
        return f"{line} {following}"
    if command_text.is_continued(line) and not comments.peek(line).comment:  # a comment ends with its line
        return command_text.join_continued(line, following)
    return command_text.join_wrapped(line, following)

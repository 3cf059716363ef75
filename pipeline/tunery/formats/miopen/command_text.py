"""Where a driver command begins and ends in a line of text, and which lines make one command."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tunery.support.files import MAX_LINE_CHARS

# The driver's name and the space behind it, such as `MIOpenDriver ` or `MIOpenDriver.exe" `.
_DRIVER = re.compile(
    r"""
    miopendriver (?:\.exe)?
    (?: ["'] | \*+ )?       # a closing quote, or the end of Markdown's emphasis
    :? \s+ (?=\S)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_BEFORE_SUBCOMMAND = r"(?=(?:conv|bnorm|cb?ainfer)\w*\s+-)"
# What stands in front of a subcommand. Without the driver's name, only operations that Tunery reads are found.
_COMMAND_START = re.compile(
    rf"""
      {_DRIVER.pattern}
    | ^[\s`"']* {_BEFORE_SUBCOMMAND}            # the start of the text: conv -n 1
    | (?:
          `                                     # a span of code: Try `conv -n 1`
        | \$\{{?\w+\}}?"?[ ]+                   # a variable: $DRIVER conv -n 1
      ) {_BEFORE_SUBCOMMAND}
    """,
    re.VERBOSE | re.IGNORECASE,
)
# The first thing that cannot belong to a command, such as the comma of `conv -n 1, which is slow`.
_COMMAND_END = re.compile(
    r"""
      [`*"'\u201d\u2019)\]}]        # the end of code or emphasis, or a closing quote or bracket
    | ~~ | </ | <br | -->           # the end of struck-out text, or HTML
    | (?<=[0-9A-Za-z])_+(?!\w)      # the end of emphasis with underscores
    | [,.:!?](?=\s+[A-Za-z(])       # the punctuation of a sentence that goes on
    | [:?]$
    | \s[#\[(\u2014]                # a comment, or a remark in brackets or after a dash
    """,
    re.VERBOSE,
)

# `--batchsize` or `-n`. The driver has run out of letters, and also has such flags as `-!` and `-#`.
_FLAG = r"(?:--[a-z]\w+|-[A-Za-z_!@#$%^&])(?=\s|$)"
_FLAG_AS_WORD = re.compile(rf"(?<!\S){_FLAG}")
_FLAG_AT_END = re.compile(rf"\s{_FLAG}$")
_FLAG_AND_VALUE = re.compile(rf"(?:^|\s){_FLAG}\s+\S")
# The rest of a broken command, such as `64 -H 56 -W`.
_ONLY_FLAGS = re.compile(
    rf"""
    \s* (?:[\w.]+\s*)?              # the value of the flag that ended the line before
    (?: {_FLAG} \s* [\w.-]* \s* )*+
    """,
    re.VERBOSE,
)

# A terminal's escape sequence, such as the `ESC[32m` that turns text green.
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# The backslash of `--in\_layout`.
_MARKDOWN_ESCAPE = re.compile(r"\\(?=[-_#$&!])")
# One word in quotes, such as `"NHWC"`.
_QUOTED_WORD = re.compile(r"""(?<!\S)(?P<quote>["'])(?P<word>[^\s"']*)(?P=quote)""")
# The stars that emphasise a part of a command, and so do not end it.
_INNER_EMPHASIS = re.compile(
    rf"""
      \*{{1,3}} (?=\s*{_FLAG})      # before a flag: **-k 8
    | (?<!\S) \*{{1,3}} (?=\w+\*)   # before a value: -k **8**
    """,
    re.VERBOSE,
)
# `> out.txt`, `2>&1` or `&>> log`.
_REDIRECTION = re.compile(
    r"""
    (?: (?<=\s)[0-9] )?             # the number of a stream
    (?: &>>? | >>?&? | <{1,3} )
    \s* \S*                         # the file
    """,
    re.VERBOSE,
)
# In front of a continued line: indentation, the shell's second prompt `> `, or Markdown's quote marks.
_CONTINUATION_PROMPT = re.compile(r"^(?:[ >]*> |[ ]+)")


class CommandText(NamedTuple):
    """A driver command, and the text around it."""

    before: str
    """The text in front of the driver's name, back to the previous command."""
    command: str
    """The subcommand and its flags, with single spaces between the words."""
    after: str
    """The text behind the command, up to the next one."""


def commands_in(text: str) -> Iterator[CommandText]:
    """Whatever follows each mention of the driver, and the commands that lack its name."""
    starts = list(_COMMAND_START.finditer(text))
    previous_end = 0
    for index, start in enumerate(starts):
        is_last = index + 1 == len(starts)
        limit = len(text) if is_last else starts[index + 1].start()
        command, after = _split_off_command(text[start.end() : limit].rstrip())
        yield CommandText(text[previous_end : start.start()], command, after)
        previous_end = max(start.end(), limit - len(after))


@lru_cache(maxsize=4096)  # a training log repeats a few hundred commands without end
def _split_off_command(text: str) -> tuple[str, str]:
    """The command that begins a text, without markup, quotes and redirections; and the rest of the text."""
    text = _MARKDOWN_ESCAPE.sub("", text)
    text = _QUOTED_WORD.sub(r"\g<word>", text)
    text = _INNER_EMPHASIS.sub("", text)
    end_mark = _COMMAND_END.search(text)
    end = end_mark.start() if end_mark else len(text)
    words = _REDIRECTION.sub(" ", text[:end]).split()
    return " ".join(words), text[end:]


def begins_with_flags(text: str) -> bool:
    return bool(_FLAG_AND_VALUE.match(text.lstrip(" \"'")))


def has_flags(text: str) -> bool:
    return bool(_FLAG_AND_VALUE.search(text))


def without_colour(line: str) -> str:
    return _COLOUR.sub("", line) if "\x1b" in line else line


def is_continued(line: str) -> bool:
    """Whether the line ends with the mark by which sh, cmd or PowerShell go on to the next."""
    if line.endswith(("\\", " ^")):
        return True
    return line.endswith(" `") and line.count("`") == 1  # a second backtick makes it Markdown's


def join_continued(line: str, following: str) -> str:
    """A line that `is_continued`, without its mark, and the next, without its prompt."""
    rest = _CONTINUATION_PROMPT.sub("", following).strip()
    joined = f"{line[:-1]} {rest}"
    return joined[:MAX_LINE_CHARS]


def is_unfinished_lookup(line: str) -> bool:
    """Whether Windows PowerShell broke a line of MIOpen's before the name of the file that ends it."""
    return "Looking for key" in line and not line.endswith(('"', ".txt"))


def join_wrapped(line: str, following: str) -> str | None:
    """The two lines as one if a window or an editor broke a command over them, and else None."""
    if line.endswith("]") and "Command [" in line and _DRIVER.match(following):
        return f"{line} {following}"

    following = following.lstrip(" >")
    rest, _ = _split_off_command(following)
    if not rest or not _ONLY_FLAGS.fullmatch(rest):
        return None
    command = _command_at_end(line)
    if command is None:
        return None
    if _flags_in(command) & _flags_in(rest):  # the second line belongs to another command
        return None

    # A subcommand or a value must follow where one is missing, and a flag everywhere else.
    needs_flag = command != "" and not _FLAG_AT_END.search(line)
    if rest.startswith("-") != needs_flag:
        return None
    return f"{line} {following}"


def _command_at_end(line: str) -> str | None:
    """The command that runs to the end of the line, if one does. It is empty if the line ends in the driver's name."""
    # Such a command is ended by a mark that is put behind the line, and by nothing before it.
    mark = "~~"
    found = list(commands_in(f"{line} {mark}"))
    if not found or found[-1].after != mark:
        return None
    command = found[-1].command
    has_operator = re.search("[;&|]", command.replace("-&", ""))  # `-&` is a flag
    return None if has_operator else command


def _flags_in(text: str) -> set[str]:
    return set(_FLAG_AS_WORD.findall(text))

"""Where a driver command begins and ends in a line of text, and which lines make one command."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tunery.support.files import MAX_LINE_CHARS

_DRIVER = re.compile(r"""miopendriver(?:\.exe)?(?:["']|\*+)?:?\s+(?=\S)""", re.IGNORECASE)
_SUBCOMMAND = r"(?=(?:conv|bnorm|cb?ainfer)\w*\s+-)"
# Without the driver's name, a command must begin the text or a span of code, or follow a variable.
_START = re.compile(
    rf"""{_DRIVER.pattern}|^[\s`"']*{_SUBCOMMAND}|(?:`|\$\{{?\w+\}}?"? +){_SUBCOMMAND}""", re.IGNORECASE
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")

_FLAG = r"(?:--[a-z]\w+|-[A-Za-z_!@#$%^&])(?=\s|$)"
_MARKDOWN_ESCAPE = re.compile(r"\\(?=[-_#$&!])")
_QUOTED_WORD = re.compile(r"""(?<!\S)(["'])([^\s"']*)\1""")
_EMPHASIS = r"\*{1,3}"
# Emphasis of a part of the command: before a flag, before a value, or between two of its words.
_INNER_EMPHASIS = re.compile(rf"{_EMPHASIS}(?=\s*{_FLAG})|(?<!\S){_EMPHASIS}(?=\w+\*)")
# Markup, a closing quote or bracket, a comment, or the punctuation of a sentence that goes on.
_END = re.compile(
    r"""[`*"'\u201d\u2019)\]}]|~~|</|<br|-->|(?<=[0-9A-Za-z])_+(?!\w)|[,.:!?](?=\s+[A-Za-z(])|[:?]$|\s[#\[(\u2014]"""
)
_REDIRECTION = re.compile(r"(?:(?<=\s)[0-9])?(?:&>>?|>>?&?|<{1,3})\s*\S*")
_FLAG_AND_VALUE = re.compile(rf"(?:^|\s){_FLAG}\s+\S")
_ONLY_FLAGS = re.compile(rf"\s*(?:[\w.]+\s*)?(?:{_FLAG}\s*[\w.-]*\s*)*+")


class CommandText(NamedTuple):
    """A driver command, and the text around it."""

    before: str
    """All that is in front of the driver's name."""
    command: str
    """The subcommand and its flags."""
    after: str


@lru_cache(maxsize=4096)  # a training log repeats a few hundred commands without end
def _cut(text: str) -> tuple[str, str]:
    text = _MARKDOWN_ESCAPE.sub("", text)
    text = _QUOTED_WORD.sub(r"\2", text)
    text = _INNER_EMPHASIS.sub("", text)
    end = _END.search(text)
    command, after = (text[: end.start()], text[end.start() :]) if end else (text, "")
    return " ".join(_REDIRECTION.sub(" ", command).split()), after


def commands_in(text: str) -> Iterator[CommandText]:
    found = list(_START.finditer(text))
    start = 0
    for index, match in enumerate(found):
        end = found[index + 1].start() if index + 1 < len(found) else len(text)
        command, after = _cut(text[match.end() : end].rstrip())
        yield CommandText(text[start : match.start()], command, after)
        start = max(match.end(), end - len(after))


def begins_with_flags(text: str) -> bool:
    return bool(_FLAG_AND_VALUE.match(text.lstrip(" \"'")))


def has_flags(text: str) -> bool:
    return bool(_FLAG_AND_VALUE.search(text))


def without_colour(line: str) -> str:
    return _COLOUR.sub("", line) if "\x1b" in line else line


def is_continued(line: str) -> bool:
    """Whether it ends as a line does that sh, cmd or PowerShell goes on with."""
    return line.endswith(("\\", " ^")) or (line.endswith(" `") and line.count("`") == 1)


def continued(line: str, following: str) -> str:
    """Without the second line's prompt, or Markdown's quote marks."""
    return f"{line[:-1]} {re.sub(r'^(?:[ >]*> |[ ]+)', '', following).strip()}"[:MAX_LINE_CHARS]


def is_unfinished_lookup(line: str) -> bool:
    """Whether Windows PowerShell broke a line of MIOpen's before the name of the file that ends it."""
    return "Looking for key" in line and not line.endswith(('"', ".txt"))


def unwrapped(line: str, following: str) -> str | None:
    """The two as one, if a window or an editor broke a command over them."""
    if line.endswith("]") and "Command [" in line and _DRIVER.match(following):
        return f"{line} {following}"
    following = following.lstrip(" >")
    words, _ = _cut(following)
    if not (words and _ONLY_FLAGS.fullmatch(words)):
        return None
    # A command that reaches the line's end is ended by this mark, and by nothing before it.
    found = list(commands_in(f"{line} ~~"))
    if not found or found[-1].after != "~~" or re.search("[;&|]", found[-1].command.replace("-&", "")):
        return None
    flags, more_flags = (set(re.findall(rf"(?<!\S){_FLAG}", text)) for text in (found[-1].command, words))
    lacks_a_word = not found[-1].command or re.search(rf"\s{_FLAG}$", line)
    if flags & more_flags or bool(lacks_a_word) == words.startswith("-"):
        return None
    return f"{line} {following}"

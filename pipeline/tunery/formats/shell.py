"""Lines of scripts, terminals and Markdown as a shell reads them: simple commands, comments and variables.

Nothing is run. Loops, functions and substituted commands are not followed, so their variables stay unexpanded.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath

MAX_COMMAND_CHARS = 8192
# A log may be full of `name=value` lines.
_MAX_VARIABLES = 1024

_SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".sbatch", ".slurm", ".ps1", ".bat", ".cmd", ".py", ".yaml", ".yml")
_MARKDOWN_SUFFIXES = (".md", ".markdown")
_FENCE = re.compile(r"[\s>]*(?:```|~~~)\s*(\w*)\s*$")
_SCRIPT_LANGUAGES = ("sh", "bash", "zsh", "shell", "powershell", "bat", "python", "yaml")

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s;&|"'`]*)"""
_ASSIGNMENT = re.compile(rf"(?<![\w$/.-])({_NAME})=({_VALUE})")
_REFERENCE = re.compile(rf"\$(?:\{{({_NAME})(?::?-([^}}]*))?\}}|({_NAME}))")
# An assignment is matched too, so that an operator in its quotes is passed over. `-&` is a flag.
_OPERATOR = re.compile(rf"{_ASSIGNMENT.pattern}|(?P<operator>;|&&|\|\|?|(?<![-<>])&(?!>))")
# Quote and list marks, and the prompts of sh, PowerShell and cmd.
_MARKS = r"(?:[\s>*`({]|[-+]\s|[0-9]+[.)]\s)*+"
_PROMPT = r"(?:\S*@[^$#]{0,200}[$#]|[~/]\S* ?[$#]|\w[\w.-]*[$#]|[$#%]|PS [^>]{0,260}>|[A-Za-z]:\\[^>]{0,260}>)\s"
_START = re.compile(rf"{_MARKS}(?:\w+\) )?(?P<prompt>{_PROMPT})?\s*")
_KEYWORDS = re.compile(r"^(?:(?:do|then|else|if|while)\s|[({\s])*+")
_COMMENT = re.compile(r"(?:^|(?<=[\s;]))(?:#|<!--)|^(?:@?rem\s|::|//)", re.IGNORECASE)
_SETTING = re.compile(
    rf"(?P<verb>export|declare -x|readonly|local|set|ENV|unset|for|read(?: -r)?)\s|\$env:(?P<name>{_NAME})\s*=\s*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class SimpleCommand:
    """What stands between two operators, with the variables that are known put in."""

    text: str
    after_prompt: bool
    is_comment: bool = False


def _unquoted(value: str) -> str:
    return value[1:-1] if value.startswith(("'", '"')) else value


def assignments(text: str) -> dict[str, str]:
    """The `NAME=value` words of a text."""
    found = _ASSIGNMENT.findall(text) if "=" in text else []
    return {name: _unquoted(value) for name, value in found}


def _split(line: str) -> Iterator[str]:
    start = 0
    for match in _OPERATOR.finditer(line) if re.search("[;&|]", line) else ():
        if match["operator"]:
            yield line[start : match.start()]
            start = match.end()
    yield line[start:]


class Shell:
    """Follows one file from line to line."""

    def __init__(self, file_name: str) -> None:
        suffix = PurePath(file_name).suffix.lower()
        self._is_script = suffix in _SCRIPT_SUFFIXES
        self._is_markdown = suffix in _MARKDOWN_SUFFIXES
        self._fence_language: str | None = None
        self._values: dict[str, str] = {}
        self._exported: set[str] = set()

    @property
    def in_script(self) -> bool:
        """There a lone `#` begins a comment. Elsewhere it may be root's prompt, or a heading."""
        return self._is_script or self._fence_language in _SCRIPT_LANGUAGES

    @property
    def environment(self) -> Mapping[str, str]:
        return {name: self._values[name] for name in self._exported if name in self._values}

    def follow_layout(self, line: str) -> bool:
        """Whether the line only says what kind of text follows, as `#!` and a Markdown fence do."""
        if line.startswith("#!"):
            self._is_script = True
            return True
        if fence := _FENCE.match(line):
            self._fence_language = fence[1].lower() if self._fence_language is None else None
        return bool(fence)

    def split_comment(self, line: str) -> tuple[str, bool, str]:
        """The code without prompt and marks, whether there was a prompt, and the comment."""
        if self._is_markdown and self._fence_language is None:
            line = re.sub(r"^\s*#+\s|(?<=\s)#(?=[0-9])", "", line)  # a heading, or a reference such as #12
        start = _START.match(line)
        assert start, "all its parts are optional"
        prompt = (start["prompt"] or "").strip()
        if prompt == "#" and self.in_script:
            return "", False, line
        code = line[start.end() :]
        if comment := _COMMENT.search(code):
            return code[: comment.start()], bool(prompt), code[comment.end() :]
        return code, bool(prompt), ""

    def commands(self, line: str) -> Iterator[SimpleCommand]:
        """Settings of variables are carried out in their turn, and are not among the commands."""
        code, after_prompt, comment = self.split_comment(line)
        for part in _split(code):
            text = self._expanded(_KEYWORDS.sub("", part))
            if not self._carry_out(text):
                yield SimpleCommand(text, after_prompt)
        if comment:
            yield SimpleCommand(comment, after_prompt, is_comment=True)

    def _expanded(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            default = match[0] if match[2] is None else match[2]
            return self._values.get(match[1] or match[3], default)

        return _REFERENCE.sub(value, text) if len(text) <= MAX_COMMAND_CHARS else text

    def _set(self, values: Mapping[str, str]) -> None:
        for name, value in values.items():
            self._values.pop(name, None)
            if len(self._values) < _MAX_VARIABLES and len(value) <= MAX_COMMAND_CHARS:
                self._values[name] = value

    def _carry_out(self, text: str) -> bool:
        """Whether all that the text does is to set or unset variables."""
        setting = _SETTING.match(text)
        if not setting:
            values = assignments(text)
            self._forget(name for name in values if text.startswith(f"{name}=$(("))
            # Outside a script, `cmd="program ..."` is a log's record of a command.
            is_record = not self.in_script and any(" -" in value and value[0] != "-" for value in values.values())
            if not values or is_record or _ASSIGNMENT.sub("", text).strip():
                return False
            self._set(values)
            return True
        rest, verb = text[setting.end() :].strip("` \t"), (setting["verb"] or "").lower()
        if setting["name"]:
            self._set({setting["name"]: _unquoted(rest)})
            self._exported.add(setting["name"])
        elif verb in ("unset", "for", "read", "read -r"):
            self._forget(rest.partition(" in ")[0].split())
            return False
        else:
            if not (values := assignments(rest)) and not re.fullmatch(rf"{_NAME}(\s+{_NAME})*", rest):
                return False
            if _ASSIGNMENT.sub("", rest).count(" -"):  # as in `env NAME=value program -x`
                return False
            self._set(values)
            if verb not in ("readonly", "local"):
                self._exported.update(values.keys() | set(rest.split()) & self._values.keys())
        return True

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._values.pop(name, None)

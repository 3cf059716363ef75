"""A line as the simple commands that a shell would run."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tunery.formats.shell.comments import Comments
from tunery.formats.shell.variables import ASSIGNMENT, Variables, assignments

_OPERATOR_CHARACTER = re.compile("[;&|]")
# What separates two commands, such as the `&&` of `make && ./run`.
_OPERATOR = re.compile(
    rf"""
      {ASSIGNMENT.pattern}    # matched so that an operator in its quotes is passed over
    | (?P<operator>
          ; | && | \|\|?
        | (?<![-<>])&(?!>)    # but `-&` is a flag, and `2>&1` and `&>` redirect
      )
    """,
    re.VERBOSE,
)
# The shell's words and brackets in front of a command, such as `then {` in `then { ./run`.
_KEYWORDS = re.compile(
    r"""
    ^(?:
        (?:do|then|else|if|while)(?:\s|$)
      | \((?!\()              # a subshell, but `((` begins arithmetic
      | [{\s]
    )*+
    """,
    re.VERBOSE,
)
_OPENS_BLOCK = re.compile(r"(?:do|then)(?:\s|$)|case \S+ in")
_CLOSES_BLOCK = re.compile(r"(?:done|fi|esac)(?:\s|$)|elif ")
# `bash -c "`, or `sh -ec '`.
_STARTS_SHELL = re.compile(r"""\b(?:ba|z)?sh +-\w*c +["']""")
_HTML_ENTITIES = {"&nbsp;": " ", "&amp;": "&", "&gt;": ">", "&lt;": "<", "&quot;": '"'}
_HTML_ENTITY = re.compile("|".join(_HTML_ENTITIES))


@dataclass(frozen=True)
class SimpleCommand:
    """What stands between two operators, with the variables that are known put in."""

    text: str
    environment: Mapping[str, str]
    """The exported variables. Those that are set in front of the command are in its text."""
    after_prompt: bool = False
    """It is the first command that was typed at a prompt."""
    is_comment: bool = False


def _without_html_entities(line: str) -> str:
    """A line that was copied from a web page's source, as the page shows it."""
    if "&" not in line:
        return line
    return _HTML_ENTITY.sub(lambda entity: _HTML_ENTITIES[entity[0]], line)


def _split_at_operators(code: str) -> Iterator[str]:
    start = 0
    if _OPERATOR_CHARACTER.search(code):  # most lines have none, and this search is the quicker one
        for match in _OPERATOR.finditer(code):
            if match["operator"]:
                yield code[start : match.start()].strip()
                start = match.end()
    yield code[start:].strip()


def _looks_like_command(value: str) -> bool:
    """Whether a variable's value is a program with flags, and not flags alone."""
    return " -" in value and not value.startswith("-")


class Shell:
    """Reads one file from line to line as a shell would, and keeps track of its comments and variables."""

    def __init__(self, file_name: str) -> None:
        self.comments = Comments(file_name)
        self.variables = Variables()
        self._traced_variables: dict[str, str] = {}
        """Those of the next command. `set -x` prints them on separate lines before it, as `+ K=8`."""

    def commands(self, line: str) -> Iterator[SimpleCommand]:
        """The commands of the next line, and then its comment.

        Settings of variables are carried out in their turn, and are not among the commands.
        """
        line = _without_html_entities(line)
        if line.startswith("+ ") and ASSIGNMENT.fullmatch(line, len("+ ")):
            self._traced_variables |= assignments(line)
            return
        inherited = self._traced_variables
        self._traced_variables = {}

        parts = self.comments.take(line)
        is_subshell = parts.code.startswith("(") and ")" in parts.code
        variables = self.variables.for_subshell() if is_subshell else self.variables
        for position, written in enumerate(_split_at_operators(parts.code)):
            is_first = position == 0
            command = _KEYWORDS.sub("", written)
            self._follow_blocks(written, may_be_prose=is_first and command != "")
            if command.startswith("(("):  # arithmetic, and no subshell
                variables = self.variables
            variables.forget_computed(command)
            command = variables.expand(command)
            if command and not self._carry_out_setting(command, variables):
                environment = {**variables.environment, **inherited}
                yield SimpleCommand(command, environment, after_prompt=parts.has_prompt and is_first)
            # In `K=8 bash -c "one; two"`, K holds for the second command too.
            if inner_shell := _STARTS_SHELL.search(command):
                inherited = inherited | assignments(command[: inner_shell.start()])
        if parts.comment:
            yield SimpleCommand(parts.comment, {}, is_comment=True)

    def _follow_blocks(self, written: str, *, may_be_prose: bool) -> None:
        """Note where loops and conditions begin and end. Outside a script, a sentence may begin with "then" too."""
        if _CLOSES_BLOCK.match(written):
            self.variables.leave_block()
        elif _OPENS_BLOCK.match(written) and (self.comments.in_script or not may_be_prose):
            self.variables.enter_block()

    def _carry_out_setting(self, command: str, variables: Variables) -> bool:
        """Set or unset in `variables` what the command does. True if there is nothing more to it."""
        holds_command = any(map(_looks_like_command, assignments(command).values()))
        if holds_command and not self.comments.in_script:
            # Outside a script, `cmd="program -x"` is also a log's record of a command that ran.
            variables.carry_out(command)
            return False
        if command.count("`") == 1:  # the end of a span of code in Markdown
            command = command.removesuffix("`")
        return variables.carry_out(command)

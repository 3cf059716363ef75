"""A line as the simple commands that a shell would run."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tunery.formats.shell.comments import Comments
from tunery.formats.shell.variables import ASSIGNMENT, Variables, assignments

# An assignment is matched too, so that an operator in its quotes is passed over. `-&` is a flag.
_OPERATOR = re.compile(rf"{ASSIGNMENT.pattern}|(?P<operator>;|&&|\|\|?|(?<![-<>])&(?!>))")
_KEYWORDS = re.compile(r"^(?:(?:do|then|else|if|while)(?:\s|$)|\((?!\()|[{\s])*+")
_OPENS_BLOCK = re.compile(r"(?:do|then)(?:\s|$)|case \S+ in")
_CLOSES_BLOCK = re.compile(r"(?:done|fi|esac)(?:\s|$)|elif ")
_STARTS_SHELL = re.compile(r"""\b(?:ba|z)?sh +-\w*c +["']""")
_HTML_ENTITIES = {"&nbsp;": " ", "&amp;": "&", "&gt;": ">", "&lt;": "<", "&quot;": '"'}


@dataclass(frozen=True)
class SimpleCommand:
    """What stands between two operators, with the variables that are known put in."""

    text: str
    environment: Mapping[str, str]
    """What has been exported. The variables in front of the command are in its text."""
    after_prompt: bool = False
    """It is the first that was typed at a prompt."""
    is_comment: bool = False


def _split(code: str) -> Iterator[str]:
    start = 0
    for match in _OPERATOR.finditer(code) if re.search("[;&|]", code) else ():
        if match["operator"]:
            yield code[start : match.start()].strip()
            start = match.end()
    yield code[start:].strip()


class Shell:
    """Follows one file from line to line."""

    def __init__(self, file_name: str) -> None:
        self.comments = Comments(file_name)
        self.variables = Variables()
        self._traced: dict[str, str] = {}
        """`set -x` prints the variables in front of a command on lines of their own, before it."""

    def commands(self, line: str) -> Iterator[SimpleCommand]:
        """Settings of variables are carried out in their turn, and are not among the commands."""
        line = re.sub("|".join(_HTML_ENTITIES), lambda match: _HTML_ENTITIES[match[0]], line) if "&" in line else line
        if line.startswith("+ ") and ASSIGNMENT.fullmatch(line, 2):
            self._traced |= assignments(line)
            return
        inherited, self._traced = self._traced, {}
        parts = self.comments.take(line)
        variables = self.variables.copy() if parts.code.startswith("(") and ")" in parts.code else self.variables
        for position, written in enumerate(_split(parts.code)):
            command = _KEYWORDS.sub("", written)
            self._follow_blocks(written, is_alone_or_late=position > 0 or not command)
            if command.startswith("(("):
                variables = self.variables  # arithmetic, and no subshell
            variables.forget_computed(command)
            command = variables.expanded(command)
            if command and not self._is_setting(command, variables):
                after_prompt = parts.has_prompt and position == 0
                yield SimpleCommand(command, {**variables.environment, **inherited}, after_prompt)
            if started := _STARTS_SHELL.search(command):
                inherited = inherited | assignments(command[: started.start()])
        if parts.comment:
            yield SimpleCommand(parts.comment, {}, is_comment=True)

    def _follow_blocks(self, written: str, *, is_alone_or_late: bool) -> None:
        if _CLOSES_BLOCK.match(written):
            self.variables.leave_block()
        # A sentence may begin with "then" too.
        elif _OPENS_BLOCK.match(written) and (is_alone_or_late or self.comments.in_script):
            self.variables.enter_block()

    def _is_setting(self, command: str, variables: Variables) -> bool:
        # Outside a script, `cmd="program -x"` is a log's record of a command.
        holds_command = any(" -" in value and value[0] != "-" for value in assignments(command).values())
        if holds_command and not self.comments.in_script:
            variables.carry_out(command)
            return False
        return variables.carry_out(command.removesuffix("`") if command.count("`") == 1 else command)

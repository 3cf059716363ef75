"""The variables of a script, as far as they can be known without running it."""

import re
from collections.abc import Iterable, Mapping

MAX_VALUE_CHARS = 8192
# A log may be full of `name=value` lines.
_MAX_VARIABLES = 1024

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_QUOTED = r"""(?:"[^"]*"|'[^']*')"""

# `K=8` or `ARGS="-n 1 -c 3"`, but not the end of a longer word such as `--size=8`.
ASSIGNMENT = re.compile(
    rf"""
    (?<![\w$/.-])
    (?P<name>{_NAME})
    =
    (?P<value>{_QUOTED}|[^\s;&|"'`]*)
    """,
    re.VERBOSE,
)
# `$K`, `${K}` or `${K:-8}`.
_REFERENCE = re.compile(
    rf"""
      \$\{{ (?P<braced_name>{_NAME}) (?: :?- (?P<default>[^}}]*) )? \}}
    | \$ (?P<name>{_NAME})
    """,
    re.VERBOSE,
)
# The word in front of `K=8` in sh, cmd or a Dockerfile.
_DECLARATION = re.compile(r"(?P<verb>export|declare -x|readonly|local|set|ENV)\s+")
_VERBS_THAT_DO_NOT_EXPORT = ("readonly", "local")
# `$env:K = "8"`.
_POWERSHELL_SETTING = re.compile(rf"\$env:(?P<name>{_NAME})\s*=\s*(?P<value>.*)", re.IGNORECASE)
# `ARGS+=" -k 8"`.
_APPENDING = re.compile(rf"(?P<name>{_NAME})\+=(?P<value>{_QUOTED}|\S*)$")
# Commands that give variables values which only running them would tell. Each group holds the variables' names.
_COMPUTING = re.compile(
    rf"""
      (?:(?:export|local)[ ]+)? (?P<substituted>{_NAME}) = \S* (?:\$\(|`)  # K=$(expr $K + 1)
    | (?:let[ ]|for[ ]*\(\(|\(\() (?P<arithmetic>.*)                       # let K=K*2, or ((K*=2))
    | (?:read|for)[ ]+ (?P<looped>.*?) (?:[ ]in[ ]|$)                      # read K, or for K in 4 8
    """,
    re.VERBOSE,
)
# `unset K`, or PowerShell's `Remove-Item Env:K`.
_UNSETTING = re.compile(r"(?:unset |remove-item env:\\?)(?P<names>.*)", re.IGNORECASE)
# `env -u K`, which runs one command without the variable.
_REMOVAL_BY_ENV = re.compile(rf"\benv -u *({_NAME})")


def _unquoted(value: str) -> str:
    return value[1:-1] if value.startswith(("'", '"')) else value


def assignments(text: str) -> dict[str, str]:
    """The values of a text's `NAME=value` words. A variable that `env -u` removes gets an empty value."""
    values = dict.fromkeys(_REMOVAL_BY_ENV.findall(text), "")
    if "=" in text:
        for name, value in ASSIGNMENT.findall(text):
            values[name] = _unquoted(value)
    return values


class Variables:
    """The variables of one shell, followed from command to command.

    Loops and conditions, here called blocks, are not run. A variable whose value is therefore in doubt is forgotten,
    so that it stays unexpanded and the command that uses it is reported.
    """

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._exported: set[str] = set()
        self._exports_all = False
        self._block_depth = 0
        self._used_in_block: set[str] = set()
        self._forgotten_in_block: set[str] = set()
        self._doubtful: list[str] = []
        self.never_expanded: dict[str, str] = {}
        """The variables that were set and have not been used since, with their values."""

    @property
    def environment(self) -> Mapping[str, str]:
        """The exported variables whose values are known."""
        return {name: self._values[name] for name in self._exported if name in self._values}

    def take_doubtful(self) -> list[str]:
        """The variables that were used or exported, and then turned out to have several values.

        Each is handed out once, the latest first.
        """
        names = list(reversed(self._doubtful))
        self._doubtful.clear()
        return names

    def for_subshell(self) -> "Variables":
        """A copy whose changes do not come back. It still reports its unused and doubtful variables to this shell."""
        subshell = Variables()
        subshell._values = dict(self._values)
        subshell._exported = set(self._exported)
        subshell._doubtful = self._doubtful
        subshell.never_expanded = self.never_expanded
        return subshell

    def enter_block(self) -> None:
        self._block_depth += 1

    def leave_block(self) -> None:
        self._block_depth = max(0, self._block_depth - 1)
        if not self._in_block:
            self._used_in_block.clear()
            self._forgotten_in_block.clear()

    @property
    def _in_block(self) -> bool:
        return self._block_depth > 0

    def expand(self, text: str) -> str:
        """The text with the known variables put in, which from now on count as used. Others stay as they are."""
        if len(text) > MAX_VALUE_CHARS:
            return text
        return _REFERENCE.sub(self._use, text)

    def _use(self, reference: re.Match[str]) -> str:
        name = reference["braced_name"] or reference["name"]
        self.never_expanded.pop(name, None)
        if name in self._values:
            if self._in_block:
                self._used_in_block.add(name)
            return self._values[name]
        if reference["default"] is not None:
            return reference["default"]
        return reference[0]

    def forget_computed(self, command: str) -> None:
        """Forget the variables that a command computes or reads. It must not have been expanded yet."""
        if match := _COMPUTING.match(command):
            names = match["substituted"] or match["arithmetic"] or match["looped"] or ""
            self._forget(re.findall(_NAME, names))

    def carry_out(self, command: str) -> bool:
        """If all that a command does is to set or unset variables, do that and return True."""
        if command in ("set -a", "set +a"):
            self._exports_all = command == "set -a"
        elif match := _UNSETTING.match(command):
            for name in match["names"].split():
                self._values.pop(name, None)
        elif match := _POWERSHELL_SETTING.match(command):
            self._set(match["name"], _unquoted(match["value"]), export=True)
        elif match := _APPENDING.match(command):
            name = match["name"]
            if name in self._values:
                self._set(name, self._values[name] + _unquoted(match["value"]), export=False)
        elif match := _DECLARATION.match(command):
            export = match["verb"] not in _VERBS_THAT_DO_NOT_EXPORT
            return self._declare(command[match.end() :], export=export)
        else:
            return self._assign(command)
        return True

    def _assign(self, command: str) -> bool:
        """Carry out a command such as `K=8 N=2`. False if it is more than that."""
        if "=" not in command or _runs_a_program(command) or _other_words(command):
            return False
        for name, value in assignments(command).items():
            self._set(name, value, export=False)
        return True

    def _declare(self, arguments: str, *, export: bool) -> bool:
        """Carry out what follows a verb such as `export`: assignments and bare names. False if it is more than that."""
        if re.fullmatch('"[^"]*"', arguments):  # as in cmd's set "NAME=value"
            arguments = _unquoted(arguments)
        if _runs_a_program(arguments):
            return False
        bare_names = _other_words(arguments)
        if not all(re.fullmatch(_NAME, word) for word in bare_names):
            return False
        for name, value in assignments(arguments).items():
            self._set(name, value, export=export)
        if export:
            self._exported.update(name for name in bare_names if name in self._values)
        return True

    def _set(self, name: str, value: str, *, export: bool) -> None:
        has_no_room = name not in self._values and len(self._values) >= _MAX_VARIABLES
        had_another_value = name in self._forgotten_in_block or self._values.get(name, value) != value
        # Whether a block runs, and how often, is not known.
        may_have_either_value = self._in_block and had_another_value
        if has_no_room or may_have_either_value or len(value) > MAX_VALUE_CHARS:
            self._forget([name])
            return
        self._values[name] = value
        self.never_expanded[name] = value
        if export or self._exports_all:
            self._exported.add(name)

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._values:
                continue
            del self._values[name]
            if name in self._used_in_block or name in self._exported:
                self._doubtful.append(name)
            if self._in_block:
                self._forgotten_in_block.add(name)


def _runs_a_program(text: str) -> bool:
    return "$(" in text or "`" in text


def _other_words(text: str) -> list[str]:
    """The words that are not assignments."""
    return ASSIGNMENT.sub("", text).split()

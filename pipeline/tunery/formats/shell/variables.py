"""The variables of a script, as far as they can be known without running it."""

import re
from collections.abc import Iterable, Mapping

MAX_VALUE_CHARS = 8192
# A log may be full of `name=value` lines.
_MAX_VARIABLES = 1024

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
ASSIGNMENT = re.compile(rf"""(?<![\w$/.-])({_NAME})=("[^"]*"|'[^']*'|[^\s;&|"'`]*)""")
_REFERENCE = re.compile(rf"\$(?:\{{({_NAME})(?::?-([^}}]*))?\}}|({_NAME}))")
_DECLARATION = re.compile(r"(?P<verb>export|declare -x|readonly|local|set|ENV)\s+")
_POWERSHELL_SETTING = re.compile(rf"\$env:({_NAME})\s*=\s*(.*)", re.IGNORECASE)
_APPENDING = re.compile(rf"""({_NAME})\+=("[^"]*"|'[^']*'|\S*)$""")
# Commands that give variables values which only running them would tell. The group holds the names.
_UNKNOWABLE = re.compile(
    rf"(?:(?:export|local) +)?({_NAME})=\S*(?:\$\(|`)|(?:let |for *\(\(|\(\()(.*)|(?:read|for) +(.*?)(?: in |$)"
)
_UNSETTING = re.compile(r"(?:unset |remove-item env:\\?)(.*)", re.IGNORECASE)


def _unquoted(value: str) -> str:
    return value[1:-1] if value.startswith(("'", '"')) else value


def assignments(text: str) -> dict[str, str]:
    """The `NAME=value` words of a text. What `env -u` removes is empty."""
    found = ASSIGNMENT.findall(text) if "=" in text else []
    removed = re.findall(rf"\benv -u *({_NAME})", text)
    return dict.fromkeys(removed, "") | {name: _unquoted(value) for name, value in found}


class Variables:
    """A variable whose value is in doubt is forgotten, so that it stays unexpanded and its use is reported."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._exported: set[str] = set()
        self._exports_all = False
        self._depth = 0
        """Of loops and conditions."""
        self._used_in_block: set[str] = set()
        self._forgotten_in_block: set[str] = set()
        self.never_expanded: dict[str, str] = {}
        self.doubts: list[str] = []
        """Variables that were put into a command, or exported, and then turned out to have several values."""

    @property
    def environment(self) -> Mapping[str, str]:
        return {name: self._values[name] for name in self._exported if name in self._values}

    def copy(self) -> "Variables":
        """For a subshell."""
        other = Variables()
        other._values, other._exported = dict(self._values), set(self._exported)
        other.never_expanded, other.doubts = self.never_expanded, self.doubts
        return other

    def enter_block(self) -> None:
        self._depth += 1

    def leave_block(self) -> None:
        self._depth = max(0, self._depth - 1)
        if not self._depth:
            self._used_in_block.clear()
            self._forgotten_in_block.clear()

    def expanded(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            name, default = match[1] or match[3], match[0] if match[2] is None else match[2]
            self.never_expanded.pop(name, None)
            if self._depth and name in self._values:
                self._used_in_block.add(name)
            return self._values.get(name, default)

        return _REFERENCE.sub(value, text) if len(text) <= MAX_VALUE_CHARS else text

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            was_known = self._values.pop(name, None) is not None
            if was_known and (name in self._used_in_block or name in self._exported):
                self.doubts.append(name)
            if was_known and self._depth:
                self._forgotten_in_block.add(name)

    def _set(self, values: Mapping[str, str], *, export: bool) -> None:
        for name, value in values.items():
            is_full = name not in self._values and len(self._values) >= _MAX_VARIABLES
            had_another = name in self._forgotten_in_block or self._values.get(name, value) != value
            may_have_either = self._depth and had_another
            if is_full or may_have_either or len(value) > MAX_VALUE_CHARS:
                self._forget([name])
                continue
            self._values[name] = self.never_expanded[name] = value
            if export or self._exports_all:
                self._exported.add(name)

    def forget_computed(self, command: str) -> None:
        """Those that the command, as it is written, computes or reads."""
        if match := _UNKNOWABLE.match(command):
            self._forget(re.findall(_NAME, match[1] or match[2] or match[3] or ""))

    def carry_out(self, command: str) -> bool:
        """Whether all that the command does is to set or unset variables."""
        if command in ("set -a", "set +a"):
            self._exports_all = command == "set -a"
        elif match := _UNSETTING.match(command):
            for name in match[1].split():
                self._values.pop(name, None)
        elif match := _POWERSHELL_SETTING.match(command):
            self._set({match[1]: _unquoted(match[2])}, export=True)
        elif match := _APPENDING.match(command):
            if match[1] in self._values:
                self._set({match[1]: self._values[match[1]] + _unquoted(match[2])}, export=False)
        else:
            return self._assign(command)
        return True

    def _assign(self, command: str) -> bool:
        declaration = _DECLARATION.match(command)
        words = command[declaration.end() :] if declaration else command
        if declaration and re.fullmatch('"[^"]*"', words):  # as in cmd's set "NAME=value"
            words = _unquoted(words)
        if not (declaration or "=" in words) or "$(" in words or "`" in words:
            return False
        others = ASSIGNMENT.sub("", words).split()
        if others and not (declaration and all(re.fullmatch(_NAME, word) for word in others)):
            return False
        export = bool(declaration and declaration["verb"] not in ("readonly", "local"))
        self._set(assignments(words), export=export)
        if export:
            self._exported.update(self._values.keys() & others)
        return True

"""Taking paths, environment variables and names of machines out of text that is to be sent to others."""

import getpass
import os
import re
import socket
from collections.abc import Collection, Iterable
from pathlib import Path

# A shorter value, such as `1` or `xterm`, is no secret, and would be found everywhere.
_SHORTEST_VALUE = 6
# A path in quotes may hold spaces. Any other ends at the first.
_PATH = re.compile(r"""(?<=")[^"\n]*/[^"\n]*(?=")|(?<=')/[^'\n]*(?=')|(?<![^\s"'=(\[,])[^\s"'=(\[,/]*/[^\s"']*""")
# A fraction, or a unit such as GB/s.
_NO_PATH = re.compile(r"[0-9]+/[0-9]+\W*|\w+/s\W*")
# Of a path, only the name of a library or of a source file is kept, with its line.
_FILE_NAME = re.compile(r"/([\w.+-]+\.(?:so[.0-9]*|[ch]pp|cc|cu|cl|h|s|py)(?::[0-9]+)*[:,)\]]*)$")
# A compiler's -DNAME=VALUE is no variable, nor is an assembler's -defsym,NAME=VALUE.
_ASSIGNMENT = re.compile(r"""(?<![\w-])(?<!defsym,)([A-Z][A-Z0-9]*_[A-Z0-9_]*|[A-Z]{4,})=(?:"[^"\n]*"|'[^'\n]*'|\S*)""")


def _without_path(match: re.Match[str]) -> str:
    if _NO_PATH.fullmatch(match[0]):
        return match[0]
    name = _FILE_NAME.search(match[0])
    return f"<path>/{name[1]}" if name else "<path>"


class Redactor:
    """It errs towards hiding too much."""

    def __init__(self, *, variables: Collection[str], secrets: Iterable[str], public: str) -> None:
        """`variables` may be named. `secrets` are hidden like this machine's own, unless the text `public` has them."""
        self._variables = variables
        values = [value for value in os.environ.values() if len(value) >= _SHORTEST_VALUE]
        values += [*secrets, socket.gethostname(), getpass.getuser(), str(Path.home()), str(Path.cwd())]
        longest_first = sorted({value for value in values if value.strip("/") and value not in public}, key=len)[::-1]
        # A folder's name may hold spaces, so the known ones are shortened to a plain path first.
        folders = [re.escape(value) for value in longest_first if value.startswith("/")]
        words = [re.escape(value) for value in longest_first if not value.startswith("/")]
        self._folders = re.compile("|".join(folders) or "(?!)")
        self._words = re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(words) or '(?!)'})(?![A-Za-z0-9])")

    def _without_variable(self, match: re.Match[str]) -> str:
        return match[0] if match[1] in self._variables else "<variable>"

    def clean(self, text: str) -> str:
        text = self._folders.sub("/folder", text)
        text = self._words.sub("<hidden>", text)
        text = _ASSIGNMENT.sub(self._without_variable, text)
        return _PATH.sub(_without_path, text)

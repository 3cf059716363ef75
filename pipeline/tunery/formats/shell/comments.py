"""Which part of a line is code: neither a prompt, a mark of Markdown, nor a comment."""

import re
from pathlib import PurePath
from typing import NamedTuple

_SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".sbatch", ".slurm", ".ps1", ".bat", ".cmd", ".py", ".yaml", ".yml")
_SCRIPT_LANGUAGES = ("sh", "bash", "zsh", "shell", "powershell", "bat", "python", "yaml")
_MARKDOWN_SUFFIXES = (".md", ".markdown")

# The line that opens or closes a block of code in Markdown, such as "```bash title=run".
_FENCE = re.compile(r"[\s>]*(?:```+|~~~+)\s*(?P<language>[^\s`]*)[^`]*$")
_HEADING_MARK = re.compile(r"^\s*#+\s")
# All that stands in front of a line's code, such as `> 1. (venv) me@node:~$ `. Each part may be absent.
_LEAD_IN = re.compile(
    r"""
    (?: [\s>*`] | [-+]\s | [0-9]+[.)]\s )*+       # indentation, and Markdown's marks of quotes and lists
    (?: \(\w+\)[ ] )?                             # (venv)
    (?:
        (?P<prompt>
            [^\s@]*@[^$#%]{0,200}[$#%]            # me@node:~/work$
          | (?:[\w.-]+:|root[ ])?[~/]\S*[ ]?[$#]  # node:/work #
          | \w[\w.-]*[$#]                         # bash-5.1$
          | [$#%]
          | PS[ ][^>]{0,260}>                     # PS C:\rocm>
          | [A-Za-z]:\\[^>]{0,260}>               # C:\rocm>
        )
        \s
    )?
    \s*
    """,
    re.VERBOSE,
)
# The mark that begins a comment, such as the `#` of `ls # all`.
_COMMENT = re.compile(
    r"""
      "[^"]*" | (?<!\w)'[^']*'                    # quoted text is matched so that a mark in it is passed over
    | (?P<mark>
          (?:^|(?<=[\s;])) (?: \#+ | <!-- | <\# ) # sh, HTML and PowerShell
        | ^ (?: @?rem\s | :: | // )               # cmd and C
        | ^ :[ ]+ (?: ' | << )                    # text that sh gives to `:`, the command that does nothing
      )
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Outside a script, a `#` in front of these begins no comment: a number such as #12, and the ##[group] of a CI log.
_NUMBER_OR_TAG = re.compile(r"[0-9\[]")
_BLOCK_ENDS = {"<!--": "-->", "<#": "#>"}


class LineParts(NamedTuple):
    """A line, taken apart into its code and its comment."""

    code: str
    comment: str = ""
    has_prompt: bool = False
    block_end: str = ""
    """The text that will end the comment, if it goes on over the next lines."""


def _block_end(mark: str, comment: str) -> str:
    """The text that will end a comment on a later line, or nothing if it ends on this one."""
    if mark.endswith("<<"):  # a here-document names its end, as in `: <<'END'`
        return comment.strip("-'\" ")
    end = "'" if mark.endswith("'") else _BLOCK_ENDS.get(mark, "")
    return "" if end in comment else end


class Comments:
    """Finds the comments of one file. It follows it line by line, since what `#` means depends on the kind of text."""

    def __init__(self, file_name: str) -> None:
        suffix = PurePath(file_name).suffix.lower()
        self._is_script = suffix in _SCRIPT_SUFFIXES
        self._is_markdown = suffix in _MARKDOWN_SUFFIXES
        self._fence_language: str | None = None
        """None outside a fenced block of code, and empty in one that names no language."""
        self._block_end = ""

    @property
    def in_script(self) -> bool:
        """In a script a lone `#` begins a comment. Elsewhere it may be root's prompt, or a heading."""
        return self._is_script or self._fence_language in _SCRIPT_LANGUAGES

    @property
    def in_block_comment(self) -> bool:
        return bool(self._block_end)

    def peek(self, line: str) -> LineParts:
        """The parts of the next line, without moving on."""
        if self._block_end:
            is_last_line = self._block_end in line
            return LineParts(code="", comment=line, block_end="" if is_last_line else self._block_end)
        if self._is_markdown and self._fence_language is None:
            line = _HEADING_MARK.sub("", line)
        lead_in = _LEAD_IN.match(line)
        assert lead_in, "all its parts are optional"
        if lead_in["prompt"] == "#" and self.in_script:
            return LineParts(code="", comment=line)
        return self._split_off_comment(line[lead_in.end() :], has_prompt=bool(lead_in["prompt"]))

    def take(self, line: str) -> LineParts:
        """The parts of the next line, moving on past it."""
        if line.startswith("#!"):
            self._is_script = True
        fence = _FENCE.match(line)
        if fence and not self.in_block_comment:
            is_opening = self._fence_language is None
            self._fence_language = fence["language"].lower() if is_opening else None
            return LineParts(code="")
        parts = self.peek(line)
        self._block_end = parts.block_end
        return parts

    def _split_off_comment(self, text: str, *, has_prompt: bool) -> LineParts:
        for match in _COMMENT.finditer(text):
            mark = match["mark"]
            if not mark:
                continue
            comment = text[match.end() :]
            if mark.startswith("#") and _NUMBER_OR_TAG.match(comment) and not self.in_script:
                continue
            return LineParts(text[: match.start()], comment, has_prompt, _block_end(mark, comment))
        return LineParts(text, has_prompt=has_prompt)

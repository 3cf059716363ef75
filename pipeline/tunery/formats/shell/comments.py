"""Which part of a line is code: neither a prompt, a mark of Markdown, nor a comment."""

import re
from pathlib import PurePath
from typing import NamedTuple

_SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".sbatch", ".slurm", ".ps1", ".bat", ".cmd", ".py", ".yaml", ".yml")
_SCRIPT_LANGUAGES = ("sh", "bash", "zsh", "shell", "powershell", "bat", "python", "yaml")
_MARKDOWN_SUFFIXES = (".md", ".markdown")
_FENCE = re.compile(r"[\s>]*(?:```+|~~~+)\s*([^\s`]*)[^`]*$")

# Quote and list marks, and the prompts of sh, PowerShell and cmd.
_MARKS = r"(?:[\s>*`]|[-+]\s|[0-9]+[.)]\s)*+"
_PROMPTS = (
    r"[^\s@]*@[^$#%]{0,200}[$#%]",
    r"(?:[\w.-]+:|root )?[~/]\S* ?[$#]",
    r"\w[\w.-]*[$#]",
    r"[$#%]",
    r"PS [^>]{0,260}>",
    r"[A-Za-z]:\\[^>]{0,260}>",
)
_START = re.compile(rf"{_MARKS}(?:\(\w+\) )?(?:(?P<prompt>{'|'.join(_PROMPTS)})\s)?\s*")
# Quoted text is matched too, so that a `#` in it is passed over.
_COMMENT = re.compile(
    r""""[^"]*"|(?<!\w)'[^']*'|(?P<mark>(?:^|(?<=[\s;]))(?:#+|<!--|<#)|^(?:@?rem\s|::|//|: +(?:'|<<)))""", re.IGNORECASE
)
# Outside a script these are no comments: a number such as #12, and the ##[group] of a CI log.
_NUMBER_OR_TAG = re.compile(r"[0-9\[]")
_BLOCK_ENDS = {"<!--": "-->", "<#": "#>"}


class Parts(NamedTuple):
    """A line, taken apart."""

    code: str
    comment: str = ""
    has_prompt: bool = False
    block_end: str = ""
    """What ends the comment, if it goes on over the next lines."""


def _block_end(mark: str, comment: str) -> str:
    if mark.endswith("<<"):  # a here-document that is given to `:`
        return comment.strip("-'\" ")
    end = "'" if mark.endswith("'") else _BLOCK_ENDS.get(mark, "")
    return "" if end in comment else end


class Comments:
    """Follows one file from line to line, since what `#` means depends on the kind of text."""

    def __init__(self, file_name: str) -> None:
        suffix = PurePath(file_name).suffix.lower()
        self._is_script = suffix in _SCRIPT_SUFFIXES
        self._is_markdown = suffix in _MARKDOWN_SUFFIXES
        self._fence_language: str | None = None
        self._block_end = ""

    @property
    def in_script(self) -> bool:
        """There a lone `#` begins a comment. Elsewhere it may be root's prompt, or a heading."""
        return self._is_script or self._fence_language in _SCRIPT_LANGUAGES

    @property
    def in_block_comment(self) -> bool:
        return bool(self._block_end)

    def parts(self, line: str) -> Parts:
        """Of the next line, without moving on."""
        if self._block_end:
            return Parts("", line, block_end="" if self._block_end in line else self._block_end)
        if self._is_markdown and self._fence_language is None:
            line = re.sub(r"^\s*#+\s", "", line)  # a heading
        start = _START.match(line)
        assert start, "all its parts are optional"
        if start["prompt"] == "#" and self.in_script:
            return Parts("", line)
        code, has_prompt = line[start.end() :], bool(start["prompt"])
        for match in _COMMENT.finditer(code):
            mark, comment = match["mark"], code[match.end() :]
            if not mark or (mark.startswith("#") and _NUMBER_OR_TAG.match(comment) and not self.in_script):
                continue
            return Parts(code[: match.start()], comment, has_prompt, _block_end(mark, comment))
        return Parts(code, "", has_prompt)

    def take(self, line: str) -> Parts:
        """The next line's parts."""
        if line.startswith("#!"):
            self._is_script = True
        elif (fence := _FENCE.match(line)) and not self._block_end:
            self._fence_language = fence[1].lower() if self._fence_language is None else None
            return Parts("")
        parts = self.parts(line)
        self._block_end = parts.block_end
        return parts

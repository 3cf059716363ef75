"""Reading the code blocks of the docs, and comparing the output that they show with that of a run."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from helpers import ROOT

# What differs from run to run: a pattern for it in the docs, and one for what may stand there in a run.
_VARYING = {
    r"\.\.\.": r".*",
    r"\d{8}-\d{6}-[0-9a-f]+": r"\d{8}-\d{6}-[0-9a-f]+",  # a run or a release
    r"build [0-9a-f]{12}": r"build [0-9a-f]{12}",
    r"cpu-[\w-]+": r"cpu-[\w-]+",
    r"cpu_\d+": r"cpu_\d+",
    r"━+ \d+/\d+ \d:\d\d:\d\d": r".* \d:\d\d:\d\d",  # a progress bar
    r"--+": r"--+",  # the rule under a heading, which is as wide as its column
    r"^\d+ (?=Cpu)": r"\d+ ",  # a candidate's rank
    r"Cpu\S+(?: [\d,]+)?(?=(?: at)? \d+\.)": r"Cpu\S+(?: [\d,]+)?",  # a winner, which is followed by its time
    r"by_blocks[ ,]BLOCK_M=\d+;BLOCK_N=\d+": r"by_blocks[ ,]BLOCK_M=\d+;BLOCK_N=\d+",
    r"busy for \d+%": r"busy for \d+%",
    r"(?<= )\d+(?= \d\.\d+e-)": r"[\d.]+",  # a spread that is a whole number, which is followed by an error
    r"\d+ override rules": r"\d+ override rules",
    r"\d+\.\d+(?:e[-+]\d+)?": r"[\d.]+(?:e[-+]\d+)?",  # a time, a gain or an error
}
_ANY_VARYING = re.compile("|".join(f"({shown})" for shown in _VARYING))
_TIE = re.compile(r" \(tie\)| \(noisy\)|,? tied?\b")


class Block(NamedTuple):
    language: str
    text: str


def page_text(page):
    return (ROOT / page).read_text()


def blocks_of(page):
    return [Block(*found) for found in re.findall(r"^```(\w*)\n(.*?)^```", page_text(page), re.DOTALL | re.MULTILINE)]


def _plain_lines(text):
    return [" ".join(_TIE.sub("", line).split()) for line in text.splitlines() if line.strip()]


def _pattern_for(shown_line):
    replacements = list(_VARYING.values())
    pattern = ""
    end = 0
    for match in _ANY_VARYING.finditer(shown_line):
        pattern += re.escape(shown_line[end : match.start()]) + replacements[match.lastindex - 1]
        end = match.end()
    return pattern + re.escape(shown_line[end:])


def lines_not_printed(shown, printed):
    """The shown lines that no printed line matches. Order is not compared, since rows are often sorted by time."""
    printed_lines = _plain_lines(printed)
    missing = []
    for shown_line in _plain_lines(shown):
        pattern = _pattern_for(shown_line)
        if not any(re.fullmatch(pattern, line) for line in printed_lines):
            missing.append(shown_line)
    return missing


def declare_entry_points(site, groups):
    """Make the folder `site` look as if a package with these entry points were installed in it."""
    metadata = site / "from_the_docs-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: from-the-docs\nVersion: 1\n")
    lines = []
    for group, entry_points in groups.items():
        lines.append(f"[{group}]")
        lines += [f"{name} = {target}" for name, target in entry_points.items()]
    (metadata / "entry_points.txt").write_text("\n".join(lines))


def environment_with(*python_paths):
    """That of a reader who has activated this Python, and has installed what is in these folders."""
    return os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([*map(str, python_paths), os.environ["PYTHONPATH"]]),
    }

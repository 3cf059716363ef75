"""The examples in the docs run. Those of sql.md are in test_analysis.py."""

import re

from helpers import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_python_example():
    names = {}
    exec(*blocks("python.md", "python"), names)
    assert round(float(names["y"][0, 0, 5, 5])) == 16 * 9

"""The examples in the docs run."""

import re

from helpers import ROOT, conv, query, record


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_sql_examples():
    record({conv(): {"A": 2.0, "B": 1.0}})
    assert [bool(query(example)) for example in blocks("sql.md", "sql")] == [True] * 3


def test_the_python_example():
    names = {}
    exec(*blocks("python.md", "python"), names)
    assert round(float(names["y"][0, 0, 5, 5])) == 16 * 9

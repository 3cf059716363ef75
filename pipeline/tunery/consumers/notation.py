"""A library's ways of writing a problem as one line of text."""

from collections.abc import Callable
from dataclasses import dataclass

from tunery.problems.problem import Problem

# Three notations have columns of their own in the store and in a release's plans, and a fourth is part of `show`.
FIND_KEY = "find-key"
"""The key under which a ranking of solvers is filed. A problem is raced once for each of its find keys."""
PERF_KEY = "perf-key"
"""The key under which parameters are filed. Problems with the same perf key must share their parameters."""
GRAPH = "graph"
"""A whole problem as JSON."""
DRIVER = "driver"
"""A command that runs the problem in the library's own test program."""


def _never(text: str) -> bool:
    return False


@dataclass(frozen=True)
class Notation:
    """One way to write a problem as a line of text, such as the key of a library's database."""

    name: str
    """Unique among all consumers, so begin it with your library's name."""
    write: Callable[[Problem], str | None]
    """Gives None for a problem that the notation cannot state."""
    read: Callable[[str], Problem] | None = None
    """Raises InputError, with the cause. None if the text says too little to make a problem of it."""
    recognises: Callable[[str], bool] = _never
    """Whether a text that a user typed, as in `tunery show TEXT`, is meant to be in this notation."""
    is_key: bool = False
    """The library files its records under this text. The store's view `keys` then has it for each problem."""
    conv_details_sql: str | None = None
    """For keys of convolutions that may be too many to read one by one: a DuckDB expression over the column
    `find_key` that gives a struct of `is_3d`, `layouts` and `variant`. The report describes shapes with it."""
    is_shared: bool = False
    """For a key under which the library takes one candidate for all problems. Tuning then gives the best for all of
    them the thorough check on each, so that it can be published."""

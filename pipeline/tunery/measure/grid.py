"""Turning candidates, whose parameters are only text, into points of a grid."""

import math
import re
import sys
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from tunery.providers import Candidate

# A comma or a semicolon with any spaces round it, or spaces alone.
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")

Points = NDArray[np.int32]


def _axis_order(word: str) -> tuple[int, str, float, str]:
    """A sort key that puts `8` before `16` and `M=8` before `M=16`. Other words follow, in alphabetical order."""
    name, _, value = word.rpartition("=")
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        return 1, "", 0.0, word
    return 0, name, number, word


def _words(candidate: Candidate) -> tuple[str, ...]:
    """Equal words share one string, or those of a million candidates would take hundreds of megabytes."""
    return candidate.solver, *map(sys.intern, _SEPARATOR.split(candidate.params.strip()))


def grid_points(candidates: Sequence[Candidate]) -> Points:
    """A row of coordinates for each candidate, such that similar candidates lie close together.

    The solver's name is one axis, and so is each word of the parameters, by its position. A coordinate is the word's
    rank among the words of its axis. An axis on which all candidates agree is left out, so there may be none.
    """
    rows = [_words(candidate) for candidate in candidates]
    axes = []
    for column in zip_longest(*rows, fillvalue=""):
        words = sorted(set(column), key=_axis_order)
        if len(words) > 1:
            rank_of = {word: rank for rank, word in enumerate(words)}
            axes.append(np.array([rank_of[word] for word in column], dtype=np.int32))
    return np.array(axes, dtype=np.int32).reshape(len(axes), len(candidates)).T


def differing_axes(points: Points, point: Points) -> NDArray[np.int32]:
    """For each of the points, on how many axes it differs from `point`."""
    counts = np.zeros(len(points), dtype=np.int32)
    for coordinates, coordinate in zip(points.T, point, strict=True):
        counts += coordinates != coordinate
    return counts

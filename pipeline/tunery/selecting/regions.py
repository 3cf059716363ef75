"""The learned problems of one kind and one set of traits: how near they are, and which parameters did well on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tunery.runtime import Array

# Parameters lose no more than this, as the logarithm of a ratio, even if they fail.
MOST_LOSS = 1.0
_NEIGHBOURS = 16
# Where a solver ran without some parameters, they may not apply or may be slow. That counts as a part of a small loss.
_ABSENT_LOSS = 0.3
_ABSENT_WEIGHT = 0.3
# The whole region counts as much as a neighbour at this distance.
_PRIOR_DISTANCE = 4.0


def as_point(sizes: ArrayLike) -> Array:
    """The distance of two points is the sum of their differences, which is a number of doublings."""
    return np.asarray(np.log2(np.maximum(np.abs(sizes), 0.5)), np.float32)


def _weight(distance: Any) -> Any:
    return 1 / (1 + distance) ** 2


@dataclass(frozen=True)
class Region:
    """A choice is a solver with parameters that recur. Its loss is against the same solver's best parameters."""

    points: Array
    starts: Array
    """Of each problem's entries in the next two, and their end."""
    choices: Array
    losses: Array
    solver_of: Array
    """By choice."""

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import cKDTree  # SciPy is slow to import

        return cKDTree(self.points)

    def nearest(self, point: Array) -> tuple[Array, Array]:
        """The distances and the indices of some problems, the nearest first."""
        count = min(_NEIGHBOURS, len(self.points)) if len(self.choices) else 1
        distances, indices = self._tree.query(point, k=count, p=1)
        return np.atleast_1d(distances), np.atleast_1d(indices)

    def _evidence(self, problems: Array, weights: Array) -> tuple[Array, Array]:
        """By choice, the weighted sum of its losses on these problems, and the sum of the weights."""
        counts = self.starts[problems + 1] - self.starts[problems]
        owners = np.repeat(np.arange(len(problems)), counts)
        entries = np.arange(len(owners)) + (self.starts[problems] - np.cumsum(counts) + counts)[owners]
        choices = self.choices[entries]
        present = np.bincount(choices, weights[owners], len(self.solver_of))
        lost = np.bincount(choices, weights[owners] * self.losses[entries], len(self.solver_of))
        has_solver = np.zeros((len(problems), self.solver_of.max() + 1), bool)
        has_solver[owners, self.solver_of[choices]] = True
        absent = _ABSENT_WEIGHT * ((weights @ has_solver)[self.solver_of] - present)
        return lost + _ABSENT_LOSS * absent, present + absent

    @cached_property
    def _prior(self) -> Array:
        lost, weight = self._evidence(np.arange(len(self.points)), np.ones(len(self.points)))
        return np.asarray(lost / weight)

    def expected_losses(self, distances: Array, problems: Array) -> Array:
        """By choice, for a problem with these neighbours."""
        if not len(self.choices):
            return np.zeros(0)
        lost, weight = self._evidence(problems, _weight(distances))
        prior_weight = _weight(distances[0] + _PRIOR_DISTANCE)
        return np.asarray((lost + prior_weight * self._prior) / (weight + prior_weight))

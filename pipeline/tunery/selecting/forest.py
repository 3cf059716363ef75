"""LightGBM's trees as plain arrays. They load without it, and NumPy walks thousands of them at once.

For one problem that is several times as fast as asking each of LightGBM's boosters in turn.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tunery.runtime import Array

MAX_DEPTH = 9
# A leaf tests this feature, which is below any value, and is its own first child. So a walk stays there.
_LEAF = -1


@dataclass(frozen=True)
class Forest:
    """Several outputs, each the sum of some trees."""

    feature: Array
    """By node, as are the next two."""
    value: Array
    """A split's threshold, or a leaf's value."""
    first_child: Array
    """The second, for a feature above the threshold, follows it."""
    roots: Array
    starts: Array
    """Of each output's trees among `roots`."""

    @classmethod
    def of_booster(cls, text: str) -> "Forest":
        """From LightGBM's `model_to_string`, for numerical features without missing values."""
        trees = cls.joined([_tree(fields) for fields in _trees_in(text)])
        return cls(trees.feature, trees.value, trees.first_child, trees.roots, starts=np.zeros(1, np.int32))

    @classmethod
    def joined(cls, parts: Sequence["Forest"]) -> "Forest":
        nodes_before = np.cumsum([0, *(len(part.value) for part in parts[:-1])])
        trees_before = np.cumsum([0, *(len(part.roots) for part in parts[:-1])])

        def shifted(name: str, offsets: Array) -> Array:
            columns = [getattr(part, name) + offset for part, offset in zip(parts, offsets, strict=True)]
            return np.concatenate(columns).astype(np.int32)

        return cls(
            feature=np.concatenate([part.feature for part in parts]),
            value=np.concatenate([part.value for part in parts]),
            first_child=shifted("first_child", nodes_before),
            roots=shifted("roots", nodes_before),
            starts=shifted("starts", trees_before),
        )

    @cached_property
    def _roots_by_output(self) -> list[Array]:
        return np.split(self.roots, self.starts[1:])

    def predict(self, features: Sequence[float], outputs: Sequence[int] | None = None) -> Array:
        """All outputs, or those that are listed."""
        nodes, starts = self.roots, self.starts
        if outputs is not None:
            roots = [self._roots_by_output[output] for output in outputs]
            nodes = np.concatenate(roots)
            starts = np.cumsum([0, *map(len, roots[:-1])])
        values = np.array([*features, -np.inf], np.float32)
        for _ in range(MAX_DEPTH):
            nodes = nodes.astype(np.intp)  # once, and not within each `take`
            is_above = values.take(self.feature.take(nodes)) > self.value.take(nodes)
            nodes = self.first_child.take(nodes) + is_above
        return np.add.reduceat(self.value.take(nodes), starts, dtype=np.float64)


def _trees_in(text: str) -> Iterator[dict[str, str]]:
    for block in text.partition("end of trees")[0].split("\nTree=")[1:]:
        yield dict(line.split("=", 1) for line in block.splitlines() if "=" in line)


def _tree(fields: dict[str, str]) -> Forest:
    """LightGBM numbers splits from 0 and leaves from -1 down. Here, split i's children are nodes 2i + 1 and 2i + 2."""

    def numbers(name: str, dtype: type) -> Array:
        return np.array(fields.get(name, "").split(), dtype=dtype)

    leaves = numbers("leaf_value", float)
    children = np.column_stack([numbers("left_child", int), numbers("right_child", int)]).ravel()
    numbered = np.concatenate([[0 if len(children) else -1], children])
    is_split = numbered >= 0
    return Forest(
        feature=np.append(numbers("split_feature", int), [_LEAF] * len(leaves))[numbered].astype(np.int16),
        value=np.append(numbers("threshold", float), leaves[::-1])[numbered].astype(np.float32),
        first_child=np.where(is_split, 2 * numbered + 1, np.arange(len(numbered))),
        roots=np.zeros(1, np.int32),
        starts=np.zeros(1, np.int32),
    )

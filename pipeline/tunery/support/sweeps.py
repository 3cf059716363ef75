"""Lists and ranges of sizes, such as `1+8+32` or `512..2048/64`."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Integral
from typing import Any

from tunery.errors import InputError
from tunery.support.value_types import NamedValues

# Of one input. A model is gone through once for each.
MAX_POINTS = 4096

Sizes = Mapping[str, str | int | Sequence[int]]
"""By the name of a dimension."""

_RANGE = re.compile(r"(?P<first>\d{1,10})(?:\.\.(?P<last>\d{1,10})(?:/(?P<step>\d{1,10}))?)?", re.ASCII)


def too_many_points(count: int) -> InputError:
    return InputError(f"the sweep has {count:,} points, and the limit is {MAX_POINTS:,}")


def _range(text: str) -> range:
    parts = _RANGE.fullmatch(text.replace(" ", ""))
    if parts is None:
        raise InputError(f"expected sizes such as 8, 1+8+32 or 512..2048/64, got {text[:60]!r}")
    first = int(parts["first"])
    last = int(parts["last"] or first)
    step = int(parts["step"] or 1)
    if first < 1 or step < 1:
        raise InputError(f"a size or a step must be 1 or more, got {text}")
    if last < first:
        raise InputError(f"the range {text} ends before it begins")
    return range(first, last + 1, step)


def parse_sizes(text: str) -> list[int]:
    """Each size once, in the order given. Raises InputError."""
    ranges = [_range(part) for part in text.split("+")]
    count = sum(map(len, ranges))
    if count > MAX_POINTS:
        raise too_many_points(count)
    return list(dict.fromkeys(chain(*ranges)))


class Dimensions(NamedValues):
    """Sizes by the name of a dimension. In Python they may also be a number, or a list or a range of numbers."""

    placeholder = "NAME=VALUES"

    def checked(self, value: Any) -> dict[str, str]:
        if isinstance(value, Mapping):
            value = {name: _as_text(sizes) for name, sizes in value.items()}
        texts = super().checked(value)
        for name, text in texts.items():
            try:
                parse_sizes(text)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        return texts


def _as_text(sizes: object) -> object:
    if isinstance(sizes, range) and len(sizes) > 1 and sizes.step > 0:
        return f"{sizes[0]}..{sizes[-1]}/{sizes.step}"
    if isinstance(sizes, range | list | tuple) and all(isinstance(size, Integral) for size in sizes[:MAX_POINTS]):
        return "+".join(map(str, sizes[: MAX_POINTS + 1]))
    return sizes


DIMENSIONS = Dimensions()

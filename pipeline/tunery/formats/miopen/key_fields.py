"""What find keys and perf keys have in common: how they spell directions, data types, layouts and sizes."""

import re
from collections.abc import Sequence
from functools import lru_cache

from tunery.errors import InputError
from tunery.problems.conv import DGRAD, FPROP, WGRAD
from tunery.problems.graph import LAYOUTS, Dims

LETTERS = {FPROP: "F", DGRAD: "B", WGRAD: "W"}
OPS_BY_LETTER = {letter: op for op, letter in LETTERS.items()}

# Only MIOpen 2 has INT8x4, which must be tried before INT8. A few builds say BFP8 for BF8.
_SPELLINGS = ("FP32", "FP16", "BF16", "INT8x4", "INT8", "INT32", "FP64", "FP8", "BF8", "BFP8", "INT64")
# How keys spell each of our data types.
TYPE_SPELLINGS = {spelling.lower(): spelling for spelling in _SPELLINGS}

TYPE_PATTERN = "|".join(_SPELLINGS)
NUMBER_PATTERN = r"[0-9]{1,10}"

# A database has hundreds of thousands of keys, but few distinct fields. So their conversions are cached.
CACHED_FIELDS = 1 << 14


class UnknownKey(InputError):
    """A key that is well formed, but has a type, layout or field that Tunery does not know."""


@lru_cache(maxsize=CACHED_FIELDS)
def sizes_field(sizes: Dims, separator: str) -> str:
    return separator.join(map(str, sizes))


@lru_cache(maxsize=CACHED_FIELDS)
def parse_sizes(field: str) -> Dims:
    """The numbers of a field such as `3x3` or `56-56-`."""
    return tuple(map(int, re.findall(NUMBER_PATTERN, field)))


@lru_cache(maxsize=1024)
def types_field(dtypes: tuple[str, ...]) -> str:
    """One name if the three tensors have the same type, and else all three, as in `INT8INT8INT32`."""
    names = [TYPE_SPELLINGS[dtype] for dtype in dtypes]
    return names[0] if len(set(names)) == 1 else "".join(names)


def parse_types(field: str) -> tuple[str, ...]:
    """The types of the three tensors, in the key's order."""
    names = re.findall(TYPE_PATTERN, field)
    if "".join(names) != field or len(names) not in (1, 3):
        raise UnknownKey(f"the key has the unknown data type {field!r}")
    return _for_three_tensors([name.lower() for name in names])


def parse_layouts(names: Sequence[str]) -> tuple[str, ...]:
    """The layouts of the three tensors in the key's order, from one name or three."""
    return _for_three_tensors([checked_layout(name) for name in names])


def checked_layout(name: str) -> str:
    if name not in LAYOUTS:
        raise UnknownKey(f"the key has the unknown layout {name!r}")
    return name


def _for_three_tensors(values: list[str]) -> tuple[str, ...]:
    if len(values) == 1:
        return (values[0], values[0], values[0])
    return tuple(values)

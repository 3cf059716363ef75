"""The keys that MIOpen says it looked up, at log level 6. They are the truth where its logged commands are not.

A logged command lacks a transposed convolution's output padding, the result's type, casts and strides, and in older
versions TF32.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tunery.formats.miopen.driver import Pass
from tunery.formats.miopen.keys import conv_find_key
from tunery.problems.conv import Conv

# A fusion is filed under its convolution's key, in a database of its own.
LOOKUP = re.compile(r"Looking for key ([0-9]+-[\w-]+)(?!\S)(?!(?:(?!MIOpen\(|Looking for).)*\.fusion\.)")
# The types that a logged subcommand can name. All others are logged as plain `conv`.
_LOGGED_TYPES = {"fp16": "fp16", "bf16": "bf16", "int8": "int8", "int8x4": "int8"}


def _logged_part(conv: Conv) -> tuple[object, ...]:
    """What every logged command gets right."""
    dtype = _LOGGED_TYPES.get(conv.dtypes[1], "fp32")
    return conv.op, conv.n, conv.c, conv.k, conv.groups, conv.filter, conv.pad, conv.stride, conv.dilation, dtype


class LookedUp:
    """Matches the passes of one log with the convolutions that it names by their keys."""

    def __init__(self, looked_up: Iterable[Conv], passes: Iterable[Pass]) -> None:
        self._by_logged_part: dict[tuple[object, ...], list[Conv]] = defaultdict(list)
        for conv in dict.fromkeys(looked_up):
            self._by_logged_part[_logged_part(conv)].append(conv)
        self._stated = {conv_find_key(one.conv) for one in passes if one.conv}

    def meant_by(self, one: Pass) -> list[Conv]:
        """The convolutions for which MIOpen would log this command. Empty if the log names none."""
        if not (stated := one.conv):
            return []
        alike = self._by_logged_part.get(_logged_part(stated), [])
        # The command has the size of the input, which for a transposed convolution is our `out`.
        alike = [conv for conv in alike if (conv.out == stated.out if one.transposed else conv.image == stated.image)]
        own_key = conv_find_key(stated)
        unclaimed = [
            conv for conv in alike if conv_find_key(conv) == own_key or conv_find_key(conv) not in self._stated
        ]
        same_layouts = [conv for conv in unclaimed if conv.layouts == stated.layouts]
        if same_layouts:
            return same_layouts
        if unclaimed and (one.logged or one.doubt):  # a typed command's layouts are what it says
            return unclaimed
        return [conv for conv in alike if conv.layouts == stated.layouts] if one.doubt else []


def shares(calls: int, convs: list[Conv]) -> Iterator[tuple[Conv, int]]:
    """One command may stand for several keys, and the log does not say how often for which."""
    each, left = divmod(calls, len(convs))
    for index, conv in enumerate(convs):
        yield conv, each + 1 if index < left else each

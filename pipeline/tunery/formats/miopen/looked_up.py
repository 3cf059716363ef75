"""The keys that MIOpen says it looked up, at log level 6. They are exact, and its logged commands are not.

A logged command lacks a transposed convolution's output padding, the result's type, casts and strides, and in older
versions TF32. So where a log has the key that belongs to a command, the key takes the command's place.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tunery.formats.miopen.driver import Pass
from tunery.formats.miopen.keys import conv_find_key
from tunery.problems.conv import Conv

# A find key in a line such as `Looking for key 4-8-8-3x3-4-8-8-2-1x1-1x1-1x1-0-NCHW-FP32-F in file "a.ufdb.txt"`.
LOOKUP = re.compile(
    r"""
    Looking[ ]for[ ]key[ ]
    (?P<key>[0-9]+-[\w-]+) (?!\S)
    # A fusion is filed under its convolution's key, in a separate database. So the key does not count
    # if that database is named before the next message begins.
    (?! (?:(?!MIOpen\(|Looking[ ]for).)* \.fusion\. )
    """,
    re.VERBOSE,
)
# The types that a logged subcommand can name. All others are logged as plain `conv`, which stands for FP32.
_LOGGED_TYPES = {"fp16": "fp16", "bf16": "bf16", "int8": "int8", "int8x4": "int8"}


def _logged_part(conv: Conv) -> tuple[object, ...]:
    """The part of a convolution that every logged command gets right."""
    filter_dtype = conv.dtypes[1]
    dtype = _LOGGED_TYPES.get(filter_dtype, "fp32")
    return conv.op, conv.n, conv.c, conv.k, conv.groups, conv.filter, conv.pad, conv.stride, conv.dilation, dtype


class LookedUp:
    """Matches the passes of one log with the convolutions that it names by their keys."""

    def __init__(self, looked_up: Iterable[Conv], passes: Iterable[Pass]) -> None:
        self._by_logged_part: dict[tuple[object, ...], list[Conv]] = defaultdict(list)
        for conv in dict.fromkeys(looked_up):
            self._by_logged_part[_logged_part(conv)].append(conv)
        self._keys_of_commands = {conv_find_key(one_pass.conv) for one_pass in passes if one_pass.conv}

    def meant_by(self, one_pass: Pass) -> list[Conv]:
        """The convolutions for which MIOpen would log this command. Empty if the log names none."""
        stated = one_pass.conv
        if stated is None:
            return []
        alike = self._alike(stated, transposed=one_pass.transposed)
        unclaimed = [conv for conv in alike if not self._belongs_to_another_command(conv, stated)]
        same_layouts = [conv for conv in unclaimed if conv.layouts == stated.layouts]
        if same_layouts:
            return same_layouts
        # A typed command's layouts are what it says, but a logged one's may be wrong.
        if unclaimed and (one_pass.logged or one_pass.doubt):
            return unclaimed
        # A command that leaves its key open may share the key of another command.
        if one_pass.doubt:
            return [conv for conv in alike if conv.layouts == stated.layouts]
        return []

    def _alike(self, stated: Conv, *, transposed: bool) -> list[Conv]:
        """The looked-up convolutions that agree with all that a command states reliably."""
        candidates = self._by_logged_part.get(_logged_part(stated), [])
        # A command has the size of the input, which for a transposed convolution is our `out`.
        if transposed:
            return [conv for conv in candidates if conv.out == stated.out]
        return [conv for conv in candidates if conv.image == stated.image]

    def _belongs_to_another_command(self, conv: Conv, stated: Conv) -> bool:
        key = conv_find_key(conv)
        return key in self._keys_of_commands and key != conv_find_key(stated)


def shares(calls: int, convs: list[Conv]) -> Iterator[tuple[Conv, int]]:
    """A command's calls, divided evenly among the keys that it stands for. The log does not say how often for which."""
    share, remainder = divmod(calls, len(convs))
    for index, conv in enumerate(convs):
        if index < remainder:
            yield conv, share + 1
        else:
            yield conv, share

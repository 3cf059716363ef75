"""The keys of MIOpen's find-db, such as `64-56-56-3x3-128-28-28-8-1x1-2x2-1x1-0-NCHW-FP16-F`.

A key begins with the tensor that its pass reads, here called the first. That is the image for a forward pass, and
the gradient of the result for both backward passes. Its layouts and types are in that order too.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from tunery.errors import InputError
from tunery.formats.miopen.key_fields import (
    CACHED_FIELDS,
    LETTERS,
    NUMBER_PATTERN,
    OPS_BY_LETTER,
    UnknownKey,
    parse_layouts,
    parse_sizes,
    parse_types,
    sizes_field,
    types_field,
)
from tunery.problems.conv import FPROP, Conv
from tunery.problems.graph import Dims
from tunery.problems.layouts import default_layout

_FIND_KEY = re.compile(
    rf"""
    (?P<first_channels>{NUMBER_PATTERN})-                       # 64-
    (?P<first_size>(?:{NUMBER_PATTERN}-){{2,3}})                # 56-56-
    (?P<filter>{NUMBER_PATTERN}(?:x{NUMBER_PATTERN})+)-         # 3x3-
    (?P<second_channels>{NUMBER_PATTERN})-                      # 128-
    (?P<second_size>(?:{NUMBER_PATTERN}-){{2,3}})               # 28-28-
    (?P<batch_size>{NUMBER_PATTERN})-                           # 8-
    (?P<settings>
        (?:[0-9x]+-){{3}}                                       # padding, stride and dilation: 1x1-2x2-1x1-
        0-                                                      # no bias
        (?:[A-Z]+-|(?:[A-Z]+-){{3}})                            # one layout or three: NCHW-
        [A-Z0-9x]+-                                             # one type or three: FP16-
        [FBW]                                                   # the direction
    )
    (?:_g(?P<groups>{NUMBER_PATTERN}))?                         # _g32
    (?P<variant>_[\w-]+)?                                       # _cxTF32
    """,
    re.VERBOSE | re.ASCII,
)
# What the keys of every version of MIOpen have in common.
_ANY_FIND_KEY = re.compile(
    r"""
    [0-9]+ (?:-[0-9x]+){9,}     # sizes
    (?:-\w+)+?                  # words, such as layouts and types
    -(?P<direction>[FBW])
    (?:_[\w-]+)?                # suffixes
    """,
    re.VERBOSE | re.ASCII,
)


def conv_find_key(conv: Conv) -> str:
    image = f"{conv.c}-{sizes_field(conv.image, '-')}"
    result = f"{conv.k}-{sizes_field(conv.out, '-')}"
    layouts = conv.layouts
    dtypes = conv.dtypes
    if conv.op == FPROP:
        first, second = image, result
    else:
        first, second = result, image
        layouts = tuple(reversed(layouts))
        dtypes = tuple(reversed(dtypes))
    all_default = set(layouts) == {default_layout(len(conv.image))}
    fields = (
        first,
        sizes_field(conv.filter, "x"),
        second,
        str(conv.n),
        sizes_field(conv.pad, "x"),
        sizes_field(conv.stride, "x"),
        sizes_field(conv.dilation, "x"),
        "0",  # no bias
        layouts[0] if all_default else "-".join(layouts),
        types_field(dtypes),
        LETTERS[conv.op],
    )
    groups = f"_g{conv.groups}" if conv.groups > 1 else ""
    return "-".join(fields) + groups + conv.variant


def find_key_op(key: str) -> str:
    """The pass that a find key is for, also if the rest of it is not understood."""
    match = _ANY_FIND_KEY.fullmatch(key)
    if not match:
        raise InputError(f"{key[:80]!r} is not a find-db key")
    return OPS_BY_LETTER[match["direction"]]


def parse_find_key(key: str) -> Conv:
    """Raises UnknownKey for a key of a MIOpen that Tunery does not know, and InputError for a damaged one."""
    match = _FIND_KEY.fullmatch(key)
    if not match:
        if _ANY_FIND_KEY.fullmatch(key):
            raise UnknownKey(f"the key {key[:80]!r} is of a form that Tunery does not know")
        raise InputError(f"{key[:80]!r} is not a find-db key")
    # This runs for every record of a database, and going by position is quicker than going by name.
    (
        in_channels,
        image_field,
        filter_field,
        out_channels,
        out_field,
        batch_size,
        settings,
        groups,
        variant,
    ) = match.groups("")
    filter_size = parse_sizes(filter_field)
    op, pad, stride, dilation, dtypes, layouts = _parse_settings(settings, len(filter_size))
    image = parse_sizes(image_field)
    out = parse_sizes(out_field)
    if not len(image) == len(out) == len(filter_size):
        raise InputError("the key's sizes and its filter differ in rank")
    if op != FPROP:  # the key begins with the result
        in_channels, out_channels = out_channels, in_channels
        image, out = out, image
    return Conv(
        op,
        int(batch_size),
        int(in_channels),
        int(out_channels),
        int(groups) if groups else 1,
        image,
        filter_size,
        out,
        pad,
        stride,
        dilation,
        dtypes,
        layouts,
        variant,
    ).checked()


class _Settings(NamedTuple):
    """The part of a key from the padding to the direction, which many keys share. Its fields are those of `Conv`."""

    op: str
    pad: Dims
    stride: Dims
    dilation: Dims
    dtypes: tuple[str, ...]
    layouts: tuple[str, ...]


@lru_cache(maxsize=CACHED_FIELDS)
def _parse_settings(text: str, rank: int) -> _Settings:
    pad_field, stride_field, dilation_field, _bias, *layout_names, type_names, letter = text.split("-")
    pad = parse_sizes(pad_field)
    stride = parse_sizes(stride_field)
    dilation = parse_sizes(dilation_field)
    if not len(pad) == len(stride) == len(dilation) == rank:
        raise InputError(f"a {rank}D key needs {rank} values each for padding, stride and dilation")
    op = OPS_BY_LETTER[letter]
    dtypes = parse_types(type_names)
    layouts = parse_layouts(layout_names)
    if op != FPROP:
        dtypes = tuple(reversed(dtypes))
        layouts = tuple(reversed(layouts))
    return _Settings(op, pad, stride, dilation, dtypes, layouts)

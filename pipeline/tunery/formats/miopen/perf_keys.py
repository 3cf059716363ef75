"""The keys of MIOpen's perf-dbs: that of convolutions, and that of batch norm.

Each size has three numbers, in the order height, width, depth, and a 2D problem has a filler for its depth. Like a
find key, a convolution's key begins with the tensor that its pass reads. It lacks the size of the other tensor.
"""

import re
from functools import lru_cache

from tunery.errors import InputError
from tunery.formats.miopen.key_fields import (
    CACHED_FIELDS,
    LETTERS,
    NUMBER_PATTERN,
    OPS_BY_LETTER,
    TYPE_PATTERN,
    UnknownKey,
    checked_layout,
    parse_layouts,
    parse_sizes,
    parse_types,
    sizes_field,
    types_field,
)
from tunery.problems import batchnorm
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.conv import FPROP, TF32, Conv, output_size, smallest_image
from tunery.problems.graph import Dims

_BATCHNORM_PASS_NAMES = {
    batchnorm.TRAINING: "Trn",
    batchnorm.INFERENCE: "Inf",
    batchnorm.INFERENCE_INVERSE: "Inf",
    batchnorm.BACKWARD: "Bwd",
}
_BATCHNORM_OPS = {"Trn": batchnorm.TRAINING, "Inf": batchnorm.INFERENCE, "Bwd": batchnorm.BACKWARD}

_THREE_NUMBERS = f"{NUMBER_PATTERN}x{NUMBER_PATTERN}x{NUMBER_PATTERN}"
# Such as `2x64x56x56x1x3x3x1x128x8x1x1x0x2x2x0x1x1x0x0x1xNCHWxFP16xF`.
_CONV_KEY = re.compile(
    rf"""
    (?P<rank>[23]) x
    (?P<first_channels>{NUMBER_PATTERN}) x
    (?P<first_size>{_THREE_NUMBERS}) x
    (?P<filter>{_THREE_NUMBERS}) x
    (?P<second_channels>{NUMBER_PATTERN}) x
    (?P<batch_size>{NUMBER_PATTERN}) x
    (?P<pad>{_THREE_NUMBERS}) x
    (?P<stride>{_THREE_NUMBERS}) x
    (?P<dilation>{_THREE_NUMBERS}) x
    (?P<bias>{NUMBER_PATTERN}) x
    (?P<groups>{NUMBER_PATTERN}) x
    (?P<layout>[A-Z]+) x
    (?P<types>(?:{TYPE_PATTERN})+) x
    (?P<direction>[FBW])
    (?P<tf32>xTF32)?
    """,
    re.VERBOSE,
)
# Such as `2x256x1024x14x14x1x1x1x0xNCHWxTrnxFP16x1`.
_BATCHNORM_KEY = re.compile(
    rf"""
    (?P<rank>{NUMBER_PATTERN}) x
    (?P<batch_size>{NUMBER_PATTERN}) x
    (?P<channels>{NUMBER_PATTERN}) x
    (?P<size>{_THREE_NUMBERS}) x
    (?P<statistics>{_THREE_NUMBERS}) x  # whether it saves them, updates the running ones, and uses saved ones
    (?P<layout>[A-Z]+) x
    (?P<pass_name>Trn|Inf|Bwd) x
    (?P<type>{TYPE_PATTERN}) x
    (?P<spatial>[01])
    """,
    re.VERBOSE,
)
# What the keys of every version of MIOpen have in common.
_ANY_PERF_KEY = re.compile(
    r"""
    (?:[0-9]+x){9,}                     # sizes
    [A-Z]\w* x                          # words, such as layouts and types
    (?: [FBW] | (?P<batchnorm_pass>Trn|Inf|Bwd) )
    (?:x[\w.+-]+)?                      # suffixes
    """,
    re.VERBOSE | re.ASCII,
)


def conv_perf_key(conv: Conv) -> str:
    if conv.op == FPROP:
        first_channels, second_channels = conv.c, conv.k
        first_size = conv.image
        layout = conv.layouts[0]
        dtypes = conv.dtypes
    else:
        first_channels, second_channels = conv.k, conv.c
        first_size = conv.out
        layout = conv.layouts[2]
        dtypes = tuple(reversed(conv.dtypes))
    tf32 = "xTF32" if TF32 in conv.variant else ""
    return (
        f"{len(first_size)}x{first_channels}x{_depth_last(first_size, 1)}x"
        f"{_depth_last(conv.filter, 1)}x{second_channels}x{conv.n}x"
        f"{_depth_last(conv.pad, 0)}x{_depth_last(conv.stride, 0)}x{_depth_last(conv.dilation, 0)}x"
        "0x"  # no bias
        f"{conv.groups}x{layout}x{types_field(dtypes)}x{LETTERS[conv.op]}{tf32}"
    )


def batchnorm_key(norm: BatchNorm) -> str:
    batch_size, channels, *image = norm.dims
    saves_statistics = norm.saved and norm.op == batchnorm.TRAINING
    uses_saved_statistics = norm.saved and norm.op == batchnorm.BACKWARD
    fields = (
        len(image),
        batch_size,
        channels,
        _depth_last(tuple(image), 1),
        int(saves_statistics),
        int(norm.running),
        int(uses_saved_statistics),
        norm.layout,
        _BATCHNORM_PASS_NAMES[norm.op],
        norm.dtype.upper(),
        int(norm.spatial),
    )
    return "x".join(map(str, fields))


def is_batchnorm_key(key: str) -> bool:
    """Whether a perf key is a batch norm's, also if the rest of it is not understood."""
    match = _ANY_PERF_KEY.fullmatch(key)
    return match is not None and match["batchnorm_pass"] is not None


def parse_perf_key(key: str) -> Conv | BatchNorm:
    """A problem with this key. A strided backward key fits several images, and gives the smallest.

    Raises UnknownKey for a key of a MIOpen that Tunery does not know, and InputError for a damaged one.
    """
    if match := _CONV_KEY.fullmatch(key):
        return _conv_of(match)
    if match := _BATCHNORM_KEY.fullmatch(key):
        return _batchnorm_of(match)
    if _ANY_PERF_KEY.fullmatch(key):
        raise UnknownKey(f"the key {key[:80]!r} is of a form that Tunery does not know")
    raise InputError(f"{key[:80]!r} is not a perf-db key")


def _conv_of(key: re.Match[str]) -> Conv:
    rank = int(key["rank"])
    first_size = _depth_first(key["first_size"], rank)
    # It is read as a forward pass with the first tensor as its image, and then put right.
    conv = Conv(
        op=OPS_BY_LETTER[key["direction"]],
        n=int(key["batch_size"]),
        c=int(key["first_channels"]),
        k=int(key["second_channels"]),
        groups=int(key["groups"]),
        image=first_size,
        filter=_depth_first(key["filter"], rank),
        out=first_size,
        pad=_depth_first(key["pad"], rank),
        stride=_depth_first(key["stride"], rank),
        dilation=_depth_first(key["dilation"], rank),
        dtypes=parse_types(key["types"]),
        layouts=parse_layouts([key["layout"]]),
        variant=TF32 if key["tf32"] else "",
    ).checked()
    if conv.op == FPROP:
        return conv._replace(out=output_size(first_size, conv.filter, conv.pad, conv.stride, conv.dilation))
    image = smallest_image(first_size, conv.filter, conv.pad, conv.stride, conv.dilation)
    return conv._replace(c=conv.k, k=conv.c, image=image, dtypes=tuple(reversed(conv.dtypes)))


def _batchnorm_of(key: re.Match[str]) -> BatchNorm:
    image = _depth_first(key["size"], int(key["rank"]))
    saves_statistics, updates_running, uses_saved_statistics = parse_sizes(key["statistics"])
    return BatchNorm(
        op=_BATCHNORM_OPS[key["pass_name"]],
        dims=(int(key["batch_size"]), int(key["channels"]), *image),
        spatial=key["spatial"] == "1",
        dtype=key["type"].lower(),
        layout=checked_layout(key["layout"]),
        saved=bool(saves_statistics or uses_saved_statistics),
        running=bool(updates_running),
    )


@lru_cache(maxsize=CACHED_FIELDS)
def _depth_last(sizes: Dims, filler: int) -> str:
    """Sizes as a key has them. `filler` stands for the depth of a 2D problem."""
    depth = sizes[0] if len(sizes) == 3 else filler
    return sizes_field((*sizes[-2:], depth), "x")


@lru_cache(maxsize=CACHED_FIELDS)
def _depth_first(field: str, rank: int) -> Dims:
    """A key's sizes as a problem has them."""
    height, width, depth = parse_sizes(field)
    return (depth, height, width)[-rank:]

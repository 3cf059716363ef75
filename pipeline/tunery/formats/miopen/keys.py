"""The keys under which MIOpen files a problem in its find-db and its perf-db.

`find_keys` and `perf_keys` spell and parse the two kinds. Code outside this package takes their functions from here.
"""

from tunery.formats.miopen.find_keys import conv_find_key, find_key_op, parse_find_key
from tunery.formats.miopen.key_fields import LETTERS, TYPE_SPELLINGS, UnknownKey
from tunery.formats.miopen.perf_keys import batchnorm_key, conv_perf_key, is_batchnorm_key, parse_perf_key
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.conv import Conv
from tunery.problems.problem import Problem

__all__ = [
    "LETTERS",
    "UnknownKey",
    "batchnorm_key",
    "conv_find_key",
    "conv_perf_key",
    "find_key",
    "find_key_op",
    "is_batchnorm_key",
    "keyed_conv",
    "parse_find_key",
    "parse_perf_key",
    "perf_key",
]


def keyed_conv(problem: Problem) -> Conv | None:
    """The problem as a convolution, if MIOpen has keys for it."""
    conv = Conv.of(problem)
    if conv is None or not conv.layouts:
        return None
    if problem.nodes[0].attributes["post_padding"] != conv.pad:  # a key has one padding for both ends of an axis
        return None
    if conv.variant and not conv.variant.startswith("_"):  # a remark, and not a key's suffix
        return None
    if not all(dtype in TYPE_SPELLINGS for dtype in conv.dtypes):
        return None
    return conv


def find_key(problem: Problem) -> str | None:
    """The key in the find-db, which holds only convolutions. None if the problem has no key."""
    conv = keyed_conv(problem)
    if conv is None:
        return None
    return conv_find_key(conv)


def perf_key(problem: Problem) -> str | None:
    """The key in the perf-db of convolutions or in that of batch norm. None if the problem has no key."""
    if conv := keyed_conv(problem):
        return conv_perf_key(conv)
    norm = BatchNorm.of(problem)
    if norm is None or norm.dtype not in TYPE_SPELLINGS:
        return None
    return batchnorm_key(norm)

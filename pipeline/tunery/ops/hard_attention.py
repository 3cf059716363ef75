"""Hard inputs for attention: huge scores, by which each query picks out a few keys and ignores all others.

A softmax that does not subtract the maximum overflows on them. And each picked key is a large part of some output
element, so one that is left out shows, however many keys there are.
"""

import math

import numpy as np
from numpy.random import Generator

from tunery.ops.base import Array, HardInputs, Operands

# The exponential of this overflows even in double precision.
_PEAK_SCORE = 1024.0
# Before it is scaled, a dot product must fit into FP16.
_MAX_DOT_PRODUCT = 2.0**15
# With no more picked keys than this behind one feature of the output, leaving one out changes that by several percent.
_KEYS_PER_FEATURE = 12
# A key's small values together are this share of its large one.
_SMALL_SHARE = 1 / 8


def _class_count(operands: Operands) -> int:
    """Keys of one class are equal, so a query picks them all. Where queries are few, classes are large."""
    _, heads, queries, _ = operands["q"].dims
    _, key_heads, keys, _ = operands["k"].dims
    queries_per_head = queries * heads // key_heads
    class_size = min(math.ceil(keys / queries_per_head), _KEYS_PER_FEATURE * operands["v"].dims[3])
    return math.ceil(keys / class_size)


def _picked_keys(operands: Operands, causal_offset: int | None) -> Array:
    """One for each query. They count down from the last key, and go on from head to head."""
    batch, heads, queries, _ = operands["q"].dims
    keys = operands["k"].dims[2]
    steps = np.arange(batch * heads * queries).reshape(batch, heads, queries)[..., ::-1]
    picked = (keys - 1 - steps) % keys
    if causal_offset is None:
        return picked
    keys_seen = np.arange(queries) + min(causal_offset, keys) + 1
    return np.asarray(picked % keys_seen)


def _values(operands: Operands, class_count: int, random: Generator) -> Array:
    """All are positive, and each key of a class has its large one at another feature."""
    _, _, keys, features = operands["v"].dims
    positions = np.arange(keys)
    large_feature = (positions // class_count + positions % class_count) % features
    pattern = np.full((keys, features), _SMALL_SHARE / features, dtype=np.float32)
    pattern[positions, large_feature] = 1
    return np.asarray(pattern * (1 + random.random(operands["v"].dims, dtype=np.float32)) / 2)


def peaked_inputs(operands: Operands, scale: float, causal_offset: int | None, random: Generator) -> HardInputs:
    """`scale` is that of the scores, and is not zero."""
    batch, heads, _, features = operands["q"].dims
    _, key_heads, keys, _ = operands["k"].dims
    dot_product = min(_PEAK_SCORE / abs(scale), _MAX_DOT_PRODUCT / 4)
    # A power of two, which every type holds exactly.
    magnitude = 2.0 ** math.ceil(math.log2(dot_product / features) / 2)

    class_count = _class_count(operands)
    signs = random.choice(np.array([-1, 1], dtype=np.float32), (batch, key_heads, class_count, features))
    classes = magnitude * signs
    k = classes[:, :, np.arange(keys) % class_count]

    picked_classes = _picked_keys(operands, causal_offset) % class_count
    batch_indices = np.arange(batch)[:, None, None]
    serving_heads = np.arange(heads)[:, None] // (heads // key_heads)
    q = math.copysign(1, scale) * classes[batch_indices, serving_heads, picked_classes]
    values = {"q": q, "k": k, "v": _values(operands, class_count, random)}
    return HardInputs("peaks", values | {"attn_mask": 0.0}, uncancelled=["o"])

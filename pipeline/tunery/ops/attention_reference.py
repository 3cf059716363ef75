"""The reference for attention, in double precision.

A head has a score for each query and key, which is far more than its tensors hold. Each query's softmax stands alone,
so the scores are computed for one block of queries at a time.
"""

from collections.abc import Iterator

import numpy as np

from tunery.ops.base import Array, Arrays

# A block has about this many scores, which is few enough to stay in the processor's cache.
_BLOCK_ELEMENTS = 1 << 17
# A key this far below the peak has no weight. Lower scores would give subnormal numbers, which are slow.
_NEGLIGIBLE_SCORE = -200.0


def _one_head(array: Array, batch_index: int, head: int, heads: int) -> Array:
    """The part of q, k or v that serves one of the `heads` query heads."""
    serving_head = head * array.shape[1] // heads
    return np.asarray(array[batch_index, serving_head], dtype=np.float64)


def _blocks(queries: int, keys: int, features: int) -> Iterator[slice]:
    """Runs of queries. Their scores may be as large as a head of k, since every block has to read the whole of that."""
    step = max(_BLOCK_ELEMENTS // keys, features)
    for start in range(0, queries, step):
        yield slice(start, min(start + step, queries))


def _hide_later_keys(scores: Array, first_hidden: int) -> None:
    """The first query does not see the keys from `first_hidden` on. Each further query sees one more."""
    edge = scores[:, first_hidden:]
    is_hidden = np.triu(np.ones(edge.shape, dtype=bool))
    np.copyto(edge, -np.inf, where=is_hidden)


def _weighted_values(scores: Array, v: Array) -> tuple[Array, Array]:
    """softmax(scores) @ v, and the logarithm of each softmax's denominator. The scores are overwritten."""
    peak = scores.max(axis=1, keepdims=True)
    scores -= peak
    np.maximum(scores, _NEGLIGIBLE_SCORE, out=scores)
    weights = np.exp(scores, out=scores)
    total = weights.sum(axis=1, keepdims=True)
    return weights @ v / total, peak + np.log(total)


def exact_attention(inputs: Arrays, scale: float, causal_offset: int | None) -> Arrays:
    """o and stats. Query i sees the keys up to i plus `causal_offset`, or all if that is None."""
    batch, heads, queries, features = inputs["q"].shape
    _, _, keys, value_features = inputs["v"].shape
    mask = None
    if "attn_mask" in inputs:
        mask = np.broadcast_to(inputs["attn_mask"], (batch, heads, queries, keys))

    o = np.empty((batch, heads, queries, value_features))
    stats = np.empty((batch, heads, queries, 1))
    for batch_index, head in np.ndindex(batch, heads):
        q, k, v = (_one_head(inputs[role], batch_index, head, heads) for role in ("q", "k", "v"))
        for block in _blocks(queries, keys, features):
            # Keys that no query of the block sees are left out, which halves the work of causal attention.
            seen = slice(keys if causal_offset is None else block.stop + causal_offset)
            scores = (scale * q[block]) @ k[seen].T
            if mask is not None:
                scores += mask[batch_index, head, block, seen]
            if causal_offset is not None:
                _hide_later_keys(scores, first_hidden=block.start + causal_offset + 1)
            o[batch_index, head, block], stats[batch_index, head, block] = _weighted_values(scores, v[seen])
    return {"o": o, "stats": stats}

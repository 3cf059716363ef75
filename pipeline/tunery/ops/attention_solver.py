"""Attention as the `cpu` provider computes it, in single precision and apart from the reference.

As a GPU would, it takes a tile of queries and keys at a time and keeps a running maximum, so that the scores are never
held whole.
"""

import numpy as np

from tunery.ops.base import Array, Arrays

_TILE_KEYS = 256
# A tile has about this many scores, over the whole batch. That bounds its memory.
_TILE_ELEMENTS = 1 << 18


def _attend(q: Array, k: Array, v: Array, mask: Array | None, last_keys: Array | None) -> tuple[Array, Array]:
    """o and stats for some scaled queries of one head. `last_keys` has the last key that each of them sees."""
    keys = k.shape[1]
    peak = np.full((*q.shape[:2], 1), -np.inf, dtype=np.float32)
    total = np.zeros_like(peak)
    o = np.zeros((*q.shape[:2], v.shape[2]), dtype=np.float32)
    for start in range(0, keys, _TILE_KEYS):
        stop = min(start + _TILE_KEYS, keys)
        scores = q @ k[:, start:stop].swapaxes(1, 2)
        if mask is not None:
            scores += mask[..., start:stop]
        if last_keys is not None:
            np.copyto(scores, -np.inf, where=np.arange(start, stop) > last_keys[:, None])
        new_peak = np.maximum(peak, scores.max(axis=2, keepdims=True))
        weights = np.exp(scores - new_peak)
        rescale = np.exp(peak - new_peak)  # what was summed so far is relative to the old peak
        total = total * rescale + weights.sum(axis=2, keepdims=True)
        o = o * rescale + weights @ v[:, start:stop]
        peak = new_peak
    return o / total, peak + np.log(total)


def tiled_attention(inputs: Arrays, scale: float, causal_offset: int | None) -> Arrays:
    """o and stats. Query i sees the keys up to i plus `causal_offset`, or all if that is None."""
    batch, heads, queries, _ = inputs["q"].shape
    _, value_heads, keys, value_features = inputs["v"].shape
    key_heads = inputs["k"].shape[1]
    tile_queries = max(1, _TILE_ELEMENTS // (batch * min(keys, _TILE_KEYS)))

    o = np.empty((batch, heads, queries, value_features), dtype=np.float32)
    stats = np.empty((batch, heads, queries, 1), dtype=np.float32)
    for head in range(heads):
        k = inputs["k"][:, head // (heads // key_heads)]
        v = inputs["v"][:, head // (heads // value_heads)]
        for start in range(0, queries, tile_queries):
            stop = min(start + tile_queries, queries)
            tile = np.s_[:, head, start:stop]
            q = inputs["q"][tile] * np.float32(scale)
            mask = None
            if "attn_mask" in inputs:
                mask = np.broadcast_to(inputs["attn_mask"], (batch, heads, queries, keys))[tile]
            last_keys = None
            if causal_offset is not None:
                last_keys = np.arange(start, stop) + min(causal_offset, keys)
            o[tile], stats[tile] = _attend(q, k, v, mask, last_keys)
    return {"o": o, "stats": stats}

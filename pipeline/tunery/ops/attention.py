"""Scaled dot-product attention, forward. Tensors are (batch, head, position, feature)."""

import math
from typing import cast

import numpy as np

from tunery.ops.base import Arrays, Operands, Operation, Range, broadcasts_to, require
from tunery.problems.graph import Node

_MODELLED_TENSORS = {"q", "k", "v", "o", "scale", "attn_mask", "stats"}
_BLOCK_KEYS = 256


def score_scale(node: Node, operands: Operands) -> float:
    """What the dot products are multiplied by. With none given, hipDNN's reference takes 1/sqrt(features)."""
    given = operands["scale"].value if "scale" in operands else node.attributes.get("attn_scale_value")
    return operands["q"].dims[3] ** -0.5 if given is None else cast(float, given)


def causal_offset(node: Node, operands: Operands) -> int | None:
    """Query i sees the keys up to i plus this; None if it sees all."""
    attributes, shift = node.attributes, operands["k"].dims[2] - operands["q"].dims[2]
    if attributes.get("causal_mask_bottom_right"):
        return shift
    bound = 0 if attributes.get("causal_mask") else cast(int, attributes.get("right_bound", -1))
    return None if bound < 0 else bound + shift * (attributes.get("diagonal_alignment") == "BOTTOM_RIGHT")


class Attention(Operation):
    def validate(self, node: Node, operands: Operands) -> None:
        q, k, v, o = (operands[role].dims for role in "qkvo")
        require(len(q) == len(k) == len(v) == len(o) == 4, "q, k, v and o must have 4 dims")
        if "page_table_k" in operands or "page_table_v" in operands:  # k and v are then pools of pages
            return
        fits = q[0] == k[0] == v[0] and q[3] == k[3] and k[2] == v[2] and o == (*q[:3], v[3])
        require(
            fits and not q[1] % k[1] and not q[1] % v[1], f"{list(q)}, {list(k)}, {list(v)} and {list(o)} do not fit"
        )
        if "attn_mask" in operands:
            require(broadcasts_to(operands["attn_mask"].dims, (*q[:3], k[2])), "its mask does not fit the scores")
        if "stats" in operands:
            require(operands["stats"].size == math.prod(q[:3]), "its stats must have one element for each query")

    def features(self, node: Node, operands: Operands) -> dict[str, float]:
        batch, heads, queries, features = operands["q"].dims
        _, key_heads, keys, _ = operands["k"].dims
        return {
            "batch": batch,
            "heads": heads,
            "key_heads": key_heads,
            "queries": queries,
            "keys": keys,
            "features": features,
            "value_features": operands["v"].dims[3],
        }

    def flops(self, node: Node, operands: Operands) -> int:
        q, keys, offset = operands["q"].dims, operands["k"].dims[2], causal_offset(node, operands)
        pairs = q[2] * keys if offset is None else int(np.clip(np.arange(q[2]) + offset + 1, 0, keys).sum())
        return 2 * q[0] * q[1] * pairs * (q[3] + operands["v"].dims[3])

    def reduction_length(self, node: Node, operands: Operands) -> int:
        return operands["k"].dims[2] + operands["q"].dims[3]

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        features = sorted(operands.keys() - _MODELLED_TENSORS)
        features += [
            name for name in ("alibi_mask", "padding_mask", "dropout_probability") if node.attributes.get(name)
        ]
        features += ["a sliding window"] * (cast(int, node.attributes.get("left_bound", -1)) >= 0)
        features += ["queries that see no key"] * ((causal_offset(node, operands) or 0) < 0)
        features += ["a scale in device memory"] * ("scale" in operands and operands["scale"].value is None)
        return f"attention with {', '.join(features)}" if features else None

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        """Scores with a deviation of 1.5, so that attention is neither even nor on one key."""
        spread = abs(score_scale(node, operands)) * math.sqrt(operands["q"].dims[3])
        reach = math.sqrt(4.5 / spread) if role in ("q", "k") and spread else 1.0
        return -reach, reach

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        (batch, heads, queries, _), keys = operands["q"].dims, operands["k"].dims[2]
        offset = causal_offset(node, operands)
        hidden = 0 if offset is None else np.triu(np.full((queries, keys), -np.inf), offset + 1)
        mask = np.broadcast_to(inputs["attn_mask"], (batch, heads, queries, keys)) if "attn_mask" in inputs else None
        o, stats = np.empty(operands["o"].dims), np.empty((batch, heads, queries, 1))
        for b, h in np.ndindex(batch, heads):
            q, k, v = (inputs[role][b, h * inputs[role].shape[1] // heads].astype(np.float64) for role in "qkv")
            scores = (score_scale(node, operands) * q) @ k.T
            scores += hidden if mask is None else hidden + mask[b, h]
            weights = np.exp(scores, out=scores)  # no overflow in doubles, at the scores that we draw
            total = weights.sum(axis=1, keepdims=True)
            o[b, h], stats[b, h] = weights @ v / total, np.log(total)
        return {"o": o, "stats": stats}

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        """A block of keys at a time, with a running maximum, so that the scores are never held whole."""
        q, offset = inputs["q"] * np.float32(score_scale(node, operands)), causal_offset(node, operands)
        k, v = (np.repeat(inputs[role], q.shape[1] // inputs[role].shape[1], axis=1) for role in "kv")
        peak = np.full((*q.shape[:3], 1), -np.inf, dtype=np.float32)
        total, o = np.zeros_like(peak), np.zeros(operands["o"].dims, dtype=np.float32)
        for start in range(0, k.shape[2], _BLOCK_KEYS):
            block = slice(start, start + _BLOCK_KEYS)
            scores = q @ k[:, :, block].swapaxes(2, 3)
            if "attn_mask" in inputs:
                scores += np.broadcast_to(inputs["attn_mask"], (*q.shape[:3], k.shape[2]))[..., block]
            if offset is not None:
                later = np.arange(k.shape[2])[block] > np.arange(q.shape[2])[:, None] + offset
                np.copyto(scores, -np.inf, where=later)
            new_peak = np.maximum(peak, scores.max(axis=3, keepdims=True))
            weights, fade, peak = np.exp(scores - new_peak), np.exp(peak - new_peak), new_peak
            total, o = total * fade + weights.sum(axis=3, keepdims=True), o * fade + weights @ v[:, :, block]
        return {"o": o / total, "stats": peak + np.log(total)}


OPERATIONS = {"sdpa_fwd": Attention()}

"""Scaled dot-product attention, forward. Tensors are (batch, head, position, feature)."""

import math
from collections.abc import Iterator
from typing import cast

import numpy as np
from numpy.random import Generator

from tunery.ops.attention_reference import exact_attention
from tunery.ops.attention_solver import tiled_attention
from tunery.ops.base import Arrays, HardInputs, Operands, Operation, Range, broadcasts_to, require
from tunery.ops.hard_attention import peaked_inputs
from tunery.ops.signature import FLAG, INT, NUMBER, TEXT, Signature
from tunery.problems.graph import Dims, Node

_SIGNATURE = Signature(
    inputs=("q", "k", "v"),
    outputs=("o",),
    optional_inputs=("scale", "attn_mask"),
    optional_outputs=("stats",),
    attributes={
        "attn_scale_value": NUMBER,
        "causal_mask": FLAG,
        "causal_mask_bottom_right": FLAG,
        "left_bound": INT,
        "right_bound": INT,
        # These are modelled only while they are off.
        "alibi_mask": FLAG,
        "padding_mask": FLAG,
        "dropout_probability": NUMBER,
        # These say how to compute, and do not change the result.
        "generate_stats": FLAG,
        "max_seq_len_kv": INT,
        "mma_core_mode": TEXT,
        "implementation": TEXT,
    },
    modes={"diagonal_alignment": ("TOP_LEFT", "BOTTOM_RIGHT")},
)
_UNMODELLED_WHEN_ON = ("alibi_mask", "padding_mask", "dropout_probability")
# Of the test data's scores. With this, attention is neither even nor all on one key.
_SCORE_DEVIATION = 1.5


def score_scale(node: Node, operands: Operands) -> float:
    """What the dot products are multiplied by: a scalar tensor, an attribute, or else 1/sqrt(features)."""
    given = operands["scale"].value if "scale" in operands else node.attributes.get("attn_scale_value")
    if given is None:
        return float(operands["q"].dims[3] ** -0.5)
    return cast(float, given)


def causal_offset(node: Node, operands: Operands) -> int | None:
    """Query i sees the keys up to i plus this; None if it sees all."""
    attributes = node.attributes
    extra_keys = operands["k"].dims[2] - operands["q"].dims[2]
    if attributes.get("causal_mask_bottom_right"):
        return extra_keys
    right_bound = 0 if attributes.get("causal_mask") else cast(int, attributes.get("right_bound", -1))
    if right_bound < 0:
        return None
    if attributes.get("diagonal_alignment") == "BOTTOM_RIGHT":
        return right_bound + extra_keys
    return right_bound


def _fit(q: Dims, k: Dims, v: Dims, o: Dims) -> bool:
    """Several query heads may share one head of k or of v."""
    batch, heads, queries, features = q
    batches_fit = k[0] == batch and v[0] == batch
    heads_fit = heads % k[1] == 0 and heads % v[1] == 0
    keys_fit = k[2] == v[2] and k[3] == features
    return batches_fit and heads_fit and keys_fit and o == (batch, heads, queries, v[3])


class Attention(Operation):
    """o = softmax(scale * q @ k.T + mask) @ v. `stats` is the logarithm of each softmax's denominator."""

    def validate(self, node: Node, operands: Operands) -> None:
        _SIGNATURE.validate(node)
        q, k, v, o = (operands[role].dims for role in ("q", "k", "v", "o"))
        require(len(q) == len(k) == len(v) == len(o) == 4, "q, k, v and o must have 4 dims")
        if "page_table_k" in operands or "page_table_v" in operands:  # k and v are then pools of pages
            return
        require(_fit(q, k, v, o), f"{list(q)}, {list(k)}, {list(v)} and {list(o)} do not fit")
        batch, heads, queries, _ = q
        if "attn_mask" in operands:
            scores = (batch, heads, queries, k[2])
            require(broadcasts_to(operands["attn_mask"].dims, scores), "its mask does not fit the scores")
        if "stats" in operands:
            require(operands["stats"].size == batch * heads * queries, "its stats must have one element for each query")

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
        """Only the pairs of a query and a key that it sees count."""
        batch, heads, queries, features = operands["q"].dims
        keys = operands["k"].dims[2]
        offset = causal_offset(node, operands)
        if offset is None:
            pairs = queries * keys
        else:
            keys_seen = np.clip(np.arange(queries) + min(offset, keys) + 1, 0, keys)
            pairs = int(keys_seen.sum())
        return 2 * batch * heads * pairs * (features + operands["v"].dims[3])

    def reduction_length(self, node: Node, operands: Operands) -> int:
        return operands["k"].dims[2] + operands["q"].dims[3]

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        unmodelled = sorted(_SIGNATURE.extras(node))
        unmodelled += [name for name in _UNMODELLED_WHEN_ON if node.attributes.get(name)]
        if cast(int, node.attributes.get("left_bound", -1)) >= 0:
            unmodelled.append("a sliding window")
        offset = causal_offset(node, operands)
        if offset is not None and offset < 0:
            unmodelled.append("queries that see no key")
        if "scale" in operands and operands["scale"].value is None:
            unmodelled.append("a scale in device memory")
        return f"attention with {', '.join(unmodelled)}" if unmodelled else None

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        """With q and k drawn from ±reach, the scores' deviation is gain * reach² / 3."""
        gain = abs(score_scale(node, operands)) * math.sqrt(operands["q"].dims[3])
        if role not in ("q", "k") or gain == 0:
            return -1.0, 1.0
        reach = math.sqrt(3 * _SCORE_DEVIATION / gain)
        return -reach, reach

    def scalings(self, node: Node) -> list[dict[str, float]]:
        return [{"v": 1, "o": 1}, {"q": 0.5, "k": -0.5}]

    def hard_inputs(self, node: Node, operands: Operands, random: Generator) -> Iterator[HardInputs]:
        scale = score_scale(node, operands)
        if scale != 0:
            yield peaked_inputs(operands, scale, causal_offset(node, operands), random)

    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        return exact_attention(inputs, score_scale(node, operands), causal_offset(node, operands))

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        return tiled_attention(inputs, score_scale(node, operands), causal_offset(node, operands))


OPERATIONS = {"sdpa_fwd": Attention()}

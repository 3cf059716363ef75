"""The work of a problem, and the features that make two alike."""

import pytest

import tunery
from helpers import conv
from operations import NAMES, node, operations
from tunery.problems.costs import features, flops, moved_bytes

PROBLEMS = operations("fp32")
POOLING = node("resample_fwd", "fp32", {"x": (1, 4)}, {"y": (1, 2)})


def test_a_matmuls_flops_and_bytes():
    product = tunery.matmul(m=3, n=5, k=7, batch=2, dtype="fp16")
    assert flops(product) == 2 * 2 * 3 * 5 * 7
    assert moved_bytes(product) == 2 * 2 * (21 + 35 + 15)


def test_an_intermediate_moves_no_bytes():
    product = tunery.matmul(m=3, n=5, k=7)
    assert moved_bytes(tunery.fused(product, "relu_fwd")) == moved_bytes(product)


def test_packed_elements_move_less_than_a_byte_each():
    assert moved_bytes(tunery.matmul(m=4, n=4, k=4, dtype="int4")) == 3 * 8


def test_causal_attention_counts_only_the_keys_that_are_seen():
    assert flops(tunery.attention(batch=1, heads=1, queries=4, features=8, causal=True)) == 2 * 10 * 16


def test_an_unknown_operation_has_no_flops():
    assert flops(POOLING) is None


@pytest.mark.parametrize(
    "name, expected",
    [
        ("matmul batched", {"batch": 3, "m": 24, "n": 40, "k": 264}),
        ("matmul broadcast", {"batch": 6, "m": 8, "n": 8, "k": 16}),
        ("batchnorm_training saved", {"n": 6, "c": 40, "pixels": 35, "statistics": 40}),
        ("rmsnorm", {"rows": 12, "features": 64}),
        ("reduction add", {"outputs": 6, "terms": 32}),
        ("pointwise add", {"elements": 384, "input_elements": 384 + 128}),
        (
            "attention grouped",
            {"batch": 2, "heads": 4, "key_heads": 2, "queries": 5, "keys": 300, "features": 16, "value_features": 8},
        ),
        ("matmul bias gelu", {"batch": 1, "m": 32, "n": 32, "k": 64, "1.input_elements": 1056, "2.elements": 1024}),
    ],
)
def test_features_are_the_named_sizes(name, expected):
    assert expected.items() <= features(PROBLEMS[name]).items()


@pytest.mark.parametrize("direction", ["forward", "data", "weights"])
def test_a_convolutions_features(direction):
    problem = conv(k=6, image=(9, 8), filter=(3, 1), stride=(2, 1), groups=2, direction=direction)
    expected = {"n": 2, "c": 4, "k": 6, "groups": 2, "image_d": 1, "image_h": 9, "image_w": 8}
    expected |= {"filter_h": 3, "filter_w": 1, "stride_h": 2, "stride_w": 1, "pad_d": 0, "pad_h": 1}
    assert expected.items() <= features(problem).items()


def test_convolutions_of_any_rank_have_the_same_features():
    assert features(conv()).keys() == features(conv(image=(4, 4, 4))).keys()


def test_an_unknown_operations_features_are_its_dims():
    assert features(POOLING) == {"x_0": 1, "x_1": 4, "y_0": 1, "y_1": 2}


def test_all_features_are_floats():
    for name in NAMES:
        assert {type(value) for value in features(PROBLEMS[name]).values()} == {float}

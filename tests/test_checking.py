"""The reference, and that the tolerance tells right from wrong at real sizes."""

from itertools import product

import numpy as np
import pytest

import tunery
from shapes import every_direction, every_shape, shaped
from tunery.measure.problem_data import draw_inputs, reference_outputs, scale_of, tolerance, why_uncheckable
from tunery.problems.conv import ROLES, WRITTEN, Conv
from tunery.providers import CandidateError
from tunery.runtime import largest_error, numpy_type, strided


def by_definition(conv, x, w, y):
    """Adds each product of the convolution to the operand that is being computed."""
    c = conv.c // conv.groups
    k = conv.k // conv.groups
    for out, tap, group in product(np.ndindex(conv.out), np.ndindex(conv.filter), range(conv.groups)):
        pixel = np.multiply(out, conv.stride) + np.multiply(tap, conv.dilation) - conv.pad
        if np.any(pixel < 0) or np.any(pixel >= conv.image):
            continue
        in_channels = slice(group * c, (group + 1) * c)
        out_channels = slice(group * k, (group + 1) * k)
        xs = x[:, in_channels, *pixel]
        ws = w[out_channels, :, *tap]
        ys = y[:, out_channels, *out]
        if conv.op == "conv_fprop":
            ys += xs @ ws.T
        elif conv.op == "conv_dgrad":
            xs += ys @ ws
        else:
            ws += ys.T @ xs


@every_shape
@every_direction
def test_the_reference_is_the_definition(shape, direction):
    problem = shaped(shape, direction, channels_last=True)
    storages = draw_inputs(problem)
    arrays = {}
    for role, tensor in problem.operands(problem.nodes[0]).items():
        if tensor.uid in storages:
            arrays[role] = strided(storages[tensor.uid], tensor).astype(np.float64)
        else:
            arrays[role] = np.zeros(tensor.dims)
    by_definition(Conv.of(problem), *(arrays[role] for role in ROLES[problem.op]))
    (result,) = reference_outputs(problem, storages).values()
    np.testing.assert_allclose(result, arrays[WRITTEN[problem.op]], atol=1e-12)


def test_inputs_are_seeded_by_the_problem():
    first = draw_inputs(shaped("3x3", "forward"))[1]
    again = draw_inputs(shaped("3x3", "forward"))[1]
    assert np.array_equal(first, again)
    assert first.std() > 0.1


# ResNet-50's longest sums: over 4,608 taps and channels, and over a batch of 256.
@every_direction
@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize(
    "layer",
    [
        {"n": 4, "c": 512, "k": 512, "image": (7, 7), "filter": 3, "pad": 1},
        {"n": 256, "c": 16, "k": 16, "image": (14, 14), "filter": 3, "pad": 1},
        {"n": 2, "c": 3, "k": 16, "image": (224, 224), "filter": 7, "pad": 3, "stride": 2},
    ],
    ids=["deep", "large batch", "stem"],
)
def test_the_tolerance_accepts_rounding_and_rejects_mistakes(layer, dtype, direction):
    problem = tunery.convolution(**layer, dtype=dtype, direction=direction)
    storages = draw_inputs(problem)
    (out,) = problem.outputs
    right = reference_outputs(problem, storages)[out.uid]

    def passes(values):
        rounded = values.astype(np.float32).astype(numpy_type(dtype)).reshape(-1)
        expected = right.astype(np.float32).reshape(-1)
        return largest_error(rounded, expected, scale_of(right)) <= tolerance(problem)

    def without(uid, index):
        """The answer of a kernel that leaves a part of one operand out."""
        if uid == out.uid:
            result = right.copy()
            result[index] = 0
            return result
        damaged = storages | {uid: storages[uid].copy()}
        strided(damaged[uid], problem.tensors[uid])[index] = 0
        return reference_outputs(problem, damaged)[out.uid]

    unwritten = right.copy()
    unwritten.flat[right.size // 3] = np.nan
    assert passes(right)
    assert not passes(np.zeros_like(right))
    assert not passes(unwritten)
    assert not passes(without(2, (..., 0, 0))), "a dropped filter tap"
    assert not passes(without(1, -1)), "a dropped batch element"


def test_gaps_in_an_output_must_stay_poisoned():
    expected = np.array([1, np.nan, 2], dtype=np.float32)
    assert largest_error(expected, expected, 1.0) == 0
    assert largest_error(np.array([1, 0, 2], dtype=np.float32), expected, 1.0) == np.inf


@pytest.mark.parametrize(
    "outputs, cause",
    [({"result": np.zeros((2, 3))}, "gives no c"), ({"c": np.zeros(5)}, r"gives \[5\] for c, which is \[1, 2, 3\]")],
)
def test_a_reference_that_gives_the_wrong_thing_is_told_so(outputs, cause):
    problem = tunery.matmul(m=2, n=3, k=4)
    storages = draw_inputs(problem)
    with pytest.raises(CandidateError, match=cause):
        reference_outputs(problem, storages, lambda inputs: outputs)


def test_what_has_no_reference_says_so():
    assert "int8" in why_uncheckable(shaped("3x3", "forward", "int8"))
    assert "_ciFP8" in why_uncheckable(tunery.parse_problem("convfp16 -F 1 --in_cast_type fp8"))

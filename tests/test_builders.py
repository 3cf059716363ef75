"""Each builder refuses a bad argument at once, and says what it expected."""

import numpy as np
import pytest

import tunery
from helpers import conv
from tunery.errors import InputError
from tunery.problems.batchnorm import INFERENCE, BatchNorm
from tunery.problems.describe import describe
from tunery.problems.graph import packed_tensor
from tunery.problems.pointwise import UNARY_MODES

SIZES = {
    "matmul": {"m": 2, "n": 3, "k": 4, "batch": 2},
    "layer_norm": {"rows": 2, "features": 3},
    "attention": {"batch": 1, "heads": 2, "queries": 3, "features": 4, "keys": 5},
    "convolution": {"n": 2, "c": 4, "k": 4, "groups": 2},
}
OTHER_ARGUMENTS = {"convolution": {"image": (8, 8), "filter": 3}}


def build(builder, **changes):
    arguments = SIZES[builder] | OTHER_ARGUMENTS.get(builder, {}) | changes
    return getattr(tunery, builder)(**arguments)


@pytest.mark.parametrize("builder", SIZES)
@pytest.mark.parametrize("value", [0, -1, 2**31, 2.0, "2", True, (2,)])
def test_a_bad_size_is_refused_by_name(builder, value):
    for name in SIZES[builder]:
        with pytest.raises(InputError, match=f"^{name} must be (a whole number|1 to 2147483647), got"):
            build(builder, **{name: value})


@pytest.mark.parametrize("builder", SIZES)
def test_numpys_integers_give_the_same_problem(builder):
    sizes = {name: np.int32(size) for name, size in SIZES[builder].items()}
    assert build(builder, **sizes).id == build(builder).id


def test_numpys_integers_do_not_overflow_in_strides():
    size = np.int32(2**16)
    assert tunery.matmul(m=size, n=size, k=size, batch=2).inputs[0].strides == (2**32, 2**16, 1)


def test_a_convolution_takes_lists_and_arrays():
    assert conv(image=np.array([8, 8]), filter=[3, 3], pad=np.int64(1)).id == conv().id


@pytest.mark.parametrize(
    "builder, flag",
    [
        ("matmul", "linear"),
        ("layer_norm", "rms"),
        ("layer_norm", "training"),
        ("attention", "causal"),
        ("convolution", "transposed"),
    ],
)
def test_a_string_for_a_flag_is_refused(builder, flag):
    with pytest.raises(InputError, match=f"{flag} must be True or False"):
        build(builder, **{flag: "false"})


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"image": 8}, "image must be a list"),
        ({"image": "88"}, "image must be a list"),
        ({"image": (8,)}, "a 2D or 3D image"),
        ({"image": (8.5, 8)}, "each of image must be a whole number"),
        ({"image": (0, 8)}, "must be 1 to"),
        ({"filter": "33"}, "filter must be a whole number"),
        ({"filter": (3, 3, 3)}, "filter: expected one value or 2"),
        ({"stride": 0}, "strides and dilations must be 1 to"),
        ({"pad": "same"}, "pad must be a whole number"),
        ({"pad": -1}, "padding 0 or more"),
        ({"pad": 2**31 - 1}, "must be 1 to"),
        ({"groups": 3}, "not divisible by 3 groups"),
        ({"direction": "weight"}, "one of forward, data, weights.*did you mean weights"),
        ({"direction": ["forward"]}, "direction must be a string"),
        ({"layout": "channels_last"}, "one of NCHW, NHWC, CHWN"),
        ({"layout": "NDHWC"}, "layout of a 2D convolution"),
        ({"layout": 1}, "layout must be a string"),
    ],
)
def test_a_bad_convolution_is_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        conv(**changes)


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"op": "training"}, "op must be one of batchnorm_training"),
        ({"dims": "2222"}, "dims must be a list"),
        ({"dims": (2, 0, 2, 2)}, "sizes must be 1 to"),
        ({"layout": "NCDHW"}, "not a layout of a 2D batch norm"),
    ],
)
def test_a_bad_batch_norm_is_refused(changes, cause):
    norm = BatchNorm(INFERENCE, (2, 2, 2, 2))._replace(**changes)
    with pytest.raises(InputError, match=cause):
        norm.problem()


@pytest.mark.parametrize("layout, cause", [("nhwc", "did you mean NHWC"), ("NCDHW", "not a layout of 4 dims")])
def test_a_tensor_in_a_bad_layout_is_refused(layout, cause):
    with pytest.raises(InputError, match=cause):
        packed_tensor(1, "x", "fp32", (1, 2, 3, 4), layout)


@pytest.mark.parametrize(
    "step, cause",
    [
        ("relu", "did you mean relu_fwd"),
        ("GELU", "did you mean gelu_fwd"),
        ("softmax", "must be one of bias, residual, gate"),
        ("unknown_99", "must be one of"),
        ("add", "add takes 2 operands.*residual"),
        ("relu_bwd", "relu_bwd takes 2 operands"),
        ("binary_select", "binary_select takes 3 operands"),
        (["bias", "relu_fwd"], "each step of a fusion must be a string"),
    ],
)
def test_a_bad_step_of_a_fusion_is_refused(step, cause):
    problem = conv()
    with pytest.raises(InputError, match=cause):
        tunery.fused(problem, step)


def test_every_mode_of_one_operand_is_a_step():
    assert len(tunery.fused(conv(), *UNARY_MODES).nodes) == 1 + len(UNARY_MODES)


def test_only_a_problem_can_be_fused():
    with pytest.raises(InputError, match="takes a Problem"):
        tunery.fused("resnet50", "relu_fwd")


def test_a_description_leaves_out_what_is_usual():
    assert describe(conv(pad=0)) == "fp32 NCHW n2 4>4 8x8 f3x3"
    assert describe(conv(stride=(2, 1), dilation=2, groups=2)) == "fp32 NCHW n2 4>4 8x8 f3x3 p1 s2x1 d2 g2"
    assert describe(tunery.matmul(m=2, n=5, k=3, dtype="fp16")) == "fp16 NN m5 n2 k3"

"""hipDNN's enums, data types and scalars, as its files spell them and as Tunery does."""

import math

import numpy as np

from tunery.errors import InputError

# Each enum's JSON spellings, in the order of its values.
ENUMS = {
    name: tuple(spellings.split())
    for name, spellings in {
        "DataType": """unset float half bfloat16 double uint8 int32 int8 fp8_e4m3 fp8_e5m2 fp8_e8m0 fp4_e2m1
            fp6_e2m3 fp6_e3m2 int4 int64 boolean fp8_e4m3_fnuz fp8_e5m2_fnuz""",
        "ConvMode": "UNSET CONVOLUTION CROSS_CORRELATION",
        "NormFwdPhase": "NOT_SET INFERENCE TRAINING",
        "PointwiseMode": """unset abs add add_square binary_select ceil cmp_eq cmp_ge cmp_gt cmp_le cmp_lt
            cmp_neq div elu_bwd elu_fwd erf exp floor gelu_approx_tanh_bwd gelu_approx_tanh_fwd gelu_bwd
            gelu_fwd gen_index identity log logical_and logical_not logical_or max_op min_op mul neg
            reciprocal relu_bwd relu_fwd rsqrt sigmoid_bwd sigmoid_fwd sin softplus_bwd softplus_fwd sqrt
            sub swish_bwd swish_fwd tan tanh_bwd tanh_fwd""",
        "ReductionMode": "not_set add mul min max amax avg norm1 norm2 mul_no_zeros",
        "ResampleMode": "not_set maxpool avgpool_exclude_padding avgpool_include_padding",
        "PaddingMode": "padding_not_set neg_inf_pad zero_pad",
        "DiagonalAlignment": "TOP_LEFT BOTTOM_RIGHT",
        "AttentionImplementation": "AUTO COMPOSITE UNIFIED",
        "MoeGroupedMatmulMode": "none gather scatter",
        "GateDomain": "log linear",
    }.items()
}
_OUR_DTYPES = {
    "float": "fp32",
    "half": "fp16",
    "bfloat16": "bf16",
    "double": "fp64",
    "fp8_e4m3": "fp8",
    "fp8_e5m2": "bf8",
}
_THEIR_DTYPES = {ours: theirs for theirs, ours in _OUR_DTYPES.items()}

# The members of the TensorValue union in tag order, with the data type that each carries.
VALUE_TYPES = {
    "Float32Value": "fp32",
    "Float16Value": "fp16",
    "BFloat16Value": "bf16",
    "Float8Value": "fp8",
    "Int32Value": "int32",
    "Float64Value": "fp64",
    "Int64Value": "int64",
    "BoolValue": "boolean",
}


def enum_name(enum: str, value: int) -> str:
    """Values from newer revisions keep their number."""
    return ENUMS[enum][value] if 0 <= value < len(ENUMS[enum]) else f"unknown_{value}"


def enum_value(enum: str, name: str) -> int:
    """Raises ValueError for a spelling that the enum lacks."""
    if name.startswith("unknown_"):
        return int(name.removeprefix("unknown_"))
    return [spelling.lower().removesuffix("_op") for spelling in ENUMS[enum]].index(name.lower().removesuffix("_op"))


def our_dtype(name: str) -> str:
    return _OUR_DTYPES.get(name, name)


def their_dtype(dtype: str) -> str:
    return _THEIR_DTYPES.get(dtype, dtype)


def value_type(dtype: str) -> str:
    dtype = "fp8" if dtype.startswith(("fp8", "bf8")) else dtype
    return next((name for name, own in VALUE_TYPES.items() if own == dtype), "Float64Value")


def as_float32(value: float) -> float:
    """The shortest decimal that names the same float, so that both forms give one problem id."""
    if math.isnan(value):
        raise InputError("a number is NaN")
    limit = float(np.finfo(np.float32).max)
    return float(str(np.float32(max(-limit, min(value, limit)))))

"""hipDNN's enums, data types and scalars, as its files spell them and as Tunery does."""

import math

import numpy as np

from tunery.errors import InputError


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Each enum's JSON spellings, in the order of its values.
ENUMS = {
    "DataType": _words(
        """unset float half bfloat16 double uint8 int32 int8 fp8_e4m3 fp8_e5m2 fp8_e8m0 fp4_e2m1 fp6_e2m3 fp6_e3m2
        int4 int64 boolean fp8_e4m3_fnuz fp8_e5m2_fnuz"""
    ),
    "ConvMode": _words("UNSET CONVOLUTION CROSS_CORRELATION"),
    "NormFwdPhase": _words("NOT_SET INFERENCE TRAINING"),
    "PointwiseMode": _words(
        """unset abs add add_square binary_select ceil cmp_eq cmp_ge cmp_gt cmp_le cmp_lt cmp_neq div elu_bwd elu_fwd
        erf exp floor gelu_approx_tanh_bwd gelu_approx_tanh_fwd gelu_bwd gelu_fwd gen_index identity log logical_and
        logical_not logical_or max_op min_op mul neg reciprocal relu_bwd relu_fwd rsqrt sigmoid_bwd sigmoid_fwd sin
        softplus_bwd softplus_fwd sqrt sub swish_bwd swish_fwd tan tanh_bwd tanh_fwd"""
    ),
    "ReductionMode": _words("not_set add mul min max amax avg norm1 norm2 mul_no_zeros"),
    "ResampleMode": _words("not_set maxpool avgpool_exclude_padding avgpool_include_padding"),
    "PaddingMode": _words("padding_not_set neg_inf_pad zero_pad"),
    "DiagonalAlignment": _words("TOP_LEFT BOTTOM_RIGHT"),
    "AttentionImplementation": _words("AUTO COMPOSITE UNIFIED"),
    "MoeGroupedMatmulMode": _words("none gather scatter"),
    "GateDomain": _words("log linear"),
}
# A value of an enum from a newer revision is named by this and its number.
_UNKNOWN_PREFIX = "unknown_"

# The types that are spelled otherwise in `tunery.problems.dtypes`. All others have hipDNN's names there.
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
_VALUE_TYPES_BY_DTYPE = {dtype: member for member, dtype in VALUE_TYPES.items()}


def enum_name(enum: str, value: int) -> str:
    """Values from newer revisions keep their number."""
    if 0 <= value < len(ENUMS[enum]):
        return ENUMS[enum][value]
    return f"{_UNKNOWN_PREFIX}{value}"


def enum_value(enum: str, name: str) -> int:
    """Raises ValueError for a spelling that the enum lacks."""
    if name.startswith(_UNKNOWN_PREFIX):
        return int(name.removeprefix(_UNKNOWN_PREFIX))
    spellings = [_loosely(spelling) for spelling in ENUMS[enum]]
    return spellings.index(_loosely(name))


def _loosely(spelling: str) -> str:
    """Files differ in case, and write `max` as well as `max_op`."""
    return spelling.lower().removesuffix("_op")


def our_dtype(name: str) -> str:
    """Tunery's name for one of hipDNN's data types."""
    return _OUR_DTYPES.get(name, name)


def their_dtype(dtype: str) -> str:
    """hipDNN's name for one of Tunery's data types."""
    return _THEIR_DTYPES.get(dtype, dtype)


def value_type(dtype: str) -> str:
    """The member of TensorValue that carries a scalar of this type. A double carries those that have none."""
    if dtype.startswith(("fp8", "bf8")):
        return "Float8Value"
    return _VALUE_TYPES_BY_DTYPE.get(dtype, "Float64Value")


def as_float32(value: float) -> float:
    """The shortest decimal that names the same FP32 number, so that JSON and a FlatBuffer give one problem id."""
    if math.isnan(value):
        raise InputError("a number is NaN")
    limit = float(np.finfo(np.float32).max)
    finite = max(-limit, min(value, limit))
    return float(str(np.float32(finite)))

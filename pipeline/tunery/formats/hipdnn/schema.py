"""The schema of hipDNN's graphs, which the JSON form, the FlatBuffer and the override policy share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tunery.errors import InputError
from tunery.problems.graph import Attribute, Graph, Node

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


@dataclass(frozen=True)
class Field:
    name: str
    """A tensor's role, or an attribute's name."""
    kind: str
    """`input`, `output`, `long`, `int`, `float`, `bool`, `longs`, or an enum's name."""
    optional: bool

    @property
    def key(self) -> str:
        uid = self.kind in ("input", "output") or self.name in ("peer_stats", "axis")
        return f"{self.name}_tensor_uid" if uid else self.name


def _fields(text: str) -> tuple[Field, ...]:
    """Words in slot order: `role` is an input, `>role` an output, `name:type` an attribute; `?` is optional."""
    fields = []
    for word in text.split():
        name, _, kind = word.strip(">?").partition(":")
        fields.append(Field(name, kind or ("output" if word[0] == ">" else "input"), word[-1] == "?"))
    return tuple(fields)


@dataclass(frozen=True)
class NodeType:
    tag: int
    table: str
    op: str
    priority: int
    fields: tuple[Field, ...]
    key_roles: tuple[str, ...]
    """The tensors that an override rule sees, in its order."""
    criteria: Mapping[str, str]
    """Attribute by criterion name."""
    section: Literal["parameters", "attributes", "inputs", "node", "flat"]
    """Where JSON has the attributes. `flat` puts the tensors on the node as well."""

    def node(self, values: Mapping[str, Attribute], compute_type: str, name: str) -> Node:
        """From the fields that a file sets. An attribute at its default is left out."""
        parts: dict[str, dict[str, int]] = {"input": {}, "output": {}}
        attributes: dict[str, Attribute] = {}
        for field in self.fields:
            value = values.get(field.name)
            if field.kind in parts and isinstance(value, int):
                parts[field.kind][field.name] = value
            elif value and field.kind in ENUMS and isinstance(value, int):
                attributes[field.name] = enum_name(field.kind, value)
            elif value or (value is not None and field.optional and field.kind != "bool"):
                attributes[field.name] = value
        return Node(self.op, parts["input"], parts["output"], attributes, compute_type, name)

    def value(self, node: Node, field: Field) -> Attribute | None:
        """A field as the wire has it: enums are numbers, and None is an optional field that is unset."""
        value = node.uids.get(field.name) if field.kind in ("input", "output") else node.attributes.get(field.name)
        if value is None and not field.optional:
            return () if field.kind == "longs" else False if field.kind == "bool" else 0
        return enum_value(field.kind, value) if isinstance(value, str) else value


def _type(
    tag: int,
    table: str,
    op: str,
    priority: int,
    fields: str,
    section: Literal["parameters", "attributes", "inputs", "node", "flat"] = "inputs",
    *,
    key: str | None = None,
    **criteria: str,
) -> NodeType:
    parsed = _fields(fields)
    roles = key.split() if key else [field.name for field in parsed if field.kind == "input"]
    return NodeType(tag, table, op, priority, parsed, tuple(roles), criteria, section)


_CONV = "pre_padding:longs post_padding:longs stride:longs dilation:longs conv_mode:ConvMode"
_MASKS = """alibi_mask:bool padding_mask:bool causal_mask:bool causal_mask_bottom_right:bool
    dropout_probability:float? attn_scale_value:float? left_bound:long? right_bound:long?"""
_SDPA_INPUTS = """seq_len_q? seq_len_kv? seed? offset? dropout_mask? dropout_scale? page_table_k? page_table_v?
    block_mask? sink_token? descale_q? descale_k? descale_v? descale_s? scale_s? scale_o?"""

# fmt: off
NODE_TYPES = (
    _type(1, "BatchnormInferenceAttributes", "batchnorm_inference", 40, "x mean inv_variance scale bias >y"),
    _type(2, "PointwiseAttributes", "pointwise", 10,
          """operation:PointwiseMode relu_lower_clip:float? relu_upper_clip:float? relu_lower_clip_slope:float?
          axis:long? in_0 in_1? in_2? >out_0 swish_beta:float? elu_alpha:float? softplus_beta:float?""",
          pointwise_mode="operation"),
    _type(3, "BatchnormBackwardAttributes", "batchnorm_backward", 40,
          "dy x mean? inv_variance? scale peer_stats:longs >dx >dscale >dbias",
          key="dy x scale mean inv_variance"),
    _type(4, "BatchnormAttributes", "batchnorm_training", 40,
          """x scale bias epsilon peer_stats:longs prev_running_mean? prev_running_variance? momentum?
          >y >mean? >inv_variance? >next_running_mean? >next_running_variance?"""),
    _type(5, "ConvolutionFwdAttributes", "conv_fprop", 70, f"x w >y {_CONV}", "parameters"),
    _type(6, "ConvolutionBwdAttributes", "conv_dgrad", 70, f"dy w >dx {_CONV}", "parameters"),
    _type(7, "ConvolutionWrwAttributes", "conv_wgrad", 70, f"x dy >dw {_CONV}", "parameters"),
    _type(8, "BatchnormInferenceAttributesVarianceExt", "batchnorm_inference_variance_ext", 40,
          "x mean variance scale bias >y epsilon"),
    _type(9, "MatmulAttributes", "matmul", 50, "a b >c"),
    _type(10, "RMSNormAttributes", "rmsnorm", 30,
          "x scale epsilon >y bias? >inv_rms? forward_phase:NormFwdPhase", "node",
          norm_fwd_phase="forward_phase"),
    _type(11, "LayernormAttributes", "layernorm", 30,
          "x scale bias epsilon >y normalized_dim_count:long >mean? >inv_variance? forward_phase:NormFwdPhase",
          "node", norm_fwd_phase="forward_phase"),
    _type(12, "SdpaAttributes", "sdpa_fwd", 60,
          f"""q k v >o attn_mask? scale? {_SDPA_INPUTS} >stats? >max? >sum_exp? >rng_dump? >amax_s? >amax_o?
          generate_stats:bool? {_MASKS} max_seq_len_kv:int? diagonal_alignment:DiagonalAlignment
          mma_core_mode:DataType implementation:AttentionImplementation""", "attributes",
          key=f"q k v scale attn_mask {_SDPA_INPUTS.replace('?', '')}"),
    _type(15, "SdpaBackwardAttributes", "sdpa_bwd", 60,
          f"""q k v o do stats >dq >dk >dv scale? attn_mask? seq_len_q? seq_len_kv? seed? offset? dropout_mask?
          dropout_scale? dropout_scale_inv? >dbias? {_MASKS} diagonal_alignment:DiagonalAlignment""",
          "parameters"),
    _type(17, "RMSNormBackwardAttributes", "rmsnorm_backward", 30, "dy x scale inv_rms >dx >dscale >dbias?",
          "node"),
    _type(18, "ReductionAttributes", "reduction", 20, "mode:ReductionMode in >out is_deterministic:bool", "flat",
          reduction_mode="mode"),
    _type(19, "ResampleFwdAttributes", "resample_fwd", 20,
          """x >y >index? pre_padding:longs post_padding:longs stride:longs window:longs
          resample_mode:ResampleMode padding_mode:PaddingMode generate_index:bool?""", "flat",
          resample_mode="resample_mode", padding_mode="padding_mode"),
)
# fmt: on
BY_OP = {kind.op: kind for kind in NODE_TYPES}
BY_TABLE = {kind.table: kind for kind in NODE_TYPES}
BY_TAG = {kind.tag: kind for kind in NODE_TYPES}


def node_type(node: Node) -> NodeType:
    if node.op not in BY_OP:
        raise InputError(f"a node of type {node.op} cannot be written: its fields are not known")
    return BY_OP[node.op]


def with_inherited_types(graph: Graph) -> Graph:
    """Tensors and nodes without a data type take the graph's."""
    tensors = (
        replace(t, dtype=graph.intermediate_type if t.virtual else graph.io_type) if t.dtype == "unset" else t
        for t in graph.tensors
    )
    compute_type = "fp32" if graph.compute_type == "unset" else graph.compute_type
    nodes = (replace(n, compute_type=compute_type) if n.compute_type == "unset" else n for n in graph.nodes)
    return replace(graph, tensors=tuple(tensors), nodes=tuple(nodes))

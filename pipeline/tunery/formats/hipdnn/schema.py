"""The schema of hipDNN's graphs, which the JSON form, the FlatBuffer and the override policy share."""

from dataclasses import replace

from tunery.errors import InputError
from tunery.formats.hipdnn.fields import NO_KEY, Field, NodeType, Section, parse_fields
from tunery.formats.hipdnn.values import (
    ENUMS,
    VALUE_TYPES,
    as_float32,
    enum_name,
    enum_value,
    our_dtype,
    their_dtype,
    value_type,
)
from tunery.problems.graph import Graph, Node

__all__ = [
    "BY_OP",
    "BY_TABLE",
    "BY_TAG",
    "ENUMS",
    "NODE_TYPES",
    "VALUE_TYPES",
    "Field",
    "NodeType",
    "as_float32",
    "enum_name",
    "enum_value",
    "node_type",
    "our_dtype",
    "their_dtype",
    "value_type",
    "with_inherited_types",
]


def _type(
    tag: int,
    table: str,
    op: str,
    priority: int,
    fields: str,
    section: Section = "inputs",
    *,
    key: str | None = None,
    later: str = "",
    writes_nulls: bool = True,
    **criteria: str,
) -> NodeType:
    """`fields` and `later` are in the notation of `parse_fields`. Without `key`, a rule sees all the inputs."""
    parsed = parse_fields(fields)
    if priority == NO_KEY:
        roles = []
    elif key:
        roles = key.split()
    else:
        roles = [field.name for field in parsed if field.kind == "input"]
    return NodeType(
        tag, table, op, priority, parsed, tuple(roles), criteria, section, parse_fields(later), writes_nulls
    )


_CONV = "pre_padding:longs post_padding:longs stride:longs dilation:longs conv_mode:ConvMode"
_MASKS = """alibi_mask:bool padding_mask:bool causal_mask:bool causal_mask_bottom_right:bool
    dropout_probability:float? attn_scale_value:float? left_bound:long? right_bound:long?"""
_SDPA_INPUTS = """seq_len_q? seq_len_kv? seed? offset? dropout_mask? dropout_scale? page_table_k? page_table_v?
    block_mask? sink_token? descale_q? descale_k? descale_v? descale_s? scale_s? scale_o?"""
_RESAMPLE = """pre_padding:longs post_padding:longs stride:longs window:longs resample_mode:ResampleMode
    padding_mode:PaddingMode"""
_DELTA_ATTENTION = """q k v g beta cu_seqlens initial_state? a_log? dt_bias? state_indices? >o >final_state?
    >state_checkpoints? scale:float? output_final_state:bool use_qk_l2norm:bool checkpoint_every_n_tokens:long
    use_beta_sigmoid:bool allow_neg_eigval:bool safe_gate:bool gate_domain:GateDomain"""

# fmt: off
NODE_TYPES = (
    _type(1, "BatchnormInferenceAttributes", "batchnorm_inference", 40, "x mean inv_variance scale bias >y"),
    _type(2, "PointwiseAttributes", "pointwise", 10,
          """operation:PointwiseMode relu_lower_clip:float? relu_upper_clip:float? relu_lower_clip_slope:float?
          axis:long@? in_0 in_1? in_2? >out_0 swish_beta:float? elu_alpha:float? softplus_beta:float?""",
          pointwise_mode="operation"),
    _type(3, "BatchnormBackwardAttributes", "batchnorm_backward", 40,
          "dy x mean? inv_variance? scale peer_stats:longs@ >dx >dscale >dbias",
          key="dy x scale mean inv_variance"),
    _type(4, "BatchnormAttributes", "batchnorm_training", 40,
          """x scale bias epsilon peer_stats:longs@ prev_running_mean? prev_running_variance? momentum?
          >y >mean? >inv_variance? >next_running_mean? >next_running_variance?"""),
    _type(5, "ConvolutionFwdAttributes", "conv_fprop", 70, f"x w >y {_CONV}", "parameters"),
    _type(6, "ConvolutionBwdAttributes", "conv_dgrad", 70, f"dy w >dx {_CONV}", "parameters"),
    _type(7, "ConvolutionWrwAttributes", "conv_wgrad", 70, f"x dy >dw {_CONV}", "parameters"),
    _type(8, "BatchnormInferenceAttributesVarianceExt", "batchnorm_inference_variance_ext", 40,
          "x mean variance scale bias >y epsilon"),
    _type(9, "MatmulAttributes", "matmul", 50, "a b >c"),
    _type(10, "RMSNormAttributes", "rmsnorm", 30,
          "x scale epsilon >y bias? >inv_rms? forward_phase:NormFwdPhase", "node",
          writes_nulls=False, norm_fwd_phase="forward_phase"),
    _type(11, "LayernormAttributes", "layernorm", 30,
          "x scale bias epsilon >y normalized_dim_count:long >mean? >inv_variance? forward_phase:NormFwdPhase",
          "node", norm_fwd_phase="forward_phase"),
    _type(12, "SdpaAttributes", "sdpa_fwd", 60,
          f"""q k v >o attn_mask? scale? {_SDPA_INPUTS} >stats? >max? >sum_exp? >rng_dump? >amax_s? >amax_o?
          generate_stats:bool? {_MASKS} max_seq_len_kv:int? diagonal_alignment:DiagonalAlignment
          mma_core_mode:DataType implementation:AttentionImplementation""", "attributes",
          key=f"q k v scale attn_mask {_SDPA_INPUTS.replace('?', '')}", later="cu_seq_len_q? cu_seq_len_kv?"),
    _type(13, "BlockScaleDequantizeAttributes", "block_scale_dequantize", NO_KEY,
          "x scale >y block_size:ints is_negative_scale:bool", "node"),
    _type(14, "BlockScaleQuantizeAttributes", "block_scale_quantize", NO_KEY,
          "x >y >scale block_size:int axis:long? transpose:bool", "node", writes_nulls=False),
    _type(15, "SdpaBackwardAttributes", "sdpa_bwd", 60,
          f"""q k v o do stats >dq >dk >dv scale? attn_mask? seq_len_q? seq_len_kv? seed? offset? dropout_mask?
          dropout_scale? dropout_scale_inv? >dbias? {_MASKS} diagonal_alignment:DiagonalAlignment""",
          "parameters", later="""sink_token? >dsink_token? >rng_dump? is_deterministic_algorithm:bool
          max_total_seq_len_q:long? max_total_seq_len_kv:long?"""),
    _type(16, "CustomOpAttributes", "custom_op", NO_KEY,
          "custom_op_id:string input:inputs output:outputs data:bytes", "flat"),
    _type(17, "RMSNormBackwardAttributes", "rmsnorm_backward", 30, "dy x scale inv_rms >dx >dscale >dbias?",
          "node", writes_nulls=False),
    _type(18, "ReductionAttributes", "reduction", 20, "mode:ReductionMode in >out is_deterministic:bool", "flat",
          writes_nulls=False, reduction_mode="mode"),
    _type(19, "ResampleFwdAttributes", "resample_fwd", 20,
          f"x >y >index? {_RESAMPLE} generate_index:bool?", "flat",
          writes_nulls=False, resample_mode="resample_mode", padding_mode="padding_mode"),
    _type(20, "LayernormBackwardAttributes", "layernorm_backward", NO_KEY,
          "dy x scale mean? inv_variance? epsilon? >dx >dscale >dbias normalized_dim_count:long", "node"),
    _type(21, "ResampleBwdAttributes", "resample_bwd", NO_KEY, f"dy >dx index? {_RESAMPLE}", "flat",
          writes_nulls=False),
    _type(22, "MoeGroupedMatmulAttributes", "moe_grouped_matmul", NO_KEY,
          "token weight first_token_offset token_index? token_ks? >output mode:MoeGroupedMatmulMode top_k:int",
          "node", writes_nulls=False),
    _type(23, "MoeGroupedMatmulBwdAttributes", "moe_grouped_matmul_bwd", NO_KEY,
          "doutput token first_token_offset >dweight"),
    _type(24, "GdnAttributes", "gdn", NO_KEY,
          f"{_DELTA_ATTENTION} batch_invariant:bool overwrite_initial_state:bool", "attributes"),
    _type(25, "KdaAttributes", "kda", NO_KEY,
          f"{_DELTA_ATTENTION} gate_lower_bound:float? batch_invariant:bool overwrite_initial_state:bool",
          "attributes"),
    _type(26, "RopeAttributes", "rope", NO_KEY,
          "x freqs >y output_scale:float=1.0 rope_dim:long rope_offset_ext:long?", "node"),
    _type(27, "SoftmaxAttributes", "softmax", NO_KEY, "p >s >stats? stats_use_log2:bool", "node"),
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

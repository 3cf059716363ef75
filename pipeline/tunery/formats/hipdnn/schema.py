"""hipDNN's kinds of node, which the JSON form, the FlatBuffer and the override policy share.

`parse_fields` explains the notation of the fields, and `NodeType` the other columns.
"""

from collections.abc import Mapping
from dataclasses import replace

from tunery.errors import InputError
from tunery.formats.hipdnn.fields import NO_KEY, NodeType, Section, parse_fields
from tunery.problems.graph import Graph, Node, Tensor


def _node_type(
    *,
    tag: int,
    table: str,
    op: str,
    fields: str,
    later_fields: str = "",
    section: Section = "inputs",
    writes_nulls: bool = True,
    priority: int = NO_KEY,
    key_roles: str | None = None,
    criteria: Mapping[str, str] | None = None,
) -> NodeType:
    """Without `key_roles`, an override rule sees all the inputs, in the order of `fields`."""
    if priority == NO_KEY:
        key_fields = ""
    elif key_roles is None:
        key_fields = fields
    else:
        key_fields = key_roles
    return NodeType(
        tag=tag,
        table=table,
        op=op,
        priority=priority,
        fields=parse_fields(fields),
        key_roles=tuple(field.name for field in parse_fields(key_fields) if field.kind == "input"),
        criteria=criteria or {},
        section=section,
        later_fields=parse_fields(later_fields),
        writes_nulls=writes_nulls,
    )


# Runs of fields that occur more than once.
_CONV = "pre_padding:longs post_padding:longs stride:longs dilation:longs conv_mode:ConvMode"
_SDPA_MASKS = """
    alibi_mask:bool padding_mask:bool causal_mask:bool causal_mask_bottom_right:bool
    dropout_probability:float? attn_scale_value:float? left_bound:long? right_bound:long?
"""
_OPTIONAL_SDPA_INPUTS = """
    seq_len_q? seq_len_kv? seed? offset? dropout_mask? dropout_scale? page_table_k? page_table_v?
    block_mask? sink_token? descale_q? descale_k? descale_v? descale_s? scale_s? scale_o?
"""
_RESAMPLE = """
    pre_padding:longs post_padding:longs stride:longs window:longs resample_mode:ResampleMode padding_mode:PaddingMode
"""
_DELTA_ATTENTION = """
    q k v g beta cu_seqlens initial_state? a_log? dt_bias? state_indices? >o >final_state? >state_checkpoints?
    scale:float? output_final_state:bool use_qk_l2norm:bool checkpoint_every_n_tokens:long
    use_beta_sigmoid:bool allow_neg_eigval:bool safe_gate:bool gate_domain:GateDomain
"""

NODE_TYPES = (
    _node_type(
        tag=1,
        table="BatchnormInferenceAttributes",
        op="batchnorm_inference",
        fields="x mean inv_variance scale bias >y",
        priority=40,
    ),
    _node_type(
        tag=2,
        table="PointwiseAttributes",
        op="pointwise",
        fields="""
            operation:PointwiseMode relu_lower_clip:float? relu_upper_clip:float? relu_lower_clip_slope:float?
            axis:long@? in_0 in_1? in_2? >out_0 swish_beta:float? elu_alpha:float? softplus_beta:float?
        """,
        priority=10,
        criteria={"pointwise_mode": "operation"},
    ),
    _node_type(
        tag=3,
        table="BatchnormBackwardAttributes",
        op="batchnorm_backward",
        fields="dy x mean? inv_variance? scale peer_stats:longs@ >dx >dscale >dbias",
        priority=40,
        key_roles="dy x scale mean inv_variance",
    ),
    _node_type(
        tag=4,
        table="BatchnormAttributes",
        op="batchnorm_training",
        fields="""
            x scale bias epsilon peer_stats:longs@ prev_running_mean? prev_running_variance? momentum? >y >mean?
            >inv_variance? >next_running_mean? >next_running_variance?
        """,
        priority=40,
    ),
    _node_type(
        tag=5,
        table="ConvolutionFwdAttributes",
        op="conv_fprop",
        fields=f"x w >y {_CONV}",
        section="parameters",
        priority=70,
    ),
    _node_type(
        tag=6,
        table="ConvolutionBwdAttributes",
        op="conv_dgrad",
        fields=f"dy w >dx {_CONV}",
        section="parameters",
        priority=70,
    ),
    _node_type(
        tag=7,
        table="ConvolutionWrwAttributes",
        op="conv_wgrad",
        fields=f"x dy >dw {_CONV}",
        section="parameters",
        priority=70,
    ),
    _node_type(
        tag=8,
        table="BatchnormInferenceAttributesVarianceExt",
        op="batchnorm_inference_variance_ext",
        fields="x mean variance scale bias >y epsilon",
        priority=40,
    ),
    _node_type(
        tag=9,
        table="MatmulAttributes",
        op="matmul",
        fields="a b >c",
        priority=50,
    ),
    _node_type(
        tag=10,
        table="RMSNormAttributes",
        op="rmsnorm",
        fields="x scale epsilon >y bias? >inv_rms? forward_phase:NormFwdPhase",
        section="node",
        writes_nulls=False,
        priority=30,
        criteria={"norm_fwd_phase": "forward_phase"},
    ),
    _node_type(
        tag=11,
        table="LayernormAttributes",
        op="layernorm",
        fields="""
            x scale bias epsilon >y normalized_dim_count:long >mean? >inv_variance? forward_phase:NormFwdPhase
        """,
        section="node",
        priority=30,
        criteria={"norm_fwd_phase": "forward_phase"},
    ),
    _node_type(
        tag=12,
        table="SdpaAttributes",
        op="sdpa_fwd",
        fields=f"""
            q k v >o attn_mask? scale? {_OPTIONAL_SDPA_INPUTS} >stats? >max? >sum_exp? >rng_dump? >amax_s? >amax_o?
            generate_stats:bool? {_SDPA_MASKS} max_seq_len_kv:int? diagonal_alignment:DiagonalAlignment
            mma_core_mode:DataType implementation:AttentionImplementation
        """,
        later_fields="cu_seq_len_q? cu_seq_len_kv?",
        section="attributes",
        priority=60,
        key_roles=f"q k v scale attn_mask {_OPTIONAL_SDPA_INPUTS}",
    ),
    _node_type(
        tag=13,
        table="BlockScaleDequantizeAttributes",
        op="block_scale_dequantize",
        fields="x scale >y block_size:ints is_negative_scale:bool",
        section="node",
    ),
    _node_type(
        tag=14,
        table="BlockScaleQuantizeAttributes",
        op="block_scale_quantize",
        fields="x >y >scale block_size:int axis:long? transpose:bool",
        section="node",
        writes_nulls=False,
    ),
    _node_type(
        tag=15,
        table="SdpaBackwardAttributes",
        op="sdpa_bwd",
        fields=f"""
            q k v o do stats >dq >dk >dv scale? attn_mask? seq_len_q? seq_len_kv? seed? offset? dropout_mask?
            dropout_scale? dropout_scale_inv? >dbias? {_SDPA_MASKS} diagonal_alignment:DiagonalAlignment
        """,
        later_fields="""
            sink_token? >dsink_token? >rng_dump? is_deterministic_algorithm:bool max_total_seq_len_q:long?
            max_total_seq_len_kv:long?
        """,
        section="parameters",
        priority=60,
    ),
    _node_type(
        tag=16,
        table="CustomOpAttributes",
        op="custom_op",
        fields="custom_op_id:string input:inputs output:outputs data:bytes",
        section="flat",
    ),
    _node_type(
        tag=17,
        table="RMSNormBackwardAttributes",
        op="rmsnorm_backward",
        fields="dy x scale inv_rms >dx >dscale >dbias?",
        section="node",
        writes_nulls=False,
        priority=30,
    ),
    _node_type(
        tag=18,
        table="ReductionAttributes",
        op="reduction",
        fields="mode:ReductionMode in >out is_deterministic:bool",
        section="flat",
        writes_nulls=False,
        priority=20,
        criteria={"reduction_mode": "mode"},
    ),
    _node_type(
        tag=19,
        table="ResampleFwdAttributes",
        op="resample_fwd",
        fields=f"x >y >index? {_RESAMPLE} generate_index:bool?",
        section="flat",
        writes_nulls=False,
        priority=20,
        criteria={"resample_mode": "resample_mode", "padding_mode": "padding_mode"},
    ),
    _node_type(
        tag=20,
        table="LayernormBackwardAttributes",
        op="layernorm_backward",
        fields="dy x scale mean? inv_variance? epsilon? >dx >dscale >dbias normalized_dim_count:long",
        section="node",
    ),
    _node_type(
        tag=21,
        table="ResampleBwdAttributes",
        op="resample_bwd",
        fields=f"dy >dx index? {_RESAMPLE}",
        section="flat",
        writes_nulls=False,
    ),
    _node_type(
        tag=22,
        table="MoeGroupedMatmulAttributes",
        op="moe_grouped_matmul",
        fields="""
            token weight first_token_offset token_index? token_ks? >output mode:MoeGroupedMatmulMode top_k:int
        """,
        section="node",
        writes_nulls=False,
    ),
    _node_type(
        tag=23,
        table="MoeGroupedMatmulBwdAttributes",
        op="moe_grouped_matmul_bwd",
        fields="doutput token first_token_offset >dweight",
    ),
    _node_type(
        tag=24,
        table="GdnAttributes",
        op="gdn",
        fields=f"{_DELTA_ATTENTION} batch_invariant:bool overwrite_initial_state:bool",
        section="attributes",
    ),
    _node_type(
        tag=25,
        table="KdaAttributes",
        op="kda",
        fields=f"{_DELTA_ATTENTION} gate_lower_bound:float? batch_invariant:bool overwrite_initial_state:bool",
        section="attributes",
    ),
    _node_type(
        tag=26,
        table="RopeAttributes",
        op="rope",
        fields="x freqs >y output_scale:float=1.0 rope_dim:long rope_offset_ext:long?",
        section="node",
    ),
    _node_type(
        tag=27,
        table="SoftmaxAttributes",
        op="softmax",
        fields="p >s >stats? stats_use_log2:bool",
        section="node",
    ),
)
BY_OP = {kind.op: kind for kind in NODE_TYPES}
BY_TABLE = {kind.table: kind for kind in NODE_TYPES}
BY_TAG = {kind.tag: kind for kind in NODE_TYPES}


def node_type(node: Node) -> NodeType:
    """The kind of a node that is to be written. Raises InputError if hipDNN's schema has none."""
    if node.op not in BY_OP:
        raise InputError(f"a node of type {node.op} cannot be written: its fields are not known")
    return BY_OP[node.op]


def with_inherited_types(graph: Graph) -> Graph:
    """Tensors and nodes without a data type take the graph's."""
    tensors = tuple(_tensor_with_type(tensor, graph) for tensor in graph.tensors)
    nodes = tuple(_node_with_type(node, graph) for node in graph.nodes)
    return replace(graph, tensors=tensors, nodes=nodes)


def _tensor_with_type(tensor: Tensor, graph: Graph) -> Tensor:
    if tensor.dtype != "unset":
        return tensor
    return replace(tensor, dtype=graph.intermediate_type if tensor.virtual else graph.io_type)


def _node_with_type(node: Node, graph: Graph) -> Node:
    if node.compute_type != "unset":
        return node
    return replace(node, compute_type="fp32" if graph.compute_type == "unset" else graph.compute_type)

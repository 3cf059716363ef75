"""A problem as a graph of cuDNN's frontend."""

from collections.abc import Mapping
from typing import Any

import cudnn

from tunery.ops.attention import causal_offset, score_scale
from tunery.problems.conv import ROLES, TF32
from tunery.problems.graph import Node, Tensor
from tunery.problems.problem import Problem

# The members of cudnn.data_type.
_TYPES = {"fp32": "FLOAT", "fp16": "HALF", "bf16": "BFLOAT16", "fp64": "DOUBLE", "boolean": "BOOLEAN"}
_CONV_INPUTS = {"conv_fprop": ("x", "w"), "conv_dgrad": ("dy", "w"), "conv_wgrad": ("x", "dy")}
# The frontend's keyword for each of our attributes.
_RELU_SETTINGS = {
    "relu_lower_clip_slope": "negative_slope",
    "relu_lower_clip": "lower_clip",
    "relu_upper_clip": "upper_clip",
}
# Only their default of 1 is supported.
_FIXED_SETTINGS = ("swish_beta", "elu_alpha", "softplus_beta")
_MIN_RANK = 3

_ByRole = Mapping[str, Any]
"""The frontend's tensors, by their roles in a node."""


class Unsupported(Exception):
    """The problem has something that cuDNN's frontend cannot express."""


def cudnn_uid(problem: Problem, uid: int) -> int:
    """The uid by which cuDNN knows a tensor. They count from 1, because cuDNN keeps 0 for itself."""
    return 1 + list(problem.tensors).index(uid)


def _type(dtype: str) -> Any:
    if dtype not in _TYPES:
        raise Unsupported(dtype)
    return getattr(cudnn.data_type, _TYPES[dtype])


class _Builder:
    """Adds a problem's tensors and nodes to a new graph of the frontend."""

    def __init__(self, problem: Problem, handle: int) -> None:
        self._problem = problem
        compute_type = _type(problem.nodes[0].compute_type)
        self._graph = cudnn.pygraph(intermediate_data_type=_type("fp32"), compute_data_type=compute_type, handle=handle)
        # cuDNN wants all tensors to have the same rank.
        highest_rank = max(len(tensor.dims) for tensor in problem.tensors.values())
        self._rank = max(_MIN_RANK, highest_rank)

    def build(self) -> Any:
        by_uid = {tensor.uid: self._add_input(tensor) for tensor in self._problem.inputs}
        for node in self._problem.nodes:
            inputs = {role: by_uid[uid] for role, uid in node.inputs.items()}
            outputs = self._add_node(node, inputs)
            for role, uid in node.outputs.items():
                if outputs.get(role) is None:
                    raise Unsupported(f"the output {role}")
                by_uid[uid] = self._describe_output(outputs[role], self._problem.tensors[uid])
        return self._graph

    def _dims_and_strides(self, tensor: Tensor) -> tuple[list[int], list[int]]:
        """With leading axes of size 1, up to the graph's rank."""
        missing = self._rank - len(tensor.dims)
        dims = [1] * missing + list(tensor.dims)
        strides = [tensor.span] * missing + list(tensor.strides)
        return dims, strides

    def _add_input(self, tensor: Tensor) -> Any:
        by_value = tensor.value is not None
        uid = cudnn_uid(self._problem, tensor.uid)
        dtype = _type("fp32" if by_value else tensor.dtype)
        dims, strides = self._dims_and_strides(tensor)
        return self._graph.tensor(dims, strides, dtype, is_pass_by_value=by_value, uid=uid)

    def _describe_output(self, output: Any, tensor: Tensor) -> Any:
        dims, strides = self._dims_and_strides(tensor)
        output.set_dim(dims).set_stride(strides).set_data_type(_type(tensor.dtype))
        return output.set_output(not tensor.virtual).set_uid(cudnn_uid(self._problem, tensor.uid))

    def _add_node(self, node: Node, inputs: _ByRole) -> _ByRole:
        """Returns the node's outputs."""
        variant = node.attributes.get("miopen_variant")
        if variant not in (None, TF32):
            raise Unsupported(f"{node.op} with {variant}")
        if node.op in ROLES:
            return self._convolution(node, inputs)
        if node.op == "matmul":
            return {"c": self._graph.matmul(inputs["a"], inputs["b"])}
        if node.op == "pointwise":
            return {"out_0": self._pointwise(node, inputs)}
        if node.op == "reduction":
            mode = getattr(cudnn.reduction_mode, str(node.attributes["mode"]).upper())
            return {"out": self._graph.reduction(inputs["in"], mode)}
        if node.op == "sdpa_fwd":
            return self._attention(node, inputs)
        if node.op in ("layernorm", "rmsnorm"):
            return self._layer_or_rms_norm(node, inputs)
        if node.op == "batchnorm_training" and "mean" in node.outputs:
            return self._batch_norm_training(inputs)
        if node.op == "batchnorm_backward" and "mean" in inputs:
            return self._batch_norm_backward(inputs)
        if node.op.startswith("batchnorm_inference"):
            return self._batch_norm_inference(inputs)
        raise Unsupported(node.op)

    def _convolution(self, node: Node, inputs: _ByRole) -> _ByRole:
        if node.attributes.get("conv_mode") == "CONVOLUTION":  # with a flipped filter, and not a cross-correlation
            raise Unsupported(node.op)
        operands = [inputs[role] for role in _CONV_INPUTS[node.op]]
        geometry = {name: node.attributes[name] for name in ("pre_padding", "post_padding", "stride", "dilation")}
        output = getattr(self._graph, node.op)(*operands, **geometry)
        return dict.fromkeys(node.outputs, output)

    def _pointwise(self, node: Node, inputs: _ByRole) -> Any:
        operands = [inputs[role] for role in sorted(inputs)]
        mode = str(node.attributes["operation"])
        method = mode.removesuffix("_fwd").removesuffix("_op").replace("_bwd", "_backward")
        if not hasattr(self._graph, method):
            raise Unsupported(mode)
        if any(node.attributes.get(name, 1) != 1 for name in _FIXED_SETTINGS):
            raise Unsupported(mode)
        if mode == "swish_bwd":
            raise Unsupported(mode)
        if mode == "swish_fwd":  # the frontend's binding for it has two arguments swapped, and cannot be called
            return self._graph.mul(*operands, self._graph.sigmoid(*operands))
        if mode == "gen_index":
            return self._graph.gen_index(*operands, node.attributes.get("axis", 0))
        settings = {}
        if mode.startswith("relu"):
            for attribute, keyword in _RELU_SETTINGS.items():
                if attribute in node.attributes:
                    settings[keyword] = node.attributes[attribute]
        return getattr(self._graph, method)(*operands, **settings)

    def _attention(self, node: Node, inputs: _ByRole) -> _ByRole:
        operands = self._problem.operands(node)
        # cuDNN's causal mask starts in the top left corner of the scores, or ends in their bottom right one.
        offset = causal_offset(node, operands)
        bottom_right_offset = operands["k"].dims[2] - operands["q"].dims[2]
        other_inputs = inputs.keys() - {"q", "k", "v", "attn_mask"}
        if other_inputs or offset not in (None, 0, bottom_right_offset):
            raise Unsupported("this kind of attention")
        settings = {"attn_scale": score_scale(node, operands), "generate_stats": "stats" in node.outputs}
        if offset == 0:
            settings["use_causal_mask"] = True
        elif offset is not None:
            settings["use_causal_mask_bottom_right"] = True
        o, stats = self._graph.sdpa(inputs["q"], inputs["k"], inputs["v"], bias=inputs.get("attn_mask"), **settings)
        return {"o": o, "stats": stats}

    def _layer_or_rms_norm(self, node: Node, inputs: _ByRole) -> _ByRole:
        saves_statistics = len(node.outputs) > 1
        phase = cudnn.norm_forward_phase.TRAINING if saves_statistics else cudnn.norm_forward_phase.INFERENCE
        add_norm = getattr(self._graph, node.op)
        outputs = add_norm(phase, inputs["x"], inputs["scale"], inputs.get("bias"), inputs["epsilon"])
        roles = ("y", "mean", "inv_variance") if node.op == "layernorm" else ("y", "inv_rms")
        return dict(zip(roles, outputs, strict=True))

    def _batch_norm_training(self, inputs: _ByRole) -> _ByRole:
        outputs = self._graph.batchnorm(
            inputs["x"],
            inputs["scale"],
            inputs["bias"],
            inputs.get("prev_running_mean"),
            inputs.get("prev_running_variance"),
            inputs["epsilon"],
            inputs.get("momentum"),
        )
        roles = ("y", "mean", "inv_variance", "next_running_mean", "next_running_variance")
        return dict(zip(roles, outputs, strict=True))

    def _batch_norm_backward(self, inputs: _ByRole) -> _ByRole:
        outputs = self._graph.batchnorm_backward(
            inputs["dy"], inputs["x"], inputs["scale"], inputs["mean"], inputs["inv_variance"]
        )
        return dict(zip(("dx", "dscale", "dbias"), outputs, strict=True))

    def _batch_norm_inference(self, inputs: _ByRole) -> _ByRole:
        if "inv_variance" in inputs:
            inv_variance = inputs["inv_variance"]
        else:
            inv_variance = self._graph.rsqrt(self._graph.add(inputs["variance"], inputs["epsilon"]))
        y = self._graph.batchnorm_inference(inputs["x"], inputs["mean"], inv_variance, inputs["scale"], inputs["bias"])
        return {"y": y}


def operation_graph(problem: Problem, handle: int) -> Any:
    """A graph of the frontend that is ready to be given plans. Raises Unsupported, or one of the frontend's errors."""
    graph = _Builder(problem, handle).build()
    graph.validate()
    graph.build_operation_graph()
    return graph

"""A problem as a graph of cuDNN's frontend."""

from collections.abc import Mapping
from typing import Any

import cudnn

from tunery.ops.attention import causal_offset, score_scale
from tunery.problems.conv import ROLES, TF32
from tunery.problems.graph import Node, Tensor
from tunery.problems.problem import Problem

_TYPES = {"fp32": "FLOAT", "fp16": "HALF", "bf16": "BFLOAT16", "fp64": "DOUBLE", "boolean": "BOOLEAN"}
_CONV_INPUTS = {"conv_fprop": ("x", "w"), "conv_dgrad": ("dy", "w"), "conv_wgrad": ("x", "dy")}
_RELU_SETTINGS = {
    "relu_lower_clip_slope": "negative_slope",
    "relu_lower_clip": "lower_clip",
    "relu_upper_clip": "upper_clip",
}


class Unsupported(Exception):
    """The frontend has no way to say this."""


def cudnn_uid(problem: Problem, uid: int) -> int:
    """cuDNN keeps uid 0 for itself."""
    return 1 + list(problem.tensors).index(uid)


def _type(dtype: str) -> Any:
    if dtype not in _TYPES:
        raise Unsupported(dtype)
    return getattr(cudnn.data_type, _TYPES[dtype])


class _Builder:
    def __init__(self, problem: Problem, handle: int) -> None:
        self._problem = problem
        compute_type = _type(problem.nodes[0].compute_type)
        self.graph = cudnn.pygraph(intermediate_data_type=_type("fp32"), compute_data_type=compute_type, handle=handle)
        # cuDNN wants one rank throughout, and at least 3.
        self._rank = max(3, *(len(tensor.dims) for tensor in problem.tensors.values()))
        self._made = {tensor.uid: self._input(tensor) for tensor in problem.inputs}
        for node in problem.nodes:
            given = {role: self._made[uid] for role, uid in node.inputs.items()}
            outputs = self._add(node, given)
            for role, uid in node.outputs.items():
                if outputs.get(role) is None:
                    raise Unsupported(f"the output {role}")
                self._made[uid] = self._output(outputs[role], problem.tensors[uid])

    def _shape(self, tensor: Tensor) -> tuple[list[int], list[int]]:
        missing = self._rank - len(tensor.dims)
        return [*[1] * missing, *tensor.dims], [*[tensor.span] * missing, *tensor.strides]

    def _input(self, tensor: Tensor) -> Any:
        by_value = tensor.value is not None
        uid, dtype = cudnn_uid(self._problem, tensor.uid), _type("fp32" if by_value else tensor.dtype)
        return self.graph.tensor(*self._shape(tensor), dtype, is_pass_by_value=by_value, uid=uid)

    def _output(self, made: Any, tensor: Tensor) -> Any:
        dims, strides = self._shape(tensor)
        made.set_dim(dims).set_stride(strides).set_data_type(_type(tensor.dtype))
        return made.set_output(not tensor.virtual).set_uid(cudnn_uid(self._problem, tensor.uid))

    def _add(self, node: Node, t: Mapping[str, Any]) -> Mapping[str, Any]:
        """The node's outputs by role."""
        graph, attributes, op = self.graph, node.attributes, node.op
        if attributes.get("miopen_variant", TF32) != TF32:
            raise Unsupported(f"{op} with {attributes['miopen_variant']}")
        if op in ROLES and attributes.get("conv_mode") != "CONVOLUTION":
            geometry = {name: attributes[name] for name in ("pre_padding", "post_padding", "stride", "dilation")}
            return dict.fromkeys(node.outputs, getattr(graph, op)(*(t[role] for role in _CONV_INPUTS[op]), **geometry))
        if op == "matmul":
            return {"c": graph.matmul(t["a"], t["b"])}
        if op == "pointwise":
            return {"out_0": self._pointwise(node, [t[role] for role in sorted(t)])}
        if op == "reduction":
            return {"out": graph.reduction(t["in"], getattr(cudnn.reduction_mode, str(attributes["mode"]).upper()))}
        if op == "sdpa_fwd":
            return self._attention(node, t)
        if op in ("layernorm", "rmsnorm"):
            phase = getattr(cudnn.norm_forward_phase, "TRAINING" if len(node.outputs) > 1 else "INFERENCE")
            results = getattr(graph, op)(phase, t["x"], t["scale"], t.get("bias"), t["epsilon"])
            roles = ("y", "mean", "inv_variance") if op == "layernorm" else ("y", "inv_rms")
            return dict(zip(roles, results, strict=True))
        return self._batch_norm(node, t)

    def _pointwise(self, node: Node, inputs: list[Any]) -> Any:
        mode = str(node.attributes["operation"])
        name = mode.removesuffix("_fwd").removesuffix("_op").replace("_bwd", "_backward")
        settings = {own: node.attributes[ours] for ours, own in _RELU_SETTINGS.items() if ours in node.attributes}
        others = [node.attributes.get(name, 1) for name in ("swish_beta", "elu_alpha", "softplus_beta")]
        if not hasattr(self.graph, name) or set(others) != {1} or mode == "swish_bwd":
            raise Unsupported(mode)
        if mode == "swish_fwd":  # the frontend's own binding has two of its arguments swapped, and cannot be called
            return self.graph.mul(*inputs, self.graph.sigmoid(*inputs))
        if mode == "gen_index":
            return self.graph.gen_index(*inputs, node.attributes.get("axis", 0))
        return getattr(self.graph, name)(*inputs, **settings if mode.startswith("relu") else {})

    def _attention(self, node: Node, t: Mapping[str, Any]) -> Mapping[str, Any]:
        operands = self._problem.operands(node)
        offset, shift = causal_offset(node, operands), operands["k"].dims[2] - operands["q"].dims[2]
        if t.keys() - {"q", "k", "v", "attn_mask"} or offset not in (None, 0, shift):
            raise Unsupported("this kind of attention")
        mask = {} if offset is None else {"use_causal_mask_bottom_right" if offset else "use_causal_mask": True}
        settings = {"attn_scale": score_scale(node, operands), "generate_stats": "stats" in node.outputs, **mask}
        o, stats = self.graph.sdpa(t["q"], t["k"], t["v"], bias=t.get("attn_mask"), **settings)
        return {"o": o, "stats": stats}

    def _batch_norm(self, node: Node, t: Mapping[str, Any]) -> Mapping[str, Any]:
        graph = self.graph
        if node.op == "batchnorm_training" and "mean" in node.outputs:
            running = t.get("prev_running_mean"), t.get("prev_running_variance")
            results = graph.batchnorm(t["x"], t["scale"], t["bias"], *running, t["epsilon"], t.get("momentum"))
            roles = ("y", "mean", "inv_variance", "next_running_mean", "next_running_variance")
            return dict(zip(roles, results, strict=True))
        if node.op == "batchnorm_backward" and "mean" in t:
            results = graph.batchnorm_backward(t["dy"], t["x"], t["scale"], t["mean"], t["inv_variance"])
            return dict(zip(("dx", "dscale", "dbias"), results, strict=True))
        if node.op.startswith("batchnorm_inference"):
            inverse = t["inv_variance"] if "inv_variance" in t else graph.rsqrt(graph.add(t["variance"], t["epsilon"]))
            return {"y": graph.batchnorm_inference(t["x"], t["mean"], inverse, t["scale"], t["bias"])}
        raise Unsupported(node.op)


def operation_graph(problem: Problem, handle: int) -> Any:
    """Ready to be given plans. Raises Unsupported, or one of the frontend's errors."""
    graph = _Builder(problem, handle).graph
    graph.validate()
    graph.build_operation_graph()
    return graph

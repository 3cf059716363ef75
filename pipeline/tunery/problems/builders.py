"""Problems other than a bare convolution or batch norm, from a few numbers."""

from collections.abc import Sequence
from dataclasses import replace

from tunery.problems.graph import Attribute, Graph, Node, Tensor, packed_strides, packed_tensor
from tunery.problems.problem import Problem


def _single(op: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **attributes: Attribute) -> Problem:
    """Tensors are named for their roles."""
    roles = ({tensor.name: tensor.uid for tensor in own} for own in (inputs, outputs))
    return Problem.of(Graph((*inputs, *outputs), (Node(op, next(roles), next(roles), attributes),)))


def matmul(*, m: int, n: int, k: int, batch: int = 1, dtype: str = "fp32", linear: bool = False) -> Problem:
    """(batch, m, k) times (batch, k, n). A `linear` layer has one matrix for all, stored as (n, k)."""
    b = Tensor(2, "b", dtype, (1, k, n), (k * n, 1, k)) if linear else packed_tensor(2, "b", dtype, (batch, k, n))
    return _single(
        "matmul", [packed_tensor(1, "a", dtype, (batch, m, k)), b], [packed_tensor(3, "c", dtype, (batch, m, n))]
    )


def layer_norm(*, rows: int, features: int, dtype: str = "fp32", rms: bool = False, training: bool = False) -> Problem:
    """Layer norm, or RMS norm, which has no bias. Training also writes each row's statistics."""
    inputs = [
        packed_tensor(1, "x", dtype, (rows, features, 1, 1)),
        packed_tensor(2, "scale", dtype, (1, features, 1, 1)),
    ]
    inputs += [Tensor(3, "epsilon", "fp32", (1,) * 4, (1,) * 4, value=1e-5)]
    inputs += [] if rms else [replace(inputs[1], uid=4, name="bias")]
    names = (["inv_rms"] if rms else ["mean", "inv_variance"]) if training else []
    outputs = [replace(inputs[0], uid=5, name="y")]
    outputs += [packed_tensor(uid, name, "fp32", (rows, 1, 1, 1)) for uid, name in enumerate(names, 6)]
    phase = "TRAINING" if training else "INFERENCE"
    if rms:
        return _single("rmsnorm", inputs, outputs, forward_phase=phase)
    return _single("layernorm", inputs, outputs, forward_phase=phase, normalized_dim_count=3)


def attention(
    *,
    batch: int,
    heads: int,
    queries: int,
    features: int,
    keys: int | None = None,
    dtype: str = "fp32",
    causal: bool = False,
) -> Problem:
    lengths = {"q": queries, "k": keys or queries, "v": keys or queries, "o": queries}
    tensors = [
        packed_tensor(uid, role, dtype, (batch, heads, lengths[role], features)) for uid, role in enumerate(lengths, 1)
    ]
    return _single("sdpa_fwd", tensors[:3], tensors[3:], **({"causal_mask": True} if causal else {}))


def fused(problem: Problem, *steps: str) -> Problem:
    """The problem, with pointwise steps on its first output, which becomes virtual.

    A step is `bias`, `residual`, `gate` (a product with a second tensor), or a mode such as `relu_fwd`.
    """
    tensors, nodes = dict(problem.tensors), list(problem.nodes)
    out = current = max(problem.outputs, key=lambda tensor: tensor.size)

    def add(tensor: Tensor) -> int:
        uid = max(tensors) + 1
        tensors[uid] = replace(tensor, uid=uid)
        return uid

    for step in steps:
        tensors[current.uid] = replace(current, name=f"before_{step}", dtype="fp32", virtual=True)
        inputs = {"in_0": current.uid}
        if step == "bias":
            channel = len(out.dims) - 1 if nodes[0].op == "matmul" else 1
            dims = tuple(n if axis == channel else 1 for axis, n in enumerate(out.dims))
            strides = packed_strides(dims, "NHWC" if out.fits("NHWC") else None)
            inputs["in_1"] = add(replace(out, name=step, dims=dims, strides=strides))
        elif step in ("residual", "gate"):
            inputs["in_1"] = add(replace(out, name=step))
        current = tensors[add(out)]
        mode = {"bias": "add", "residual": "add", "gate": "mul"}.get(step, step)
        nodes.append(Node("pointwise", inputs, {"out_0": current.uid}, {"operation": mode}))
    return Problem.of(Graph(tuple(tensors.values()), tuple(nodes)))

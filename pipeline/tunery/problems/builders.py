"""Problems other than a bare convolution or batch norm, from a few numbers. Bad arguments raise InputError."""

from collections.abc import Sequence
from dataclasses import replace

from tunery.errors import InputError
from tunery.problems.arguments import as_flag, as_size, as_str, one_of
from tunery.problems.dtypes import as_dtype
from tunery.problems.epilogue import Step, with_steps
from tunery.problems.graph import Attribute, Graph, Node, Tensor, packed_strides, packed_tensor
from tunery.problems.pointwise import INPUT_ROLES, UNARY_MODES
from tunery.problems.problem import Problem

# PyTorch's default.
_EPSILON = 1e-5
# The steps of a fusion that bring a second tensor, and the pointwise mode of each.
_STEPS_WITH_TENSOR = {"bias": "add", "residual": "add", "gate": "mul"}


def _single(op: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **attributes: Attribute) -> Problem:
    """A problem of one node, whose tensors are named for their roles."""
    node = Node(
        op=op,
        inputs={tensor.name: tensor.uid for tensor in inputs},
        outputs={tensor.name: tensor.uid for tensor in outputs},
        attributes=attributes,
    )
    return Problem.of(Graph(tensors=(*inputs, *outputs), nodes=(node,)))


def matmul(*, m: int, n: int, k: int, batch: int = 1, dtype: str = "fp32", linear: bool = False) -> Problem:
    """(batch, m, k) times (batch, k, n). A `linear` layer has one matrix for all, stored as (n, k)."""
    m = as_size(m, "m")
    n = as_size(n, "n")
    k = as_size(k, "k")
    batch = as_size(batch, "batch")
    dtype = as_dtype(dtype)

    a = packed_tensor(1, "a", dtype, (batch, m, k))
    if as_flag(linear, "linear"):
        b = Tensor(2, "b", dtype, dims=(1, k, n), strides=(k * n, 1, k))
    else:
        b = packed_tensor(2, "b", dtype, (batch, k, n))
    c = packed_tensor(3, "c", dtype, (batch, m, n))
    return _single("matmul", inputs=[a, b], outputs=[c])


def layer_norm(*, rows: int, features: int, dtype: str = "fp32", rms: bool = False, training: bool = False) -> Problem:
    """Layer norm, or RMS norm, which has no bias. Training also writes each row's statistics."""
    rows = as_size(rows, "rows")
    features = as_size(features, "features")
    dtype = as_dtype(dtype)
    rms = as_flag(rms, "rms")
    training = as_flag(training, "training")

    x = packed_tensor(1, "x", dtype, (rows, features, 1, 1))
    scale = packed_tensor(2, "scale", dtype, (1, features, 1, 1))
    epsilon = Tensor(3, "epsilon", "fp32", dims=(1, 1, 1, 1), strides=(1, 1, 1, 1), value=_EPSILON)
    outputs = [replace(x, uid=5, name="y")]
    if training:
        statistics = ["inv_rms"] if rms else ["mean", "inv_variance"]
        for uid, name in enumerate(statistics, start=6):
            outputs.append(packed_tensor(uid, name, "fp32", (rows, 1, 1, 1)))

    phase = "TRAINING" if training else "INFERENCE"
    if rms:
        return _single("rmsnorm", [x, scale, epsilon], outputs, forward_phase=phase)
    bias = replace(scale, uid=4, name="bias")
    return _single("layernorm", [x, scale, epsilon, bias], outputs, forward_phase=phase, normalized_dim_count=3)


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
    """Scaled dot-product attention, forward. `features` is the width of one head, and `keys` defaults to `queries`."""
    batch = as_size(batch, "batch")
    heads = as_size(heads, "heads")
    queries = as_size(queries, "queries")
    features = as_size(features, "features")
    keys = queries if keys is None else as_size(keys, "keys")
    dtype = as_dtype(dtype)

    q = packed_tensor(1, "q", dtype, (batch, heads, queries, features))
    k = packed_tensor(2, "k", dtype, (batch, heads, keys, features))
    v = replace(k, uid=3, name="v")
    o = replace(q, uid=4, name="o")
    if as_flag(causal, "causal"):
        return _single("sdpa_fwd", [q, k, v], [o], causal_mask=True)
    return _single("sdpa_fwd", [q, k, v], [o])


def fused(problem: Problem, *steps: str) -> Problem:
    """The problem, with pointwise steps on its largest output, which becomes virtual.

    A step is `bias`, `residual`, `gate` (a product with a second tensor), or a mode such as `relu_fwd`.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"fused takes a Problem and then its steps, got {type(problem).__name__} first")
    if not problem.outputs:
        raise InputError(f"{problem.op} has no known output on which steps could be fused")
    output = max(problem.outputs, key=lambda tensor: tensor.size)
    return with_steps(problem, output, [_step(_as_step(step), problem, output) for step in steps])


def _step(name: str, problem: Problem, output: Tensor) -> Step:
    if name not in _STEPS_WITH_TENSOR:
        return Step(name)
    operand = _bias(problem, output) if name == "bias" else replace(output, name=name)
    return Step(_STEPS_WITH_TENSOR[name], (operand,), name)


def _as_step(value: object) -> str:
    step = as_str(value, "each step of a fusion")
    if step in INPUT_ROLES and step not in UNARY_MODES:
        raise InputError(
            f"{step} takes {len(INPUT_ROLES[step])} operands, and a step has only the result before it. "
            "The steps that bring a second tensor are bias and residual, which add it, and gate, which multiplies"
        )
    return one_of(step, (*_STEPS_WITH_TENSOR, *UNARY_MODES), "a step of a fusion")


def _bias(problem: Problem, output: Tensor) -> Tensor:
    """One value for each column of a matmul's output, and for each channel of any other."""
    is_matmul = problem.nodes[0].op == "matmul"
    bias_axis = len(output.dims) - 1 if is_matmul else 1
    dims = tuple(size if axis == bias_axis else 1 for axis, size in enumerate(output.dims))
    layout = "NHWC" if output.fits("NHWC") else None
    return replace(output, name="bias", dims=dims, strides=packed_strides(dims, layout))

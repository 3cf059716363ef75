"""A call's tensors and nodes."""

from collections.abc import Mapping

from tunery.problems.epilogue import ADD_SCALED, Step, with_steps
from tunery.problems.gemm.call import ACTIVATIONS, NONE, ROW, Gemm
from tunery.problems.graph import Attribute, Graph, Node, Tensor, packed_tensor
from tunery.problems.problem import Problem


def _matrices(name: str, dtype: str, dims: tuple[int, int, int], trans: str, ld: int, batch_stride: int) -> Tensor:
    batch, rows, columns = dims
    strides = (ld, 1) if trans == "N" else (1, ld)
    if batch_stride == 0:
        batch = 1
        batch_stride = ld * (rows if trans == "N" else columns)
    return Tensor(0, name, dtype, (batch, rows, columns), (batch_stride, *strides))


def _constant(name: str, value: float) -> Tensor:
    return Tensor(0, name, "fp32", dims=(1, 1, 1), strides=(1, 1, 1), value=value)


def _steps(call: Gemm) -> list[Step]:
    steps = []
    scales = ("scale_a", call.scale_a, (1, 1, call.m)), ("scale_b", call.scale_b, (1, call.n, 1))
    for name, kind, row_dims in scales:
        if kind != NONE:
            scale = packed_tensor(0, name, "fp32", row_dims if kind == ROW else (1, 1, 1))
            steps.append(Step("mul", (scale,), name))
    if call.alpha != 1:
        steps.append(Step("mul", (_constant("alpha", call.alpha),), "alpha"))
    if call.bias_type != NONE:
        steps.append(Step("add", (packed_tensor(0, "bias", call.bias_type, (1, 1, call.m)),), "bias"))
    if call.beta != 0:
        c = _matrices("residual", call.c_type, (call.batch, call.n, call.m), "N", call.ldc, call.stride_c)
        step = Step("add", (c,)) if call.beta == 1 else Step(ADD_SCALED, (c, _constant("beta", call.beta)))
        steps.append(step._replace(name="residual"))
    if call.activation != NONE:
        steps.append(Step(ACTIVATIONS[call.activation]))
    return steps


def built(call: Gemm, attributes: Mapping[str, Attribute]) -> Problem:
    """`attributes` are the matmul's."""
    matrices = (
        _matrices("a", call.b_type, (call.batch, call.n, call.k), call.trans[1], call.ldb, call.stride_b),
        _matrices("b", call.a_type, (call.batch, call.k, call.m), call.trans[0], call.lda, call.stride_a),
        _matrices("c", call.d_type, (call.batch, call.n, call.m), "N", call.ldd, call.stride_d),
    )
    a, b, c = (Tensor(uid, one.name, one.dtype, one.dims, one.strides) for uid, one in enumerate(matrices, 1))
    node = Node("matmul", {"a": a.uid, "b": b.uid}, {"c": c.uid}, attributes, call.compute_type)
    product = Problem.of(Graph((a, b, c), (node,)))
    steps = _steps(call)
    return with_steps(product, c, steps) if steps else product

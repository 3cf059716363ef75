"""PyTorch's matrix products as problems.

PyTorch's matrices are row-major, so its left factor is the B of BLAS and its right factor, a layer's weights, is A.
"""

from typing import Any

from tunery.formats.pytorch.calls import Call, Operand, Untunable
from tunery.problems.dtypes import CHECKED_FLOATS, EIGHT_BIT_FLOATS, TF32_MATH
from tunery.problems.gemm.call import ROW, SCALAR
from tunery.problems.gemm.problems import gemm
from tunery.problems.gemm.recognition import Storage, storage_of
from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem

SCALED = "_scaled_mm"
# The names of each operator's left and right factor. One that has neither called `self` adds that.
FACTORS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    SCALED: ("self", "mat2"),
    "addmm": ("mat1", "mat2"),
    "addmm_": ("mat1", "mat2"),
    "_addmm_activation": ("mat1", "mat2"),
    "baddbmm": ("batch1", "batch2"),
    "baddbmm_": ("batch1", "batch2"),
}


def storage_in_place(matrices: Operand, preferred: str) -> Storage | None:
    """None if PyTorch must copy them before BLAS can read them."""
    return storage_of(Tensor(0, "", "fp32", matrices.shape, matrices.strides), preferred)


def _storage(matrices: Operand, preferred: str) -> Storage:
    storage = storage_in_place(matrices, preferred)
    storage = storage or storage_in_place(Operand.packed(matrices.dtype, matrices.shape), preferred)
    assert storage is not None
    return storage


def _added_fields(call: Call, right: Operand) -> dict[str, Any]:
    """PyTorch fuses a vector as a bias. It copies any other term to the output, and passes that as C."""
    term: Operand = call.args["self"]
    alpha, beta = call.args["alpha"], call.args["beta"]
    is_vector = term.shape == right.shape[-1:] and term.strides == (1,)
    if not (is_vector and beta == 1 and len(right.shape) == 2 and min(right.shape) > 1):
        return {"alpha": alpha, "beta": beta}
    fields = {"alpha": alpha, "bias_type": call.dtype(term.dtype)}
    if "use_gelu" in call.args:
        fields["activation"] = "gelu" if call.args["use_gelu"] else "relu"
    return fields


def _scaled_fields(call: Call, left: Operand, right: Operand) -> dict[str, Any]:
    scales: tuple[Operand, Operand] = call.args["scale_a"], call.args["scale_b"]
    kinds = {(left.shape[0], right.shape[1]): ROW} | {(1, 1): SCALAR}
    kind = kinds.get((scales[0].size, scales[1].size))
    if kind is None or any(scale.dtype != "float32" for scale in scales):
        raise Untunable(f"{SCALED} with block scales")
    bias = call.args["bias"]
    return {
        "scale_a": kind,
        "scale_b": kind,
        "bias_type": bias and call.dtype(bias.dtype),
        "fast_sums": call.args["use_fast_accum"],
    }


def product_problem(call: Call) -> Problem:
    left, right = (call.args[name] for name in FACTORS[call.op])
    factor_types = EIGHT_BIT_FLOATS if call.op == SCALED else CHECKED_FLOATS
    a = _storage(right, preferred="T")
    b = _storage(left, preferred="N")
    fields: dict[str, Any] = {
        "a_type": call.dtype(right.dtype, factor_types),
        "b_type": call.dtype(left.dtype, factor_types),
        "d_type": call.dtype(call.args.get("out_dtype") or left.dtype),
    }
    if call.op == SCALED:
        fields |= _scaled_fields(call, left, right)
    elif "self" not in FACTORS[call.op]:
        fields |= _added_fields(call, right)
    if call.tf32 and fields["a_type"] == "fp32":
        fields["compute_type"] = TF32_MATH
    return gemm(
        trans=a.trans + b.trans,
        m=right.shape[-1],
        n=left.shape[-2],
        k=left.shape[-1],
        batch=left.shape[0] if len(left.shape) == 3 else 1,
        lda=a.ld,
        ldb=b.ld,
        stride_a=a.batch_stride,
        stride_b=b.batch_stride,
        **fields,
    )


def product_problems(call: Call) -> list[Problem]:
    return [product_problem(call)]


TRANSLATIONS = dict.fromkeys(FACTORS, product_problems)

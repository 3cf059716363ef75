"""One call of a BLAS library, with its defaults and its limits."""

import math
from typing import Any, NamedTuple

from tunery.errors import InputError
from tunery.problems.arguments import as_flag, as_int, as_number, as_size, as_str, one_of
from tunery.problems.dtypes import TF32_MATH, as_dtype

TRANSPOSES = ("NN", "NT", "TN", "TT")
NONE = "none"
# One factor for the whole matrix; or one for each row of op(A), or for each column of op(B).
SCALAR = "scalar"
ROW = "row"
# The pointwise mode of each. Both libraries approximate GELU by tanh.
ACTIVATIONS = {"relu": "relu_fwd", "gelu": "gelu_approx_tanh_fwd", "swish": "swish_fwd"}
COMPUTE_TYPES = ("fp32", TF32_MATH, "fp16", "fp64", "int32")
# A workspace limit that the call does not state.
UNSTATED = -1
# A field that is kept as an attribute of the matmul has this before its name.
ATTRIBUTE_PREFIX = "blas_"


class Gemm(NamedTuple):
    """One call. D is m by n, and op(A) is m by k. `gemm_call` makes one, and `gemm_of` finds a problem's."""

    trans: str
    m: int
    n: int
    k: int
    batch: int
    lda: int
    ldb: int
    ldc: int
    ldd: int
    stride_a: int
    """From one matrix of the batch to the next. All four are 0 if there is only one."""
    stride_b: int
    stride_c: int
    stride_d: int
    a_type: str
    b_type: str
    c_type: str
    d_type: str
    compute_type: str = "fp32"
    alpha: float = 1.0
    beta: float = 0.0
    bias_type: str = NONE
    activation: str = NONE
    scale_a: str = NONE
    scale_b: str = NONE
    fast_sums: bool = False
    """FP8 products may be summed with fewer bits."""
    max_workspace: int = UNSTATED
    """In bytes."""

    @property
    def a_shape(self) -> tuple[int, int]:
        """Rows and columns as stored."""
        return (self.m, self.k) if self.trans[0] == "N" else (self.k, self.m)

    @property
    def b_shape(self) -> tuple[int, int]:
        return (self.k, self.n) if self.trans[1] == "N" else (self.n, self.k)


def _leading_dimension(given: int | None, name: str, rows: int) -> int:
    if given is None:
        return rows
    ld = as_size(given, name)
    if ld < rows:
        raise InputError(f"{name} is {ld}, which is less than the matrix's {rows} rows")
    return ld


def _batch_stride(given: int | None, name: str, packed: int, batch: int) -> int:
    stride = packed if given is None else as_int(given, name)
    if batch == 1:
        return 0
    least = 1 if name == "stride_d" else 0
    if not least <= stride < 2**62:
        raise InputError(f"{name} must be {least} to 2^62, got {stride}")
    return stride


def _factor(given: float, name: str) -> float:
    """A problem's id sees six digits of a constant."""
    number = float(as_number(given, name))
    if not math.isfinite(number):
        raise InputError(f"{name} must be finite, got {number}")
    return float(f"{number:.6g}")


def _default_compute_type(a_type: str) -> str:
    return {"fp64": "fp64", "int8": "int32"}.get(a_type, "fp32")


def gemm_call(
    *,
    m: int,
    n: int,
    k: int,
    trans: str = "NN",
    batch: int = 1,
    dtype: str = "fp32",
    a_type: str | None = None,
    b_type: str | None = None,
    c_type: str | None = None,
    d_type: str | None = None,
    compute_type: str | None = None,
    lda: int | None = None,
    ldb: int | None = None,
    ldc: int | None = None,
    ldd: int | None = None,
    stride_a: int | None = None,
    stride_b: int | None = None,
    stride_c: int | None = None,
    stride_d: int | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    bias_type: str | None = None,
    activation: str | None = None,
    scale_a: str | None = None,
    scale_b: str | None = None,
    fast_sums: bool = False,
    max_workspace: int | None = None,
) -> Gemm:
    """A matrix product in the column-major terms of BLAS: D is m by n, and op(A) is m by k. Raises InputError.

    Args:
        trans: Whether A and B are transposed: `NN`, `NT`, `TN` or `TT`. A linear layer is `TN`, with its weights in A.
        dtype: The type of each matrix that is not given its own.
        compute_type: `tf32` allows TF32. By default it is `fp32`, or what FP64 and INT8 need.
        lda: A leading dimension, as are `ldb`, `ldc` and `ldd`. By default a matrix has no gaps.
        stride_a: From one matrix of a batch to the next, as are the other strides. 0 repeats one matrix.
        bias_type: With one, a vector of m values is added.
        activation: `relu`, `gelu` or `swish`.
        scale_a: `scalar` or `row`, as is `scale_b`. It is the FP32 factor that goes with an FP8 matrix.
        fast_sums: FP8 products may be summed with fewer bits.
        max_workspace: The application's limit in bytes. By default it is the provider's.
    """
    m, n, k, batch = as_size(m, "m"), as_size(n, "n"), as_size(k, "k"), as_size(batch, "batch")
    trans = one_of(as_str(trans, "trans").upper(), TRANSPOSES, "trans")
    a_rows, a_columns = (m, k) if trans[0] == "N" else (k, m)
    b_rows, b_columns = (k, n) if trans[1] == "N" else (n, k)
    lda = _leading_dimension(lda, "lda", a_rows)
    ldb = _leading_dimension(ldb, "ldb", b_rows)
    ldd = _leading_dimension(ldd or ldc, "ldd" if ldd else "ldc", m)
    ldc = _leading_dimension(ldc or ldd, "ldc", m)
    a_type = as_dtype(a_type or dtype)
    d_type = as_dtype(d_type or c_type or dtype)
    stride_d = _batch_stride(stride_d, "stride_d", ldd * n, batch)
    fields: dict[str, Any] = {
        "stride_a": _batch_stride(stride_a, "stride_a", lda * a_columns, batch),
        "stride_b": _batch_stride(stride_b, "stride_b", ldb * b_columns, batch),
        "stride_c": _batch_stride(stride_c, "stride_c", stride_d if ldc == ldd else ldc * n, batch),
        "b_type": as_dtype(b_type or dtype),
        "c_type": as_dtype(c_type or d_type),
        "compute_type": one_of(compute_type or _default_compute_type(a_type), COMPUTE_TYPES, "compute_type"),
        "alpha": _factor(alpha, "alpha"),
        "beta": _factor(beta, "beta"),
        "bias_type": as_dtype(bias_type) if bias_type else NONE,
        "activation": one_of(activation or NONE, (NONE, *ACTIVATIONS), "activation"),
        "scale_a": one_of(scale_a or NONE, (NONE, SCALAR, ROW), "scale_a"),
        "scale_b": one_of(scale_b or NONE, (NONE, SCALAR, ROW), "scale_b"),
        "fast_sums": as_flag(fast_sums, "fast_sums"),
        "max_workspace": UNSTATED if max_workspace is None else max(0, as_int(max_workspace, "max_workspace")),
    }
    return Gemm(trans, m, n, k, batch, lda, ldb, ldc, ldd, stride_d=stride_d, a_type=a_type, d_type=d_type, **fields)

"""Reading a BLAS call off a problem's tensors and steps."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

from tunery.problems.epilogue import ADD_SCALED, Step, steps_of
from tunery.problems.gemm.call import ACTIVATIONS, COMPUTE_TYPES, NONE, ROW, SCALAR, Gemm
from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem

_ACTIVATION_NAMES = {mode: name for name, mode in ACTIVATIONS.items()}


class _NoGemm(Exception):
    """The problem has something that a BLAS call cannot state."""


class Recognised(NamedTuple):
    """A call, and where a problem has its operands."""

    call: Gemm
    tensors: Mapping[str, Tensor]
    """By their names in BLAS: `a`, `b`, `d`, and perhaps `c` and `bias`."""
    scales: Sequence[Tensor]
    """That of A first, if it has one."""

    @property
    def inputs(self) -> dict[str, Tensor]:
        """All but `d`, with the scales as `scale_a` and `scale_b`."""
        scale_names = [name for name in ("scale_a", "scale_b") if getattr(self.call, name) != NONE]
        scales = dict(zip(scale_names, self.scales, strict=True))
        return {name: tensor for name, tensor in self.tensors.items() if name != "d"} | scales


class Storage(NamedTuple):
    """How a batch of matrices lies in memory."""

    trans: str
    ld: int
    batch_stride: int


def _require(condition: bool) -> None:
    if not condition:
        raise _NoGemm


def _batch_stride(tensor: Tensor, batch_dims: Sequence[int]) -> int:
    """Several batch axes must step through memory as one does."""
    missing = len(batch_dims) + 2 - len(tensor.dims)
    own_dims = (1,) * missing + tensor.dims[:-2]
    own_strides = (0,) * missing + tensor.strides[:-2]
    axes = []
    for size, own_size, stride in zip(batch_dims, own_dims, own_strides, strict=True):
        if size > 1:
            axes.append((size, stride if own_size > 1 else 0))
    _require(all(outer_stride == size * stride for (_, outer_stride), (size, stride) in pairwise(axes)))
    return axes[-1][1] if axes else 0


def _storage(tensor: Tensor, batch_dims: Sequence[int], preferred: str) -> Storage:
    """The stride of an axis of size 1 says nothing, so such a matrix may be either way, and is taken as packed."""
    rows, columns = tensor.dims[-2:]
    row_stride, column_stride = tensor.strides[-2:]
    lds = {}
    if columns == 1 or column_stride == 1:
        lds["N"] = row_stride if rows > 1 else columns
    if rows == 1 or row_stride == 1:
        lds["T"] = column_stride if columns > 1 else rows
    sound = [trans for trans, ld in lds.items() if ld >= (columns if trans == "N" else rows)]
    _require(bool(sound) and tensor.has_buffer)
    trans = preferred if preferred in sound else sound[0]
    return Storage(trans, lds[trans], _batch_stride(tensor, batch_dims))


def storage_of(tensor: Tensor, preferred: str) -> Storage | None:
    """How BLAS can address a batch of matrices in place, if it can. `preferred` is `N` or `T`."""
    try:
        return _storage(tensor, tensor.dims[:-2], preferred)
    except _NoGemm:
        return None


def _is_vector(tensor: Tensor, dims: tuple[int, int]) -> bool:
    """Whether it is packed, and has these two dims last and no batch."""
    return tensor.has_buffer and (1, *tensor.dims)[-2:] == dims and tensor.span == tensor.size == prod(dims)


class _Epilogue:
    """Takes a problem's steps in the order in which BLAS does them."""

    def __init__(self, steps: Sequence[Step], d: Tensor) -> None:
        self._d = d
        self._n, self._m = d.dims[-2:]
        self.fields: dict[str, Any] = {}
        self.tensors: dict[str, Tensor] = {}
        self.scales: list[Tensor] = []
        remaining = list(steps)
        while remaining and remaining[0].mode == "mul":
            self._take_factor(*remaining.pop(0).operands)
        while remaining and remaining[0].mode in ("add", ADD_SCALED):
            self._take_term(*remaining.pop(0).operands)
        if remaining and remaining[0].mode in _ACTIVATION_NAMES:
            self._set("activation", _ACTIVATION_NAMES[remaining.pop(0).mode])
        _require(not remaining)

    def _set(self, name: str, value: object) -> None:
        _require(name not in self.fields)
        self.fields[name] = value

    def _take_factor(self, factor: Tensor) -> None:
        if factor.value is not None:
            self._set("alpha", float(factor.value))
            return
        _require(factor.dtype == "fp32" and "scale_b" not in self.fields)
        if _is_vector(factor, (1, 1)):
            self._set("scale_b" if self.scales else "scale_a", SCALAR)
        elif _is_vector(factor, (1, self._m)):
            self._set("scale_a", ROW)
        else:
            _require(_is_vector(factor, (self._n, 1)))
            self._set("scale_b", ROW)
        self.scales.append(factor)

    def _take_term(self, term: Tensor, beta: Tensor | None = None) -> None:
        """With one column, C looks like a bias. `stated_gemm` tells them apart."""
        if beta is None and "bias" not in self.tensors and _is_vector(term, (1, self._m)):
            self._set("bias_type", term.dtype)
            self.tensors["bias"] = term
            return
        _require(term.dims[-2:] == (self._n, self._m))
        storage = _storage(term, self._d.dims[:-2], preferred="N")
        factor = 1.0 if beta is None else beta.value
        _require(storage.trans == "N" and factor is not None)
        self._set("beta", float(factor or 0))
        self.fields.update(c_type=term.dtype, ldc=storage.ld, stride_c=storage.batch_stride)
        self.tensors["c"] = term


def _implied(problem: Problem) -> Recognised:
    node = problem.nodes[0]
    _require(node.op == "matmul" and node.uids.keys() == {"a", "b", "c"} and node.compute_type in COMPUTE_TYPES)
    steps = steps_of(problem)
    _require(steps is not None and node.inputs["a"] != node.inputs["b"])
    operands = problem.operands(node)
    (d,) = problem.outputs
    tensors = {"a": operands["b"], "b": operands["a"], "d": d}
    *batch_dims, n, m = d.dims
    # What PyTorch passes for a linear layer is preferred.
    a = _storage(tensors["a"], batch_dims, preferred="T")
    b = _storage(tensors["b"], batch_dims, preferred="N")
    out = _storage(d, batch_dims, preferred="N")
    _require(out.trans == "N")
    epilogue = _Epilogue(steps or (), d)
    call = Gemm(
        trans=a.trans + b.trans,
        m=m,
        n=n,
        k=operands["a"].dims[-1],
        batch=prod(batch_dims),
        lda=a.ld,
        ldb=b.ld,
        ldc=out.ld,
        ldd=out.ld,
        stride_a=a.batch_stride,
        stride_b=b.batch_stride,
        stride_c=out.batch_stride,
        stride_d=out.batch_stride,
        a_type=tensors["a"].dtype,
        b_type=tensors["b"].dtype,
        c_type=d.dtype,
        d_type=d.dtype,
        compute_type=node.compute_type,
    )
    return Recognised(call._replace(**epilogue.fields), tensors | epilogue.tensors, epilogue.scales)


def implied_gemm(problem: Problem) -> Recognised | None:
    """What the tensors and steps alone imply, whatever the matmul's attributes say."""
    try:
        return _implied(problem)
    except _NoGemm:
        return None

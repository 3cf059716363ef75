"""Batch norm in the terms that engineers use, to and from tensors and nodes."""

from typing import NamedTuple

from tunery.errors import InputError
from tunery.problems.arguments import MAX_EXTENT, as_ints, one_of
from tunery.problems.dtypes import as_dtype
from tunery.problems.graph import LAYOUTS, VARIANT, Dims, Node, Tensor, packed_tensor
from tunery.problems.layouts import named_layouts
from tunery.problems.problem import Problem

TRAINING = "batchnorm_training"
BACKWARD = "batchnorm_backward"
# Inference comes in two forms. One takes a variance and an epsilon, and the other the inverse root of their sum.
INFERENCE = "batchnorm_inference_variance_ext"
INFERENCE_INVERSE = "batchnorm_inference"
OPS = (TRAINING, BACKWARD, INFERENCE, INFERENCE_INVERSE)

# The roles of the tensors that have the whole shape. The others hold statistics, or are scalars.
IMAGE_ROLES = ("x", "y", "dx", "dy")
SAVED_ROLES = ("mean", "inv_variance")
RUNNING_INPUTS = ("prev_running_mean", "prev_running_variance", "momentum")
RUNNING_OUTPUTS = ("next_running_mean", "next_running_variance")
# Logs and keys give neither. These are PyTorch's defaults.
_SCALARS = {"epsilon": 1e-5, "momentum": 0.1}


def roles_of(op: str, *, saved: bool, running: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The roles of the inputs, and those of the outputs. The keywords are BatchNorm's fields."""
    statistics = SAVED_ROLES if saved else ()
    if op == BACKWARD:
        return ("dy", "x", "scale", *statistics), ("dx", "dscale", "dbias")
    if op == INFERENCE:
        return ("x", "mean", "variance", "scale", "bias", "epsilon"), ("y",)
    if op == INFERENCE_INVERSE:
        return ("x", "mean", "inv_variance", "scale", "bias"), ("y",)
    inputs = ("x", "scale", "bias", "epsilon")
    outputs = ("y", *statistics)
    if running:
        return inputs + RUNNING_INPUTS, outputs + RUNNING_OUTPUTS
    return inputs, outputs


class BatchNorm(NamedTuple):
    """One pass of a batch norm. `op` is one of OPS, and `dims` are those of x."""

    op: str
    dims: Dims
    spatial: bool = True
    """One mean for each channel, and not one for each activation."""
    dtype: str = "fp32"
    layout: str = "NCHW"
    saved: bool = False
    """Training writes, or backward reads, the batch's mean and inverse deviation."""
    running: bool = False
    """Training updates the running mean and variance."""
    scale_dtype: str = "fp32"

    @classmethod
    def of(cls, problem: Problem) -> "BatchNorm | None":
        """The batch norm, if that is all that the problem is and its tensors are packed alike."""
        node = problem.nodes[0]
        if len(problem.nodes) > 1 or node.op not in OPS or VARIANT in node.attributes:
            return None
        operands = problem.operands(node)
        saved = node.op in (TRAINING, BACKWARD) and "mean" in operands
        running = "next_running_mean" in operands
        inputs, outputs = roles_of(node.op, saved=saved, running=running)
        if operands.keys() != {*inputs, *outputs}:
            return None
        layouts = set(named_layouts([operands[role] for role in IMAGE_ROLES if role in operands]))
        if len(layouts) != 1:
            return None
        x = operands["x"]
        scale = operands["scale"]
        return cls(
            op=node.op,
            dims=x.dims,
            spatial=scale.size == x.dims[1],
            dtype=x.dtype,
            layout=layouts.pop(),
            saved=saved,
            running=running,
            scale_dtype=scale.dtype,
        )

    def is_plain(self, problem: Problem) -> bool:
        """Whether a problem's tensors are laid out as this batch norm's are, with single-precision statistics."""
        node = problem.nodes[0]
        if self.scale_dtype != "fp32" or node.attributes:
            return False
        operands = problem.operands(node)
        return all(_is_like(tensor, self._tensor(tensor.uid, role)) for role, tensor in operands.items())

    def problem(self) -> Problem:
        """Raises InputError if the fields describe no batch norm."""
        self._check()
        inputs, outputs = roles_of(self.op, saved=self.saved, running=self.running)
        uids = {role: uid for uid, role in enumerate(inputs + outputs, start=1)}
        node = Node(
            op=self.op,
            inputs={role: uids[role] for role in inputs},
            outputs={role: uids[role] for role in outputs},
        )
        return Problem([self._tensor(uid, role) for role, uid in uids.items()], [node])

    def _check(self) -> None:
        one_of(self.op, OPS, "a batch norm's op")
        as_dtype(self.dtype)
        as_dtype(self.scale_dtype)
        dims = as_ints(self.dims, "a batch norm's dims")
        if not all(1 <= size <= MAX_EXTENT for size in dims):
            raise InputError(f"sizes must be 1 to {MAX_EXTENT}")
        if len(LAYOUTS.get(self.layout, ())) != len(dims):
            raise InputError(f"{self.layout} is not a layout of a {len(dims) - 2}D batch norm")

    def _tensor(self, uid: int, role: str) -> Tensor:
        if role in _SCALARS:
            ones = (1,) * len(self.dims)
            return Tensor(uid, role, "fp32", dims=ones, strides=ones, value=_SCALARS[role])
        if role in IMAGE_ROLES:
            return packed_tensor(uid, role, self.dtype, self.dims, self.layout)
        _, channels, *image = self.dims
        if self.spatial:
            image = [1] * len(image)
        dtype = self.scale_dtype if role in ("scale", "bias") else "fp32"
        return packed_tensor(uid, role, dtype, (1, channels, *image), self.layout)


def _is_like(tensor: Tensor, model: Tensor) -> bool:
    """Scalars are alike whatever their values."""
    if model.value is not None:
        return tensor.value is not None
    return tensor.dtype == model.dtype and tensor.dims == model.dims and tensor.has_strides(model.strides)

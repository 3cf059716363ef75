"""Batch norm in the terms that engineers use, to and from tensors and nodes."""

from typing import NamedTuple

from tunery.errors import InputError
from tunery.problems.conv import named_layouts
from tunery.problems.dtypes import as_dtype
from tunery.problems.graph import LAYOUTS, Dims, Node, Tensor, packed_tensor
from tunery.problems.problem import MAX_EXTENT, Problem

TRAINING, BACKWARD = "batchnorm_training", "batchnorm_backward"
# MIOpen's inference takes a variance and an epsilon; hipDNN's plain one takes their inverse root.
INFERENCE, INFERENCE_INVERSE = "batchnorm_inference_variance_ext", "batchnorm_inference"

# A driver line has neither; these are PyTorch's defaults.
_SCALARS = {"epsilon": 1e-5, "momentum": 0.1}


class BatchNorm(NamedTuple):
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
        if len(problem.nodes) > 1 or node.op not in (TRAINING, BACKWARD, INFERENCE, INFERENCE_INVERSE):
            return None
        if "miopen_variant" in node.attributes:
            return None
        operands = problem.operands(node)
        x, scale = operands["x"], operands["scale"]
        layouts = set(named_layouts([operands[role] for role in ("x", "y", "dy", "dx") if role in operands]))
        if len(layouts) != 1:
            return None
        saved = node.op in (TRAINING, BACKWARD) and "mean" in operands
        spatial, running = scale.size == x.dims[1], "next_running_mean" in operands
        return cls(node.op, x.dims, spatial, x.dtype, layouts.pop(), saved, running, scale.dtype)

    def is_plain(self, problem: Problem) -> bool:
        """Whether a problem's tensors are laid out as this batch norm's are, with single-precision statistics."""
        own, node = self.problem(), problem.nodes[0]
        expected = own.operands(own.nodes[0])

        def matches(tensor: Tensor, like: Tensor) -> bool:
            if like.value is not None:
                return tensor.value is not None
            return (tensor.dtype, tensor.dims) == (like.dtype, like.dims) and tensor.has_strides(like.strides)

        plain = self.scale_dtype == "fp32" and not node.attributes
        return plain and all(matches(tensor, expected[role]) for role, tensor in problem.operands(node).items())

    def problem(self) -> Problem:
        as_dtype(self.dtype)
        as_dtype(self.scale_dtype)
        if not all(1 <= n <= MAX_EXTENT for n in self.dims):
            raise InputError(f"sizes must be 1 to {MAX_EXTENT}")
        if len(LAYOUTS.get(self.layout, ())) != len(self.dims):
            raise InputError(f"{self.layout} is not a layout of a {len(self.dims) - 2}D batch norm")
        saved = ["mean", "inv_variance"] if self.saved else []
        if self.op == TRAINING:
            inputs, outputs = ["x", "scale", "bias", "epsilon"], ["y", *saved]
            if self.running:
                inputs += ["prev_running_mean", "prev_running_variance", "momentum"]
                outputs += ["next_running_mean", "next_running_variance"]
        elif self.op == BACKWARD:
            inputs, outputs = ["dy", "x", "scale", *saved], ["dx", "dscale", "dbias"]
        elif self.op == INFERENCE:
            inputs, outputs = ["x", "mean", "variance", "scale", "bias", "epsilon"], ["y"]
        else:
            inputs, outputs = ["x", "mean", "inv_variance", "scale", "bias"], ["y"]
        uids = {role: uid for uid, role in enumerate(inputs + outputs, 1)}
        node = Node(self.op, {role: uids[role] for role in inputs}, {role: uids[role] for role in outputs})
        return Problem([self._tensor(uid, role) for role, uid in uids.items()], [node])

    def _tensor(self, uid: int, role: str) -> Tensor:
        ones = (1,) * len(self.dims)
        if role in _SCALARS:
            return Tensor(uid, role, "fp32", ones, ones, value=_SCALARS[role])
        if role in ("x", "y", "dx", "dy"):
            return packed_tensor(uid, role, self.dtype, self.dims, self.layout)
        dims = (1, self.dims[1], *(ones if self.spatial else self.dims)[2:])
        return packed_tensor(uid, role, self.scale_dtype if role in ("scale", "bias") else "fp32", dims, self.layout)

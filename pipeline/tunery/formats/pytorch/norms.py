"""PyTorch's normalisations as problems. Each has a scale and the usual epsilon, whatever the call's."""

from math import prod

from tunery.formats.pytorch.calls import Call, Operand, Untunable, layout_of
from tunery.problems import batchnorm
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.builders import layer_norm
from tunery.problems.problem import Problem

LAYER_NORM = "native_layer_norm"
RMS_NORM = "_fused_rms_norm"
BATCH_NORM = "native_batch_norm"
BATCH_NORM_BACKWARD = "native_batch_norm_backward"

# Whether each trains, unless an argument says so.
_FORWARD_BATCH_NORMS = {
    BATCH_NORM: True,
    "cudnn_batch_norm": True,
    "_native_batch_norm_legit": True,
    "_native_batch_norm_legit_functional": True,
    "_native_batch_norm_legit_no_training": False,
    "_batch_norm_with_update": True,
    "_batch_norm_with_update_functional": True,
    "_batch_norm_no_update": False,
}
_BACKWARD_BATCH_NORMS = (BATCH_NORM_BACKWARD, "cudnn_batch_norm_backward", "batch_norm_backward")


def _batch_norm(call: Call, op: str) -> BatchNorm:
    image: Operand = call.args["input"]
    scale = call.args["weight"]
    missing_axes = (1,) * max(0, 4 - len(image.shape))
    return BatchNorm(
        op=op,
        dims=(*image.shape[:2], *missing_axes, *image.shape[2:]),
        dtype=call.dtype(image.dtype),
        layout=layout_of(image),
        scale_dtype=call.dtype(scale.dtype) if scale else "fp32",
    )


def _forward_batch_norm(call: Call) -> list[Problem]:
    if not call.args.get("training", _FORWARD_BATCH_NORMS[call.op]):
        return [_batch_norm(call, batchnorm.INFERENCE).problem()]
    has_running_mean = call.args.get("running_mean") is not None
    return [_batch_norm(call, batchnorm.TRAINING)._replace(saved=True, running=has_running_mean).problem()]


def _backward_batch_norm(call: Call) -> list[Problem]:
    if not call.args.get("train", call.args.get("update", True)):
        raise Untunable("the backward pass of a frozen batch norm")
    return [_batch_norm(call, batchnorm.BACKWARD)._replace(saved=True).problem()]


def _layer_norm(call: Call) -> list[Problem]:
    """With weights in FP32, as under autocast, a GPU computes it in FP32."""
    x: Operand = call.args["input"]
    scale = call.args["weight"] or x
    features = prod(call.args["normalized_shape"])
    dtype = call.dtype(scale.dtype if scale.dtype == "float32" else x.dtype)
    rms = call.op == RMS_NORM
    return [layer_norm(rows=x.size // features, features=features, dtype=dtype, rms=rms, training=call.training)]


TRANSLATIONS = {
    **dict.fromkeys(_FORWARD_BATCH_NORMS, _forward_batch_norm),
    **dict.fromkeys(_BACKWARD_BATCH_NORMS, _backward_batch_norm),
    **dict.fromkeys((LAYER_NORM, RMS_NORM), _layer_norm),
}

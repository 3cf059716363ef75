"""ONNX's nodes as the calls that PyTorch would make for them, so that one translation serves both."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from math import prod

import numpy as np

from tunery.formats.pytorch import attention, convolutions, norms
from tunery.formats.pytorch.calls import Call, Operand
from tunery.inputs.models.onnx_shapes import Step, Value
from tunery.inputs.models.settings import ModelSettings
from tunery.problems.layouts import channels_last_layout


class _Node:
    """A step whose inputs are known, under the model's settings."""

    def __init__(self, step: Step, settings: ModelSettings) -> None:
        self.step = step
        self.settings = settings
        self.attributes = step.attributes

    def has_input(self, index: int) -> bool:
        return index < len(self.step.inputs) and self.step.inputs[index] is not None

    def _value(self, index: int) -> Value:
        value = self.step.inputs[index]
        assert value is not None, "ONNX's inference has found the required inputs"
        return value

    def needs_gradient(self, index: int) -> bool:
        return self.settings.training and self._value(index).needs_gradient

    def operand(self, index: int, *, is_autocast: bool = True) -> Operand:
        value = self._value(index)
        autocast = self.settings.autocast if is_autocast else None
        dtype = (autocast or self.settings.dtype) if value.is_float else None
        return Operand(dtype or value.dtype, value.shape, value.strides)

    def image(self, index: int) -> Operand:
        operand = self.operand(index)
        return self.laid_out(operand.dtype, operand.shape)

    def laid_out(self, dtype: str, shape: Sequence[int]) -> Operand:
        """ONNX has no layouts, so an image gets the one that the user asks for."""
        spatial_rank = len(shape) - 2
        is_channels_last = self.settings.channels_last and spatial_rank in (2, 3)
        return Operand.packed(dtype, shape, channels_last_layout(spatial_rank) if is_channels_last else None)


def _total_padding(node: _Node, image: Operand, reaches: Sequence[int], strides: Sequence[int]) -> list[int]:
    """For each axis, at both ends together. It is negative where a transposed convolution's output is padded."""
    rank = len(reaches)
    lengths = image.shape[2:]
    output = node.step.outputs[0]
    is_same = node.attributes.get("auto_pad", b"").startswith(b"SAME")
    if node.step.node.op_type == "ConvTranspose" and output is not None:
        axes = zip(lengths, output.shape[2:], reaches, strides, strict=True)
        return [(length - 1) * stride + reach - result for length, result, reach, stride in axes]
    if is_same:
        axes_of_same = zip(lengths, reaches, strides, strict=True)
        return [max(0, reach - (length % stride or stride)) for length, reach, stride in axes_of_same]
    pads = node.attributes.get("pads", [0] * 2 * rank)
    return [pads[axis] + pads[rank + axis] for axis in range(rank)]


def _convolution(node: _Node) -> Iterator[Call]:
    """Libraries pad both ends alike. So an odd total makes the image, or a transposed one's output, one longer."""
    image, weight = node.image(0), node.image(1)
    rank = len(image.shape) - 2
    is_transposed = node.step.node.op_type == "ConvTranspose"
    strides = node.attributes.get("strides", [1] * rank)
    dilations = node.attributes.get("dilations", [1] * rank)
    reaches = [dilation * (taps - 1) + 1 for taps, dilation in zip(weight.shape[2:], dilations, strict=True)]
    totals = _total_padding(node, image, reaches, strides)
    if is_transposed:
        padding = [max(0, (total + 1) // 2) for total in totals]
        output_padding = [2 * pad - total for pad, total in zip(padding, totals, strict=True)]
    else:
        padding = [total // 2 for total in totals]
        output_padding = [0] * rank
        lengths = [length + total % 2 for length, total in zip(image.shape[2:], totals, strict=True)]
        image = node.laid_out(image.dtype, (*image.shape[:2], *lengths))
    args = {
        "input": image,
        "weight": weight,
        "stride": strides,
        "padding": padding,
        "dilation": dilations,
        "transposed": is_transposed,
        "output_padding": output_padding,
        "groups": node.attributes.get("group", 1),
    }
    yield Call(convolutions.FORWARD, args)
    if node.settings.training:
        yield Call(convolutions.BACKWARD, args | {"output_mask": [node.needs_gradient(0), True, False]})


def _transposed(matrices: Operand) -> Operand:
    *batch_axes, rows, columns = range(len(matrices.shape))
    return matrices.permuted([*batch_axes, columns, rows])


def _product(left: Operand, right: Operand) -> Call:
    return Call("mm" if len(left.shape) == 2 else "bmm", {"self": left, "mat2": right})


def _gradient_products(node: _Node, left: Operand, right: Operand) -> Iterator[Call]:
    """A gradient gets the layout of its matrix, as in PyTorch."""
    gradient = Operand.packed(left.dtype, (*left.shape[:-1], right.shape[-1]))
    if node.needs_gradient(0):
        yield _product(gradient, _transposed(right))
    if node.needs_gradient(1) and right.strides == (1, right.shape[0]):
        yield _product(_transposed(gradient), left)
    elif node.needs_gradient(1):
        yield _product(_transposed(left), gradient)


def _gemm(node: _Node) -> Iterator[Call]:
    left = _transposed(node.operand(0)) if node.attributes.get("transA") else node.operand(0)
    right = _transposed(node.operand(1)) if node.attributes.get("transB") else node.operand(1)
    factors = {"mat1": left, "mat2": right, "alpha": node.attributes.get("alpha", 1.0)}
    if node.has_input(2):
        yield Call("addmm", factors | {"self": node.operand(2), "beta": node.attributes.get("beta", 1.0)})
    else:
        yield Call("addmm", factors | {"self": left, "beta": 0})
    yield from _gradient_products(node, left, right)


def _as_one_batch(matrices: Operand, batch_shape: Sequence[int]) -> Operand:
    """It keeps its strides if its batch axes step through memory as one, and is otherwise taken to be copied."""
    shape = (prod(batch_shape), *matrices.shape[-2:])
    missing = len(batch_shape) + 2 - len(matrices.shape)
    own_axes = zip((1,) * missing + matrices.shape, (0,) * missing + matrices.strides, batch_shape, strict=False)
    axes = [(size, stride if own_size > 1 else 0) for own_size, stride, size in own_axes if size > 1]
    if all(outer == size * stride for (_, outer), (size, stride) in pairwise(axes)):
        return Operand(matrices.dtype, shape, (axes[-1][1] if axes else 0, *matrices.strides[-2:]))
    return Operand.packed(matrices.dtype, shape)


def _matmul(node: _Node) -> Iterator[Call]:
    left, right = node.operand(0), node.operand(1)
    if len(left.shape) == 1:
        left = Operand.packed(left.dtype, (1, left.size))
    if len(right.shape) == 1:
        right = Operand.packed(right.dtype, (right.size, 1))
    if len(right.shape) > 2:
        batch_shape = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        left, right = _as_one_batch(left, batch_shape), _as_one_batch(right, batch_shape)
    elif len(left.shape) > 2:
        left = Operand.packed(left.dtype, (prod(left.shape[:-1]), left.shape[-1]))
    yield _product(left, right)
    yield from _gradient_products(node, left, right)


def _batch_norm(node: _Node) -> Iterator[Call]:
    scale = node.operand(1, is_autocast=False)
    training = node.settings.training or bool(node.attributes.get("training_mode"))
    args = {"input": node.image(0), "weight": scale, "running_mean": scale, "training": training}
    yield Call(norms.BATCH_NORM, args)
    if node.settings.training:
        yield Call(norms.BATCH_NORM_BACKWARD, args)


def _layer_norm(node: _Node) -> Iterator[Call]:
    x = node.operand(0, is_autocast=False)
    args = {"input": x, "weight": None, "normalized_shape": x.shape[node.attributes.get("axis", -1) :]}
    op = norms.LAYER_NORM if node.step.node.op_type == "LayerNormalization" else norms.RMS_NORM
    yield Call(op, args, training=node.settings.training)
    if node.settings.training:
        yield Call("native_layer_norm_backward", args)


def _heads(node: _Node, index: int, count_name: str, past_index: int | None = None) -> Operand:
    """As (batch, head, position, feature), with the positions of a cache."""
    operand = node.operand(index)
    if len(operand.shape) == 3:
        heads = node.attributes[count_name]
        operand = Operand.packed(operand.dtype, (*operand.shape[:2], heads, operand.shape[2] // heads))
        operand = operand.permuted([0, 2, 1, 3])
    if past_index is not None and node.has_input(past_index):
        batch, heads, positions, features = operand.shape
        return Operand.packed(operand.dtype, (batch, heads, positions + node.operand(past_index).shape[2], features))
    return operand


def _attention(node: _Node) -> Iterator[Call]:
    args = {
        "query": _heads(node, 0, "q_num_heads"),
        "key": _heads(node, 1, "kv_num_heads", past_index=4),
        "value": _heads(node, 2, "kv_num_heads", past_index=5),
        "attn_mask": node.operand(3) if node.has_input(3) else None,
        "is_causal": bool(node.attributes.get("is_causal")),
        "scale": node.attributes.get("scale"),
    }
    yield Call(attention.ATTENTION, args)
    if node.settings.training:
        yield Call("attention_backward", args)


_CALLS: Mapping[str, Callable[[_Node], Iterator[Call]]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "FusedConv"), _convolution),
    **dict.fromkeys(("Gemm", "FusedGemm"), _gemm),
    "MatMul": _matmul,
    "BatchNormalization": _batch_norm,
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), _layer_norm),
    "Attention": _attention,
}


def has_calls(step: Step) -> bool:
    """ONNX Runtime has an operator `Attention` of its own."""
    return step.node.op_type in _CALLS and not (step.node.op_type == "Attention" and step.node.domain)


def calls_of(step: Step, settings: ModelSettings) -> Iterator[Call]:
    """For a step that `has_calls`, and knows its inputs."""
    return _CALLS[step.node.op_type](_Node(step, settings))

"""Estimating the FLOPs of ONNX's nodes that are no problems."""

from math import prod

from tunery.inputs.models.onnx_shapes import Step

_MOVING = frozenset(
    (
        *("Constant", "ConstantOfShape", "Identity", "Cast", "CastLike", "Dropout", "Range", "Shape", "Size"),
        *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Concat", "Split", "Slice"),
        *(
            "Pad",
            "Gather",
            "GatherElements",
            "GatherND",
            "ScatterElements",
            "ScatterND",
            "DepthToSpace",
            "SpaceToDepth",
        ),
    )
)
# The place of the weights, or of the right factor, among the inputs.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3, "DeformConv": 1}
_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul", "MatMulNBits")
_RECURRENT = ("LSTM", "GRU", "RNN")
# The backward pass of attention has five products.
_BACKWARD_ATTENTION_PRODUCTS = 5


def only_moves(step: Step) -> bool:
    """Or works only on shapes and indices."""
    is_product = step.node.op_type in (*_CONVOLUTIONS, *_PRODUCTS)
    has_no_floats = all(value is not None and not value.is_float for value in step.outputs)
    return step.node.op_type in _MOVING or (has_no_floats and not is_product)


def _einsum_flops(equation: str, shapes: list[tuple[int, ...]]) -> int:
    sizes: dict[object, int] = {}
    for term, shape in zip(equation.partition("->")[0].replace(" ", "").split(","), shapes, strict=False):
        before, _, after = term.partition("...")
        labels = [*before, *range(len(before) + len(after) - len(shape), 0), *after]
        for label, size in zip(labels, shape, strict=False):
            sizes[label] = max(size, sizes.get(label, 1))
    return 2 * prod(sizes.values())


def estimated_flops(step: Step) -> int:
    """0 if they are not known. For most nodes it is one for each element of the largest tensor."""
    op = step.node.op_type
    output = step.outputs[0] if step.outputs else None
    inputs = [value for value in step.inputs if value]
    if output is None or not inputs or not step.knows_its_inputs or op in ("If", "Loop", "Scan"):
        return 0
    if op in _CONVOLUTIONS:
        return 2 * output.size * prod(inputs[_CONVOLUTIONS[op]].shape[1:])
    if op == "ConvTranspose":
        return 2 * inputs[0].size * prod(inputs[1].shape[1:])
    if op in _PRODUCTS:
        return 2 * output.size * inputs[0].shape[-1]
    if op == "Gemm":
        return 2 * output.size * inputs[0].shape[0 if step.attributes.get("transA") else 1]
    if op in _RECURRENT:
        return 2 * prod(inputs[0].shape[:2]) * (inputs[1].size + inputs[2].size)
    if op == "Einsum":
        return _einsum_flops(step.attributes["equation"].decode(), [value.shape for value in inputs])
    if step.node.domain not in ("", "ai.onnx"):
        return 0
    if op == "Attention":
        return 2 * _BACKWARD_ATTENTION_PRODUCTS * inputs[0].size * inputs[1].shape[-2]
    return max(value.size for value in (output, *inputs))

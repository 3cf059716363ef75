"""Working out the shape of each tensor of an ONNX graph, for given sizes of its inputs.

ONNX's own inference loses track where a model computes a shape. Here the small tensors that hold shapes are computed.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tunery.errors import InputError
from tunery.problems.graph import Dims, packed_strides
from tunery.runtime import Array

# Tensors of up to this many elements are computed, if their inputs are known.
_MAX_COMPUTED = 64
# ONNX infers nothing for these, whose first output is like their first input.
_LIKE_THEIR_INPUT = ("GroupNormalization", "MeanVarianceNormalization", "SimplifiedLayerNormalization")


class Value(NamedTuple):
    """What is known of one tensor."""

    element_type: int
    shape: Dims
    strides: Dims
    """Packed, but for the output of a Transpose, which is taken for a view."""
    contents: Array | None = None
    needs_gradient: bool = False

    @classmethod
    def packed(cls, element_type: int, shape: Sequence[int], contents: Array | None = None) -> "Value":
        return cls(element_type, tuple(shape), packed_strides(tuple(shape), None), contents)

    @classmethod
    def holding(cls, contents: Array) -> "Value":
        return cls.packed(helper.np_dtype_to_tensor_dtype(contents.dtype), contents.shape, contents)

    @classmethod
    def stored(cls, tensor: Any) -> "Value":
        is_at_hand = prod(tensor.dims) <= _MAX_COMPUTED and tensor.data_location != onnx.TensorProto.EXTERNAL
        with suppress(ValueError):  # its data may have been left out
            if is_at_hand:
                return cls.holding(numpy_helper.to_array(tensor))
        return cls.packed(tensor.data_type, tensor.dims)

    @property
    def dtype(self) -> str:
        """By the name that NumPy and PyTorch have for it."""
        return str(helper.tensor_dtype_to_np_dtype(self.element_type))

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def size(self) -> int:
        return prod(self.shape)


class Step(NamedTuple):
    """A node that runs. A tensor is None if it is left out, or if its shape is not known."""

    node: Any
    attributes: Mapping[str, Any]
    inputs: Sequence[Value | None]
    outputs: Sequence[Value | None]

    @property
    def knows_its_inputs(self) -> bool:
        return all(value is not None for name, value in zip(self.node.input, self.inputs, strict=True) if name)


def value_of_type(value_type: Any, sizes: Mapping[str, int]) -> Value | None:
    """None unless each of its dimensions is a number, or is among `sizes`."""
    tensor = value_type.tensor_type
    if not tensor.HasField("shape") or not tensor.elem_type:
        return None
    shape = [dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param, -1) for dim in tensor.shape.dim]
    return Value.packed(tensor.elem_type, shape) if min(shape, default=0) >= 0 else None


class Walk:
    """Goes through a model's nodes in order."""

    def __init__(self, model: Any, inputs: Mapping[str, Value], sizes: Mapping[str, int]) -> None:
        self._model = model
        self._sizes = sizes
        self._opsets = {opset.domain.removeprefix("ai.onnx") or "": opset.version for opset in model.opset_import}
        self._values: dict[str, Value | None] = dict(inputs)

    def steps(self, graph: Any) -> Iterator[Step]:
        """Raises InputError if a node does not fit its inputs."""
        for tensor in graph.initializer:
            value = Value.stored(tensor)
            self._values[tensor.name] = value._replace(needs_gradient=value.is_float and value.size > 1)
        declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        for node in graph.node:
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            step = Step(node, attributes, [self._values.get(name) for name in node.input], outputs=())
            condition = step.inputs[0] if node.op_type == "If" else None
            if condition is not None and condition.contents is not None:
                branch = attributes["then_branch" if condition.contents.any() else "else_branch"]
                yield from self.steps(branch)
                outputs = [self._values.get(output.name) for output in branch.output]
            else:
                outputs = self._outputs(step, declared)
                yield step._replace(outputs=outputs)
            self._values.update((name, value) for name, value in zip(node.output, outputs, strict=True) if name)

    def _outputs(self, step: Step, declared: Mapping[str, Any]) -> list[Value | None]:
        """What cannot be worked out may be declared in the file."""
        found = self._worked_out(step) if step.knows_its_inputs else {}
        needs_gradient = any(value.needs_gradient for value in step.inputs if value)
        outputs = []
        for name in step.node.output:
            value = found.get(name) or (value_of_type(declared[name], self._sizes) if name in declared else None)
            outputs.append(value and value._replace(needs_gradient=needs_gradient and value.is_float))
        return outputs

    def _worked_out(self, step: Step) -> Mapping[str, Value | None]:
        node = step.node
        given = {name: value for name, value in zip(node.input, step.inputs, strict=True) if value}
        if special := _special_output(step):
            return {node.output[0]: special}
        domain = node.domain.removeprefix("ai.onnx")
        if domain or not onnx.defs.has(node.op_type, self._opsets.get("", 1), ""):
            return {}
        inferred = self._inferred(node, given)
        has_small_outputs = all(value is None or value.size <= _MAX_COMPUTED for value in inferred.values())
        has_contents = all(value.contents is not None for value in given.values())
        if given and has_contents and has_small_outputs and not node.op_type.startswith(("Loop", "Scan", "Random")):
            with suppress(Exception), np.errstate(all="ignore"):  # then only the shapes are known
                return self._computed(node, given)
        return inferred

    def _computed(self, node: Any, given: Mapping[str, Value]) -> dict[str, Value]:
        """The evaluator takes a lone node to be of the newest opset, so it gets a graph."""
        inputs, outputs = (list(map(helper.make_empty_tensor_value_info, names)) for names in (given, node.output))
        evaluator = ReferenceEvaluator(helper.make_graph([node], "", inputs, outputs), opsets=self._opsets)
        results = evaluator.run(None, {name: value.contents for name, value in given.items()})
        return {name: Value.holding(np.asarray(one)) for name, one in zip(node.output, results, strict=True)}

    def _inferred(self, node: Any, given: Mapping[str, Value]) -> dict[str, Value | None]:
        if any(attribute.HasField("g") for attribute in node.attribute):
            return {}
        types = {name: helper.make_tensor_type_proto(value.element_type, value.shape) for name, value in given.items()}
        data = {name: numpy_helper.from_array(one.contents) for name, one in given.items() if one.contents is not None}
        schema = onnx.defs.get_schema(node.op_type, self._opsets[""])
        try:
            found = onnx.shape_inference.infer_node_outputs(
                schema, node, types, data, opset_imports=list(self._model.opset_import)
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            shapes = ", ".join(str(list(value.shape)) for value in given.values())
            raise InputError(f"the {node.op_type} {node.name!r} does not fit {shapes}: {str(error)[:300]}") from None
        return {name: value_of_type(value_type, {}) for name, value_type in found.items()}


def _special_output(step: Step) -> Value | None:
    op = step.node.op_type
    attributes = step.attributes
    if op == "Constant":
        (constant,) = attributes.values()
        if "value" in attributes:
            return Value.stored(constant)
        is_float = any(name.startswith("value_float") for name in attributes)
        return (
            None if "sparse_value" in attributes else Value.holding(np.array(constant, "float32" if is_float else None))
        )
    first = step.inputs[0] if step.inputs else None
    if first is None:
        return None
    if op == "Shape":
        return Value.holding(np.array(first.shape[attributes.get("start") : attributes.get("end")], np.int64))
    if op == "Size":
        return Value.holding(np.array(first.size, np.int64))
    if op == "Transpose" and first.contents is None:
        axes = attributes.get("perm") or range(len(first.shape))[::-1]
        return first._replace(
            shape=tuple(first.shape[axis] for axis in axes), strides=tuple(first.strides[axis] for axis in axes)
        )
    return Value.packed(first.element_type, first.shape) if op in _LIKE_THEIR_INPUT else None

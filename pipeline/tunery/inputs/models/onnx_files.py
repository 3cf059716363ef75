"""The problems of an ONNX file. Weights in other files are not read."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import onnx
from onnx.inliner import inline_local_functions

from tunery.errors import InputError, some_of
from tunery.inputs.models.onnx_calls import calls_of, has_calls
from tunery.inputs.models.onnx_flops import estimated_flops, only_moves
from tunery.inputs.models.onnx_shapes import Value, Walk
from tunery.inputs.models.settings import ModelSettings, Tally
from tunery.inputs.models.symbols import Symbols
from tunery.inputs.variants import Request
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source


def _read_model(file: Source) -> Any:
    try:
        with file.open() as stream:
            model = onnx.load_model(stream, "protobuf", load_external_data=False)
        if not model.graph.node:
            raise ValueError("it has no nodes")
        return inline_local_functions(model) if model.functions else model
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{file.name}: it is no ONNX model, or is damaged: {str(error)[:200]}") from error


class _Model:
    """A model, with the sizes of its inputs still open."""

    def __init__(self, file: Source) -> None:
        self._name = file.name
        self._model = _read_model(file)
        self.symbols = Symbols(file.name)
        self.shapeless_nodes: dict[str, None] = {}
        """Those that would be problems, if their inputs' shapes were known."""
        self._inputs: dict[str, tuple[int, list[int | str]]] = {}
        """The type and the sizes of each."""
        weights = {tensor.name for tensor in self._model.graph.initializer}
        for info in self._model.graph.input:
            if info.name not in weights and info.type.tensor_type.HasField("shape"):
                self._add_input(info.name, info.type.tensor_type)

    def _add_input(self, name: str, tensor: Any) -> None:
        shape: list[int | str] = []
        for axis, dim in enumerate(tensor.shape.dim):
            if dim.dim_value > 0:
                shape.append(dim.dim_value)
                continue
            is_named = dim.dim_param not in ("", "?")
            symbol = dim.dim_param if is_named else f"{name}.{axis}"
            self.symbols.add(symbol, name, axis, is_first_input=not self._inputs, is_named=is_named)
            shape.append(symbol)
        self._inputs[name] = tensor.elem_type, shape

    def count(self, settings: ModelSettings, sizes: Mapping[str, int], tally: Tally) -> None:
        inputs = {}
        for name, (element_type, shape) in self._inputs.items():
            inputs[name] = Value.packed(element_type, [sizes[one] if isinstance(one, str) else one for one in shape])
        try:
            for step in Walk(self._model, inputs, sizes).steps(self._model.graph):
                if has_calls(step) and step.knows_its_inputs:
                    for call in calls_of(step, settings):
                        tally.add(call, partial(estimated_flops, step))
                elif has_calls(step):
                    self.shapeless_nodes[step.node.name or step.node.output[0]] = None
                    tally.untuned_flops[step.node.op_type] += 0
                elif not only_moves(step):
                    passes = 2 if settings.training else 1
                    tally.untuned_flops[step.node.op_type] += passes * estimated_flops(step)
        except (ValueError, LookupError, TypeError) as error:
            cause = error if isinstance(error, InputError) else f"its graph is malformed: {error!r}"
            raise InputError(f"{self._name}: {cause}") from error


def count_onnx(file: Source, request: Request, tally: Tally, diagnostics: Diagnostics) -> None:
    model = _Model(file)
    for settings, sizes in model.symbols.points(request):
        model.count(settings, sizes, tally)
    if names := list(model.shapeless_nodes):
        cause = "depend on values, or on operators that ONNX does not define"
        diagnostics.damaged(file.name, f"nodes are left out whose shapes {cause}: {some_of(names)}")

"""The problems of a program that `torch.export.save` has written.

`torch.export.load` would read the weights, and would need the device that they were on. So only the graph is read, by
the classes that it uses itself.
"""

import json
import zipfile
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._export.serde import schema, serialize
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from tunery.errors import InputError
from tunery.inputs.models.settings import EXPORTED_GRAPH_NAMES, ModelSettings, Tally
from tunery.inputs.models.symbols import Symbols
from tunery.inputs.models.tracing import count_step, stand_in, without_values
from tunery.inputs.variants import Request
from tunery.support.files import Source

_MAX_GRAPH_BYTES = 256 << 20


def _on_the_cpu(table: dict[str, Any]) -> dict[str, Any]:
    """For each object of the JSON."""
    return {"type": "cpu", "index": None} if table.keys() == {"type", "index"} else table


def _read_document(file: Source) -> Any:
    with zipfile.ZipFile(file.path) as archive:
        member = next(member for member in archive.infolist() if member.filename.endswith(EXPORTED_GRAPH_NAMES))
        if member.file_size > _MAX_GRAPH_BYTES:
            raise InputError(f"{file.name}: its graph is larger than the limit of {_MAX_GRAPH_BYTES >> 20} MiB")
        return json.loads(archive.read(member), object_hook=_on_the_cpu)


def _value_range(bounds: Any) -> Any:
    least = -int_oo if bounds.min_val is None else bounds.min_val
    return ValueRanges(least, int_oo if bounds.max_val is None else bounds.max_val)


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a graph on other types and strides than it was exported with."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(target, "__name__", "")
        if name.startswith("_assert_tensor_metadata"):
            return None
        if name in ("view.default", "_unsafe_view.default"):
            return args[0].reshape(args[1])
        if name == "wrap_with_autocast":  # whose first argument is the device
            args = ("cpu", *args[1:])
        return super().call_function(target, args, kwargs)


class _Program:
    """An exported graph, whose weights are among its inputs."""

    def __init__(self, file: Source) -> None:
        self._name = file.name
        try:
            document = _read_document(file)
            document["graph_module"]["module_call_graph"] = []  # it may name classes of the model's package
            program = serialize._dict_to_dataclass(schema.ExportedProgram, document)
            ranges = {symbol: _value_range(bounds) for symbol, bounds in program.range_constraints.items()}
            graph = serialize.GraphModuleDeserializer().deserialize(program.graph_module, {}, {}, None, ranges)
        except InputError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error)[:300]}"
            raise InputError(f"{file.name}: PyTorch {torch.__version__} cannot read it: {cause}") from error
        self._module = graph.graph_module
        self._ranges = program.range_constraints
        self._values = [node.meta.get("val") for node in self._module.graph.nodes if node.op == "placeholder"]
        self._specs = graph.signature.input_specs
        self.symbols = Symbols(file.name)
        self._add_symbols()

    def _add_symbols(self) -> None:
        pairs = zip(self._specs, self._values, strict=True)
        inputs = [(spec.arg.name, value) for spec, value in pairs if spec.kind.name == "USER_INPUT"]
        for number, (name, value) in enumerate(inputs):
            for axis, size in enumerate(value.shape if isinstance(value, torch.Tensor) else [value]):
                for symbol in size.node.expr.free_symbols if isinstance(size, torch.SymInt) else ():
                    self.symbols.add(str(symbol), name, axis, is_first_input=number == 0, is_named=False)

    def _check_ranges(self, sizes: Mapping[str, int]) -> None:
        """Exporting raises a lower bound to 2, although the program runs with 1."""
        for symbol in sizes.keys() & self._ranges.keys():
            least = self._ranges[symbol].min_val or 0
            most = self._ranges[symbol].max_val
            if (least > 2 and sizes[symbol] < least) or (most is not None and sizes[symbol] > most):
                name = self.symbols.name_of(symbol)
                bounds = f"{max(1, least)} or more" if most is None else f"{max(1, least)} to {most}"
                raise InputError(f"{self._name}: it was exported for {name} of {bounds}, got {sizes[symbol]}")

    def count(self, settings: ModelSettings, sizes: Mapping[str, int], tally: Tally) -> None:
        self._check_ranges(sizes)
        with without_values(self._name):
            inputs = []
            for spec, value in zip(self._specs, self._values, strict=True):
                if isinstance(value, torch.Tensor):
                    shape, strides = _evaluated(value.shape, sizes), _evaluated(value.stride(), sizes)
                    is_weight = spec.kind.name == "PARAMETER"
                    inputs.append(stand_in(shape, strides, value.dtype, settings, requires_grad=is_weight))
                else:
                    inputs += _evaluated([getattr(spec.arg, "value", value)], sizes)
            weights = [value for value in inputs if isinstance(value, torch.Tensor)]
            count_step(partial(_Interpreter(self._module).run, *inputs), weights, settings, tally)


def _evaluated(values: Sequence[Any], sizes: Mapping[str, int]) -> list[Any]:
    evaluated = []
    for value in values:
        if isinstance(value, torch.SymInt):
            expression = value.node.expr
            value = int(expression.subs({symbol: sizes[str(symbol)] for symbol in expression.free_symbols}))
        evaluated.append(value)
    return evaluated


def count_exported(file: Source, request: Request, tally: Tally) -> None:
    program = _Program(file)
    for settings, sizes in program.symbols.points(request):
        program.count(settings, sizes, tally)

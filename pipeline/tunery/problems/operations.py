"""The interface of an operation, and the registry that finds one by a node's `op`."""

import importlib
import pkgutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from tunery.errors import Unavailable
from tunery.problems.graph import Node, Tensor

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from numpy.random import Generator

ENTRY_POINT_GROUP = "tunery.operations"
# Each module of this package adds operations in its OPERATIONS. It is found by name, because it imports this one.
_BUILT_IN_PACKAGE = "tunery.ops"
# The `op` of a user's own kernel, whose reference comes from its provider.
CUSTOM = "custom"

Array = NDArray[Any]
Operands = Mapping[str, Tensor]
Arrays = Mapping[str, Array]
Range = tuple[float | Array, float | Array]


@dataclass(frozen=True)
class HardInputs:
    """Test data that an operation makes up in order to bring out one kind of mistake."""

    name: str
    """The column `failed_check` has it if a kernel is wrong on them."""
    values: Mapping[str, Array | float]
    """By role. Each broadcasts to its tensor's dims. The other inputs are drawn at random."""
    uncancelled: Sequence[str] = ()
    """Output roles whose terms do not cancel on these inputs, so that even a small element must be nearly exact."""


class Operation(ABC):
    """A kind of work, such as a matmul: which nodes are valid, what they compute, and what they cost.

    Tensors and arrays are keyed by role. Arrays have their tensor's dims, whatever its strides.
    """

    @abstractmethod
    def validate(self, node: Node, operands: Operands) -> None:
        """Raise InputError if a role is missing, an attribute is bad, or the tensors do not fit each other."""

    @abstractmethod
    def reference(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        """The outputs, computed in double precision with no code that a solver uses.

        Inputs are exact, but may come in single precision to save memory.
        """

    def solve(self, node: Node, operands: Operands, inputs: Arrays) -> Arrays:
        """The `cpu` provider's way to the outputs, in single precision. It shares no code with `reference`."""
        raise NotImplementedError(f"the operation {node.op} has no `solve`")

    @abstractmethod
    def flops(self, node: Node, operands: Operands) -> int:
        """The number of floating-point operations. A multiply-add counts as two."""

    def features(self, node: Node, operands: Operands) -> Mapping[str, float]:
        """The named sizes that make two problems of this operation alike. None is negative."""
        return dims_as_features(operands)

    def reduction_length(self, node: Node, operands: Operands) -> int:
        """How many terms are added up for one output element. Rounding error grows with it."""
        return 1

    def why_uncheckable(self, node: Node, operands: Operands) -> str | None:
        """Names what this node has that `reference` does not model. It completes "there is no reference for"."""
        return None

    def input_range(self, node: Node, operands: Operands, role: str) -> Range:
        """Test data is drawn evenly from this range. Its ends may be arrays that broadcast to the tensor."""
        return -1.0, 1.0

    def summed_roles(self, node: Node) -> Sequence[str]:
        """The inputs whose elements are multiplied together and added up. They are also tested with integers."""
        return ()

    def scalings(self, node: Node) -> Sequence[Mapping[str, float]]:
        """Ways to scale the problem exactly. Each gives powers by role, so `{"a": 1, "c": 1}` says that c follows a.

        Kernels are tested on very large and very small values by these, which needs no further reference.
        """
        return ()

    def hard_inputs(self, node: Node, operands: Operands, random: "Generator") -> Iterable[HardInputs]:
        """Further test data, for mistakes that even random values do not show. Each costs one reference."""
        return ()


def dims_as_features(operands: Operands) -> dict[str, float]:
    """Each dim of each tensor, named by role and axis: `x_0`, `x_1` and so on. Scalars are left out."""
    features: dict[str, float] = {}
    for role, tensor in operands.items():
        if tensor.value is None:
            for axis, size in enumerate(tensor.dims):
                features[f"{role}_{axis}"] = size
    return features


def operation(name: str) -> Operation | None:
    """The built-in operation of that name, or else an installed one. Raises Unavailable if that cannot be loaded."""
    if name in _built_in():
        return _built_in()[name]
    entry_point = _entry_points(tuple(sys.path)).get(name)
    if entry_point is None:
        return None
    return _load(name, entry_point)


def is_built_in(name: str) -> bool:
    return name in _built_in()


@cache
def _built_in() -> dict[str, Operation]:
    operations: dict[str, Operation] = {}
    package = importlib.import_module(_BUILT_IN_PACKAGE)
    for found in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{_BUILT_IN_PACKAGE}.{found.name}")
        operations.update(getattr(module, "OPERATIONS", {}))
    return operations


@cache
def _entry_points(search_path: tuple[str, ...]) -> dict[str, "EntryPoint"]:
    """Listing them reads every installed package, so it is done once for each value of `sys.path`."""
    from importlib.metadata import entry_points

    return {entry_point.name: entry_point for entry_point in entry_points(group=ENTRY_POINT_GROUP)}


@cache
def _load(name: str, entry_point: "EntryPoint") -> Operation:
    """An entry point names a subclass of Operation, or an instance of one."""
    plug_in = f"the plug-in {entry_point.value} for the operation {name!r}"
    try:
        loaded = entry_point.load()
        if isinstance(loaded, type) and issubclass(loaded, Operation):
            loaded = loaded()
    except Exception as error:  # someone else's code can raise anything
        raise Unavailable(f"{plug_in} cannot be loaded: {error!r}") from error
    if not isinstance(loaded, Operation):
        raise Unavailable(f"{plug_in} is not an Operation")
    return loaded

"""A user's kernel: its source, its parameter space and its reference."""

import base64
import hashlib
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import isfinite, prod
from pathlib import Path
from pickle import PicklingError
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import cloudpickle
import numpy as np

from tunery.errors import InputError
from tunery.options.measuring import MeasureSettings
from tunery.options.tuning import TuneKeywords
from tunery.problems.arguments import as_ints, as_number, as_size, as_str, as_tuple, one_of
from tunery.problems.dtypes import as_dtype
from tunery.problems.graph import Attribute, Graph, Node, packed_tensor
from tunery.problems.operations import CUSTOM
from tunery.problems.problem import Problem
from tunery.support.files import StrPath
from tunery_kernels.custom.function_hash import function_hash

if TYPE_CHECKING:
    from tunery.tuning.run import Progress
    from tunery.tuning.summary import TuneSummary

MAX_COMBINATIONS = 1_000_000
KERNEL_OPTION = "kernel"
# Between the values in a candidate's `params`.
_SEPARATOR = ","

Point = SimpleNamespace
"""One value of each parameter, as attributes."""
Buffers = Mapping[str, tuple[Sequence[int], str]]
"""Dims and data type, by name."""


class _Snapshot(NamedTuple):
    """A kernel's problem, and the pickle of that problem with the declaration. They are taken at the same moment."""

    problem: Problem
    pickled: str


@dataclass(frozen=True, kw_only=True)
class TunableKernel:
    """Your own CUDA or HIP kernel, with all that Tunery needs to compile, launch, check and tune it.

    A change to anything that affects results makes another problem, which is measured anew. That includes the values
    and functions that `grid`, `block`, `shared_bytes` and `reference` use. They are read when the kernel is first used,
    and the source when it is declared, so declare the kernel again after changing one.
    """

    source: StrPath
    """A file for hiprtc or NVRTC. Each parameter reaches it as a macro. Only its own text goes to workers and counts
    towards the problem's id, so it should include no header of yours."""
    name: str
    """Of the `extern "C"` kernel."""
    inputs: Buffers
    outputs: Buffers
    arguments: Sequence[str | np.generic]
    """In the kernel's order: the names of buffers, and NumPy scalars."""
    space: Mapping[str, Sequence[int | float | str]]
    """The values of each parameter. The first combination that meets the constraints is the default."""
    grid: Callable[[Point], Sequence[int]]
    """The number of blocks along one to three axes."""
    block: Callable[[Point], Sequence[int]]
    """The number of threads in a block, along one to three axes."""
    reference: Callable[..., Any]
    """Takes the inputs by name, in double precision. Returns the output, or the outputs by name."""
    constraints: Sequence[Callable[[Point], object]] = ()
    shared_bytes: Callable[[Point], int] = lambda point: 0
    """Of dynamic shared memory."""
    terms: int = 1
    """How many terms are added up for one output element. The tolerance and the inputs' scale follow it."""
    input_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """For inputs that must not be centred on zero."""
    text: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        """Raises InputError for a declaration that could not be tuned."""
        try:
            text = Path(self.source).read_text(encoding="utf-8-sig")
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"a kernel's source must be the path of a text file: {str(error)[:200]}") from None
        object.__setattr__(self, "text", sys.intern(text))  # the shapes of a sweep then share it, in a pickle too
        as_str(self.name, "a kernel's name")
        as_size(self.terms, "terms")
        _check_buffers(self.inputs, self.outputs)
        _check_arguments(self.arguments, [*self.inputs, *self.outputs])
        _check_input_ranges(self.input_ranges, self.inputs)
        _check_space(self.space)
        for name in ("grid", "block", "shared_bytes", "reference"):
            _check_function(getattr(self, name), name)
        for constraint in as_tuple(self.constraints, "constraints"):
            _check_function(constraint, "each of constraints")
        if next(self.param_sets(), None) is None:
            raise InputError("no combination of parameters meets the constraints")

    def param_sets(self) -> Iterator[str]:
        """Each combination that meets the constraints, as a candidate's `params`: its values, joined by commas."""
        for params, _ in self._combinations():
            yield params

    def _combinations(self) -> Iterator[tuple[str, Point]]:
        for values in product(*self.space.values()):
            point = Point(**dict(zip(self.space, values, strict=True)))
            if all(constraint(point) for constraint in self.constraints):
                yield _SEPARATOR.join(map(str, values)), point

    def point(self, params: str) -> Point:
        """The values that a candidate's `params` stand for."""
        chosen = {}
        for (name, values), word in zip(self.space.items(), params.split(_SEPARATOR), strict=False):
            matching = [value for value in values if str(value) == word]
            if not matching:
                raise InputError(f"{word!r} is not a value of the parameter {name}")
            chosen[name] = matching[0]
        return Point(**chosen)

    @property
    def problem(self) -> Problem:
        """By which the store and releases know this kernel."""
        return self._snapshot.problem

    @property
    def options(self) -> dict[str, str]:
        """The provider's options, which carry the whole declaration to workers that have none of its files."""
        return {KERNEL_OPTION: self._snapshot.pickled}

    @cached_property
    def _snapshot(self) -> _Snapshot:
        # Workers get the problem ready made. Their copy of the reference need not hash as the driver's does.
        problem = self._build_problem()
        return _Snapshot(problem, pickled({problem: self}))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_snapshot"}

    def _build_problem(self) -> Problem:
        buffers = {**self.inputs, **self.outputs}
        uids = {name: uid for uid, name in enumerate(buffers, start=1)}
        tensors = tuple(packed_tensor(uids[name], name, dtype, dims) for name, (dims, dtype) in buffers.items())
        attributes: dict[str, Attribute] = {"kernel": self.name, "terms": self.terms, "digest": self._digest()}
        for name, (low, high) in self.input_ranges.items():
            attributes[f"low_{name}"] = float(low)
            attributes[f"high_{name}"] = float(high)
        node = Node(
            op=CUSTOM,
            inputs={name: uids[name] for name in self.inputs},
            outputs={name: uids[name] for name in self.outputs},
            attributes=attributes,
        )
        return Problem.of(Graph(tensors, (node,), self.name))

    def _digest(self) -> str:
        """A hash of what affects results and is not in the problem's tensors or other attributes.

        The constraints and the launch count by their values over the space, so how they are written plays no part.
        """
        arguments = [_argument_identity(argument) for argument in self.arguments]
        parameters = [as_str(name, "a parameter's name") for name in self.space]
        digest = hashlib.sha256(repr((self.text, arguments, parameters, function_hash(self.reference))).encode())
        for params, point in self._combinations():
            digest.update(repr((params, self._launch_identity(point))).encode())
        return digest.hexdigest()[:16]

    def _launch_identity(self, point: Point) -> object:
        try:
            return launch_shape(self, point)
        except Exception as error:  # the candidate then fails in the same way, and gets a row that says how
            return type(error).__name__

    def tune(self, *, progress: "Progress | None" = None, **options: Unpack[TuneKeywords]) -> "TuneSummary":
        """Tune this kernel. It takes the keywords of `tunery.tune`."""
        from tunery.tuning.api import tune

        return tune(self.problem, progress=progress, **keywords_for(self.name, self.options, options))


def keywords_for(name: str, provider_options: Mapping[str, str], given: TuneKeywords) -> TuneKeywords:
    """The user's keywords of `tunery.tune`, with what a run of this provider needs."""
    settings = given.get("measure", MeasureSettings())
    settings = replace(settings, options={**settings.options, **provider_options})
    return {"providers": ["custom"], "workload": name, **given, "measure": settings}


class LaunchShape(NamedTuple):
    """How a kernel is launched with one combination of its parameters."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int


def launch_shape(kernel: TunableKernel, point: Point) -> LaunchShape:
    return LaunchShape(
        grid=_three_axes(kernel.grid(point)),
        block=_three_axes(kernel.block(point)),
        shared_bytes=int(kernel.shared_bytes(point)),
    )


def _three_axes(sizes: Sequence[int]) -> tuple[int, int, int]:
    given = [int(size) for size in sizes]
    if not 1 <= len(given) <= 3:
        raise ValueError(f"a grid or a block has 1 to 3 sizes, got {given}")
    x, y, z = given + [1] * (3 - len(given))
    return x, y, z


def pickled(kernels: Mapping[Problem, TunableKernel]) -> str:
    """The value of the provider's option."""
    try:
        return base64.b64encode(cloudpickle.dumps(list(kernels.items()))).decode()
    except (TypeError, PicklingError) as error:
        raise InputError(f"the kernel's functions must be picklable, to reach a worker: {error}") from None


def from_options(options: Mapping[str, str]) -> dict[Problem, TunableKernel]:
    """The kernels whose `options` these are."""
    return dict(cloudpickle.loads(base64.b64decode(options[KERNEL_OPTION])))


def _argument_identity(argument: str | np.generic) -> object:
    """A scalar counts by its bytes, since its `repr` depends on NumPy's version and print options."""
    if isinstance(argument, np.generic):
        return argument.dtype.name, argument.tobytes()
    return as_str(argument, "an argument")


def _check_mapping(value: object, what: str) -> None:
    if not isinstance(value, Mapping):
        raise InputError(f"{what} must be a dict, got {type(value).__name__}")
    for name in value:
        as_str(name, f"each key of {what}")


def _check_function(value: object, what: str) -> None:
    if not callable(value):
        raise InputError(f"{what} must be a function, got {value!r}")


def _check_buffers(inputs: Buffers, outputs: Buffers) -> None:
    _check_mapping(inputs, "inputs")
    _check_mapping(outputs, "outputs")
    if not inputs or not outputs or inputs.keys() & outputs.keys():
        raise InputError("a kernel needs inputs and outputs, and a buffer cannot be both")
    for name, buffer in {**inputs, **outputs}.items():
        what = f"the buffer {name!r}"
        if len(as_tuple(buffer, what)) != 2:
            raise InputError(f"{what} must be its dims and its data type, such as ((64, 64), 'fp32'), got {buffer!r}")
        dims, dtype = buffer
        for size in as_ints(dims, f"the dims of {what}"):
            as_size(size, f"each of the dims of {what}")
        as_dtype(dtype)


def _check_arguments(arguments: Sequence[str | np.generic], buffer_names: list[str]) -> None:
    for argument in as_tuple(arguments, "arguments"):
        is_buffer = isinstance(argument, str) and argument in buffer_names
        if not is_buffer and not isinstance(argument, np.generic):
            raise InputError(f"the argument {argument!r} is neither a buffer's name nor a scalar such as np.int32(8)")


def _check_input_ranges(ranges: Mapping[str, tuple[float, float]], inputs: Buffers) -> None:
    _check_mapping(ranges, "input_ranges")
    for name, bounds in ranges.items():
        one_of(name, inputs, "each key of input_ranges")
        what = f"the range of {name!r}"
        numbers = [as_number(bound, f"each end of {what}") for bound in as_tuple(bounds, what)]
        if len(numbers) != 2 or not all(map(isfinite, numbers)):
            raise InputError(f"{what} must be two finite numbers, got {bounds!r}")


def _check_space(space: Mapping[str, Sequence[int | float | str]]) -> None:
    _check_mapping(space, "space")
    for name, values in space.items():
        if isinstance(values, str) or not isinstance(values, Collection):
            raise InputError(f"the values of the parameter {name} must be a list, got {values!r}")
        if isinstance(values, set | frozenset) and any(isinstance(value, str) for value in values):
            raise InputError(f"the values of the parameter {name} must be a list: a set of strings has no fixed order")
    combinations = prod(len(values) for values in space.values())
    if combinations > MAX_COMBINATIONS:
        raise InputError(f"the space has {combinations:,} combinations, and the limit is {MAX_COMBINATIONS:,}")
    for name, values in space.items():
        for value in values:
            if _SEPARATOR in str(value):
                raise InputError(f"the value {value!r} of the parameter {name} holds a comma, which separates values")

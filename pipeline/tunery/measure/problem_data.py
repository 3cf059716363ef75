"""A problem's test data: seeded inputs, the expected outputs, and how far from them a result may be."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import psutil

from tunery.problems.dtypes import DTYPES, EIGHT_BIT_FLOATS, TF32_MATH
from tunery.problems.graph import Node, Tensor
from tunery.problems.operations import Arrays, Operation, Range, operation
from tunery.problems.problem import Problem, why_unmeasurable
from tunery.providers import CandidateError, Status
from tunery.runtime import Array, Compare, Original, Runtime, numpy_type, strided

Reference = Callable[[Arrays], Arrays]

# A sum of n terms in single precision errs like a random walk, by a few times 2^-24 * sqrt(n).
_SUM_TOLERANCE = 2.0**-21
_FP32_TOLERANCE = DTYPES["fp32"].tolerance or 0.0
# Host bytes for each element while the reference is computed: storage, working copies and doubles.
_BYTES_PER_ELEMENT = 20


class Data(Protocol):
    """Values for some of a problem's inputs, and perhaps the outputs that go with them."""

    @property
    def key(self) -> object:
        """What tells it from the problem's other data."""

    @property
    def scales(self) -> Mapping[int, float]:
        """The root mean square of each expected output, by uid. Empty if there are none."""

    def keeping(self, runtime: Runtime, address: int, tensor: Tensor) -> AbstractContextManager[Original]:
        """As `Runtime.keeping`, for an input at that address."""

    def expecting(self, runtime: Runtime, address: int, tensor: Tensor) -> AbstractContextManager[Compare]:
        """As `Runtime.expecting`, for an output at that address."""

    def expected_part(self, tensor: Tensor, window: slice) -> Array:
        """A run of an expected output's storage in single precision, with NaN in its gaps."""


@dataclass(frozen=True)
class ProblemData:
    """A problem's inputs and expected outputs as the host makes them. It is `Data`.

    The arrays are files in `folder`, so that every child process maps them and none recomputes them.
    """

    folder: Path
    scales: dict[int, float]
    """The root mean square of each expected output, by uid. Empty if outputs are not checked."""

    def storage(self, tensor: Tensor) -> Array:
        """The bytes of an input."""
        return np.memmap(self.folder / f"{tensor.uid}.in", dtype=np.uint8, mode="r")

    def expected(self, tensor: Tensor) -> Array:
        """An output in single precision, laid out as the tensor is, with NaN in its gaps."""
        return np.memmap(self.folder / f"{tensor.uid}.out", dtype=np.float32, mode="r")

    @property
    def key(self) -> object:
        return self.folder

    def keeping(self, runtime: Runtime, address: int, tensor: Tensor) -> AbstractContextManager[Original]:
        return runtime.keeping(address, self.storage(tensor))

    def expecting(self, runtime: Runtime, address: int, tensor: Tensor) -> AbstractContextManager[Compare]:
        return runtime.expecting(address, tensor, self.expected(tensor))

    def expected_part(self, tensor: Tensor, window: slice) -> Array:
        return self.expected(tensor)[window]


@dataclass(frozen=True)
class InputSet:
    """Values for all inputs of a problem, and the outputs that go with them."""

    name: str
    inputs: Mapping[int, Data]
    """By uid, the data that holds the input's values."""
    outputs: Data
    factors: Mapping[int, float] = field(default_factory=dict)
    """For a scaled set: by uid, what the expected values in `outputs` are multiplied by."""
    is_scaled: bool = False
    is_nearly_exact: bool = False
    """No terms cancel, so only the last few roundings count."""


def buffered_inputs(problem: Problem) -> list[Tensor]:
    """All inputs but the constants."""
    return [tensor for tensor in problem.inputs if tensor.value is None]


def whole_set(name: str, problem: Problem, data: Data, *, is_nearly_exact: bool = False) -> InputSet:
    """The set of some data that has every input."""
    inputs = {tensor.uid: data for tensor in buffered_inputs(problem)}
    return InputSet(name, inputs, data, is_nearly_exact=is_nearly_exact)


def operation_of(node: Node) -> Operation:
    known = operation(node.op)
    assert known, "why_uncheckable comes first"
    return known


def _rounding_tolerance(dtype: str) -> float | None:
    return DTYPES[dtype].tolerance if dtype in DTYPES else None


def rounding_types(problem: Problem) -> list[str]:
    """The types that limit the precision of a right result.

    The FP8 factors of a matmul are exact. But matrix units sum their products with about as few bits as TF32 has.
    """
    factors = {uid for node in problem.nodes if node.op == "matmul" for uid in node.inputs.values()}
    factors &= {tensor.uid for tensor in problem.inputs}
    buffered = [tensor for tensor in problem.tensors.values() if tensor.value is None]
    rounded = [tensor.dtype for tensor in buffered if not (tensor.dtype in EIGHT_BIT_FLOATS and tensor.uid in factors)]
    return rounded if len(rounded) == len(buffered) else [*rounded, TF32_MATH]


def why_uncheckable(problem: Problem) -> str | None:
    """Why Tunery cannot tell a right result of this problem from a wrong one. None if it can."""
    if reason := why_unmeasurable(problem):
        return reason
    for node in problem.nodes:
        known = operation(node.op)
        if known is None:
            return f"there is no reference for {node.op}"
        if unmodelled := known.why_uncheckable(node, problem.operands(node)):
            return f"there is no reference for {unmodelled}"
    for dtype in rounding_types(problem):
        if _rounding_tolerance(dtype) is None:
            return f"there is no reference for {dtype} tensors"
    return None


def summed_terms(problem: Problem) -> int:
    """How many terms are added up for one output element, over all nodes."""
    return sum(operation_of(node).reduction_length(node, problem.operands(node)) for node in problem.nodes)


def single_precision_tolerance(problem: Problem) -> float:
    """That of a kernel which does the problem's sums in FP32, and rounds to nothing less precise."""
    return _FP32_TOLERANCE + _SUM_TOLERANCE * math.sqrt(summed_terms(problem))


def tolerance(problem: Problem, math_type: str = "") -> float:
    """The largest error that a right result may have, in the measure of `largest_error`, if it sums in FP32.

    It follows the length of the problem's sums, and the least precise among the types of its tensors and the type in
    which the kernel computes, `math_type`. It is never below that of FP32, in which expected outputs are kept.
    """
    rounding = max(_rounding_tolerance(dtype) or 0.0 for dtype in (*rounding_types(problem), math_type, "fp32"))
    return rounding + _SUM_TOLERANCE * math.sqrt(summed_terms(problem))


def input_ranges(problem: Problem) -> dict[int, Range]:
    """By uid. Where several nodes read a tensor, the first decides."""
    ranges: dict[int, Range] = {}
    for node in reversed(problem.nodes):
        known = operation(node.op)
        if known is not None:
            operands = problem.operands(node)
            for role, uid in node.inputs.items():
                ranges[uid] = known.input_range(node, operands, role)
    return ranges


def _draw(random: np.random.Generator, tensor: Tensor, bounds: Range) -> Array:
    low, high = bounds
    storage = random.random(tensor.span, dtype=np.float32)
    # Bounds that are arrays broadcast to the tensor's dims, and not to its flat storage.
    has_array_bounds = np.ndim(low) > 0 or np.ndim(high) > 0
    elements = strided(storage, tensor) if has_array_bounds else storage
    elements *= high - low
    elements += low
    if tensor.dtype == "boolean":
        storage[:] = storage > 0
    return storage.astype(numpy_type(tensor.dtype), copy=False)


def generator_for(problem: Problem, number: int = 0) -> np.random.Generator:
    """The same problem and number always give the same values."""
    return np.random.Generator(np.random.SFC64(int(problem.id, 16) + number))


def draw_inputs(problem: Problem, number: int = 0, but: Collection[int] = ()) -> dict[int, Array]:
    """Flat storage, by uid, for each input that has a buffer and is not in `but`. Each `number` gives other values."""
    ranges = input_ranges(problem)
    random = generator_for(problem, number)
    storages = {}
    for tensor in problem.inputs:
        if tensor.value is None and tensor.uid not in but:
            storages[tensor.uid] = _draw(random, tensor, ranges.get(tensor.uid, (-1.0, 1.0)))
    return storages


def reference_outputs(
    problem: Problem, storages: dict[int, Array], custom_reference: Reference | None = None
) -> dict[int, Array]:
    """Each output by uid, with its tensor's dims. A user's kernel brings its `custom_reference`."""
    values = {}
    for tensor in problem.inputs:
        if tensor.value is not None:
            values[tensor.uid] = np.full(tensor.dims, tensor.value, dtype=np.float64)
    for uid, storage in storages.items():
        values[uid] = strided(storage.astype(np.float32, copy=False), problem.tensors[uid])

    for node in problem.nodes:
        operands = problem.operands(node)
        inputs = {role: values[uid] for role, uid in node.inputs.items()}
        with np.errstate(all="ignore"):
            if custom_reference is not None:
                outputs = custom_reference(inputs)
            else:
                outputs = operation_of(node).reference(node, operands, inputs)
        for role, uid in node.outputs.items():
            values[uid] = _shaped_output(node, outputs, role, operands[role])
    return {tensor.uid: values[tensor.uid] for tensor in problem.outputs}


def _shaped_output(node: Node, outputs: Arrays, role: str, tensor: Tensor) -> Array:
    """The reference may be a user's or a plug-in's, so its mistakes get a message."""
    if role not in outputs:
        raise CandidateError(Status.ERROR, f"the reference of {node.op} gives no {role}")
    output = np.asarray(outputs[role])
    if output.size != tensor.size:
        shapes = f"{list(output.shape)} for {role}, which is {list(tensor.dims)}"
        raise CandidateError(Status.ERROR, f"the reference of {node.op} gives {shapes}")
    return output.reshape(tensor.dims)


def scale_of(expected: Array) -> float:
    """The root mean square, against which errors near zero are measured. It is 1 if all elements are zero."""
    root_mean_square = float(np.linalg.norm(expected.reshape(-1))) / math.sqrt(expected.size)
    return 1.0 if root_mean_square == 0 else root_mean_square


def write_inputs(folder: Path, storages: Mapping[int, Array]) -> None:
    """As `ProblemData.storage` reads them."""
    folder.mkdir(exist_ok=True)
    for uid, storage in storages.items():
        (folder / f"{uid}.in").write_bytes(storage.view(np.uint8).data)  # `tofile` does not say that a disk is full


def write_expected(folder: Path, problem: Problem, outputs: Mapping[int, Array]) -> None:
    """As `ProblemData.expected` reads them."""
    for uid, expected in outputs.items():
        tensor = problem.tensors[uid]
        laid_out = np.full(tensor.span, np.nan, dtype=np.float32)
        strided(laid_out, tensor)[...] = expected
        (folder / f"{uid}.out").write_bytes(laid_out.data)


def write_problem_data(
    problem: Problem, folder: Path, verify: bool, custom_reference: Reference | None = None
) -> ProblemData:
    """Write the inputs into `folder`, and with `verify` the expected outputs too."""
    needed = _BYTES_PER_ELEMENT * sum(tensor.span for tensor in problem.tensors.values())
    if needed > psutil.virtual_memory().available:
        raise MemoryError(f"the test data needs {needed >> 20} MiB, which is more than the host has free")
    storages = draw_inputs(problem)
    write_inputs(folder, storages)
    if not verify:
        return ProblemData(folder, scales={})

    outputs = reference_outputs(problem, storages, custom_reference)
    scales = {uid: scale_of(expected) for uid, expected in outputs.items()}
    if not all(map(math.isfinite, scales.values())):
        raise CandidateError(Status.SKIPPED, "cannot be checked: its outputs are not finite on random inputs")
    write_expected(folder, problem, outputs)
    return ProblemData(folder, scales)

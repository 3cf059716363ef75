"""A problem's test case: seeded inputs, the expected outputs, and how far from them a result may be."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from tunery.ops import operation
from tunery.ops.base import Arrays, Operation, Range
from tunery.problems.dtypes import DTYPES
from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem, why_unmeasurable
from tunery.providers import CandidateError, Status
from tunery.runtime import Array, numpy_type, strided

Reference = Callable[[Arrays], Arrays]

# A sum of n terms in single precision errs like a random walk, by a few times 2^-24 * sqrt(n).
_SUM_TOLERANCE = 2.0**-21
# Host bytes for each element while the reference is computed: storage, working copies and doubles.
_BYTES_PER_ELEMENT = 20


@dataclass(frozen=True)
class ProblemData:
    """The arrays are files in `folder`, so that every child process maps them and none recomputes them."""

    folder: Path
    scales: dict[int, float]
    """The root mean square of each expected output, by uid. Empty if outputs are not checked."""

    def storage(self, tensor: Tensor) -> Array:
        """The bytes of an input."""
        return np.memmap(self.folder / f"{tensor.uid}.in", dtype=np.uint8, mode="r")

    def expected(self, tensor: Tensor) -> Array:
        """An output in single precision, laid out as the tensor is, with NaN in its gaps."""
        return np.memmap(self.folder / f"{tensor.uid}.out", dtype=np.float32, mode="r")


def _operation(op: str) -> Operation:
    known = operation(op)
    assert known, "why_uncheckable comes first"
    return known


def _rounding_tolerance(dtype: str) -> float | None:
    return DTYPES[dtype].tolerance if dtype in DTYPES else None


def why_uncheckable(problem: Problem) -> str | None:
    if reason := why_unmeasurable(problem):
        return reason
    for node in problem.nodes:
        known = operation(node.op)
        if reason := (known.why_uncheckable(node, problem.operands(node)) if known else node.op):
            return f"there is no reference for {reason}"
    for tensor in problem.tensors.values():
        if tensor.value is None and _rounding_tolerance(tensor.dtype) is None:
            return f"there is no reference for {tensor.dtype} tensors"
    return None


def tolerance(problem: Problem, math_type: str = "") -> float:
    """Follows the least precise type in the problem, and the length of its sums."""
    types = {tensor.dtype for tensor in problem.tensors.values() if tensor.value is None}
    rounding = max(_rounding_tolerance(name) or 0.0 for name in types | {math_type, "fp32"})
    terms = sum(_operation(node.op).reduction_length(node, problem.operands(node)) for node in problem.nodes)
    return rounding + _SUM_TOLERANCE * math.sqrt(terms)


def draw_inputs(problem: Problem) -> dict[int, Array]:
    """Flat storage for each input that has a buffer. The same problem always gets the same values."""
    ranges: dict[int, Range] = {}
    for node in reversed(problem.nodes):  # a tensor's first reader decides
        if known := operation(node.op):
            operands = problem.operands(node)
            ranges |= {uid: known.input_range(node, operands, role) for role, uid in node.inputs.items()}
    random = np.random.Generator(np.random.SFC64(int(problem.id, 16)))
    storages = {}
    for tensor in problem.inputs:
        if tensor.value is None:
            low, high = ranges.get(tensor.uid, (-1.0, 1.0))
            values = random.random(tensor.span, dtype=np.float32)
            elements = strided(values, tensor) if np.ndim(low) else values
            elements *= high - low
            elements += low
            if tensor.dtype == "boolean":
                values[:] = values > 0
            storages[tensor.uid] = values.astype(numpy_type(tensor.dtype), copy=False)
    return storages


def reference_outputs(problem: Problem, storages: dict[int, Array], own: Reference | None = None) -> dict[int, Array]:
    """Each output by uid, with its tensor's dims. `own` is the reference of a user's kernel."""
    values = {t.uid: np.full(t.dims, t.value, dtype=np.float64) for t in problem.inputs if t.value is not None}
    for uid, storage in storages.items():
        values[uid] = strided(storage.astype(np.float32, copy=False), problem.tensors[uid])
    for node in problem.nodes:
        inputs = {role: values[uid] for role, uid in node.inputs.items()}
        with np.errstate(all="ignore"):
            outputs = own(inputs) if own else _operation(node.op).reference(node, problem.operands(node), inputs)
        values |= {uid: outputs[role].reshape(problem.tensors[uid].dims) for role, uid in node.outputs.items()}
    return {tensor.uid: values[tensor.uid] for tensor in problem.outputs}


def scale_of(expected: Array) -> float:
    return float(np.linalg.norm(expected.reshape(-1))) / math.sqrt(expected.size) or 1.0


def write_problem_data(problem: Problem, folder: Path, verify: bool, own: Reference | None = None) -> ProblemData:
    needed = _BYTES_PER_ELEMENT * sum(tensor.span for tensor in problem.tensors.values())
    if needed > psutil.virtual_memory().available:
        raise MemoryError(f"the test data needs {needed >> 20} MiB, which is more than the host has free")
    folder.mkdir(exist_ok=True)
    storages = draw_inputs(problem)
    for uid, storage in storages.items():
        (folder / f"{uid}.in").write_bytes(storage.view(np.uint8).data)  # `tofile` does not say that a disk is full
    scales = {}
    for uid, expected in reference_outputs(problem, storages, own).items() if verify else ():
        if not math.isfinite(scale := scale_of(expected)):
            raise CandidateError(Status.SKIPPED, "cannot be checked: its outputs are not finite on random inputs")
        tensor = problem.tensors[uid]
        laid_out = np.full(tensor.span, np.nan, dtype=np.float32)
        strided(laid_out, tensor)[...] = expected
        (folder / f"{uid}.out").write_bytes(laid_out.data)
        scales[uid] = scale
    return ProblemData(folder, scales)

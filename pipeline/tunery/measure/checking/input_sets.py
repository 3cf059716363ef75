"""The further inputs of the thorough check. They are made on spare cores, and kept as files."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tunery.measure.checking.limits import exact_terms, least_precise
from tunery.measure.checking.sums import Sums, sums_of
from tunery.measure.problem_data import (
    InputSet,
    ProblemData,
    Reference,
    buffered_inputs,
    draw_inputs,
    generator_for,
    operation_of,
    reference_outputs,
    scale_of,
    whole_set,
    write_expected,
    write_inputs,
)
from tunery.problems.costs import flops
from tunery.problems.graph import Node, Tensor
from tunery.problems.operations import HardInputs
from tunery.problems.problem import Problem
from tunery.runtime import Array, numpy_type, strided

INTEGERS = "integers"

# Scaled outputs stay below this in FP16, which leaves room for larger values on the way, as in Winograd.
_FP16_ROOM = 2.0**13
# By these powers of two are values scaled. FP16 has no room downwards.
_FP16_EXPONENT = 8
_FP16_MARGIN = 4
_MAX_FP16_EXPONENT = 12
_MIN_FP16_EXPONENT = 2
_WIDE_EXPONENT = 20
# An element that must be nearly exact is measured against its own size plus this, and not against the others'.
_TINY_SCALE = 2.0**-12
# A wrong factor does not show on an element near zero, and the first and last are the likeliest to be wrong. So a small
# problem's integers are drawn again until both are at least this large.
_TELLING_SIZE = 3
_MAX_DRAWS = 12
_SMALL_FLOPS = 10**7
# Larger results come of an operation such as `exp`, which magnifies rounding.
_MAX_FUSED_DEVIATIONS = 32


def _largest(array: Array) -> float:
    return max(float(np.nanmax(array)), -float(np.nanmin(array)))


def _fits(tensor: Tensor, expected: Array) -> bool:
    """Whether a right kernel could write these values."""
    limit = 4 * _FP16_ROOM if tensor.dtype == "fp16" else 2.0**100
    return max(float(expected.max()), -float(expected.min())) < limit  # which NaN is not


def _storage_of(tensor: Tensor, values: Array | float) -> Array:
    storage = np.ones(tensor.span, dtype=numpy_type(tensor.dtype))
    strided(storage, tensor)[...] = values
    return storage


def _signs(tensor: Tensor, random: np.random.Generator, density: float) -> Array:
    """Flat storage of 1 and -1, with zeros between them if `density` is below 1."""
    choices = np.array([-1, 1], dtype=numpy_type(tensor.dtype))
    storage = choices[random.integers(2, size=tensor.span, dtype=np.uint8)]
    if density < 1:
        storage[random.random(tensor.span, dtype=np.float32) >= density] = 0
    return storage


class _SetWriter:
    """Writes one problem's sets, each into a folder of its own."""

    def __init__(self, problem: Problem, first: ProblemData, custom_reference: Reference | None) -> None:
        self._problem = problem
        self._first = first
        self._custom_reference = custom_reference
        self._draws = 0
        self._folders = 0

    def _new_folder(self) -> Path:
        self._folders += 1
        return self._first.folder / f"set-{self._folders}"

    def _generator(self) -> np.random.Generator:
        self._draws += 1
        return generator_for(self._problem, self._draws)

    def _solved(self, given: Mapping[int, Array]) -> tuple[dict[int, Array], dict[int, Array]]:
        """All inputs, with new random values for those that are not given; and the outputs."""
        self._draws += 1
        storages = {**draw_inputs(self._problem, self._draws, but=given), **given}
        return storages, reference_outputs(self._problem, storages, self._custom_reference)

    def _written(
        self, name: str, storages: Mapping[int, Array], outputs: Mapping[int, Array], uncancelled: Sequence[int] = ()
    ) -> Iterator[InputSet]:
        """The set, or nothing if no kernel could be right on it."""
        if not all(_fits(self._problem.tensors[uid], expected) for uid, expected in outputs.items()):
            return
        scales = {uid: scale_of(expected) for uid, expected in outputs.items()}
        scales.update(dict.fromkeys(uncancelled, _TINY_SCALE))
        folder = self._new_folder()
        write_inputs(folder, storages)
        write_expected(folder, self._problem, outputs)
        yield whole_set(name, self._problem, ProblemData(folder, scales), is_nearly_exact=bool(uncancelled))

    def fresh_sets(self) -> Iterator[InputSet]:
        yield from self._written("fresh", *self._solved({}))

    def _can_be_set(self, node: Node, role: str) -> bool:
        """Whether the role's tensor is an input of the problem that has a buffer, and serves no other role."""
        uid = node.inputs[role]
        has_buffer = self._problem.tensors[uid] in buffered_inputs(self._problem)
        return has_buffer and list(node.inputs.values()).count(uid) == 1

    def hard_sets(self) -> Iterator[InputSet]:
        for node in self._problem.nodes:
            for hard in operation_of(node).hard_inputs(node, self._problem.operands(node), self._generator()):
                yield from self._hard_set(node, hard)

    def _hard_set(self, node: Node, hard: HardInputs) -> Iterator[InputSet]:
        roles = [role for role in hard.values if role in node.inputs]
        if not all(self._can_be_set(node, role) for role in roles):
            return
        operands = self._problem.operands(node)
        given = {node.inputs[role]: _storage_of(operands[role], hard.values[role]) for role in roles}
        # A later node may subtract.
        uncancelled = [node.outputs[role] for role in hard.uncancelled] if len(self._problem.nodes) == 1 else []
        yield from self._written(hard.name, *self._solved(given), uncancelled)

    def _integer_inputs(self, sums: Sums) -> dict[int, Array]:
        random = self._generator()
        # A sum that cannot be taken in parts must be exact as a whole, so most of a long one's terms are zero.
        density = 1.0 if sums.is_linear else exact_terms(least_precise(self._problem)) / sums.terms
        thinned, *others = sums.factors
        storages = {tensor.uid: _signs(tensor, random, density=1) for tensor in others}
        storages[thinned.uid] = _signs(thinned, random, density)
        return storages

    def integer_sets(self) -> Iterator[InputSet]:
        sums = sums_of(self._problem)
        if sums is None:
            return
        is_small = (flops(self._problem) or 0) < _SMALL_FLOPS
        for _ in range(_MAX_DRAWS if is_small else 1):
            storages, outputs = self._solved(self._integer_inputs(sums))
            result = outputs[self._problem.outputs[0].uid]
            if min(abs(result.flat[0]), abs(result.flat[-1])) >= _TELLING_SIZE:
                break
        if sums.is_linear or _largest(result) < _MAX_FUSED_DEVIATIONS * math.sqrt(sums.terms):
            yield from self._written(INTEGERS, storages, outputs)

    def scaled_sets(self) -> Iterator[InputSet]:
        """Large and then small by one scaling, and small and then large by the next. So one input changes at a time."""
        if len(self._problem.nodes) > 1:
            return
        (node,) = self._problem.nodes
        for number, powers in enumerate(operation_of(node).scalings(node)):
            if all(self._can_be_set(node, role) for role in powers if role in node.inputs):
                for exponent in sorted(self._exponents(node, powers), reverse=number % 2 == 0):
                    yield self._scaled_set(node, powers, exponent)

    def _exponents(self, node: Node, powers: Mapping[str, float]) -> list[int]:
        if all(tensor.dtype != "fp16" for tensor in self._problem.tensors.values()):
            return [_WIDE_EXPONENT, -_WIDE_EXPONENT]
        operands = self._problem.operands(node)
        outputs = [operands[role] for role in node.outputs if role in powers and operands[role].dtype == "fp16"]
        sizes = [_largest(self._first.expected(tensor)) for tensor in outputs if not tensor.virtual]
        largest = max(sizes, default=0) or _FP16_ROOM / 2**_FP16_EXPONENT
        fitting = math.floor(math.log2(_FP16_ROOM / largest))
        # Outputs that are far below 1 are scaled further, so that they too get large.
        exponent = max(min(fitting, _FP16_EXPONENT), min(fitting - _FP16_MARGIN, _MAX_FP16_EXPONENT))
        return [exponent] if exponent >= _MIN_FP16_EXPONENT else []

    def _scaled_set(self, node: Node, powers: Mapping[str, float], exponent: int) -> InputSet:
        factors = {role: 2.0 ** round(exponent * power) for role, power in powers.items()}
        storages = {}
        for role in node.inputs.keys() & factors.keys():
            tensor = self._problem.tensors[node.inputs[role]]
            values = self._first.storage(tensor).view(numpy_type(tensor.dtype))
            storages[tensor.uid] = (values.astype(np.float32) * np.float32(factors[role])).astype(values.dtype)
        scaled = ProblemData(self._new_folder(), scales={})
        write_inputs(scaled.folder, storages)
        unscaled = whole_set("", self._problem, self._first)
        return InputSet(
            name="large" if exponent > 0 else "small",
            inputs={**unscaled.inputs, **dict.fromkeys(storages, scaled)},
            outputs=self._first,
            factors={uid: factors[role] for role, uid in node.outputs.items() if role in factors},
            is_scaled=True,
        )


def write_input_sets(problem: Problem, first: ProblemData, custom_reference: Reference | None = None) -> list[InputSet]:
    """The sets that follow the first, random one. Between them they change every input."""
    writer = _SetWriter(problem, first, custom_reference)
    sets = [*writer.scaled_sets(), *writer.hard_sets()]
    changed = {uid for input_set in sets for uid, data in input_set.inputs.items() if data is not first}
    if len(changed) < len(buffered_inputs(problem)):
        sets += writer.fresh_sets()
    return [*sets, *writer.integer_sets()]

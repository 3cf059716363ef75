"""The further inputs of the thorough check, as the host makes them on spare cores and keeps them in files."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tunery.measure.checking.limits import exact_terms, least_precise
from tunery.measure.checking.scalings import FP16_ROOM, can_be_set, scalings
from tunery.measure.checking.sums import Sums, sums_of
from tunery.measure.problem_data import (
    Data,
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

# An element that must be nearly exact is measured against its own size plus this, and not against the others'.
_TINY_SCALE = 2.0**-12
# A wrong factor does not show on an element near zero, and the first and last are the likeliest to be wrong. So a small
# problem's integers are drawn again until both are at least this large.
_TELLING_SIZE = 3
_MAX_DRAWS = 12
_SMALL_FLOPS = 10**7
# Larger results come of an operation such as `exp`, which magnifies rounding.
_MAX_FUSED_DEVIATIONS = 32


def integer_draws(problem: Problem) -> int:
    """How often the integers may be drawn, until the output `has_telling_ends`."""
    return _MAX_DRAWS if (flops(problem) or 0) < _SMALL_FLOPS else 1


def integer_density(problem: Problem, sums: Sums) -> float:
    """The share of the first factor that is not zero. A sum that cannot be taken in parts must be exact as a whole."""
    return 1.0 if sums.is_linear else min(1.0, exact_terms(least_precise(problem)) / sums.terms)


def are_usable_integers(sums: Sums, largest_output: float) -> bool:
    return sums.is_linear or largest_output < _MAX_FUSED_DEVIATIONS * math.sqrt(sums.terms) * sums.term_size


def changes_every_input(problem: Problem, sets: Sequence[InputSet], first: Data) -> bool:
    changed = {uid for input_set in sets for uid, data in input_set.inputs.items() if data is not first}
    return len(changed) == len(buffered_inputs(problem))


def has_telling_ends(first: float, last: float) -> bool:
    return min(abs(first), abs(last)) >= _TELLING_SIZE


def _largest(array: Array) -> float:
    return max(float(np.nanmax(array)), -float(np.nanmin(array)))


def _fits(tensor: Tensor, expected: Array) -> bool:
    """Whether a right kernel could write these values."""
    limit = 4 * FP16_ROOM if tensor.dtype == "fp16" else 2.0**100
    return max(float(expected.max()), -float(expected.min())) < limit  # which NaN is not


def _storage_of(tensor: Tensor, values: Array | float) -> Array:
    storage = np.ones(tensor.span, dtype=numpy_type(tensor.dtype))
    strided(storage, tensor)[...] = values
    return storage


def _signs(tensor: Tensor, random: np.random.Generator, density: float = 1.0, size: float = 1.0) -> Array:
    """Flat storage of `size` with either sign, and with zeros between if `density` is below 1."""
    choices = np.array([-size, size], dtype=numpy_type(tensor.dtype))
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

    def hard_sets(self) -> Iterator[InputSet]:
        for node in self._problem.nodes:
            for hard in operation_of(node).hard_inputs(node, self._problem.operands(node), self._generator()):
                yield from self._hard_set(node, hard)

    def _hard_set(self, node: Node, hard: HardInputs) -> Iterator[InputSet]:
        roles = [role for role in hard.values if role in node.inputs]
        if not all(can_be_set(self._problem, node, role) for role in roles):
            return
        operands = self._problem.operands(node)
        given = {node.inputs[role]: _storage_of(operands[role], hard.values[role]) for role in roles}
        # A later node may subtract.
        uncancelled = [node.outputs[role] for role in hard.uncancelled] if len(self._problem.nodes) == 1 else []
        yield from self._written(hard.name, *self._solved(given), uncancelled)

    def _integer_inputs(self, sums: Sums) -> dict[int, Array]:
        random = self._generator()
        thinned = sums.factors[0]
        others = {uid: size for uid, size in sums.integer_sizes.items() if uid != thinned.uid}
        storages = {uid: _signs(self._problem.tensors[uid], random, size=size) for uid, size in others.items()}
        storages[thinned.uid] = _signs(thinned, random, integer_density(self._problem, sums))
        return storages

    def integer_sets(self) -> Iterator[InputSet]:
        sums = sums_of(self._problem)
        if sums is None:
            return
        for _ in range(integer_draws(self._problem)):
            storages, outputs = self._solved(self._integer_inputs(sums))
            result = outputs[self._problem.outputs[0].uid]
            if has_telling_ends(result.flat[0], result.flat[-1]):
                break
        if are_usable_integers(sums, _largest(result)):
            yield from self._written(INTEGERS, storages, outputs)

    def scaled_sets(self) -> Iterator[InputSet]:
        for scaling in scalings(self._problem, largest_of=lambda output: _largest(self._first.expected(output))):
            storages = {}
            for uid, factor in scaling.inputs.items():
                tensor = self._problem.tensors[uid]
                values = self._first.storage(tensor).view(numpy_type(tensor.dtype))
                storages[uid] = (values.astype(np.float32) * np.float32(factor)).astype(values.dtype)
            scaled = ProblemData(self._new_folder(), scales={})
            write_inputs(scaled.folder, storages)
            yield scaling.applied_to(self._problem, self._first, scaled)


def write_input_sets(problem: Problem, first: ProblemData, custom_reference: Reference | None = None) -> list[InputSet]:
    """The sets that follow the first, random one. Between them they change every input."""
    writer = _SetWriter(problem, first, custom_reference)
    sets = [*writer.scaled_sets(), *writer.hard_sets()]
    if not changes_every_input(problem, sets, first):
        sets += writer.fresh_sets()
    return [*sets, *writer.integer_sets()]

"""Test data that the device makes for itself. It exists only in the child that has the problem open."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

from tunery.measure.checking.input_sets import (
    INTEGERS,
    are_usable_integers,
    changes_every_input,
    has_telling_ends,
    integer_density,
    integer_draws,
)
from tunery.measure.checking.scalings import scalings
from tunery.measure.checking.sums import Sums, sums_of
from tunery.measure.problem_data import InputSet, buffered_inputs, generator_for, input_ranges, whole_set
from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem
from tunery.runtime import Array, Compare, Generator, Original, Pattern, Runtime, Solution

_SEEDS = 1 << 63


def can_generate(problem: Problem, runtime: Runtime) -> bool:
    """Whether the device can make all data that the checks of a checkable problem need."""
    sums = sums_of(problem)
    if sums is None or len(sums.integer_sizes) != len(buffered_inputs(problem)):
        return False
    return runtime.generator is not None and runtime.generator.can_solve(problem)


@dataclass(frozen=True, eq=False)
class GeneratedData:
    """Patterns for some of a problem's inputs, and perhaps the output that goes with them. It is `Data`."""

    generator: Generator
    patterns: Mapping[int, Pattern]
    """By uid."""
    solution: Solution | None = None
    scales: Mapping[int, float] = field(default_factory=dict)

    @property
    def key(self) -> object:
        return self

    @contextmanager
    def keeping(self, runtime: Runtime, address: int, tensor: Tensor) -> Iterator[Original]:
        arguments = address, tensor, self.patterns[tensor.uid]
        yield Original(partial(self.generator.write, *arguments), partial(self.generator.holds, *arguments))

    @contextmanager
    def expecting(self, runtime: Runtime, address: int, tensor: Tensor) -> Iterator[Compare]:
        assert self.solution is not None, "only data with scales is compared"
        yield partial(self.solution.largest_error, address)

    def expected_part(self, tensor: Tensor, window: slice) -> Array:
        assert self.solution is not None, "only data with scales is compared"
        return self.solution.read(window)


class GeneratedSets:
    """All input sets of one problem. They are made at once, so that no reference runs between timings."""

    def __init__(self, problem: Problem, generator: Generator, verify: bool) -> None:
        """Raises MemoryError if the device has no room."""
        self._problem = problem
        self._generator = generator
        self._seeds = generator_for(problem)
        self._solutions = ExitStack()
        self.further: list[InputSet] = []
        """The sets of the thorough check."""
        patterns = self._random_patterns()
        if not verify:
            self.first = GeneratedData(generator, patterns)
            return
        try:
            self.first = self._solved(patterns)
            self.further = list(self._scaled_sets())
            if not changes_every_input(problem, self.further, self.first):
                self.further.append(whole_set("fresh", problem, self._solved(self._random_patterns())))
            self.further += self._integer_sets()
        except BaseException:
            self.close()
            raise

    def _new_seed(self) -> int:
        return int(self._seeds.integers(_SEEDS))

    def _random_patterns(self) -> dict[int, Pattern]:
        ranges = input_ranges(self._problem)
        patterns = {}
        for tensor in buffered_inputs(self._problem):
            low, high = ranges[tensor.uid]
            patterns[tensor.uid] = Pattern(self._new_seed(), float(low), float(high))
        return patterns

    def _solved(self, patterns: Mapping[int, Pattern]) -> GeneratedData:
        (output,) = self._problem.outputs
        solution = self._solutions.enter_context(closing(self._generator.solve(self._problem, patterns)))
        return GeneratedData(self._generator, patterns, solution, scales={output.uid: solution.root_mean_square or 1.0})

    def _scaled_sets(self) -> Iterator[InputSet]:
        first = self.first
        assert first.solution is not None
        largest = first.solution.largest
        for scaling in scalings(self._problem, largest_of=lambda output: largest):
            patterns = {uid: first.patterns[uid]._replace(factor=factor) for uid, factor in scaling.inputs.items()}
            yield scaling.applied_to(self._problem, first, GeneratedData(self._generator, patterns))

    def _signs(self, sums: Sums) -> dict[int, Pattern]:
        signs = {
            uid: Pattern(self._new_seed(), -size, size, only_bounds=True) for uid, size in sums.integer_sizes.items()
        }
        thinned = sums.factors[0].uid
        signs[thinned] = signs[thinned]._replace(density=integer_density(self._problem, sums))
        return signs

    def _integer_sets(self) -> Iterator[InputSet]:
        (output,) = self._problem.outputs
        sums = sums_of(self._problem)
        assert sums is not None, "`can_generate` comes first"
        ends = slice(0, 1), slice(output.span - 1, output.span)
        for _ in range(integer_draws(self._problem)):
            data = self._solved(self._signs(sums))
            first, last = (float(data.expected_part(output, end)[0]) for end in ends)
            if has_telling_ends(first, last):
                break
        if data.solution is not None and are_usable_integers(sums, data.solution.largest):
            yield whole_set(INTEGERS, self._problem, data)

    def close(self) -> None:
        self._solutions.close()

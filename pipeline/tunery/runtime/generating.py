"""The interface of a device that makes its own test data, so that no tensor passes through the host."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from tunery.problems.graph import Tensor
from tunery.problems.problem import Problem
from tunery.runtime.arrays import Array


class Pattern(NamedTuple):
    """Pseudo-random values for a tensor's whole storage. The same pattern always gives the same values."""

    seed: int
    low: float
    high: float
    only_bounds: bool = False
    """Each value is `low` or `high`, and none lies between."""
    factor: float = 1.0
    """What each value is multiplied by, after it has been rounded to the tensor's type."""
    density: float = 1.0
    """The share of the values that are drawn. The others are zero."""


class Solution(ABC):
    """An expected output that is kept on the device, in single precision and with NaN in its gaps."""

    root_mean_square: float
    largest: float
    """The largest absolute value."""

    @abstractmethod
    def read(self, window: slice) -> Array:
        """A run of its storage."""

    @abstractmethod
    def largest_error(self, address: int, scale: float, factor: float) -> float:
        """`largest_error` of the output at that address, against these values times the factor."""

    @abstractmethod
    def close(self) -> None: ...


class Generator(ABC):
    """Makes inputs and expected outputs on a device, with code that no solver shares."""

    @abstractmethod
    def can_solve(self, problem: Problem) -> bool:
        """Whether it has a reference for the problem, which has one output. It does not use the device."""

    @abstractmethod
    def write(self, address: int, tensor: Tensor, pattern: Pattern) -> None:
        """Fill a tensor's storage."""

    @abstractmethod
    def holds(self, address: int, tensor: Tensor, pattern: Pattern) -> bool:
        """Whether a tensor's storage has the pattern, bit for bit."""

    @abstractmethod
    def solve(self, problem: Problem, patterns: Mapping[int, Pattern]) -> Solution:
        """The output for these inputs by uid, summed in double precision. Raises MemoryError if there is no room."""

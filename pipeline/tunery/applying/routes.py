"""What happens to all the calls of an operator that have the same types, shapes and strides."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tunery.applying.launching import Fallback, LoadedWinner
from tunery.problems.problem import Problem

Arguments = Mapping[str, Any]
"""Of one call, by the names of the operator's schema."""
Lookup = Callable[[Problem], LoadedWinner | Fallback]
Redispatch = Callable[[Arguments], Any]
"""Has PyTorch run a call."""


@dataclass
class Counts:
    """What became of the problems that an application has called."""

    launched: int = 0
    fallbacks: Counter[Fallback] = field(default_factory=Counter)
    missing: Counter[Problem] = field(default_factory=Counter)


class Slot:
    """One problem of a call, with its winner or the reason why it has none."""

    def __init__(self, problem: Problem, look_up: Lookup, counts: Counts) -> None:
        self._problem = problem
        self._counts = counts
        self._found = look_up(problem)
        self.winner = self._found if isinstance(self._found, LoadedWinner) else None

    def is_open(self) -> bool:
        """Whether its winner may run now. If not, the fallback is counted."""
        fallback = self._found.why_not_now() if isinstance(self._found, LoadedWinner) else self._found
        if fallback is Fallback.MISSING:
            self._counts.missing[self._problem] += 1
        return self._count(fallback)

    def launch(self, tensors: Mapping[int, Any]) -> bool:
        """Whether the winner has run, which is counted either way."""
        assert self.winner is not None, "`is_open` comes first"
        has_run = self._count(self.winner.launch(tensors))
        self._counts.launched += has_run
        return has_run

    def _count(self, fallback: Fallback | None) -> bool:
        if fallback is not None:
            self._counts.fallbacks[fallback] += 1
        return fallback is None


class Route(ABC):
    """Runs the calls of one signature."""

    @abstractmethod
    def run(self, arguments: Arguments, redispatch: Redispatch) -> Any:
        """The call's result, or None to leave it to PyTorch."""


class Detour(Route):
    """For calls that are always PyTorch's, and have no problem to look up."""

    def __init__(self, fallback: Fallback, counts: Counts) -> None:
        self._fallback = fallback
        self._counts = counts

    def run(self, arguments: Arguments, redispatch: Redispatch) -> None:
        self._counts.fallbacks[self._fallback] += 1

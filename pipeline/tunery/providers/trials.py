"""For a provider whose problems bring their own test data, such as a captured kernel with its arguments."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from tunery.providers.candidates import Candidate

# What a candidate's output is compared with.
REFERENCE = "reference"
AGREEMENT = "agreement"


class Verdict(NamedTuple):
    """What one launch has left, beside what was expected."""

    error: float
    tolerance: float
    fault: str = ""
    """Why it is wrong. Empty if it is right."""
    failed_check: str | None = None
    """The column of that name, for a fault that is no wrong value: `bounds` or `inputs`."""


class Trial(ABC):
    """One problem on the device, on which its candidates are checked and timed in turn."""

    @abstractmethod
    def load(self, candidate: Candidate, code: bytes) -> str:
        """Make it ready to launch, and return what `Kernel.math` would say. `code` is from `Provider.compile`."""

    @abstractmethod
    def adopt(self, candidate: Candidate) -> None:
        """For a problem that has no reference: launch it, and expect its output of all from now on."""

    @abstractmethod
    def check(self, candidate: Candidate) -> Verdict:
        """Launch it once on the test data."""

    @abstractmethod
    def sample(self, candidate: Candidate, rough: bool) -> float:
        """The time of one launch, in milliseconds. A `rough` sample may be quicker to take."""

    @abstractmethod
    def close(self) -> None: ...

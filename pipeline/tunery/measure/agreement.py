"""Finding the right output of a problem that has no reference: the one that most of its candidates give."""

from collections.abc import Sequence

from tunery.measure.candidate_runner import CandidateRunner, Entrant
from tunery.providers import CandidateError, Status

_MIN_MAJORITY = 2


class Vote:
    """Boyer and Moore's vote, which keeps one output at a time and launches each voter at most twice over."""

    def __init__(self, voters: Sequence[Entrant], runner: CandidateRunner) -> None:
        self._voters = voters
        self._runner = runner
        self._failed: set[Entrant] = set()
        self._ballots: dict[Entrant, bool] = {}
        """Whether each agrees with the output that is adopted now."""

    @property
    def _turnout(self) -> int:
        return len(self._voters) - len(self._failed)

    @property
    def _is_decided(self) -> bool:
        supporters = sum(self._ballots.values())
        return supporters >= _MIN_MAJORITY and 2 * supporters > self._turnout

    def _count(self, voter: Entrant, ballot: bool | None) -> None:
        if ballot is None:
            self._failed.add(voter)
        else:
            self._ballots[voter] = ballot

    def hold(self) -> None:
        """Leave the majority's output adopted. Raises CandidateError if there is none."""
        for voter in self._voters:
            self._runner.start_compiling(voter)
        self._find_leader()
        has_leader = any(self._ballots.values())
        for voter in self._voters:
            if has_leader and not self._is_decided and voter not in self._ballots and voter not in self._failed:
                self._count(voter, self._runner.agrees(voter))
        if not self._is_decided:
            raise CandidateError(Status.SKIPPED, f"cannot be checked without a reference: {self._why_undecided()}")

    def _find_leader(self) -> None:
        """If there is a majority, its output is the last to be adopted."""
        lead = 0
        for voter in self._voters:
            if self._is_decided:
                return
            if lead == 0:
                self._ballots.clear()
                ballot = self._runner.adopt(voter)
            else:
                ballot = self._runner.agrees(voter)
            self._count(voter, ballot)
            if ballot is not None:
                lead = lead + 1 if ballot else max(0, lead - 1)

    def _why_undecided(self) -> str:
        if self._turnout < _MIN_MAJORITY:
            return f"{self._turnout} of its candidates run, and it takes {_MIN_MAJORITY} to compare"
        return f"no output is finite, within bounds and given by more than half of {self._turnout} candidates"

"""The failures of one job, in a form that the store can hold.

A provider may call its engines, solvers and algorithms what it likes, and spell its parameters as it likes. The store
asks only that they are text which UTF-8 can encode.
"""

from dataclasses import replace
from pathlib import Path
from typing import TypeGuard

from tunery.measure.checking.checker import Check
from tunery.measure.jobs import QUICK, THOROUGH, Failed
from tunery.providers import Candidate, CandidateError, Status
from tunery.support.files import need_room


def _is_storable(value: object) -> TypeGuard[str]:
    if not isinstance(value, str):
        return False
    try:
        value.encode()
    except UnicodeEncodeError:  # a lone surrogate, as Python makes of bytes that it cannot decode
        return False
    return True


def _storable(value: object) -> str:
    """The value, or else a description of it. The brackets keep the number 128 apart from the text "128"."""
    if _is_storable(value):
        return value
    return f"<{type(value).__name__} {value!a}>"


def _why_unstorable(candidate: Candidate) -> str | None:
    texts = {
        "engine": candidate.engine,
        "solver's name": candidate.solver,
        "parameters": candidate.params,
        "algorithm": candidate.algorithm,
    }
    for name, value in texts.items():
        if not _is_storable(value):
            return f"the {name} must be a str that UTF-8 can encode, and the provider gave {value!a}"
    return None


class Failures:
    """The candidates of one job that have failed, each with its latest failure."""

    def __init__(self, scratch: Path) -> None:
        """`scratch` is the folder in which the provider's children write."""
        self._scratch = scratch
        self._by_candidate: dict[Candidate, Failed] = {}

    def __contains__(self, candidate: Candidate) -> bool:
        return candidate in self._by_candidate

    @property
    def all(self) -> tuple[Failed, ...]:
        return tuple(self._by_candidate.values())

    def add(self, candidate: Candidate, failure: CandidateError) -> None:
        """Raises MachineFault instead if the disk is full, because a compiler seldom says why it cannot write."""
        if failure.status not in (Status.SKIPPED, Status.WRONG_RESULT):
            need_room(self._scratch)
        message = str(failure.message).encode(errors="backslashreplace").decode()
        self._by_candidate[candidate] = Failed(candidate, failure.status, message)

    def add_wrong(self, candidate: Candidate, check: Check) -> None:
        level = THOROUGH if check.is_thorough else QUICK
        wrong = Failed(candidate, Status.WRONG_RESULT, check.fault, check.error, check.failed_check, check_level=level)
        self._by_candidate[candidate] = replace(wrong, checked_against=check.against)

    def add_hopeless(
        self,
        candidate: Candidate,
        skip_reason: str,
        message: str,
        time_ms: float | None = None,
        workspace_bytes: int | None = None,
    ) -> None:
        self._by_candidate[candidate] = Failed(
            candidate,
            Status.SKIPPED,
            message,
            rejected_ms=time_ms,
            skip_reason=skip_reason,
            workspace_bytes=workspace_bytes,
        )

    def forget(self, candidate: Candidate) -> None:
        self._by_candidate.pop(candidate, None)

    def note_time(self, candidate: Candidate, rejected_ms: float) -> None:
        """How long a candidate takes although it has failed."""
        self._by_candidate[candidate] = replace(self._by_candidate[candidate], rejected_ms=rejected_ms)

    def reject_if_unstorable(self, candidate: Candidate) -> bool:
        """If the store cannot hold the candidate, record an error under a stand-in for it, and return True."""
        reason = _why_unstorable(candidate)
        if reason is None:
            return False
        stand_in = Candidate(
            engine=_storable(candidate.engine),
            solver=_storable(candidate.solver),
            params=_storable(candidate.params),
            algorithm=_storable(candidate.algorithm),
        )
        self.add(stand_in, CandidateError(Status.ERROR, reason))
        return True

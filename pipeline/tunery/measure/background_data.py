"""A job's test data. Unless the device makes it, it is written on spare cores while the device does other work."""

import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from tunery.measure.child import Reply
from tunery.measure.children import Children
from tunery.measure.problem_data import InputSet, ProblemData, why_uncheckable
from tunery.problems.problem import Problem, why_unmeasurable
from tunery.providers import CandidateError, Status


def _done(result: Reply) -> Future[Reply]:
    future: Future[Reply] = Future()
    future.set_result(result)
    return future


class BackgroundData:
    """The random inputs of one problem, and the further sets of the thorough check."""

    def __init__(
        self, problem: Problem, children: Children, verify: bool, device_can: Callable[[], bool], is_brought: bool
    ) -> None:
        """`device_can` says whether the device can make the data. It is asked only about a checkable problem."""
        self.is_brought = is_brought
        """The provider has the data, so there is nothing to make."""
        self._problem = problem
        self._children = children
        self._verify = verify
        self._device_can = device_can
        self._folder = Path(tempfile.mkdtemp(prefix="data-", dir=children.setup.scratch))
        self._first: Future[Any] | None = _done(None) if is_brought else None
        self._sets: Future[list[InputSet]] | None = _done([]) if is_brought else None

    def require_measurable(self) -> None:
        """Raises CandidateError for a problem that must be skipped. It starts no work."""
        if self.is_brought:
            return
        if reason := why_unmeasurable(self._problem):
            raise CandidateError(Status.SKIPPED, f"cannot be measured: {reason}")
        if self._verify and (reason := why_uncheckable(self._problem)):
            raise CandidateError(Status.SKIPPED, f"cannot be checked: {reason}")

    def first(self) -> Future[ProblemData | None]:
        """None if the device makes the data. The first call starts the work, so the problem must be measurable."""
        if self._first is None:
            if why_uncheckable(self._problem) is None and self._device_can():
                self._first = _done(None)
                self._sets = _done([])
            else:
                self.make_on_host()
        assert self._first is not None
        return self._first

    def make_on_host(self) -> None:
        """Start the host's work, also where the device has turned out to have no room for its own."""
        self._first = self._children.write_data_ahead(self._problem, self._folder, self._verify)
        self._sets = None

    def sets(self) -> Future[list[InputSet]]:
        """Those of the host. The first call starts the work. It is only for a job that checks outputs."""
        self.first()
        if self._sets is None:
            assert self._first is not None
            self._sets = self._children.write_sets_ahead(self._problem, self._first)
        return self._sets

    @property
    def is_ready(self) -> bool:
        """Whether nothing is under way that a first launch must wait for."""
        return self._first is None or self._first.done()

    def discard(self) -> None:
        """Cancel what has not begun, and remove the files."""
        for work in (self._sets, self._first):
            if work is not None and not work.cancel():  # a child may still be writing
                work.add_done_callback(lambda _: self._remove())
        self._remove()

    def _remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

"""A job's test data, which is written on spare cores while the device does other work."""

import shutil
import tempfile
from concurrent.futures import Future
from pathlib import Path

from tunery.measure.children import Children
from tunery.measure.problem_data import InputSet, ProblemData, why_uncheckable
from tunery.problems.problem import Problem, why_unmeasurable
from tunery.providers import CandidateError, Status


class BackgroundData:
    """The random inputs of one problem, and the further sets of the thorough check."""

    def __init__(self, problem: Problem, children: Children, verify: bool) -> None:
        self._problem = problem
        self._children = children
        self._verify = verify
        self._folder = Path(tempfile.mkdtemp(prefix="data-", dir=children.setup.scratch))
        self._first: Future[ProblemData] | None = None
        self._sets: Future[list[InputSet]] | None = None

    def first(self) -> Future[ProblemData]:
        """The first call starts the work. Raises CandidateError for a problem that must be skipped."""
        if self._first is None:
            if reason := why_unmeasurable(self._problem):
                raise CandidateError(Status.SKIPPED, f"cannot be measured: {reason}")
            if self._verify and (reason := why_uncheckable(self._problem)):
                raise CandidateError(Status.SKIPPED, f"cannot be checked: {reason}")
            self._first = self._children.write_data_ahead(self._problem, self._folder, self._verify)
        return self._first

    def sets(self) -> Future[list[InputSet]]:
        """The first call starts the work. It is only for a job that checks outputs."""
        if self._sets is None:
            self._sets = self._children.write_sets_ahead(self._problem, self.first())
        return self._sets

    def discard(self) -> None:
        """Cancel what has not begun, and remove the files."""
        for work in (self._sets, self._first):
            if work is not None and not work.cancel():  # a child may still be writing
                work.add_done_callback(lambda _: self._remove())
        self._remove()

    def _remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

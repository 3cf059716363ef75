"""Asking a library whether predicted candidates apply, without launching any."""

from collections.abc import Iterator, Sequence

from tunery.measure.agent import Agent
from tunery.measure.children import Children
from tunery.measure.failures import Failures
from tunery.measure.job_clock import JobClock
from tunery.measure.jobs import Job
from tunery.measure.leaders import in_predicted_order
from tunery.measure.listing import CandidateLister
from tunery.options.measuring import MeasureSettings
from tunery.providers import Candidate, CandidateError

Confirmed = tuple[Candidate, int]
"""A candidate that applies, and the bytes of workspace that it needs."""


def confirmed_candidates(job: Job, children: Children, settings: MeasureSettings) -> Iterator[Confirmed]:
    """The best of each solver, in the predicted order. A problem whose candidates cannot be listed has none."""
    problem = children.unloaded(job.problem)
    clock = JobClock(settings.timeout_s)
    failures = Failures(children.setup.scratch)
    lister = CandidateLister(
        problem, searches=False, children=children, settings=settings, clock=clock, failures=failures
    )
    try:
        listed: Sequence[Candidate] = lister.applicable()
    except CandidateError:
        return
    confirmed = set()
    for candidate in in_predicted_order(listed, job.predicted):
        if candidate.solver in confirmed:
            continue
        try:
            variables = lister.ask({}, Agent.environment, "run", candidate)
            workspace_bytes = lister.ask(variables, Agent.workspace_bytes, problem, candidate)
        except CandidateError:
            continue
        confirmed.add(candidate.solver)
        yield candidate, workspace_bytes

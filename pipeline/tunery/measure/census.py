"""Counting a job's candidates without launching any, for a dry run."""

import time
from contextlib import suppress
from typing import NamedTuple

from tunery.measure.children import Children
from tunery.measure.failures import Failures
from tunery.measure.job_clock import JobClock
from tunery.measure.jobs import Job
from tunery.measure.listing import CandidateLister
from tunery.options.measuring import MeasureSettings
from tunery.providers import CandidateError
from tunery.providers.info import ProviderInfo


class Census(NamedTuple):
    """What a job has to do."""

    listed: int = 0
    """Its candidates, without those that only a library's own search finds."""
    tried: int = 0
    """Those that are likely to be launched: no reserves, and no more than a guided search tries."""
    compiled: int = 0
    """Of those that are tried."""
    searches: int = 0
    """The solvers that the library would search."""
    compile_s: float | None = None
    """What each compiled candidate takes with all this device's cores at work. None unless it was timed."""


def take_census(
    job: Job, info: ProviderInfo, children: Children, settings: MeasureSettings, times_compiling: bool
) -> Census:
    """With `times_compiling`, one candidate is compiled. A job whose candidates cannot be listed has nothing to do."""
    problem = children.unloaded(job.problem)
    lister = CandidateLister(
        problem,
        searches=False,
        children=children,
        settings=settings,
        clock=JobClock(settings.timeout_s),
        failures=Failures(children.setup.scratch),
    )
    try:
        entrants = lister.entrants(job)
    except CandidateError:
        return Census()
    held_back = set() if settings.exhaustive else lister.reserves
    tried = [entrant for entrant in entrants if entrant.candidate not in held_back][: settings.max_candidates]
    if plan := lister.search_plan:
        tried = tried[: plan.sure + plan.tries]
    compiled = [entrant.candidate for entrant in tried if entrant.needs_compiling]
    untunable = {solver.name for solver in info.solvers if solver.tunable is False}
    searched = {entrant.candidate.solver for entrant in entrants} - untunable if info.searches else set()

    compile_s = None
    if compiled and times_compiling:
        started = time.monotonic()
        with suppress(CandidateError):  # a failure takes its time too
            middle = compiled[len(compiled) // 2]
            children.compile_ahead(problem, middle, info.device.arch, timeout_s=settings.timeout_s).result()
        compile_s = (time.monotonic() - started) / children.compiler_count
    return Census(len(entrants), len(tried), len(compiled), len(searched), compile_s)

"""Asking a library for the compiled kernels that candidates need. Each is launched once, and none is timed."""

from collections.abc import Sequence
from contextlib import suppress

from tunery.errors import TuneryError
from tunery.measure.agent import Agent
from tunery.measure.child import retry_if_killed
from tunery.measure.children import Children
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, CompiledKernel

Collected = list[CompiledKernel] | str
"""A candidate's kernels, or why it has not given them."""


def _kernels_of(problem: Problem, candidate: Candidate, children: Children, timeout_s: float) -> list[CompiledKernel]:
    variables = children.shared({}).ask(Agent.environment, "run", candidate, timeout_s=timeout_s)
    children.keep_only([variables])
    child = children.shared(variables)
    child.kernels_loaded += 1
    try:
        return child.ask(Agent.compiled_kernels, problem, candidate, timeout_s=timeout_s)
    finally:
        with suppress(CandidateError):  # a child that has died is replaced when it is next needed
            child.close_problem(timeout_s=timeout_s)


def _collected(problem: Problem, candidate: Candidate, children: Children, timeout_s: float) -> Collected:
    try:
        return retry_if_killed(lambda: _kernels_of(problem, candidate, children, timeout_s))
    except (CandidateError, TuneryError) as error:
        return str(error)


def collect_kernels(
    problem: Problem, candidates: Sequence[Candidate], children: Children, timeout_s: float
) -> list[Collected]:
    """One answer for each candidate. Each has `timeout_s` to itself, and a failure of one spares the others."""
    unloaded = children.unloaded(problem)
    return [_collected(unloaded, candidate, children, timeout_s) for candidate in candidates]

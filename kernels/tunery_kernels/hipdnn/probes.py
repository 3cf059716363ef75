"""Finding out by trial whether a hipDNN has the features that its exported functions do not show."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tunery.formats.hipdnn.engines import engine_id
from tunery.formats.hipdnn.flatbuffer import graph_to_flatbuffer
from tunery.formats.hipdnn.policy import CONFIG_VARIABLE, graph_keys
from tunery.formats.hipdnn.table import Rule, table_lines
from tunery.problems.conv import convolution
from tunery.problems.problem import Problem
from tunery.providers import CandidateError
from tunery_kernels.hipdnn import backend as api
from tunery_kernels.hipdnn.backend import Backend, DescriptorType, too_old
from tunery_kernels.hipdnn.heuristic import visible_ranking


def _accepted_convolutions(backend: Backend) -> Iterator[tuple[Problem, list[int]]]:
    """Small convolutions, each with the engines that accept it. None is ever run."""
    for dtype, layout in (("fp32", "NCHW"), ("fp16", "NHWC")):
        problem = convolution(n=2, c=16, k=32, image=(8, 8), filter=3, pad=1, dtype=dtype, layout=layout)
        try:
            engines = visible_ranking(backend, problem)
        except CandidateError:  # that says nothing of the library's age
            continue
        if engines:
            yield problem, engines


def _knob_listing_error(backend: Backend, problem: Problem, engine_number: int) -> CandidateError | None:
    with ExitStack() as owner:
        graph = backend.graph(owner, graph_to_flatbuffer(problem.graph))
        try:
            backend.count(backend.engine(owner, graph, engine_number), api.ENGINE_KNOBS)
        except CandidateError as error:
            return error
    return None


def check_knobs(backend: Backend) -> None:
    """Raises Unavailable if knobs cannot be chosen, or if no engine's can be listed."""
    try:
        with ExitStack() as owner:
            backend.empty(owner, DescriptorType.KNOB_CHOICE)
    except CandidateError as error:
        raise too_old(backend.version, f"it has no knob descriptors ({error.message})") from None
    failure = None
    for problem, engines in _accepted_convolutions(backend):
        for number in engines:
            failure = _knob_listing_error(backend, problem, number)
            if failure is None:
                return
    if failure is not None:
        raise too_old(backend.version, f"it has no knob descriptors ({failure.message})")


@contextmanager
def _rules_in_force(rules: Sequence[Rule], scratch: Path) -> Iterator[None]:
    """Give hipDNN these rules during the block. It reads the variable and its file again for every query."""
    previous = os.environ.get(CONFIG_VARIABLE)
    with tempfile.NamedTemporaryFile("w", prefix="rules-", suffix=".json", dir=scratch, encoding="utf-8") as file:
        file.write("\n".join(table_lines(rules)))
        file.flush()
        os.environ[CONFIG_VARIABLE] = file.name
        try:
            yield
        finally:
            if previous is None:
                del os.environ[CONFIG_VARIABLE]
            else:
                os.environ[CONFIG_VARIABLE] = previous


def _follows(backend: Backend, problem: Problem, rule: Rule, scratch: Path) -> bool:
    """Whether the rule makes its engine the default for the problem."""
    with _rules_in_force([rule], scratch):
        ranking = visible_ranking(backend, problem)
    return bool(ranking) and ranking[0] == engine_id(rule.engine)


def _rivals(backend: Backend, engines: Sequence[int]) -> list[str]:
    """The names of the engines after the default that a rule can name."""
    names = backend.engine_names()
    return [names[number] for number in engines[1:] if engine_id(names.get(number, "")) == number]


def check_rules(backend: Backend, scratch: Path) -> bool:
    """Whether a rule was seen to change the default engine. False if there is no second engine to try it with.

    Raises Unavailable if hipDNN does not follow the rule.
    """
    with _rules_in_force([], scratch):  # so that a release's rules do not change the order
        accepted = list(_accepted_convolutions(backend))
    for problem, engines in accepted:
        rivals = _rivals(backend, engines)
        if not rivals:
            continue
        (key,) = graph_keys(problem.graph)
        # Version 2 matches tensors by name. A reader that goes by position misses them in the reverse order.
        reversed_key = key._replace(tensors=tuple(reversed(key.tensors)))
        if any(_follows(backend, problem, Rule(reversed_key, rival), scratch) for rival in rivals):
            return True
        if any(_follows(backend, problem, Rule(key, rival), scratch) for rival in rivals):
            raise too_old(backend.version, "it matches override rules by position, and does not read version 2")
        raise too_old(backend.version, f"it ignores the override file that {CONFIG_VARIABLE} names")
    return False

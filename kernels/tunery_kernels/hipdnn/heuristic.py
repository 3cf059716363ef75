"""Asking hipDNN which engines accept a problem, and in what order it would try them."""

from collections.abc import Container
from contextlib import ExitStack

from tunery.formats.hipdnn.engines import static_order
from tunery.formats.hipdnn.flatbuffer import graph_to_flatbuffer
from tunery.problems.problem import Problem
from tunery.providers import CandidateError
from tunery_kernels.hipdnn import backend as api
from tunery_kernels.hipdnn.backend import Backend, DescriptorType

_FALLBACK_MODE = 0


def ranked_engines(backend: Backend, problem: Problem) -> list[int]:
    """Engine ids, the default first. An engine whose config fails is among them, so that it can fail alone later."""
    with ExitStack() as owner:
        graph = backend.graph(owner, graph_to_flatbuffer(problem.graph))
        places = _places(backend, owner, graph)
        unplaced: list[int] = []
        if None in places:
            # The heuristic does not tell whose config failed. It is an engine that accepts the graph and has no place.
            unplaced = _accepting(backend, owner, graph, except_for=places)
    ranked = []
    for number in places:
        if number is not None:
            ranked.append(number)
        elif unplaced:
            ranked.append(unplaced.pop(0))
    return ranked


def visible_ranking(backend: Backend, problem: Problem) -> list[int]:
    """Only the engines whose places in the order are certain."""
    with ExitStack() as owner:
        graph = backend.graph(owner, graph_to_flatbuffer(problem.graph))
        return [number for number in _places(backend, owner, graph) if number is not None]


def _places(backend: Backend, owner: ExitStack, graph: int) -> list[int | None]:
    """The engine in each place of the heuristic's order; None where its config cannot be finalized."""
    heuristic = backend.make(
        owner, DescriptorType.HEURISTIC, {api.HEURISTIC_GRAPH: [graph], api.HEURISTIC_MODE: [_FALLBACK_MODE]}
    )
    count = backend.count(heuristic, api.HEURISTIC_RESULTS)
    empty_configs = [backend.empty(owner, DescriptorType.ENGINE_CONFIG) for _ in range(count)]
    places: list[int | None] = []
    for config in backend.get(heuristic, api.HEURISTIC_RESULTS, count, empty_configs):
        try:
            # A config can be read only once it is finalized, which asks the engine for its workspace and can fail.
            backend.finalize(config, {})
        except CandidateError:
            places.append(None)
        else:
            places.append(backend.engine_id_of(owner, config))
    return places


def _accepting(backend: Backend, owner: ExitStack, graph: int, except_for: Container[int | None]) -> list[int]:
    """The ids of the engines that accept the graph, in hipDNN's static order."""
    names = {}
    for number, name in backend.engine_names().items():
        if number in except_for:
            continue
        try:
            backend.engine(owner, graph, number)
        except CandidateError:
            continue
        names[number] = name
    order = static_order(names.values())
    return sorted(names, key=lambda number: order.index(names[number]))

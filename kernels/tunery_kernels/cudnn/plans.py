"""The execution plans of one problem: those of cuDNN's heuristics, and those of every engine's small knob spaces."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import cudnn

from tunery.problems.problem import Problem
from tunery.providers import CandidateError, Status
from tunery_kernels.cudnn.graphs import Unsupported, operation_graph

# Knob spaces reach 4e11 settings, and settings from outside the heuristics can be wrong or fault.
MAX_KNOB_SETTINGS = 16
REFUSALS = (Unsupported, cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError)


@dataclass(frozen=True)
class PlanConfig:
    graph: Any
    index: int
    knobs: Mapping[Any, int] | None
    """None if a heuristic chose them."""

    def built(self) -> Any:
        try:
            self.graph.build_plan_at_index(self.index)
        except REFUSALS as refusal:
            raise CandidateError(Status.SKIPPED, f"cuDNN declines to build it: {str(refusal).strip()[:300]}") from None
        return self.graph


def _identity(graph: Any, index: int) -> tuple[int, str]:
    """From a name such as `eng36_k2=1_k13=0` to 36 and `k2.1,k13.0`."""
    engine, *knobs = graph.get_plan_name_at_index(index).split("_")
    return int(engine.removeprefix("eng")), ",".join(sorted(knobs)).replace("=", ".")


class Plans:
    def __init__(self, problem: Problem, handle: int) -> None:
        self.problem, self._handle = problem, handle
        self._by_engine: dict[int, dict[str, PlanConfig]] = {}
        self._uses_tensor_cores: dict[int, bool] = {}
        self._compiles: dict[int, bool] = {}

    def _with_heuristics(self) -> Any:
        graph = operation_graph(self.problem, self._handle)
        modes = cudnn.heur_mode  # A first: its first choice is what frameworks run
        graph.create_execution_plans([modes.A, modes.FALLBACK, modes.B])
        return graph

    @cached_property
    def suggested(self) -> dict[tuple[int, str], PlanConfig]:
        """By engine and knobs, in the heuristics' order and without their many repeats."""
        configs: dict[tuple[int, str], PlanConfig] = {}
        with suppress(*REFUSALS):
            graph = self._with_heuristics()
            for index in range(graph.get_execution_plan_count()):
                configs.setdefault(_identity(graph, index), PlanConfig(graph, index, None))
        return configs

    @cached_property
    def _bare(self) -> Any:
        """The graph that collects the plans which no heuristic suggests."""
        return operation_graph(self.problem, self._handle)

    def engines(self) -> list[int]:
        try:
            count = self._bare.get_engine_count()
        except REFUSALS:
            return []
        numbers = sorted({*range(count), *(engine for engine, _ in self.suggested)})
        return [engine for engine in numbers if self.of_engine(engine)]

    def _knob_settings(self, engine: int) -> list[dict[Any, int]]:
        try:
            knobs = self._bare.get_knobs_for_engine(engine)
        except REFUSALS:
            return []
        ranges = [range(knob.min_value, knob.max_value + 1, max(1, knob.stride)) for knob in knobs]
        # The binding has no name for some knobs, and cannot set them.
        if prod(map(len, ranges)) > MAX_KNOB_SETTINGS or any(knob.type == cudnn.knob_type.NOT_SET for knob in knobs):
            return [] if any(own == engine for own, _ in self.suggested) else [{}]
        return [dict(zip((knob.type for knob in knobs), values, strict=True)) for values in product(*ranges)]

    def of_engine(self, engine: int) -> dict[str, PlanConfig]:
        if engine not in self._by_engine:
            configs = {params: config for (own, params), config in self.suggested.items() if own == engine}
            for knobs in self._knob_settings(engine):
                with suppress(*REFUSALS):
                    self._bare.create_execution_plan(engine, knobs)
                    index = self._bare.get_execution_plan_count() - 1
                    configs.setdefault(_identity(self._bare, index)[1], PlanConfig(self._bare, index, knobs))
            self._by_engine[engine] = configs
        return self._by_engine[engine]

    def find(self, engine: int, params: str) -> PlanConfig | None:
        return self.suggested.get((engine, params)) or self.of_engine(engine).get(params)

    def first_choice(self) -> tuple[int, str] | None:
        for (engine, params), config in self.suggested.items():
            with suppress(*REFUSALS):
                if not self.compiles_at_run_time(engine, config):  # those are built elsewhere
                    config.graph.build_plan_at_index(config.index)
                return engine, params
        return None

    def _alone(self, engine: int, config: PlanConfig) -> Any:
        """A graph with just this plan. The frontend mixes up the notes of plans that are added one by one."""
        graph = operation_graph(self.problem, self._handle)
        graph.create_execution_plan(engine, config.knobs)
        return graph

    def compiles_at_run_time(self, engine: int, config: PlanConfig) -> bool:
        if engine not in self._compiles:
            graph, index = (config.graph, config.index) if config.knobs is None else (self._alone(engine, config), 0)
            notes = graph.get_behavior_notes_for_plan_at_index(index)
            self._compiles[engine] = cudnn.behavior_note.RUNTIME_COMPILATION in notes
        return self._compiles[engine]

    @cached_property
    def _heuristic_probe(self) -> Any:
        return _barring(self._with_heuristics())

    def uses_tensor_cores(self, engine: int, config: PlanConfig) -> bool:
        """The binding does not show an engine's numerical notes, but it says which filter barred a plan."""
        if engine not in self._uses_tensor_cores:
            if config.knobs is None:
                probe, index = self._heuristic_probe, config.index
            else:
                probe, index = _barring(self._alone(engine, config)), 0
            try:
                probe.build_plan_at_index(index)
            except REFUSALS as refusal:
                self._uses_tensor_cores[engine] = "with name" not in str(refusal)
        return self._uses_tensor_cores[engine]


def _barring(graph: Any) -> Any:
    """Bars tensor-core plans by their note, and all others by their name, so that none is really built."""
    graph.deselect_numeric_notes([cudnn.numerical_note.TENSOR_CORE])
    graph.deselect_engines(["eng"])
    return graph

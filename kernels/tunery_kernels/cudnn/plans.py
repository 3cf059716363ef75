"""The execution plans of one problem: those of cuDNN's heuristics, and those of every engine's small knob spaces."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple

import cudnn

from tunery.problems.problem import Problem
from tunery.providers import CandidateError, Status
from tunery_kernels.cudnn.graphs import Unsupported, operation_graph

# Knob spaces reach 4e11 settings, and settings from outside the heuristics can be wrong or fault.
MAX_KNOB_SETTINGS = 16
# The ways in which cuDNN's frontend, or our translation for it, says that something cannot be done.
REFUSALS = (Unsupported, cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError)


class PlanName(NamedTuple):
    """What tells one plan of a problem from the others."""

    engine: int
    params: str
    """The knobs' settings."""


@dataclass(frozen=True)
class PlanConfig:
    """A plan that is listed in a graph of the frontend, and is perhaps not yet built."""

    graph: Any
    index: int
    knobs: Mapping[Any, int] | None
    """None if a heuristic chose them."""

    def built(self) -> Any:
        """Build the plan, and return its graph. Raises CandidateError if cuDNN declines."""
        try:
            self.graph.build_plan_at_index(self.index)
        except REFUSALS as refusal:
            raise CandidateError(Status.SKIPPED, f"cuDNN declines to build it: {str(refusal).strip()[:300]}") from None
        return self.graph


def _plan_name(graph: Any, index: int) -> PlanName:
    """cuDNN's name `eng36_k2=1_k13=0` becomes the engine 36 and the parameters `k13.0,k2.1`."""
    engine, *knobs = graph.get_plan_name_at_index(index).split("_")
    params = ",".join(sorted(knobs)).replace("=", ".")
    return PlanName(int(engine.removeprefix("eng")), params)


class Plans:
    """The plans of one problem, and what is known about their engines. cuDNN is asked each thing once, on demand."""

    def __init__(self, problem: Problem, handle: int) -> None:
        self.problem = problem
        self._handle = handle
        self._by_engine: dict[int, dict[str, PlanConfig]] = {}
        self._notes: dict[tuple[int, Any], bool] = {}
        self._barred_graphs: dict[Any, Any] = {}
        """By numerical note, the heuristics' plans with all of them barred."""
        self._compiles: dict[int, bool] = {}

    def _new_heuristic_graph(self) -> Any:
        graph = operation_graph(self.problem, self._handle)
        modes = cudnn.heur_mode
        # Mode A comes first, because its first choice is what frameworks run.
        graph.create_execution_plans([modes.A, modes.FALLBACK, modes.B])
        return graph

    def _new_single_plan_graph(self, engine: int, config: PlanConfig) -> Any:
        """For reading a plan's notes. The frontend mixes up those of plans that are added to one graph one by one."""
        graph = operation_graph(self.problem, self._handle)
        graph.create_execution_plan(engine, config.knobs)
        return graph

    @cached_property
    def suggested(self) -> dict[PlanName, PlanConfig]:
        """The heuristics' plans, in their order and without their many repeats."""
        configs: dict[PlanName, PlanConfig] = {}
        with suppress(*REFUSALS):
            graph = self._new_heuristic_graph()
            for index in range(graph.get_execution_plan_count()):
                configs.setdefault(_plan_name(graph, index), PlanConfig(graph, index, None))
        return configs

    @cached_property
    def _knob_graph(self) -> Any:
        """The graph that collects the plans whose knobs we set."""
        return operation_graph(self.problem, self._handle)

    def engines(self, among: set[int] | None = None) -> list[int]:
        """The numbers of the engines that have a plan for the problem. Asking about all takes some 20 ms."""
        try:
            count = self._knob_graph.get_engine_count()
        except REFUSALS:
            return []
        numbers = set(range(count)) | {name.engine for name in self.suggested}
        if among is not None:
            numbers &= among
        return [engine for engine in sorted(numbers) if self.of_engine(engine)]

    def _knob_settings(self, engine: int) -> list[dict[Any, int]]:
        """The settings to try beside the heuristics': all of them, if the engine has few."""
        try:
            knobs = self._knob_graph.get_knobs_for_engine(engine)
        except REFUSALS:
            return []
        ranges = [range(knob.min_value, knob.max_value + 1, max(1, knob.stride)) for knob in knobs]
        has_too_many = prod(map(len, ranges)) > MAX_KNOB_SETTINGS
        # The binding has no name for some knobs, and cannot set them.
        if has_too_many or any(knob.type == cudnn.knob_type.NOT_SET for knob in knobs):
            if any(name.engine == engine for name in self.suggested):
                return []
            return [{}]  # the engine still gets one try, with no knob set
        knob_types = [knob.type for knob in knobs]
        return [dict(zip(knob_types, values, strict=True)) for values in product(*ranges)]

    def of_engine(self, engine: int) -> dict[str, PlanConfig]:
        """An engine's plans by their parameters, the heuristics' first."""
        if engine not in self._by_engine:
            self._by_engine[engine] = self._list_plans(engine)
        return self._by_engine[engine]

    def _list_plans(self, engine: int) -> dict[str, PlanConfig]:
        configs = {name.params: config for name, config in self.suggested.items() if name.engine == engine}
        for knobs in self._knob_settings(engine):
            with suppress(*REFUSALS):
                self._knob_graph.create_execution_plan(engine, knobs)
                index = self._knob_graph.get_execution_plan_count() - 1
                name = _plan_name(self._knob_graph, index)
                configs.setdefault(name.params, PlanConfig(self._knob_graph, index, knobs))
        return configs

    def find(self, engine: int, params: str) -> PlanConfig | None:
        """The engine's knobs are listed only if no heuristic suggests the plan."""
        name = PlanName(engine, params)
        if name in self.suggested:
            return self.suggested[name]
        return self.of_engine(engine).get(params)

    def first_choice(self) -> PlanName | None:
        """The first of the heuristics' plans that can be built, and that a framework would take."""
        has_fp32_input = any(tensor.dtype == "fp32" and tensor.value is None for tensor in self.problem.inputs)
        for name, config in self.suggested.items():
            with suppress(*REFUSALS):
                if has_fp32_input and self.converts_inputs_down(name.engine, config):
                    continue
                # A plan that needs compiling is taken on trust here. It is built later, in a compiling process.
                if not self.compiles_at_run_time(name.engine, config):
                    config.graph.build_plan_at_index(config.index)
                return name
        return None

    def compiles_at_run_time(self, engine: int, config: PlanConfig) -> bool:
        """Whether building the engine's plans compiles code. `config` is any of them."""
        if engine not in self._compiles:
            if config.knobs is None:
                graph = config.graph
                index = config.index
            else:
                graph = self._new_single_plan_graph(engine, config)
                index = 0
            notes = graph.get_behavior_notes_for_plan_at_index(index)
            self._compiles[engine] = cudnn.behavior_note.RUNTIME_COMPILATION in notes
        return self._compiles[engine]

    def uses_tensor_cores(self, engine: int, config: PlanConfig) -> bool:
        """`config` is any of the engine's plans."""
        return self._has_note(engine, config, cudnn.numerical_note.TENSOR_CORE)

    def converts_inputs_down(self, engine: int, config: PlanConfig) -> bool:
        """Whether it converts FP32 inputs to FP16, where they may overflow. PyTorch never takes such an engine."""
        return self._has_note(engine, config, cudnn.numerical_note.DOWN_CONVERT_INPUTS)

    def _has_note(self, engine: int, config: PlanConfig, note: Any) -> bool:
        """The binding does not show an engine's numerical notes.

        But when it refuses a barred plan, it says what barred it: the note, or else its name.
        """
        if (engine, note) not in self._notes:
            if config.knobs is None:
                if note not in self._barred_graphs:
                    self._barred_graphs[note] = _with_all_plans_barred(self._new_heuristic_graph(), note)
                graph = self._barred_graphs[note]
                index = config.index
            else:
                graph = _with_all_plans_barred(self._new_single_plan_graph(engine, config), note)
                index = 0
            try:
                graph.build_plan_at_index(index)
            except REFUSALS as refusal:
                self._notes[engine, note] = "with name" not in str(refusal)
        return self._notes[engine, note]


def _with_all_plans_barred(graph: Any, note: Any) -> Any:
    """Bar the plans that have a note by that, and all others by their name, so that none is really built."""
    graph.deselect_numeric_notes([note])
    graph.deselect_engines(["eng"])
    return graph

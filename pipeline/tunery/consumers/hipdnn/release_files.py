"""A folder's override table, as hipDNN would read it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tunery.consumers import Captured, Loading, Lookup, Pick, PublishedPlan, ReleaseFiles
from tunery.consumers.hipdnn import PROVIDER, TABLE_NAME
from tunery.formats.hipdnn.engines import engine_id
from tunery.formats.hipdnn.policy import CONFIG_VARIABLE, NO_EXACT_CACHE_VARIABLE, decide, graph_keys
from tunery.formats.hipdnn.table import Table, parse_table
from tunery.formats.miopen.databases import described_device
from tunery.formats.miopen.switches import is_switched_on
from tunery.problems.problem import Problem
from tunery.problems.serialisation import is_own_text

_POLICY_ORDER = "HIPDNN_HEUR_POLICY_ORDER"
_CONFIG_POLICY = "SelectionHeuristic::Config"


def _conflicts() -> Iterator[str]:
    """A warning for each variable of this process that works against the table."""
    effects = {"HIPDNN_FORCE_BENCHMARKING": "hipDNN's engines search again"}
    first_policy = os.environ.get(_POLICY_ORDER, "").split(",")[0].strip()
    if engine_id(first_policy) != engine_id(_CONFIG_POLICY):
        effects[_POLICY_ORDER] = "hipDNN does not ask the override table first"
    for name, effect in effects.items():
        if is_switched_on(name):
            yield f"{name}={os.environ[name]} is set, so {effect}; unset it"


class HipdnnFiles(ReleaseFiles):
    """The override table of one folder."""

    @cached_property
    def _table(self) -> Table:
        return parse_table((self.folder.path / TABLE_NAME).read_bytes())

    def look_up(self, problem: Problem) -> Pick | None:
        for key in graph_keys(problem.graph):
            index = self._table.first_match(key)
            if index is not None:
                return Pick(engine=self._table.rules[index].engine)
        return None

    def expected(self, plan: PublishedPlan) -> Pick | None:
        return Pick(engine=plan.engine) if plan.engine else None

    def faults(self, plan: PublishedPlan) -> Iterator[str]:
        table = self._table  # one that hipDNN would discard is a fault, whatever the plan
        if not plan.is_measured or is_own_text(plan.graph or ""):
            return
        engines = list(dict.fromkeys(pick.engine for pick in plan.ranked if pick.engine))
        order = decide(table, graph_keys(plan.read_problem().graph), engines).order
        picked = order[0] if order else None
        if picked != plan.engine:
            yield f"hipDNN would pick {picked} for {plan.problem_id}, and not {plan.engine}"

    @property
    def is_loaded(self) -> bool:
        return self.folder.provider == PROVIDER

    def variables(self, writable_folder: Callable[[], Path]) -> Mapping[str, str]:
        return {CONFIG_VARIABLE: str(self.folder.path / TABLE_NAME), NO_EXACT_CACHE_VARIABLE: "1"}

    def warnings(self, loading: Loading) -> Iterator[str]:
        # A table does not say which GPU it is for, but the names of MIOpen's databases beside it do.
        ours = self.folder.reports.get("miopen", {}).get("db_name")
        theirs = loading.installed.device.db_name if loading.installed else None
        if ours and theirs and ours != theirs:
            devices = f"the release is for {described_device(ours)} and this GPU is {described_device(theirs)}"
            yield f"{devices}, so hipDNN's rules may not suit it"
        else:
            yield from super().warnings(loading)
        yield from _conflicts()

    def with_lookups(self, entries: Sequence[Captured], loading: Loading) -> list[Captured]:
        """A problem whose default engine won has no rule and needs none, so it is a hit too."""
        planned = {plan.problem_id for plan in self.folder.plans()}
        marked = []
        for entry in super().with_lookups(entries, loading):
            if entry.consumer == self.folder.consumer and entry.problem and entry.problem.id in planned:
                marked.append(replace(entry, lookup=Lookup.HIT))
            else:
                marked.append(entry)
        return marked

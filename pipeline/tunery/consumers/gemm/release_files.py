"""What the models of hipBLASLt's and of TunableOp's files share."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from tunery.consumers import Captured, Loading, Lookup, Pick, PublishedPlan, ReleaseFiles
from tunery.formats.gemm.solutions import UNNAMED_HIPBLASLT


def pick_of(solver: str | None, params: str | None) -> Pick:
    """A file has a solution of hipBLASLt by its index alone."""
    return Pick(None if solver == UNNAMED_HIPBLASLT else solver, params)


class GemmFiles(ReleaseFiles):
    """Its consumer's report has `left_to_default`: the measured problems for which the file names no solution."""

    @cached_property
    def left_to_default(self) -> frozenset[str]:
        return frozenset(self.folder.report.get("left_to_default", ()))

    def unpredicted(self, keys: Iterable[str]) -> set[str]:
        """A predicted row is there only on request, so the gate does not miss it."""
        return set(keys).difference(self.folder.report.get("predicted_keys", ()))

    @property
    def device_names(self) -> Sequence[str]:
        return [self.folder.device, self.folder.facts.get("db_name", self.folder.device)]

    def expected(self, plan: PublishedPlan) -> Pick | None:
        if not plan.listed or plan.problem_id in self.left_to_default:
            return None
        return pick_of(plan.listed[0].solver, plan.listed[0].params)

    def faults(self, plan: PublishedPlan) -> Iterable[str]:
        """An imported result that is not listed may be another build's, or have lost its key to another row."""
        return super().faults(plan) if plan.is_measured or plan.listed else []

    def with_lookups(self, entries: Sequence[Captured], loading: Loading) -> list[Captured]:
        """A problem that is left to its default needs no row, so it is a hit too."""
        marked = []
        for entry in super().with_lookups(entries, loading):
            is_ours = entry.consumer == self.folder.consumer
            is_left = is_ours and entry.problem is not None and entry.problem.id in self.left_to_default
            marked.append(replace(entry, lookup=Lookup.HIT) if is_left and not self.is_ignored(loading) else entry)
        return marked

"""A folder's databases, as MIOpen would read them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tunery.consumers import Captured, Loading, Pick, PublishedPlan, ReleaseFiles
from tunery.consumers.miopen import PROVIDER, kernel_checks, loading_checks, lookups, variables
from tunery.formats.miopen.databases import DatabaseKind, database_kind, written_keys
from tunery.formats.miopen.keys import find_key, find_key_op, perf_key
from tunery.formats.miopen.perf_db import PerfDb
from tunery.formats.miopen.records import FindEntry, is_legacy, parse_find_item, split_lines
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source


class _Databases(NamedTuple):
    find_records: Mapping[str, str]
    """Each record's items, by its key."""
    perf_db: PerfDb


class MiopenFiles(ReleaseFiles):
    """The find-db, the perf-dbs and the compiled kernels of one folder."""

    _has_read_kernels = False

    @cached_property
    def _databases(self) -> _Databases:
        find_records: dict[str, str] = {}
        perf_db = PerfDb()
        diagnostics = Diagnostics(strict=True)
        for name in self.folder.report["files"]:
            path = self.folder.path / name
            file = Source(path, str(path))
            if database_kind(file, file.head()) == "find-db":
                find_records.update((key, items) for _, key, items in split_lines(file, diagnostics))
            else:
                perf_db.add_file(file, diagnostics)
        diagnostics.finish()
        return _Databases(find_records, perf_db)

    def _ranking(self, key: str | None) -> list[FindEntry]:
        if key is None or key not in self._databases.find_records:
            return []
        op = find_key_op(key)
        entries = [parse_find_item(item, op) for item in self._databases.find_records[key].split(";")]
        return sorted(entries, key=lambda entry: entry.time_ms)

    def _params(self, key: str | None, solver: str) -> str:
        return self._databases.perf_db.params(key or "").get(solver, "")

    def look_up(self, problem: Problem) -> Pick | None:
        ranking = self._ranking(find_key(problem))
        if not ranking:
            return None
        solver = ranking[0].solver
        return Pick(solver, self._params(perf_key(problem), solver))

    def expected(self, plan: PublishedPlan) -> Pick | None:
        # A batch norm has no find-db record, so MIOpen's own order must lead to its winner.
        candidates = plan.listed if plan.find_key else plan.ranked
        if not candidates:
            return None
        best = candidates[0]
        if plan.is_predicted or not (plan.is_measured or best.params):
            return Pick(best.solver)  # a find-db says nothing of parameters, so the base's may apply
        return Pick(best.solver, best.params)

    def faults(self, plan: PublishedPlan) -> Iterator[str]:
        if not self._has_read_kernels:
            kernel_checks.read_own_kernels(self.folder)
            self._has_read_kernels = True
        if not (plan.listed and plan.find_key):
            return
        key = plan.find_key
        ranking = self._ranking(key)
        found = [entry.solver for entry in ranking]
        planned = list(dict.fromkeys(pick.solver for pick in plan.listed))
        if is_legacy(self._databases.find_records.get(key, "")):
            # That form holds one solver for each algorithm, so only the winner must be there.
            planned = [planned[0], *(solver for solver in planned[1:] if solver in found)]
        if found != planned or ranking[0].time_ms <= 0:
            yield f"MIOpen would rank {found} for {key}, and the plan is {planned}"
        if not plan.is_measured:
            return
        for pick in plan.listed:
            loaded = self._params(plan.perf_key, pick.solver or "")
            if loaded != pick.params:
                yield f"MIOpen would load {loaded!r} for {pick.solver} on {key}, which ran with {pick.params!r}"

    def record_keys(self) -> Mapping[str, Iterable[str]]:
        report = self.folder.report
        copied = [name for name in report.get("base", ()) if name not in report["files"]]
        # Our own kernels change with the winners, so only the base's can be lost.
        within_ours = kernel_checks.held_kernels(report).get("laid_over", ())
        return {
            "find-db records": self._keys("find-db"),
            "perf-db records": self._keys("perf-db"),
            "carried files": [name for name in copied if name in within_ours or (self.folder.path / name).exists()],
        }

    def _keys(self, kind: DatabaseKind) -> Iterator[str]:
        for name in self.folder.report["files"]:
            path = self.folder.path / name
            file = Source(path, str(path))
            if database_kind(file, file.head()) == kind:
                yield from written_keys(file)

    @property
    def is_loaded(self) -> bool:
        report = self.folder.report
        return self.folder.provider == PROVIDER and bool(report["files"] or kernel_checks.held_kernels(report))

    @property
    def can_be_asked(self) -> bool:
        return self.folder.provider == PROVIDER  # also with no files, as for batch norms that have no parameters

    @property
    def device_names(self) -> Sequence[str]:
        return [self.folder.device, self.folder.report["db_name"]]

    def variables(self, writable_folder: Callable[[], Path]) -> Mapping[str, str]:
        return variables.loading_variables(self.folder, writable_folder())

    def warnings(self, loading: Loading) -> Iterable[str]:
        """Raises Refused if this machine's MIOpen would load kernels that are not its own."""
        if loading.installed:
            if loading_checks.is_for_another_device(self.folder, loading.installed):
                yield loading_checks.device_warning(self.folder, loading.installed)
            else:
                kernel_checks.refuse_foreign_kernels(self.folder, loading.installed)
                yield from super().warnings(loading)
            yield from loading_checks.unread_file_warnings(self.folder, loading.installed)
        else:
            yield from kernel_checks.unchecked_kernel_warnings(self.folder)
        yield from loading_checks.base_warnings(self.folder)
        yield from variables.conflicts(self.folder)

    def is_ignored(self, loading: Loading) -> bool:
        if variables.is_find_db_disabled(self.folder):
            return True
        return loading.installed is not None and not loading_checks.finds_find_db(self.folder, loading.installed)

    def with_lookups(self, entries: Sequence[Captured], loading: Loading) -> list[Captured]:
        user_folder = Path(loading.variables[variables.USER_DB])
        return lookups.Lookups(self.folder, user_folder, is_ignored=self.is_ignored(loading)).applied_to(entries)

"""Compiled kernels in the store: a row for each kernel of a candidate, and its code among the store's files."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import duckdb

from tunery.consumers import Race, Result, StoredKernel
from tunery.errors import log, some_of
from tunery.providers import Candidate, CompiledKernel, ProviderInfo
from tunery.store.runs import Run
from tunery.store.schema import CompiledRow, table_of
from tunery.store.store import Store

# The rows of one answer share `recorded_at`. A candidate has several answers if two stores were combined, or if its
# code was damaged and collected again.
_LATEST_ANSWERS = """
    SELECT problem_id, solver, params, name, options, digest
    FROM stored_compiled ANTI JOIN (FROM runs WHERE status = 'withdrawn') USING (run_id)
    WHERE (device, provider, build) = (?, ?, ?)
    QUALIFY rank() OVER (PARTITION BY problem_id, solver, params ORDER BY recorded_at DESC, run_id) = 1
    ORDER BY ALL"""
# A write makes a file, so rows are gathered first. An interrupted run writes what it has.
_ROWS_PER_WRITE = 500


class StoredKernels:
    """The kernels that the store has for one build. It reads them when it is first asked."""

    def __init__(self, store: Store, db: duckdb.DuckDBPyConnection, device: str, provider: str, build: str) -> None:
        self._store = store
        self._db = db
        self._build = [device, provider, build]

    @cached_property
    def _by_candidate(self) -> dict[tuple[str, str, str], list[StoredKernel]]:
        """By problem id, solver and parameters. A candidate is left out if any of its kernels is damaged."""
        rows = self._db.execute(_LATEST_ANSWERS, self._build).fetchall()
        digests = {digest for *_, digest in rows if digest is not None}
        damaged = {self._store.blob_path(digest) for digest in digests if self._store.blob_damage(digest)}
        if damaged:
            message = "The code of %d kernels is damaged or missing, and `tunery tune` collects it again: %s"
            log.warning(message, len(damaged), some_of(sorted(map(str, damaged))))

        found: dict[tuple[str, str, str], list[StoredKernel]] = defaultdict(list)
        for problem_id, solver, params, name, options, digest in rows:
            kernels = found[problem_id, solver, params]
            if digest is not None:
                kernels.append(StoredKernel(name, options, self._store.blob_path(digest)))
        return {key: kernels for key, kernels in found.items() if damaged.isdisjoint(one.path for one in kernels)}

    def of(self, race: Race, result: Result) -> Sequence[StoredKernel] | None:
        """As `Draft.compiled`."""
        return self._by_candidate.get((race.problem_id, result.candidate.solver, result.candidate.params))


class KernelKeeper:
    """Puts the kernels that workers send into the store. Close it to write the last rows."""

    def __init__(self, store: Store, run: Run, info: ProviderInfo) -> None:
        self._store = store
        self._run = run
        self._info = info
        self._unwritten: list[CompiledRow] = []

    def add(self, problem_id: str, candidate: Candidate, kernels: Sequence[CompiledKernel]) -> None:
        """A candidate that needs no kernel gets a row too, so that it is not asked again."""
        row = CompiledRow(
            run_id=self._run.id,
            device=self._info.device.name,
            provider=self._info.provider,
            build=self._info.build,
            recorded_at=self._run.clock.now(),
            problem_id=problem_id,
            solver=candidate.solver,
            params=candidate.params,
            name=None,
            options=None,
            digest=None,
        )
        rows = []
        for kernel in kernels:
            digest = self._store.add_blob(kernel.code)
            rows.append(row | {"name": kernel.name, "options": kernel.options, "digest": digest})
        self._unwritten += rows or [row]
        if len(self._unwritten) >= _ROWS_PER_WRITE:
            self._write()

    def _write(self) -> None:
        rows = self._unwritten
        self._unwritten = []
        if rows:
            self._store.append(compiled=table_of("compiled", rows))

    def close(self) -> None:
        self._write()

"""Imported results as rows of the store. They are built a column at a time, since a database has millions."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain, islice
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunery.consumers import ParameterRecord, Ranking, ResultSet
from tunery.consumers.registry import find_key, perf_key
from tunery.consumers.result_sets import Shape
from tunery.inputs.workload import Entry
from tunery.problems.conv import Conv
from tunery.problems.problem import Problem
from tunery.providers import Status
from tunery.runtime.machine import Machine
from tunery.store.pooling import member_scope
from tunery.store.problem_rows import conv_columns, key_rows, problem_table
from tunery.store.rows import build_tables, device_row
from tunery.store.runs import Run
from tunery.store.schema import IMPORTED, ResultRow, table_of, table_of_columns
from tunery.store.store import Add
from tunery.support.files import Source

_BATCH_RECORDS = 50_000
Record = TypeVar("Record", Ranking, ParameterRecord)
ProblemIds = dict[tuple[Shape | None, str | None, str | None], str | None]
"""The ids of the problems that an import has added for its pools, by shape, find key and perf key."""


@dataclass
class RowCounts:
    """How much one result set has added."""

    records: int = 0
    results: int = 0
    invalid_times: int = 0
    pooled_records: int = 0


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    remaining = iter(records)
    while batch := list(islice(remaining, _BATCH_RECORDS)):
        yield batch


def _problem_of(shape: Shape) -> Problem:
    return shape if isinstance(shape, Problem) else shape.problem()


def _completed(ranking: Ranking) -> Ranking:
    """A ranking that comes without a find key is filed as a race of its problem would be."""
    if ranking.find_key is not None or ranking.shape is None:
        return ranking
    problem = _problem_of(ranking.shape)
    return ranking._replace(
        shape=problem,
        params=ranking.params or [""] * len(ranking.entries),
        find_key=find_key(problem),
        perf_key=ranking.perf_key or perf_key(problem),
    )


def _params_of(rankings: Sequence[Ranking]) -> list[str | None] | None:
    """Those of all entries, or None if none has any."""
    if all(ranking.params is None for ranking in rankings):
        return None
    params: list[str | None] = []
    for ranking in rankings:
        params += ranking.params or [None] * len(ranking.entries)
    return params


def _keys_of(record: Ranking | ParameterRecord) -> tuple[Shape | None, str | None, str | None]:
    return record.shape, record.find_key if isinstance(record, Ranking) else None, record.perf_key


def import_facts(results: ResultSet, digests: Mapping[Source, str]) -> dict[str, Any]:
    """What the store notes of a set. Every node's file has the same name, so the node's own goes before it."""
    facts: dict[str, Any] = {"kind": results.kind, "timed": results.rankings is not None}
    if results.node is None:
        return facts | {"files": {file.plain_name: digests[file] for file in results.files}}
    node = "/".join(filter(None, results.node.machine))
    return facts | {"files": {f"{node}/{results.node.file_name}": digests[results.files[0]]}, "node": node}


class ResultSetWriter:
    """Adds one result set to a store's open transaction."""

    def __init__(self, add: Add, run: Run, results: ResultSet, pooled_problems: ProblemIds) -> None:
        """`pooled_problems` is shared by the import's sets, so that many nodes' records add each problem once."""
        self._add = add
        self._run = run
        self._results = results
        self._finished_at = run.clock.now()
        self._counts = RowCounts()
        self._pooled_problems = pooled_problems
        self._lines_by_key: Counter[object] = Counter()

    def write(self, digests: Mapping[Source, str]) -> RowCounts:
        results = self._results
        build = device_row(self._run, results.device, results.provider, IMPORTED, IMPORTED, IMPORTED)
        facts = import_facts(results, digests)
        build["facts"] = json.dumps(facts)
        if results.keeps_files:
            build["files"] = json.dumps(facts["files"])
        for name, table in build_tables(build, results.consumers).items():
            self._add(name, table)
        for batch in _batches(_completed(ranking) for ranking in results.rankings or () if ranking.entries):
            for rankings, is_pooled in self._by_pooling(batch):
                self._add_rankings(rankings, is_pooled)
        for record_batch in _batches(record for record in results.parameters or () if record.params):
            for records, is_pooled in self._by_pooling(record_batch):
                self._add_parameters(records, is_pooled)
        return self._counts

    def _by_pooling(self, batch: list[Record]) -> Iterator[tuple[list[Record], bool]]:
        """The records that stand alone, and then those that belong to the set's pool."""
        if self._results.pool is None or self._results.node is not None:
            yield batch, self._results.pool is not None
            return
        for is_pooled in (False, True):
            if records := [record for record in batch if record.is_repeated == is_pooled]:
                yield records, is_pooled

    def _delays_us(self, records: Sequence[Record], is_pooled: bool) -> list[int]:
        """A key's records are told apart by their times, so each is dated a microsecond after the one before."""
        if not is_pooled:
            return [0] * len(records)
        delays = []
        for keys in map(_keys_of, records):
            delays.append(self._lines_by_key[keys])
            self._lines_by_key[keys] += 1
        return delays

    def _add_results(self, record_count: int, columns: Mapping[str, Any], is_pooled: bool) -> None:
        constants = ResultRow(
            run_id=self._run.id,
            device=self._results.device.name,
            provider=self._results.provider,
            source=IMPORTED,
            build=IMPORTED,
            method=IMPORTED,
            complete=True,
            engine=self._results.engine,
            checked=False,
            is_default=False,
        )
        if is_pooled and self._results.pool is not None:
            machine = self._results.node.machine if self._results.node else Machine()
            constants |= ResultRow(scope=member_scope(self._results.pool), host=machine.host, gpu=machine.gpu)
            self._counts.pooled_records += record_count
        table = table_of_columns("results", columns, constants)
        self._add("results", table)
        self._counts.records += record_count
        self._counts.results += table.num_rows

    def _add_problems(self, shapes: Sequence[Shape | None], identities: Mapping[str, pa.Array]) -> None:
        """A convolution's keys say all about it, so it is stored without a graph."""
        is_conv = [isinstance(shape, Conv) for shape in shapes]
        convs = [shape for shape in shapes if isinstance(shape, Conv)]
        if convs:
            conv_identities = {name: values.filter(is_conv) for name, values in identities.items()}
            self._add("problems", table_of_columns("problems", conv_identities | conv_columns(convs), {}))
        others = [_problem_of(shape) for shape in shapes if shape is not None and not isinstance(shape, Conv)]
        self._add("problems", problem_table(Entry(problem, find_key(problem), 1) for problem in others))
        self._add("keys", table_of("keys", key_rows(others)))

    def _add_problems_of(self, records: Sequence[Record]) -> list[str | None]:
        """Returns their ids."""
        shapes = []
        problem_ids = []
        find_keys = []
        for record in records:
            problem = None if record.shape is None else _problem_of(record.shape)
            shapes.append(record.shape)
            problem_ids.append(None if problem is None else problem.id)
            if isinstance(record, Ranking):
                find_keys.append(record.find_key)
            else:
                find_keys.append(None if problem is None else find_key(problem))
        identities = {
            "problem_id": pa.array(problem_ids, pa.string()),
            "find_key": pa.array(find_keys, pa.string()),
            "perf_key": pa.array([record.perf_key for record in records], pa.string()),
        }
        self._add_problems(shapes, identities)
        return problem_ids

    def _problem_ids(self, records: Sequence[Record], is_pooled: bool) -> list[str | None]:
        """Adds the problems too."""
        if not is_pooled:
            return self._add_problems_of(records)
        known = self._pooled_problems
        new = {_keys_of(record): record for record in records if _keys_of(record) not in known}
        if new:
            known.update(zip(new, self._add_problems_of(list(new.values())), strict=True))
        return [known[_keys_of(record)] for record in records]

    def _add_rankings(self, rankings: Sequence[Ranking], is_pooled: bool) -> None:
        delays = np.array(self._delays_us(rankings, is_pooled), "timedelta64[us]")
        race_columns = {
            "problem_id": pa.array(self._problem_ids(rankings, is_pooled), pa.string()),
            "find_key": pa.array([ranking.find_key for ranking in rankings], pa.string()),
            "perf_key": pa.array([ranking.perf_key for ranking in rankings], pa.string()),
            "finished_at": pa.array(np.datetime64(self._finished_at, "us") + delays),
        }

        entries = list(chain.from_iterable(ranking.entries for ranking in rankings))
        time_ms = np.array(list(map(attrgetter("time_ms"), entries)), dtype=np.float64)
        workspace_bytes = np.array(list(map(attrgetter("workspace_bytes"), entries)), dtype=np.int64)
        is_valid = np.isfinite(time_ms) & (time_ms > 0) & (workspace_bytes >= 0)
        counts = np.array([len(ranking.entries) for ranking in rankings])
        ranking_numbers = np.repeat(np.arange(len(rankings)), counts)
        first_positions = np.repeat(counts.cumsum() - counts, counts)
        # Within each ranking, the fastest first and those with an invalid time last.
        order = np.lexsort((time_ms, ~is_valid, ranking_numbers))

        def in_order(texts: Sequence[str | None]) -> pa.Array:
            return pa.array(texts, pa.string()).take(order)

        columns = {name: values.take(ranking_numbers) for name, values in race_columns.items()}
        columns["place"] = 1 + np.arange(len(entries)) - first_positions
        columns["solver"] = in_order([entry.solver for entry in entries])
        columns["algorithm"] = in_order([entry.algorithm for entry in entries])
        columns["message"] = in_order([entry.text or None for entry in entries])
        columns["status"] = pc.if_else(is_valid[order], Status.OK.value, Status.INVALID_TIME.value)
        columns["time_ms"] = pa.array(time_ms[order], mask=~is_valid[order])
        columns["workspace_bytes"] = workspace_bytes[order]
        params = _params_of(rankings)
        if params is not None:
            columns["params"] = in_order(params)
        self._add_results(len(rankings), columns, is_pooled)
        self._counts.invalid_times += int(np.count_nonzero(~is_valid))

    def _add_parameters(self, records: Sequence[ParameterRecord], is_pooled: bool) -> None:
        problem_ids = self._problem_ids(records, is_pooled)
        delays_us = self._delays_us(records, is_pooled)
        rows = []
        for record, problem_id, delay_us in zip(records, problem_ids, delays_us, strict=True):
            for position, (solver, params) in enumerate(record.params.items()):
                # These rows have no place, so their times keep the order that they have in the record.
                finished_at = self._finished_at + timedelta(microseconds=delay_us + position)
                rows.append((problem_id, record.perf_key, solver, params, finished_at, Status.PARAMS_ONLY.value))
        names = ("problem_id", "perf_key", "solver", "params", "finished_at", "status")
        self._add_results(len(records), dict(zip(names, zip(*rows, strict=True), strict=True)), is_pooled)

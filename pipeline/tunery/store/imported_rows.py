"""Imported results as rows of the store. They are built a column at a time, since a database has millions."""

import json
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
from tunery.store.problem_rows import conv_columns, key_rows, problem_table
from tunery.store.rows import build_tables, device_row
from tunery.store.runs import Run
from tunery.store.schema import IMPORTED, ResultRow, table_of, table_of_columns
from tunery.store.store import Add

_BATCH_RECORDS = 50_000
Record = TypeVar("Record")


@dataclass
class RowCounts:
    """How much one result set has added."""

    records: int = 0
    results: int = 0
    invalid_times: int = 0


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
    return Ranking(
        shape=problem,
        entries=ranking.entries,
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


class ResultSetWriter:
    """Adds one result set to a store's open transaction."""

    def __init__(self, add: Add, run: Run, results: ResultSet) -> None:
        self._add = add
        self._run = run
        self._results = results
        self._finished_at = run.clock.now()
        self._counts = RowCounts()

    def write(self, digests: Mapping[str, str]) -> RowCounts:
        """`digests` are those of the set's files, by name."""
        results = self._results
        build = device_row(self._run, results.device, results.provider, IMPORTED, IMPORTED, IMPORTED)
        build["facts"] = json.dumps({"kind": results.kind, "timed": results.rankings is not None, "files": digests})
        if results.keeps_files:
            build["files"] = json.dumps(digests)
        for name, table in build_tables(build, results.consumers).items():
            self._add(name, table)
        for rankings in _batches(_completed(ranking) for ranking in results.rankings or () if ranking.entries):
            self._add_rankings(rankings)
        for records in _batches(record for record in results.parameters or () if record.params):
            self._add_parameters(records)
        return self._counts

    def _add_results(self, record_count: int, columns: Mapping[str, Any]) -> None:
        constants = ResultRow(
            run_id=self._run.id,
            device=self._results.device.name,
            provider=self._results.provider,
            source=IMPORTED,
            build=IMPORTED,
            method=IMPORTED,
            finished_at=self._finished_at,
            complete=True,
            engine=self._results.engine,
            checked=False,
            is_default=False,
        )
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

    def _add_rankings(self, rankings: Sequence[Ranking]) -> None:
        shapes = [ranking.shape for ranking in rankings]
        identities = {
            "problem_id": pa.array([None if shape is None else _problem_of(shape).id for shape in shapes], pa.string()),
            "find_key": pa.array([ranking.find_key for ranking in rankings], pa.string()),
            "perf_key": pa.array([ranking.perf_key for ranking in rankings], pa.string()),
        }
        self._add_problems(shapes, identities)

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

        columns = {name: values.take(ranking_numbers) for name, values in identities.items()}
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
        self._add_results(len(rankings), columns)
        self._counts.invalid_times += int(np.count_nonzero(~is_valid))

    def _add_parameters(self, records: Sequence[ParameterRecord]) -> None:
        problems = [None if record.shape is None else _problem_of(record.shape) for record in records]
        problem_ids = [problem.id if problem else None for problem in problems]
        identities = {
            "problem_id": pa.array(problem_ids, pa.string()),
            "find_key": pa.array([find_key(problem) if problem else None for problem in problems], pa.string()),
            "perf_key": pa.array([record.perf_key for record in records], pa.string()),
        }
        self._add_problems([record.shape for record in records], identities)

        rows = []
        for record, problem_id in zip(records, problem_ids, strict=True):
            for position, (solver, params) in enumerate(record.params.items()):
                # These rows have no place, so their times keep the order that they have in the record.
                finished_at = self._finished_at + timedelta(microseconds=position)
                rows.append((problem_id, record.perf_key, solver, params, finished_at, Status.PARAMS_ONLY.value))
        names = ("problem_id", "perf_key", "solver", "params", "finished_at", "status")
        self._add_results(len(records), dict(zip(names, zip(*rows, strict=True), strict=True)))

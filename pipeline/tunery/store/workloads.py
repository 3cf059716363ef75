"""Recording a run's workloads, with those of their problems that the store lacks."""

from collections import Counter
from collections.abc import Iterator, Sequence

import duckdb
import pyarrow as pa

from tunery.errors import InputError, log
from tunery.inputs.workload import Entry, Workload
from tunery.problems.serialisation import is_own_text, problem_to_text
from tunery.store.problem_rows import key_rows, problem_table
from tunery.store.problem_texts import stored_problem
from tunery.store.runs import Run
from tunery.store.schema import WorkloadRow, table_of
from tunery.store.store import Store, reading

_STORED_GRAPHS = """
    SELECT problem_id, best_graph(graph) FROM stored_problems
    WHERE graph NOT NULL AND problem_id IN (SELECT unnest(?::TEXT[])) GROUP BY ALL"""


def _reads_back(entry: Entry, graph: str) -> bool:
    """Version 0.2 stored some problems in a form that does not give them back."""
    if is_own_text(graph) or entry.find_key:
        return True
    try:
        return stored_problem(graph, None) == entry.problem
    except InputError:
        return False


def _workload_rows(run: Run, workloads: Sequence[Workload]) -> Iterator[WorkloadRow]:
    recorded_at = run.clock.now()
    for workload in workloads:
        calls: Counter[str] = Counter()
        for entry in workload:
            calls[entry.problem.id] += entry.calls
        for problem_id, count in calls.items():
            yield WorkloadRow(
                run_id=run.id,
                workload=workload.name,
                problem_id=problem_id,
                calls=count,
                recorded_at=recorded_at,
            )


def _tell_of_replaced(db: duckdb.DuckDBPyConnection, workloads: Sequence[Workload]) -> None:
    """Two applications' captures have one name by default, and the user may not mean one to replace the other."""
    held = dict(db.execute("SELECT workload, list(problem_id) FROM workloads GROUP BY ALL").fetchall())
    for workload in workloads:
        if workload.name in held and {problem.id for problem in workload.problems}.isdisjoint(held[workload.name]):
            log.info(
                "The workload %s had only other problems, which keep their winners and lose their call counts. "
                "--workload NAME keeps inputs apart",
                workload.name,
            )


def store_workloads(store: Store, run: Run, workloads: Sequence[Workload]) -> None:
    """Add the workloads' calls, and their problems and keys that are new to the store."""
    everything = Workload.union("all", workloads)
    problems = everything.problems
    with reading(store.path) as db:
        graphs = dict(db.execute(_STORED_GRAPHS, [[problem.id for problem in problems]]).fetchall())
        _tell_of_replaced(db, workloads)
        held_keys = set(db.execute("SELECT problem_id, notation, key FROM stored_keys").fetchall())
    new_entries = []
    spoilt_entries = []
    for entry in everything:
        graph = graphs.get(entry.problem.id)
        if graph is None:
            new_entries.append(entry)
        elif not _reads_back(entry, graph):
            spoilt_entries.append(entry)
    # The views prefer a row in Tunery's own form, so such a row replaces the spoilt one.
    problem_tables = [problem_table(new_entries), problem_table(spoilt_entries, problem_to_text)]
    new_keys = [row for row in key_rows(problems) if (row["problem_id"], row["notation"], row["key"]) not in held_keys]
    store.append(
        problems=pa.concat_tables(problem_tables),
        keys=table_of("keys", new_keys),
        workloads=table_of("workloads", _workload_rows(run, workloads)),
    )

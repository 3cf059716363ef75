"""Recording a run's workloads."""

from collections import Counter
from collections.abc import Sequence

from tunery.inputs.workload import Workload
from tunery.store import rows
from tunery.store.schema import table_of
from tunery.store.store import Store
from tunery.support.clock import now


def store_workloads(store: Store, run_id: str, workloads: Sequence[Workload]) -> None:
    with store.connect() as db:
        known = {id for (id,) in db.execute("SELECT problem_id FROM stored_problems WHERE graph NOT NULL").fetchall()}
    calls: Counter[tuple[str, str]] = Counter()
    for workload in workloads:
        for entry in workload:
            calls[workload.name, entry.problem.id] += entry.calls
    shared = {"run_id": run_id, "recorded_at": now()}
    counts = (shared | {"workload": name, "problem_id": id, "calls": n} for (name, id), n in calls.items())
    new = [entry for entry in Workload.union("all", workloads) if entry.problem.id not in known]
    store.append(problems=rows.problem_table(new), workloads=table_of("workloads", counts))

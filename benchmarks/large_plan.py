"""Planning 20,000 new problems against stores of made-up races, beside comparing every pair of problems.

    python benchmarks/large_plan.py gfx90a68.HIP.fdb.txt.bz2

The problems are those of the find-db, and some of them at another batch size. Each stored one has a race of 25
candidates. Planning finds what the store lacks, and each job's nearest problems. Recalling reads those problems' races.
"""

import gc
import random
import sys
import tempfile
import time
from collections import defaultdict
from itertools import islice

import numpy as np

import tunery
from tunery.consumers.registry import find_key
from tunery.inputs.workload import Entry
from tunery.problems.conv import Conv
from tunery.providers import ProviderInfo
from tunery.runtime import Device
from tunery.store.problem_rows import problem_table
from tunery.store.schema import table_of_columns
from tunery.store.store import Store
from tunery.support import clock
from tunery.tuning.hints import with_hints
from tunery.tuning.likeness import place
from tunery.tuning.past_races import StoredRaces
from tunery.tuning.planning import finished_problems, jobs_for, with_known_wrong

NEW = 20_000
STORE_SIZES = (20_000, 200_000)
CANDIDATES = 25
WRITE = 10_000
INFO = ProviderInfo("made-up", Device("gpu", "GPU", "amd", "gfx90a", 104, "gfx90a68"), 1, {}, "made-up", ())


def distinct_entries(path):
    entries = {entry.problem.id: entry for entry in tunery.read_problems(path)}
    for entry in list(islice(entries.values(), 2 * NEW)):
        conv = Conv.of(entry.problem)
        problem = conv._replace(n=2 * conv.n + 1).problem()
        entries.setdefault(problem.id, Entry(problem, find_key(problem), 1))
    shuffled = list(entries.values())
    random.Random(0).shuffle(shuffled)
    return shuffled


def add_races(store, entries):
    places = np.tile(np.arange(1, CANDIDATES + 1), len(entries))
    columns = {
        "problem_id": np.repeat([entry.problem.id for entry in entries], CANDIDATES),
        "find_key": np.repeat([entry.find_key for entry in entries], CANDIDATES),
        "place": places,
        "solver": np.char.add("Solver", places.astype(str)),
        "time_ms": places.astype(float),
    }
    constants = INFO.target.parameters
    constants |= {"run_id": "run", "source": "measured", "scope": "", "complete": True, "finished_at": clock.now()}
    constants |= {"engine": "ENGINE", "params": "", "status": "ok", "workspace_bytes": 0}
    store.append(
        problems=problem_table(entries, text_of=lambda problem: None),
        results=table_of_columns("results", columns, constants),
    )


def every_pair_seconds(new, stored):
    """Only the comparing, with the features at hand."""
    points = defaultdict(list)
    for entry in stored:
        kind, point = place(entry.problem)
        points[kind].append(point)
    points = {kind: np.array(rows) for kind, rows in points.items()}
    places = [place(entry.problem) for entry in new]
    started = time.perf_counter()
    for kind, point in places:
        if kind in points:
            np.abs(points[kind] - point).sum(axis=1).argsort()
    return time.perf_counter() - started


def main(path):
    entries = distinct_entries(path)
    gc.freeze()  # a real run does not hold the store's problems, so its garbage collector would not walk through them
    new, others = entries[:NEW], entries[NEW:]
    for size in STORE_SIZES:
        stored = others[:size]
        with tempfile.TemporaryDirectory() as folder:
            store = Store(folder, create=True)
            for start in range(0, len(stored), WRITE):
                add_races(store, stored[start : start + WRITE])
            started = time.perf_counter()
            jobs = jobs_for(new, INFO, finished_problems(store, INFO, ""))
            jobs = with_known_wrong(with_hints(jobs, INFO, store), INFO, store)
            planned = time.perf_counter()
            problem_ids = {like.problem_id for job in jobs for like in job.like_problems}
            StoredRaces(store, INFO, problem_ids, with_timeouts=True)
            recalled = time.perf_counter()
        pairs_s = every_pair_seconds(new, stored)
        print(
            f"{len(jobs)} against {len(stored)}: planning {planned - started:.1f} s, "
            f"recalling {len(problem_ids)} races {recalled - planned:.1f} s, every pair {pairs_s:.1f} s"
        )


if __name__ == "__main__":
    main(sys.argv[1])

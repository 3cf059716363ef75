"""A selector's loss on held-out layers of a find-db, beside two simple rules.

    python benchmarks/selector_losses.py gfx90a68.HIP.fdb.txt.bz2 gfx942130.HIP.fdb.txt.bz2 --folds 10

The held-out records are taken out of the file before it is imported, and `tunery learn` and `tunery predict` then run
as for a user. A choice that a record does not list is passed over, and where the selector abstains the fixed order
stands in. The times are AMD's.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median

import numpy as np
from scipy.spatial import cKDTree
from xopen import xopen

import tunery
from tunery.formats.miopen.records import ranking, read_find_db
from tunery.selecting.examples import FOLDS, layer_hash
from tunery.selecting.regions import as_point
from tunery.selecting.scoring import losses_of
from tunery.selecting.sketches import sketch_of
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import source

NEIGHBOURS = 8
TIMED_SELECTS = 2000
# A child's peak starts at its parent's size, so a small process comes between.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def read_records(path):
    """By find key: the problem's kind with its traits, its point, its fold, and each solver's time."""
    records = {}
    with source(path) as file:
        for key, conv, entries in read_find_db(file, Diagnostics(is_silent=True)):
            sketch = sketch_of(conv.problem())
            if times_ms := {entry.solver: entry.time_ms for entry in ranking(entries)}:
                records[key] = (
                    (sketch.kind, sketch.traits),
                    as_point(sketch.sizes),
                    layer_hash(sketch) % FOLDS,
                    times_ms,
                )
    return records


def simple_rankings(seen, unseen):
    """The order of most wins; and the rankings of the nearest problems, followed by that order."""
    order = [solver for solver, _ in Counter(next(iter(times_ms)) for *_, times_ms in seen).most_common()]
    alike = defaultdict(list)
    for record in seen:
        alike[record[0]].append(record)
    trees = {kind: cKDTree([point for _, point, *_ in records]) for kind, records in alike.items()}
    nearest = []
    for kind, point, *_ in unseen:
        count = min(NEIGHBOURS, len(alike[kind]))
        indices = np.atleast_1d(trees[kind].query(point, count, p=1)[1]) if count else []
        nearest.append([solver for index in indices for solver in alike[kind][index][-1]] + order)
    return [order] * len(unseen), nearest


def slowdowns(solvers, times_ms):
    """Of the first choice, and of the better of the first two. With no choice, the slowest counts."""
    listed = [times_ms[solver] for solver in dict.fromkeys(solvers) if solver in times_ms] or [max(times_ms.values())]
    return listed[0] / min(times_ms.values()), min(listed[:2]) / min(times_ms.values())


def learn_without(path, unseen_keys, folder):
    seen = folder / Path(path).name.removesuffix(".bz2")
    with xopen(path) as lines:
        seen.write_text("".join(line for line in lines if line.partition("=")[0] not in unseen_keys))
    tunery.import_files(seen, store=folder / "store")
    started = time.perf_counter()
    command = [sys.executable, "-m", "tunery_flows", "learn", "--store", folder / "store"]
    peak_kib = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, *command])
    return time.perf_counter() - started, int(peak_kib) / 2**20


def time_selects(folder, problems):
    release = tunery.open_release(tunery.publish(store=folder / "store", out=folder / "out"))
    times_us = {}
    for predict, some in ((True, problems[:TIMED_SELECTS]), (False, problems[:50])):
        times_us[predict] = []
        for problem in some:
            started = time.perf_counter()
            release.select(problem, predict=predict)
            times_us[predict].append(1e6 * (time.perf_counter() - started))
    first, *others = times_us[True]
    spread = f"median {median(others):.0f} us, 99th percentile {np.percentile(others, 99):.0f} us"
    print(f"  select: {spread}; the first takes {first / 1e6:.1f} s; reading a plan {median(times_us[False]):.0f} us")


def compare(path, folds):
    records = read_records(path)
    found = defaultdict(list)
    judged = []
    for fold in range(folds):
        unseen = {key: record for key, record in records.items() if record[2] == fold}
        seen = [record for key, record in records.items() if key not in unseen]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            learning_s, peak_gb = learn_without(path, unseen, folder)
            problems = list(map(tunery.parse_problem, unseen))
            workload = tunery.Workload("unseen", [(problem, 1) for problem in problems])
            by_id = {one.problem.id: one for one in tunery.predict(workload, store=folder / "store")}
            predictions = [by_id[problem.id] for problem in problems]
            if fold == 0:
                print(f"{Path(path).name}: learning takes {learning_s:.0f} s and {peak_gb:.2f} GB")
                time_selects(folder, problems)
        fixed, nearest = simple_rankings(seen, unseen.values())
        rankings = [fixed, nearest, [[guess.solver for guess in one.ranking] or fixed[0] for one in predictions]]
        times = [times_ms for *_, times_ms in unseen.values()]
        for method, ranked in zip(("a fixed order", "nearest neighbours", "the selector"), rankings, strict=True):
            found[method] += map(slowdowns, ranked, times)
        judged += zip(predictions, times, strict=True)
        print(f"  fold {fold}: {losses_of([first for first, _ in found['the selector'][-len(unseen) :]]).geomean:.2%}")
    for method, pairs in found.items():
        first, second = map(losses_of, zip(*pairs, strict=True))
        tail = f"99th percentile {first.p99:.0%}, worst {first.worst + 1:.0f}x"
        print(f"  {method}: first choice {first.geomean:.2%} ({tail}); better of two {second.geomean:.2%}")
    print_confidence(judged)


def print_confidence(judged):
    answered = [
        (one.confidence, times_ms.get(one.ranking[0].solver, np.inf) / min(times_ms.values()))
        for one, times_ms in judged
        if one.ranking
    ]
    confidences, ratios = np.array(answered).T
    print(f"  it abstains on {len(judged) - len(answered)} of {len(judged)}")
    print(f"  {np.isinf(ratios).mean():.1%} of its first choices are not listed")
    for low, high in ((0, 0.7), (0.7, 0.9), (0.9, 1)):
        among = (low < confidences) & (confidences <= high)
        if among.any():
            share = (ratios[among] <= 1.05).mean()
            print(f"  at a mean confidence of {confidences[among].mean():.0%}, {share:.0%} are within 5%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("databases", nargs="+")
    parser.add_argument("--folds", type=int, default=1, choices=range(1, FOLDS + 1))
    arguments = parser.parse_args()
    for database in arguments.databases:
        compare(database, arguments.folds)

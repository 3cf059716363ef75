"""Runs over three Ray nodes, with a node killed, a node added and the driver killed, beside a clean run.

    python benchmarks/cluster_chaos.py 20           # the number of runs

Each node is its own `ray start`, in a private network namespace. The provider is the tests' scripted one, with a
solver that is wrong and one that crashes. The three events come in a seeded random order, at random moments.
"""

import os
import random
import sys
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))
os.environ["PYTHONPATH"] = str(TESTS / "doubles")

from clusters import Cluster, finish  # noqa: E402
from helpers import journal, query, wait_for, write_problems  # noqa: E402

PROBLEMS = 36
RESULTS = "SELECT problem_id, solver, params, status, rank, complete FROM results ORDER BY ALL"


def planned_events(chance):
    """Each event, with the number of problems that are begun before it. None comes near the run's end."""
    events = chance.sample(["kill a node", "add a node", "kill the driver"], 3)
    moments = sorted(chance.sample(range(1, PROBLEMS - 10), 3))
    return list(zip(events, moments, strict=True))


def run(cluster, nodes, name, chance):
    """Returns the results, and how many problems were begun more than once. Without `chance`, nothing goes wrong.

    It keeps `nodes` up to date as it kills one and adds one.
    """
    notes = cluster.folder / name

    def start_driver():
        places = ["--store", name, "--out", f"{name}.out"]
        return cluster.tune("p.txt", *places, journal=notes, sleep_s=0.5, solvers="Slow,Fast,Wrong,Segfault")

    def wait_until_begun(problems):
        wait_for(lambda: len(journal(notes)) >= problems, 300)

    driver = start_driver()
    events = [] if chance is None else planned_events(chance)
    for event, moment in events:
        wait_until_begun(moment)
        time.sleep(chance.random() / 2)
        assert driver.poll() is None, "the run ended before its events"
        if event == "kill a node":
            victim = nodes.pop(chance.randrange(2))
            victim.kill()
        elif event == "add a node":
            nodes.append(cluster.add())
        else:
            driver.kill()
            driver.wait()
            driver = start_driver()
    finish(driver)
    return query(RESULTS, name), len(journal(notes)) - PROBLEMS


def main():
    runs = int(sys.argv[1])
    same_runs = 0
    most_repeated = 0
    with tempfile.TemporaryDirectory() as folder, chdir(folder), closing(Cluster()) as cluster:
        write_problems("p.txt", PROBLEMS)
        cluster.head(cpus=1)
        nodes = [cluster.add().ready(), cluster.add().ready()]
        clean, _ = run(cluster, nodes, "clean", chance=None)
        for number in range(runs):
            for node in nodes:
                node.ready()
            results, repeated = run(cluster, nodes, f"run{number}", random.Random(number))
            if results == clean:
                same_runs += 1
            most_repeated = max(most_repeated, repeated)
            print(f"run {number + 1}: {len(results)} rows, same: {results == clean}, repeated: {repeated}", flush=True)
    print(
        f"{same_runs} of {runs} runs end with the clean run's {len(clean)} rows; "
        f"at most {most_repeated} problems repeated"
    )


if __name__ == "__main__":
    main()

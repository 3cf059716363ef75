"""Compact override tables against the exact one, on a find-db's 2D problems.

    python benchmarks/compact_tables.py gfx90a68.HIP.fdb.txt.bz2

MIOpen's algorithms stand in for hipDNN's engines. A problem's default is the first of DEFAULT_ORDER that its record
lists. That also runs when a rule names an algorithm that the record does not list.
"""

import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

from xopen import xopen

import tunery
from tunery.consumers.hipdnn.compaction import compact_rules
from tunery.consumers.hipdnn.synthesis import Observation, collision_groups, engine_under, exact_rules
from tunery.formats.hipdnn.policy import graph_keys
from tunery.formats.hipdnn.table import Table
from tunery.formats.miopen.records import ranking, read_find_db
from tunery.options.publishing import LossBounds
from tunery.publishing.predictions import imagined_races
from tunery.selecting.files import read_selector
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import source

DEFAULT_ORDER = ("ImplicitGEMM", "Winograd", "GEMM", "Direct", "FFT")
OVERALL_BOUND = 0.01
PER_PROBLEM_BOUNDS = (None, 1.0, 0.25)


def observation_of(name, problem, ranked):
    """`ranked` has pairs of an algorithm and a time, the fastest first."""
    times_ms = dict(reversed(ranked))
    default = min(times_ms, key=DEFAULT_ORDER.index)
    return Observation(problem_id=name, keys=graph_keys(problem.graph), calls=1, times_ms=times_ms, default=default)


def read_observations(path):
    with source(path) as file:
        for find_key, conv, entries in read_find_db(file, Diagnostics()):
            ranked = [(entry.algorithm, entry.time_ms) for entry in ranking(entries)]
            if ranked and len(conv.image) == 2:
                yield observation_of(find_key, conv.problem(), ranked)


def imagined_observations(path, seen_keys):
    """By a selector that has learned only from the records of these keys."""
    with tempfile.TemporaryDirectory() as folder, xopen(path) as lines:
        seen = Path(folder, Path(path).name.removesuffix(".bz2"))
        seen.write_text("".join(line for line in lines if line.partition("=")[0] in seen_keys))
        tunery.import_files(seen, store=Path(folder, "store"))
        (learned,) = tunery.learn(store=Path(folder, "store"))
        selector = read_selector(learned.path)
    for race in imagined_races(selector, list(map(tunery.parse_problem, sorted(seen_keys)))):
        ranked = [(result.candidate.algorithm, result.time_ms) for result in race.ranked]
        yield observation_of(race.problem_id, race.problem, ranked)


def slowdowns(rules, observations):
    """Each problem's time under the rules, over that of its best engine."""
    table = Table(rules)
    ratios = []
    for observation in observations:
        time_ms = observation.time_ms(engine_under(table, observation))
        ratios.append(time_ms / min(observation.times_ms.values()))
    return ratios


def mean_loss(ratios):
    return f"{geometric_mean(ratios) - 1:.2%}"


def compare_on_measured_problems(observations, groups, exact):
    exact_slowdowns = slowdowns(exact, observations)
    problem_ids = [observation.problem_id for observation in observations]
    print(f"no table: {mean_loss(slowdowns([], observations))} behind the best engines")
    print(f"exact: {len(exact)} rules, {mean_loss(exact_slowdowns)} behind")
    for bound in PER_PROBLEM_BOUNDS:
        start = time.perf_counter()
        rules = compact_rules(groups, LossBounds(OVERALL_BOUND, bound))
        seconds = time.perf_counter() - start

        compact_slowdowns = slowdowns(rules, observations)
        ratios = [after / before for after, before in zip(compact_slowdowns, exact_slowdowns, strict=True)]
        worst_ratio, worst_problem = max(zip(ratios, problem_ids, strict=True))
        print(
            f"compact, bound {bound}: {len(rules)} rules ({len(rules) / len(exact):.1%}) in {seconds:.0f} s, "
            f"{mean_loss(ratios)} behind exact, worst {worst_ratio:.2f}x on {worst_problem}"
        )


def compare_on_held_out_problems(path, groups, exact):
    """Whole groups are held out: a problem whose twin in another data type was seen would be no test."""
    held_out_keys = set(random.Random(0).sample(list(groups), len(groups) // 10))
    seen_groups = {}
    unseen = []
    for key, members in groups.items():
        if key in held_out_keys:
            unseen += members
        else:
            seen_groups[key] = members

    seen_keys = {member.problem_id for members in seen_groups.values() for member in members}
    imagined = list(imagined_observations(path, seen_keys))
    tables = {
        "exact": exact_rules(seen_groups),
        "compact": compact_rules(seen_groups, LossBounds(OVERALL_BOUND)),
        "compact with a selector": compact_rules(seen_groups, LossBounds(OVERALL_BOUND), imagined),
        "exact of all": exact,
    }
    for name, rules in tables.items():
        ratios = slowdowns(rules, unseen)
        print(
            f"held-out tenth, {name}: {len(rules)} rules, {mean_loss(ratios)} behind the best, worst {max(ratios):.0f}x"
        )


def main():
    observations = list(read_observations(sys.argv[1]))
    groups = collision_groups(observations)
    exact = exact_rules(groups)
    print(f"{len(observations)} problems in {len(groups)} groups")
    compare_on_measured_problems(observations, groups, exact)
    compare_on_held_out_problems(sys.argv[1], groups, exact)


if __name__ == "__main__":
    main()

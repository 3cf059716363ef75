"""Compact override tables against the exact one, on a find-db's 2D problems.

    python benchmarks/compact_tables.py gfx90a68.HIP.fdb.txt.bz2

Algorithms stand in for engines. One that a record does not list declines to the order below.
"""

import random
import sys
import time
from statistics import geometric_mean

from tunery.consumers.hipdnn.compaction import compact_rules
from tunery.consumers.hipdnn.synthesis import Observation, collision_groups, engine_under, exact_rules
from tunery.formats.hipdnn.policy import graph_keys
from tunery.formats.hipdnn.table import Table
from tunery.formats.miopen.records import ranking, read_find_db
from tunery.options.publishing import LossBounds
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import source

ORDER = ("ImplicitGEMM", "Winograd", "GEMM", "Direct", "FFT")


def observations(path):
    with source(path) as file:
        for key, conv, entries in read_find_db(file, Diagnostics()):
            times = {entry.algorithm: entry.time_ms for entry in reversed(ranking(entries))}
            if times and len(conv.image) == 2:
                yield Observation(key, graph_keys(conv.problem().graph), 1, times, min(times, key=ORDER.index))


def slowdowns(rules, members):
    """Each problem's time under the rules, over that of its best engine."""
    table = Table(rules)
    return [member.time_ms(engine_under(table, member)) / min(member.times_ms.values()) for member in members]


def main():
    members = list(observations(sys.argv[1]))
    groups = collision_groups(members)
    exact = exact_rules(groups)
    before = slowdowns(exact, members)
    print(f"{len(members)} problems in {len(groups)} groups")
    print(f"no table: {geometric_mean(slowdowns([], members)) - 1:.2%} behind the best engines")
    print(f"exact: {len(exact)} rules, {geometric_mean(before) - 1:.2%} behind")
    for bound in (None, 1.0, 0.25):
        start = time.perf_counter()
        rules = compact_rules(groups, LossBounds(0.01, bound))
        seconds = time.perf_counter() - start
        ratios = [new / old for new, old in zip(slowdowns(rules, members), before, strict=True)]
        worst, problem = max(zip(ratios, (member.problem_id for member in members), strict=True))
        print(
            f"compact, bound {bound}: {len(rules)} rules ({len(rules) / len(exact):.1%}) in {seconds:.0f} s, "
            f"{geometric_mean(ratios) - 1:.2%} behind exact, worst {worst:.2f}x on {problem}"
        )

    # Whole groups are held out: a problem whose twin in another data type was seen would be no test.
    held = set(random.Random(0).sample(list(groups), len(groups) // 10))
    seen = {key: group for key, group in groups.items() if key not in held}
    unseen = [member for key in held for member in groups[key]]
    tables = {"exact": exact_rules(seen), "compact": compact_rules(seen, LossBounds(0.01)), "exact of all": exact}
    for name, rules in tables.items():
        ratios = slowdowns(rules, unseen)
        print(f"held-out tenth, {name}: {geometric_mean(ratios) - 1:.2%} behind the best, worst {max(ratios):.0f}x")


if __name__ == "__main__":
    main()

"""`tunery upgrade` beside a full retune. With `cudnn` it needs a GPU, and `miopen` also runs on the null device.

    python benchmarks/library_upgrade.py --provider cudnn resnet50:dtype=fp16,layout=nhwc

The new build is the same library without some of its solvers: those that won the fewest problems, up to `--changed` of
all. Both ways start from copies of the old build's store, with empty caches. Their winners are then timed afresh.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import candidate_of, retimed

import tunery
from tunery.providers import Setup, provider_class

RETIMING_ROUNDS = 15
EDITED = """
from tunery.providers import provider_class


class Edited(provider_class({provider!r})):
    def _kept(self, solvers):
        return [solver for solver in solvers if solver.name not in self.setup.options["removed"].split()]

    def build(self):
        return {{**super().build(), "removed": self.setup.options["removed"]}}

    def applicable(self, problem):
        return self._kept(super().applicable(problem))

    def applicable_among(self, problem, names):
        return self._kept(super().applicable_among(problem, names))
"""


def install_edited(provider, folder):
    """A plug-in called `edited`, for this process and its children."""
    (folder / "edited.py").write_text(EDITED.format(provider=provider))
    info = folder / "edited-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: edited\nVersion: 0\n")
    (info / "entry_points.txt").write_text("[tunery.providers]\nedited = edited:Edited\n")
    sys.path.append(str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(folder)]))


def run_options(folder, removed, arguments):
    os.environ |= {"TUNERY_CACHE": str(folder / "cache"), "CUDA_CACHE_DISABLE": "1"}
    options = dict(option.split("=", 1) for option in arguments.option) | {"removed": " ".join(removed)}
    return {
        "store": folder / "store",
        "out": folder / "out",
        "providers": "edited",
        "use_ray": False,
        "measure": tunery.MeasureSettings(timeout_s=arguments.timeout, options=options, verify=not arguments.no_verify),
        "publish": tunery.PublishOptions(allow_unverified=True, force=True),
    }


def solvers_to_remove(store, share):
    """None of them is a default, which the edited library would still pick."""
    rows = tunery.sql("SELECT best_solver, default_solver FROM races", store=store).to_pylist()
    defaults = {row["default_solver"] for row in rows}
    wins = Counter(row["best_solver"] for row in rows if row["best_solver"] not in defaults)
    removed = []
    for solver, count in reversed(wins.most_common()):
        if sum(wins[one] for one in removed) + count <= share * len(rows):
            removed.append(solver)
    return removed


def weighted_ms(provider, workload, releases):
    totals_ms = [0.0] * len(releases)
    for entry in workload:
        winners = [(provider, candidate_of(release.select(entry.problem)[0])) for release in releases]
        times_ms = retimed(entry.problem, winners, RETIMING_ROUNDS)
        totals_ms = [total + entry.calls * times_ms[one] for total, one in zip(totals_ms, winners, strict=True)]
    return totals_ms


def compare(model, arguments, folder):
    tunery.tune(model, **run_options(folder / "old", [], arguments))
    removed = solvers_to_remove(folder / "old/store", arguments.changed)
    for way in ("retune", "upgrade"):
        shutil.copytree(folder / "old/store", folder / way / "store")
    began = time.perf_counter()
    retune = tunery.tune(model, **run_options(folder / "retune", removed or ["none"], arguments))
    between = time.perf_counter()
    upgrade = tunery.upgrade(**run_options(folder / "upgrade", removed or ["none"], arguments))
    ended = time.perf_counter()

    retune_s, upgrade_s = (sum(run.device_seconds.values()) for run in (retune, upgrade.tuning))
    print(f"{model}: {len(removed)} solvers removed; {dict(Counter(one.verdict for one in upgrade.problems))}")
    print(f"  on the device: upgrade {upgrade_s:.1f} s, retune {retune_s:.1f} s: {upgrade_s / retune_s:.2f}")
    print(f"  the upgrade's phases: { ({name: round(s, 1) for name, s in upgrade.tuning.device_seconds.items()}) }")
    print(f"  wall time: upgrade {ended - between:.1f} s, retune {between - began:.1f} s")
    if not retune.work[0].profile.device.synthetic:
        releases = [tunery.open_release(run.release) for run in (upgrade.tuning, retune)]
        upgrade_ms, retune_ms = weighted_ms(
            provider_class(arguments.provider)(Setup(folder)), retune.workload, releases
        )
        print(f"  the upgrade's winners over the retune's: {upgrade_ms / retune_ms:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="+", metavar="INPUT")
    parser.add_argument("--provider", default="cudnn")
    parser.add_argument("--changed", type=float, default=0.05, help="the largest share of problems that lose a winner")
    parser.add_argument("--timeout", type=float, default=15)
    parser.add_argument("--no-verify", action="store_true", help="for a null device on which no kernel executes")
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        install_edited(arguments.provider, Path(name))
        for number, model in enumerate(arguments.inputs):
            compare(model, arguments, Path(name, str(number)))


if __name__ == "__main__":
    main()

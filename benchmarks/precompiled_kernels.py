"""MIOpen's first Find with no release, with a release less its compiled kernels, and with the whole release.

    python benchmarks/precompiled_kernels.py inception3.txt 8 --search-time 2s

It tunes that many of the input's convolutions, drawn with a fixed seed. Further flags go to `tunery tune`. Each Find
runs in a new process with an empty cache. Its time is the host's wall time, and the median of three that alternate.
It needs MIOpen, on a GPU or on the null device.
"""

import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from tabulate import tabulate

import tunery
from tunery.formats.miopen.driver import driver_command
from tunery.formats.miopen.keys import find_key, keyed_conv
from tunery_kernels.gpu.vendors import open_driver
from tunery_kernels.miopen.installation import rocm_library
from tunery_kernels.miopen.library import Library
from tunery_kernels.miopen.operations import Convolution

ROUNDS = 3


def time_find(key):
    """Print the seconds that this process's first Find takes."""
    problem = tunery.parse_problem(key)
    driver = open_driver("amd")
    library = Library(rocm_library("libMIOpen.so.1"))
    with Convolution(library, driver, problem, keyed_conv(problem)) as operation:
        start = time.perf_counter()
        solver = operation.find(tune=False)
        seconds = time.perf_counter() - start
    if solver is None:
        sys.exit(f"MIOpen found no solver for {key}")
    print(seconds)


def count_kernels(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT count(*) FROM kern_db").fetchone()[0]


def first_find(key, variables):
    """The seconds that it takes, and the number of kernels that it compiles."""
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | variables | {"MIOPEN_USER_DB_PATH": empty, "MIOPEN_CUSTOM_CACHE_DIR": empty}
        printed = subprocess.check_output([sys.executable, __file__, "--find", key], env=environment)
        return float(printed), sum(map(count_kernels, Path(empty).rglob("*.ukdb")))


def tuned_release(keys, flags, folder):
    """Tune the problems, and return the variables that load the release."""
    command = [sys.executable, "-m", "tunery_flows"]
    (folder / "problems.txt").write_text("\n".join(driver_command(tunery.parse_problem(key)) for key in keys))
    places = ["--store", folder / "store", "--out", folder / "releases"]
    tune = ["tune", folder / "problems.txt", "--provider", "miopen", "--no-ray", "--no-prefect", *places, *flags]
    subprocess.run([*command, *tune], stdout=sys.stderr, check=True)
    env = ["env", folder / "releases", "--format", "json", "--user-folder", folder / "user"]
    return json.loads(subprocess.check_output([*command, *env]))


def compare(keys, setups):
    rows = []
    total_seconds = dict.fromkeys(setups, 0.0)
    for key in keys:
        rounds = [{name: first_find(key, variables) for name, variables in setups.items()} for _ in range(ROUNDS)]
        cells = []
        for name in setups:
            seconds = median(one[name][0] for one in rounds)
            compiled = max(one[name][1] for one in rounds)
            total_seconds[name] += seconds
            cells.append(f"{seconds:.3f} s, {compiled} compiled")
        rows.append([key, *cells])
    rows.append(["all", *(f"{seconds:.3f} s" for seconds in total_seconds.values())])
    print(tabulate(rows, ["problem", *setups]))


def main(path, count, *flags):
    all_keys = sorted({find_key(problem) for problem in tunery.read_problems(path).problems} - {None})
    keys = random.Random(0).sample(all_keys, int(count))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        whole = tuned_release(keys, flags, folder)
        published = Path(whole["MIOPEN_SYSTEM_DB_PATH"])
        shutil.copytree(published, folder / "less", ignore=shutil.ignore_patterns("*.kdb"))
        less = whole | {"MIOPEN_SYSTEM_DB_PATH": str(folder / "less")}
        compare(keys, {"no release": {}, "release less its .kdb": less, "release": whole})
        for file in published.glob("*.kdb"):
            print(f"{file.name} has {count_kernels(file)} kernels in {file.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    if sys.argv[1] == "--find":
        time_find(sys.argv[2])
    else:
        main(*sys.argv[1:])

"""Import and publish of a find-db, beside a plain script that splits, sorts and rewrites the same file.

    python benchmarks/import_and_publish.py gfx90a68.HIP.fdb.txt.bz2 1 10

The numbers after the file are multiples of its size; copies of its records get other batch sizes.
Every time is that of a whole process, and is the best of three at the file's own size.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from xopen import xopen

PLAIN = """
import sys
records = {}
for line in open(sys.argv[1]):
    key, items = line.rstrip().split("=")
    entries = []
    for item in items.split(";"):
        solver, values = item.split(":")
        time, workspace, algorithm = values.split(",")
        entries.append((float(time), solver, int(workspace), algorithm))
    records[key] = sorted(entries)
with open(sys.argv[2], "w") as out:
    for key in sorted(records):
        out.write(key + "=" + ";".join(f"{s}:{t},{w},{a}" for t, s, w, a in records[key]) + "\\n")
"""


class Cost(NamedTuple):
    """What one process took."""

    seconds: float
    peak_megabytes: float


def enlarged(source, copies):
    """The lines of a find-db several times over, with other batch sizes in each copy."""
    for copy in range(copies):
        with xopen(source) as lines:
            for line in lines:
                fields = line.split("-")
                is_2d = "x" in fields[3]  # the filter's size, which follows the channels and the image's sizes
                batch_field = 7 if is_2d else 9
                fields[batch_field] = str(int(fields[batch_field]) + 1_000_003 * copy)
                yield "-".join(fields)


def cost(*arguments):
    """Run Python with these arguments."""
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return Cost(seconds=time.perf_counter() - start, peak_megabytes=usage.ru_maxrss / 1024)


def measure(folder, database):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return {
        "plain": cost("-c", PLAIN, database, folder / "plain.txt"),
        "import": cost("-m", "tunery_flows", "import", database, "--store", folder / "store"),
        "publish": cost("-m", "tunery_flows", "publish", "--store", folder / "store", "--out", folder / "out"),
    }


def compare(source, copies):
    rounds = 3 if copies == 1 else 1
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder, Path(source).name.removesuffix(".bz2"))
        with database.open("w") as file:
            file.writelines(enlarged(source, copies))
        runs = [measure(Path(folder, "run"), database) for _ in range(rounds)]
    plain = min(run["plain"] for run in runs)
    for step in runs[0]:
        best = min(run[step] for run in runs)
        ratio = best.seconds / plain.seconds
        print(f"{copies:2}x {step:8} {best.seconds:6.1f} s  {ratio:4.1f}x plain  {best.peak_megabytes:5.0f} MB")


def main(source, *multiples):
    if not multiples:
        multiples = ("1",)
    for copies in multiples:
        compare(source, int(copies))


if __name__ == "__main__":
    main(*sys.argv[1:])

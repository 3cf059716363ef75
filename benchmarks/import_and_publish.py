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


def enlarged(source, copies):
    for copy in range(copies):
        with xopen(source) as lines:
            for line in lines:
                fields = line.split("-")
                batch = 7 if "x" in fields[3] else 9
                fields[batch] = str(int(fields[batch]) + 1_000_003 * copy)
                yield "-".join(fields)


def cost(*command):
    """Seconds, and peak memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def measure(folder, database):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return {
        "plain": cost("-c", PLAIN, database, folder / "plain.txt"),
        "import": cost("-m", "tunery_flows", "import", database, "--store", folder / "store"),
        "publish": cost("-m", "tunery_flows", "publish", "--store", folder / "store", "--out", folder / "out"),
    }


def main():
    for copies in map(int, sys.argv[2:] or ["1"]):
        with tempfile.TemporaryDirectory() as folder:
            database = Path(folder, Path(sys.argv[1]).name.removesuffix(".bz2"))
            with database.open("w") as file:
                file.writelines(enlarged(sys.argv[1], copies))
            runs = [measure(Path(folder, "run"), database) for _ in range(3 if copies == 1 else 1)]
        best = {step: min(run[step] for run in runs) for step in runs[0]}
        for step, (seconds, megabytes) in best.items():
            print(
                f"{copies:2}x {step:8} {seconds:6.1f} s  {seconds / best['plain'][0]:4.1f}x plain  {megabytes:5.0f} MB"
            )


if __name__ == "__main__":
    main()

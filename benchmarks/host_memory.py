"""The peak memory of a tuning run's largest process, beside the size of the problem's tensors.

    python benchmarks/host_memory.py
    python benchmarks/host_memory.py depthwise attention

With words, only the cases whose names contain one of them are run. Each case is one `tunery tune` with the provider
`cpu`, and a convolution is tuned in all three directions. The first case is tiny, so it shows what the program needs.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tunery
from tunery.problems.serialisation import problem_to_text

LARGE_FILTER = "-H 448 -W 448 -y 27 -x 27 -p 13 -q 13"
DEPTH = "--spatial_dim 3 --in_d 36 --fil_d 11 --pad_d 5"
# Each is one line of an input file.
CASES = {
    "tiny": "conv -n 1 -c 2 -H 8 -W 8 -k 2 -y 3 -x 3",
    "depthwise 27x27": f"conv -n 1 -c 2 -k 2 -g 2 {LARGE_FILTER}",
    "depthwise 27x27, fp16": f"convfp16 -n 1 -c 2 -k 2 -g 2 {LARGE_FILTER}",
    "27x27, two images": f"conv -n 2 -c 1 -k 1 -g 1 {LARGE_FILTER}",
    "27x27, two images, fp16": f"convfp16 -n 2 -c 1 -k 1 -g 1 {LARGE_FILTER}",
    "3D 11x11x11": f"conv -n 1 -c 1 -k 1 -H 36 -W 36 -y 11 -x 11 -p 5 -q 5 {DEPTH}",
    "long thin image": "conv -n 1 -c 1 -k 1 -H 1 -W 64000 -y 1 -x 1025 -p 0 -q 512",
    "attention": problem_to_text(tunery.attention(batch=1, heads=1, queries=8192, features=32, causal=True)),
}
BYTES_PER_MB = 1e6
# Linux counts resident memory in KiB.
BYTES_PER_KIB = 1024


def tensor_bytes(path):
    """The size of all tensors of the file's largest problem."""
    sizes = []
    for entry in tunery.read_problems(path):
        sizes.append(sum(tensor.nbytes for tensor in entry.problem.tensors.values()))
    return max(sizes)


def peak_bytes(path):
    """Tune the file's problems. Linux reports the largest peak among a process and the children that it waited for."""
    tune = ["tune", path.name, "--provider", "cpu", "--no-ray", "--no-prefect"]
    log = path.with_name("log.txt")
    with log.open("w") as output:
        command = [sys.executable, "-m", "tunery_flows", *tune]
        process = subprocess.Popen(command, cwd=path.parent, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(log.read_text())
    return usage.ru_maxrss * BYTES_PER_KIB


def require_checked_winners(path):
    """A run that skipped its work would need little memory, and prove nothing."""
    winners = tunery.sql("SELECT problem_id FROM best WHERE checked", store=path.with_name("tunery-store"))
    if len(winners) != len(tunery.read_problems(path)):
        sys.exit(f"a problem has no checked winner: {path.read_text()}")


def main(*words):
    print(f"{'case':26}{'tensors':>11}{'largest process':>18}")
    for name, line in CASES.items():
        if words and not any(word in name for word in words):
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "problems.txt")
            path.write_text(f"{line}\n")
            tensors_mb = tensor_bytes(path) / BYTES_PER_MB
            peak_mb = peak_bytes(path) / BYTES_PER_MB
            require_checked_winners(path)
        print(f"{name:26}{tensors_mb:8.1f} MB{peak_mb:15.0f} MB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

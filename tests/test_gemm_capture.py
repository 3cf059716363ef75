"""Capturing the GEMMs of a stand-in application. test_gemm_rocm.py does it with real hipBLASLt."""

import json
import os
import shlex
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

import tunery
from helpers import TUNERY
from test_gemm_files import BENCH, LINEAR, ROW, VALIDATORS, linear, traced
from tunery.consumers import Application
from tunery.consumers.gemm import counting
from tunery.consumers.gemm.tunableop.rocblas_filter import RocblasFilter

ROCBLAS = "./rocblas-bench -f gemm -r f32_r --transposeA T -m 64 -n 16 -k 32"
# It logs as the libraries do, and only if their variables ask for it.
RANK = f"""
import os, sys, types
def log(library, line, times):
    if os.environ.get(library + "_LOG_MASK"):
        with open(os.environ[library + "_LOG_FILE"].replace("%i", str(os.getpid())), "a") as file:
            file.write((line + "\\n") * times)
log("HIPBLASLT", {BENCH!r}, 100)
log("HIPBLASLT", {BENCH!r} + " --gradient", 1)
log("CUBLASLT", {traced(compute=" epilogue=EPILOGUE_GELU_BIAS")!r}.replace("7F01", hex(os.getpid())[2:]), 10)
if os.environ.get("ROCBLAS_LAYER") == "2":
    os.write(2, b"{ROCBLAS}\\n" * 5 + b"step\\n")
if os.environ.get("PYTORCH_TUNABLEOP_RECORD_UNTUNED") == "1":
    with open(os.environ["PYTORCH_TUNABLEOP_UNTUNED_FILENAME"].replace(".csv", sys.argv[1] + ".csv"), "a") as file:
        print({ROW.replace("Gemm", "GemmAndBias")!r}, {ROW.replace("BFloat16", "Half")!r}, sep="\\n", file=file)
tunable = types.SimpleNamespace(get_validators=lambda: (("PT_VERSION", "2.11.0"),))
sys.modules["torch"] = types.SimpleNamespace(cuda=types.SimpleNamespace(tunable=tunable))
"""


def ranks(count):
    Path("rank.py").write_text(RANK)
    return ["sh", "-c", f"for i in $(seq {count}); do {shlex.quote(sys.executable)} rank.py $i & done; wait"]


def test_every_rank_is_counted_and_a_recorded_key_counts_only_if_no_log_has_it():
    done = subprocess.run([*TUNERY, "capture", "--", *ranks(3)], capture_output=True, text=True, check=True)
    assert done.stderr.startswith("step\n" * 3)
    assert "rocblas-bench" not in done.stderr
    workload = tunery.read_problems("tunery-capture.jsonl", strict=True)
    assert {entry.problem: entry.executions for entry in workload} == {
        LINEAR: 300,
        linear(bias_type="bf16", activation="gelu", max_workspace=1024): 30,
        linear(dtype="fp32"): 15,
        linear(dtype="fp16"): 0,
    }
    assert workload.applications == [Application("tunableop", {"PT_VERSION": "2.11.0"})]


def test_under_a_release_hits_and_misses_are_told_and_pytorch_reads_the_file():
    Path("a.csv").write_text(f"{VALIDATORS}{ROW.replace('BFloat16', 'float')},Gemm_Hipblaslt_7,0.25\n")
    tunery.import_files("a.csv")
    captured = tunery.capture(ranks(1), release=tunery.publish(), check=False)
    assert {(entry.library, entry.calls, entry.lookup) for entry in captured.entries if entry.problem} == {
        ("TunableOp", 5, "hit"),
        ("TunableOp", 10, "miss"),
        ("hipBLASLt", 100, "miss"),
    }


def test_the_users_own_tunableop_and_sitecustomize_are_left_to_work(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("MINE = True")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()))
    monkeypatch.setenv("PYTORCH_TUNABLEOP_ENABLED", "1")
    seen = "[sitecustomize.MINE, os.environ.get('PYTORCH_TUNABLEOP_TUNING'), any('.tunery-' in p for p in sys.path)]"
    tunery.capture([sys.executable, "-c", f"import json, os, sitecustomize, sys; json.dump({seen}, open('seen', 'w'))"])
    assert json.loads(Path("seen").read_text()) == [True, None, False]


def test_a_log_is_counted_as_it_grows_and_gives_its_disk_back(monkeypatch):
    monkeypatch.setattr(counting, "_HOLE_BYTES", 1 << 16)
    files = counting.LogFiles(Path(), "HIPBLASLT", mask=32)
    path = Path("HIPBLASLT-1.log")
    with path.open("w") as log:
        for _ in range(4):
            log.write(f"{BENCH}\n" * 20_000 + BENCH[:20])
            log.flush()
            files.poll()
            log.write(f"{BENCH[20:]}\n")
        log.flush()
        os.fsync(log.fileno())
    files.poll()
    assert files.counts == {BENCH: 80_004}
    assert 512 * path.stat().st_blocks < path.stat().st_size / 10


@given(st.lists(st.integers(0, 250), max_size=8))
def test_rocblass_lines_are_taken_out_wherever_the_stream_is_cut(cuts):
    stream = f"one\n{ROCBLAS}\n50%\r{ROCBLAS}\n[default0]:{ROCBLAS}\n./run".encode()
    stream_filter = RocblasFilter(keep=False)
    ends = sorted([0, *cuts, len(stream)])
    pieces = [stream[start:end] for start, end in pairwise(ends)]
    passed = b"".join(stream_filter.feed(piece, more=True) for piece in pieces) + stream_filter.flush(final=True)
    assert passed == b"one\n50%\r./run"
    assert (stream_filter.counts, stream_filter.copied_counts) == ({ROCBLAS[2:]: 2}, {ROCBLAS[2:]: 1})

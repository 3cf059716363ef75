"""Real cuBLASLt on a GPU."""

import sys

import pytest

import tunery
from helpers import query
from tunery import gemm

pytestmark = pytest.mark.gpu

SIZES = {"m": 256, "n": 48, "k": 1024}
FP8 = {"trans": "TN", "dtype": "fp8", "d_type": "bf16"}
PROBLEMS = [
    gemm(**SIZES, trans="TN", dtype="bf16", bias_type="bf16", activation="gelu"),
    gemm(**SIZES, trans="NT", dtype="fp16", lda=264, ldd=272, alpha=0.5, beta=2, batch=3),
    gemm(**SIZES, dtype="bf16", d_type="fp32"),
    gemm(**SIZES, compute_type="tf32"),
    gemm(**SIZES, **FP8, b_type="bf8", scale_a="scalar", scale_b="scalar", bias_type="bf16"),
    gemm(**SIZES, **FP8, scale_a="row", scale_b="row"),
    gemm(**SIZES, **FP8, scale_a="scalar", scale_b="scalar", fast_sums=True),
]


def test_each_form_has_a_checked_winner_and_no_default_is_blamed():
    summary = tunery.tune(*PROBLEMS, providers="cublaslt", use_ray=False)
    assert query("SELECT check_level, count(*) FROM best GROUP BY ALL") == [("thorough", len(PROBLEMS))]
    assert query("SELECT DISTINCT status FROM results WHERE is_default") == [("ok",)]
    assert query("SELECT count(*) > 8 * count(DISTINCT problem_id) FROM results") == [(True,)]
    assert not tunery.verify(summary.release)


def test_pytorchs_calls_and_validators_are_captured_and_it_reads_our_file():
    pytest.importorskip("torch")
    linear = "torch.ones(48, 1024).cuda().bfloat16() @ torch.ones(256, 1024).cuda().bfloat16().T"
    captured = tunery.capture([sys.executable, "-c", f"import torch\nfor _ in range(3): {linear}"])
    assert [(entry.problem, entry.calls) for entry in captured.entries] == [
        (gemm(**SIZES, trans="TN", dtype="bf16"), 3)
    ]

    release = tunery.tune(captured.path, providers="cublaslt", use_ray=False).release
    (path,) = release.glob("*/cublaslt/tunableop_results0.csv")
    reading = f"import torch; assert torch.cuda.tunable.read_file({str(path)!r}) and torch.cuda.tunable.get_results()"
    assert tunery.capture([sys.executable, "-c", reading], out="other.jsonl").status == 0

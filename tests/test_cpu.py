"""The `cpu` provider's solvers, against the reference."""

import pytest

import tunery
from helpers import check_candidates, conv, faults
from shapes import every_direction, every_shape, shaped
from tunery.errors import InputError
from tunery.problems.batchnorm import BACKWARD, TRAINING, BatchNorm
from tunery.providers import Setup, Solver
from tunery_kernels.cpu.provider import CpuProvider


@pytest.fixture
def cpu(tmp_path):
    return CpuProvider(Setup(tmp_path))


@every_shape
@every_direction
@pytest.mark.parametrize("dtype, channels_last", [("fp32", False), ("fp16", True), ("bf16", False)])
def test_every_candidate_is_right(cpu, shape, direction, dtype, channels_last):
    assert not faults(check_candidates(cpu, shaped(shape, direction, dtype, channels_last)))


@pytest.mark.parametrize(
    "changes, special_solvers",
    [
        ({}, {"CpuWinograd"}),
        ({"direction": "data"}, {"CpuWinograd"}),
        ({"filter": 1, "pad": 0, "stride": 2}, {"CpuGemm1x1"}),
        ({"filter": 7}, {"CpuFft"}),
        ({"stride": 2}, set()),
        ({"direction": "weights"}, set()),
    ],
)
def test_special_solvers_apply_beside_the_general_ones(cpu, changes, special_solvers):
    names = {solver.name for solver in cpu.applicable(conv(**changes))}
    assert names == {"CpuDirect", "CpuIm2colGemm"} | special_solvers


def test_no_solver_applies_to_int8(cpu):
    assert cpu.applicable(conv(dtype="int8")) == []


def test_it_answers_what_fin_does(cpu):
    problem = conv(n=8)
    (gemm,) = cpu.solvers(["CpuIm2colGemm"])
    assert gemm == Solver("CpuIm2colGemm", 2, "GEMM", "CPU_GEMM_ENGINE", dynamic=True, tunable=True)
    assert cpu.default(problem) == gemm.candidate("1,8")
    assert list(cpu.all_params(problem, gemm)) == ["1,8", "4,8", "8,8", "1,2", "4,2"]
    assert cpu.valid_params(problem, gemm, "4,2")
    assert not cpu.valid_params(problem, gemm, "4,99")


def test_the_workspace_holds_one_block_of_columns(cpu):
    (gemm,) = cpu.solvers(["CpuIm2colGemm"])
    pixels = 4 * 2 * 8  # images, rows and the width
    terms = 4 * 9  # channels and taps
    assert cpu.workspace_bytes(conv(n=8), gemm.candidate("4,2")) == 4 * pixels * terms


def test_an_unknown_solver_is_named_in_the_error(cpu):
    with pytest.raises(InputError, match="Nope"):
        cpu.solvers(["Nope"])


@pytest.mark.parametrize("count", [1, 2, 3, 4, 16])
@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
def test_statistics_of_a_few_values_are_well_conditioned(cpu, count, dtype):
    """Among so many groups of random values, some would have almost no variance."""
    problems = [
        BatchNorm(TRAINING, (count, 4096, 1, 1), dtype=dtype, saved=True, running=True).problem(),
        BatchNorm(BACKWARD, (count, 4096, 1, 1), dtype=dtype).problem(),
        BatchNorm(BACKWARD, (count, 16, 16, 16), spatial=False, dtype=dtype).problem(),
        tunery.layer_norm(rows=4096, features=count, dtype=dtype, training=True),
    ]
    for problem in problems:
        assert faults(check_candidates(cpu, problem)) == {}

import pytest

import tunery
from helpers import check_candidates, conv, faults
from shapes import every_direction, every_shape, shaped
from tunery.errors import InputError
from tunery.problems.batchnorm import BACKWARD, TRAINING, BatchNorm
from tunery.providers import Setup
from tunery_kernels.cpu.provider import CpuProvider


@pytest.fixture
def cpu(tmp_path):
    return CpuProvider(Setup(tmp_path))


@every_shape
@every_direction
@pytest.mark.parametrize("dtype, channels_last", [("fp32", False), ("fp16", True), ("bf16", False)])
def test_every_candidate_is_right(cpu, shape, direction, dtype, channels_last):
    assert not faults(check_candidates(cpu, shaped(shape, direction, dtype, channels_last)))


def test_applicability(cpu):
    def special(**changes):
        return {solver.name for solver in cpu.applicable(conv(**changes))} - {"CpuDirect", "CpuIm2colGemm"}

    assert special() == special(direction="data") == {"CpuWinograd"}
    assert special(filter=1, pad=0, stride=2) == {"CpuGemm1x1"}
    assert special(filter=7) == {"CpuFft"}
    assert special(stride=2) == special(direction="weights") == set()
    assert cpu.applicable(conv(dtype="int8")) == []


def test_it_answers_what_fin_does(cpu):
    problem, (gemm,) = conv(n=8), cpu.solvers(["CpuIm2colGemm"])
    assert (gemm.id, gemm.algorithm, gemm.dynamic, gemm.tunable) == (2, "GEMM", True, True)
    assert cpu.default(problem) == gemm.candidate("1,8")
    assert list(cpu.all_params(problem, gemm)) == ["1,8", "4,8", "8,8", "1,2", "4,2"]
    assert cpu.valid_params(problem, gemm, "4,2")
    assert not cpu.valid_params(problem, gemm, "4,99")
    assert cpu.workspace_bytes(problem, gemm.candidate("4,2")) == 4 * (4 * 2 * 8) * (4 * 9)
    with pytest.raises(InputError, match="Nope"):
        cpu.solvers(["Nope"])


@pytest.mark.parametrize("count", [1, 2, 3, 4, 16])
@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
def test_statistics_of_a_few_values_are_well_conditioned(count, dtype, tmp_path):
    """With so many groups, some of random values would have almost no variance."""
    problems = [
        BatchNorm(TRAINING, (count, 4096, 1, 1), dtype=dtype, saved=True, running=True).problem(),
        BatchNorm(BACKWARD, (count, 4096, 1, 1), dtype=dtype).problem(),
        BatchNorm(BACKWARD, (count, 16, 16, 16), spatial=False, dtype=dtype).problem(),
        tunery.layer_norm(rows=4096, features=count, dtype=dtype, training=True),
    ]
    provider = CpuProvider(Setup(tmp_path))
    assert [faults(check_candidates(provider, problem)) for problem in problems] == [{}] * 4

"""Our GPU kernels: emulated on the host, compiled for real targets, and run where there is a GPU."""

import shutil
import struct

import pytest
from emulated_gpu import EmulatedKernelsProvider

from helpers import check_candidates, conv, faults
from operations import batch_norms, matmuls
from shapes import every_direction, every_shape, shaped
from tunery.providers import CandidateError, Setup, Status
from tunery.runtime import Device
from tunery_kernels.gpu.compiling import compiled
from tunery_kernels.gpu.probe import run_probe
from tunery_kernels.gpu.runtime import measuring_code
from tunery_kernels.native.implicit_gemm import MatrixCoreGemm, TiledGemm, gemm_of
from tunery_kernels.native.provider import KernelsProvider

H100 = Device("h100", "H100", "nvidia", "sm_90", 132, "sm90_132")
MATMULS_AND_NORMS = {dtype: matmuls(dtype) | batch_norms(dtype) for dtype in ("fp32", "fp16")}


def only_the_default(param_sets):
    return [param_sets[0]]


def first_and_last(param_sets):
    return list(dict.fromkeys([param_sets[0], param_sets[-1]]))


def hold_launch(runtime, *, ticks, max_rounds):
    """A launch of the kernel that only waits."""
    hold = runtime.function(measuring_code(runtime.device.arch), "hold")
    return runtime.driver.launcher(hold, (1, 1, 1), (1, 1, 1), struct.pack("2q", ticks, max_rounds))


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("emulating a GPU needs g++")
    return EmulatedKernelsProvider(Setup(tmp_path_factory.mktemp("emulated")))


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    return KernelsProvider(Setup(tmp_path_factory.mktemp("gpu")))


@every_shape
@every_direction
@pytest.mark.parametrize("dtype, channels_last", [("fp32", False), ("bf16", True)])
def test_portable_kernels_are_right_when_emulated(emulated, shape, direction, dtype, channels_last):
    checks = check_candidates(emulated, shaped(shape, direction, dtype, channels_last), only_the_default)
    assert not faults(checks)
    assert {candidate.solver for candidate in checks} == {"TuneryNaiveDirect", "TuneryImplicitGemm"}


@pytest.mark.parametrize("name", MATMULS_AND_NORMS["fp16"])
def test_matmul_and_batch_norm_are_right_when_emulated(emulated, name):
    assert not faults(check_candidates(emulated, MATMULS_AND_NORMS["fp16"][name], only_the_default))


def test_other_tiles_and_many_splits_are_right_when_emulated(emulated):
    def other_tiles(param_sets):
        if param_sets == [""]:  # the naive solver has no tiles
            return param_sets
        return ["128,128,16,8,8,1", "32,64,8,4,4,3", "128,64,8,8,4,20"]

    problem = conv(n=12, c=12, k=70, image=(15, 15), dtype="fp16", direction="weights")
    assert not faults(check_candidates(emulated, problem, other_tiles))


def test_a_kernel_that_writes_nothing_fails_the_check_on_the_device(emulated, monkeypatch):
    monkeypatch.setattr("tunery_kernels.native.implicit_gemm.InTurn", lambda launches: lambda: None)
    wrong = faults(check_candidates(emulated, conv(), only_the_default))
    by_solver = {candidate.solver: fault for candidate, fault in wrong.items()}
    assert by_solver == {"TuneryImplicitGemm": "an output element is unwritten or not finite"}


def test_parameter_sets_are_many_distinct_and_valid():
    problem = conv(n=32, c=256, k=256, image=(14, 14), direction="weights")
    solver = TiledGemm()
    param_sets = solver.param_sets(problem, H100)
    assert len(param_sets) > 20
    assert len(set(param_sets)) == len(param_sets)
    assert all(solver.is_valid(problem, H100, params) for params in param_sets)


@pytest.mark.parametrize("params", ["", "64", "64,64,16,4,4,0", "63,64,16,4,4,1", "a,b"])
def test_rubbish_is_not_a_valid_parameter_set(params):
    problem = conv(n=32, c=256, k=256, image=(14, 14), direction="weights")
    assert not TiledGemm().is_valid(problem, H100, params)


@every_direction
def test_matrix_instructions_need_16_bits_and_channels_in_runs_of_8(direction):
    def applies(c=16, **changes):
        problem = conv(c=c, k=24, direction=direction, **changes)
        return bool(MatrixCoreGemm().param_sets(problem, H100))

    assert applies(dtype="fp16", layout="NHWC")
    assert applies(dtype="bf16", layout="NHWC", stride=2, filter=1, pad=0)
    assert not applies(dtype="fp32", layout="NHWC")
    assert not applies(dtype="fp16", layout="NCHW")
    assert not applies(dtype="fp16", layout="NHWC", c=3)


def test_tensors_beyond_32_bit_offsets_are_left_to_the_naive_kernel():
    assert gemm_of(conv(n=1024, c=256, image=(128, 128))) is None


@pytest.mark.parametrize("dtype", ["int8", "fp8"])
def test_no_kernel_applies_to_a_type_that_it_lacks(emulated, dtype):
    assert emulated.applicable(conv(dtype=dtype)) == []


@every_direction
def test_every_convolution_solver_compiles_with_nvrtc(tmp_path, direction):
    pytest.importorskip("cuda.bindings")
    provider = KernelsProvider(Setup(tmp_path))
    problem = conv(c=64, k=64, dtype="fp16", layout="NHWC", direction=direction)
    params_by_solver = {
        "TuneryImplicitGemmMma": "64,64,32,2,2,3,1",
        "TuneryImplicitGemm": "64,64,16,4,4,1",
        "TuneryNaiveDirect": "",
    }
    for solver in provider.solvers(params_by_solver):
        code = provider.compile(problem, solver.candidate(params_by_solver[solver.name]), "sm_90")
        assert code.startswith(b"\x7fELF")


def test_a_compile_error_carries_the_compilers_message():
    pytest.importorskip("cuda.bindings")
    with pytest.raises(CandidateError, match="nonsense") as caught:
        compiled("__global__ void f() { nonsense; }", {}, "sm_90")
    assert caught.value.status is Status.COMPILE_ERROR


@pytest.mark.gpu
@every_shape
@every_direction
@pytest.mark.parametrize("dtype, channels_last", [("fp32", False), ("fp16", True), ("bf16", True)])
def test_kernels_are_right_on_the_gpu(on_gpu, shape, direction, dtype, channels_last):
    problem = shaped(shape, direction, dtype, channels_last)
    assert not faults(check_candidates(on_gpu, problem, first_and_last))


@pytest.mark.gpu
@pytest.mark.parametrize("name", MATMULS_AND_NORMS["fp16"])
@pytest.mark.parametrize("dtype", MATMULS_AND_NORMS)
def test_matmul_and_batch_norm_are_right_on_the_gpu(on_gpu, name, dtype):
    assert not faults(check_candidates(on_gpu, MATMULS_AND_NORMS[dtype][name], first_and_last))


@pytest.mark.gpu
def test_graph_replay_times_the_kernel_that_was_last_put_in(on_gpu):
    runtime = on_gpu.runtime
    short = hold_launch(runtime, ticks=2000, max_rounds=2000)
    long = hold_launch(runtime, ticks=400_000, max_rounds=400_000)
    short_ms = runtime.time_ms(short, 8)
    long_ms = runtime.time_ms(long, 8)
    short_again_ms = runtime.time_ms(short, 8)
    assert runtime.timing == "graph-replay"
    assert long_ms > 10 * max(short_ms, short_again_ms)
    assert runtime.conditions().clock_mhz > 0


@pytest.mark.parametrize("where", ["emulated", pytest.param("on_gpu", marks=pytest.mark.gpu)])
def test_the_probe_kernel_knows_its_answer(where, request, monkeypatch):
    runtime = request.getfixturevalue(where).runtime
    probe = run_probe(runtime)
    assert probe.time_ms > 0
    assert not probe.fault

    real_fill = runtime.fill

    def fill_that_cannot_write_zeros(address, nbytes, byte):
        real_fill(address, nbytes, max(1, byte))

    monkeypatch.setattr(runtime, "fill", fill_that_cannot_write_zeros)
    assert run_probe(runtime).fault


def test_the_hold_kernel_ends_even_if_its_time_never_comes(emulated):
    launch = hold_launch(emulated.runtime, ticks=2**62, max_rounds=1000)
    assert emulated.runtime.time_ms(launch, 1) > 0

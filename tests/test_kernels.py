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
OTHERS = {dtype: matmuls(dtype) | batch_norms(dtype) for dtype in ("fp32", "fp16")}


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
    checks = check_candidates(emulated, shaped(shape, direction, dtype, channels_last), lambda sets: sets[:1])
    assert not faults(checks)
    assert {candidate.solver for candidate in checks} == {"TuneryNaiveDirect", "TuneryImplicitGemm"}


@pytest.mark.parametrize("name", OTHERS["fp16"])
def test_matmul_and_batch_norm_are_right_when_emulated(emulated, name):
    assert not faults(check_candidates(emulated, OTHERS["fp16"][name], lambda sets: sets[:1]))


def test_other_tiles_and_many_splits_are_right_when_emulated(emulated):
    problem = conv(n=12, c=12, k=70, image=(15, 15), dtype="fp16", direction="weights")
    sets = ["128,128,16,8,8,1", "32,64,8,4,4,3", "128,64,8,8,4,20"]
    assert not faults(check_candidates(emulated, problem, lambda own: sets if own[0] else own))


def test_a_kernel_that_writes_nothing_fails_the_check_on_the_device(emulated, monkeypatch):
    monkeypatch.setattr("tunery_kernels.native.implicit_gemm.InTurn", lambda launches: lambda: None)
    wrong = faults(check_candidates(emulated, conv(), lambda sets: sets[:1]))
    assert {c.solver: fault for c, fault in wrong.items()} == {
        "TuneryImplicitGemm": "an output element is unwritten or not finite"
    }


def test_parameter_sets_are_valid_and_rubbish_is_not():
    problem, solver = conv(n=32, c=256, k=256, image=(14, 14), direction="weights"), TiledGemm()
    sets = solver.param_sets(problem, H100)
    assert len(set(sets)) == len(sets) > 20
    assert all(solver.is_valid(problem, H100, params) for params in sets)
    assert not any(
        solver.is_valid(problem, H100, text) for text in ("", "64", "64,64,16,4,4,0", "63,64,16,4,4,1", "a,b")
    )


@every_direction
def test_matrix_instructions_need_16_bits_and_channels_in_runs_of_8(direction):
    def applies(**changes):
        return bool(MatrixCoreGemm().param_sets(conv(**{"c": 16, "k": 24, "direction": direction} | changes), H100))

    assert applies(dtype="fp16", layout="NHWC")
    assert applies(dtype="bf16", layout="NHWC", stride=2, filter=1, pad=0)
    assert not applies(dtype="fp32", layout="NHWC")
    assert not applies(dtype="fp16", layout="NCHW")
    assert not applies(dtype="fp16", layout="NHWC", c=3)


def test_tensors_beyond_32_bit_offsets_are_left_to_the_naive_kernel():
    assert gemm_of(conv(n=1024, c=256, image=(128, 128))) is None


@every_direction
def test_every_solver_compiles_with_nvrtc(tmp_path, direction):
    pytest.importorskip("cuda.bindings")
    provider, problem = (
        KernelsProvider(Setup(tmp_path)),
        conv(c=64, k=64, dtype="fp16", layout="NHWC", direction=direction),
    )
    for solver, params in zip(provider.all_solvers()[:3], ["64,64,32,2,2,3,1", "64,64,16,4,4,1", ""], strict=True):
        assert provider.compile(problem, solver.candidate(params), "sm_90").startswith(b"\x7fELF")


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
    assert not faults(check_candidates(on_gpu, problem, lambda sets: dict.fromkeys([sets[0], sets[-1]])))


@pytest.mark.gpu
@pytest.mark.parametrize("name", OTHERS["fp16"])
@pytest.mark.parametrize("dtype", OTHERS)
def test_matmul_and_batch_norm_are_right_on_the_gpu(on_gpu, name, dtype):
    assert not faults(check_candidates(on_gpu, OTHERS[dtype][name], lambda sets: dict.fromkeys([sets[0], sets[-1]])))


@pytest.mark.gpu
def test_graph_replay_times_the_kernel_that_was_last_put_in(on_gpu):
    runtime = on_gpu.runtime
    hold = runtime.function(measuring_code(runtime.device.arch), "hold")
    short, long = (
        runtime.driver.launcher(hold, (1, 1, 1), (1, 1, 1), struct.pack("2q", n, n)) for n in (2000, 400_000)
    )
    times = [runtime.time_ms(launch, 8) for launch in (short, long, short)]
    assert runtime.timing == "graph-replay"
    assert times[1] > 10 * max(times[0], times[2])
    assert runtime.conditions().clock_mhz > 0


@pytest.mark.parametrize("where", ["emulated", pytest.param("on_gpu", marks=pytest.mark.gpu)])
def test_the_probe_kernel_knows_its_answer(where, request, monkeypatch):
    runtime = request.getfixturevalue(where).runtime
    probe = run_probe(runtime)
    assert probe.time_ms > 0
    assert not probe.fault
    fill = runtime.fill
    monkeypatch.setattr(runtime, "fill", lambda address, nbytes, byte: fill(address, nbytes, byte or 1))
    assert run_probe(runtime).fault


def test_the_hold_kernel_ends_even_if_its_time_never_comes(emulated):
    runtime = emulated.runtime
    hold = runtime.function(measuring_code(runtime.device.arch), "hold")
    launch = runtime.driver.launcher(hold, (1, 1, 1), (1, 1, 1), struct.pack("2q", 2**62, 1000))
    assert runtime.time_ms(launch, 1) > 0

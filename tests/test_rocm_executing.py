"""Real MIOpen's kernels and ours, executed on the CPU by the null device. Outputs are real, and times synthetic."""

import json
import re
import shlex
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest

import tunery
from helpers import ROOT, TUNERY, manifest, query
from null_device import MI210
from tunery.formats.miopen.keys import find_key

pytestmark = pytest.mark.rocm

NHWC = "-I NHWC -f NHWC -O NHWC"
NDHWC = "-I NDHWC -f NDHWC -O NDHWC"
PLANE = "-n 2 -c 8 -H 10 -W 12 -k 8 -y 3 -x 3 -p 1 -q 1"
VOLUME = "-n 2 -c 4 --in_d 4 -H 6 -W 5 -k 6 --fil_d 2 -y 3 -x 3 -p 1 -q 1 --spatial_dim 3"
SUFFIXES = ("", "fp16", "bfp16")
# This flag is needed only because the times are synthetic. The tests see to it that every winner was checked.
SYNTHETIC = "--allow-unverified"


@pytest.fixture(scope="session")
def device(tmp_path_factory):
    return replace(MI210, executing_cache=tmp_path_factory.mktemp("executing"))


def convolutions(suffix):
    """Driver commands. Each stands for all three directions."""
    shapes = [PLANE, f"{PLANE} {NHWC}", f"{PLANE} -g 2 -u 2 -v 2", f"{PLANE} -g 4 {NHWC}", VOLUME, f"{VOLUME} {NDHWC}"]
    return [f"conv{suffix} {shape}" for shape in shapes]


def batch_norms(suffix):
    passes = ("--forw 1 -s 1 -r 1", "--forw 2", "--forw 0 -b 1 -s 1")
    return [f"bnorm{suffix} -n 4 -c 8 -H 5 -W 6 -m {mode} {flags}" for mode, flags in product((0, 1), passes)]


def write(commands):
    Path("problems.txt").write_text("\n".join(commands))
    return "problems.txt"


def assert_all_is_right(count):
    """No candidate failed, and each of `count` problems has a checked winner."""
    # This solver's search can end on parameters with which MIOpenDriver finds it wrong too.
    excused = "solver LIKE 'ConvOclBwdWrW2<%' AND params <> '' AND status = 'wrong_result'"
    assert query(f"SELECT solver, find_key, message FROM results WHERE status <> 'ok' AND NOT ({excused})") == []
    assert query("SELECT count(*) FROM best") == [(count,)]
    assert query("SELECT problem_id FROM best WHERE NOT checked") == []
    assert manifest()["folders"][0]["unverified"] == 0


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_from_captured_calls_to_checked_winners_that_miopen_then_runs(device, suffix):
    commands = convolutions(suffix)
    application = "; ".join(f"MIOpenDriver {command} -i 1" for command in commands)
    device.tunery("capture", "--", "sh", "-ec", application.replace("-i 1", "-i 1 -V 0"))
    device.tune("tunery-capture.jsonl", "--provider", "miopen", SYNTHETIC)
    assert_all_is_right(3 * len(commands))
    assert "Asked miopen about 18 problems" in device.tunery("verify", "--live", "tunery-releases").stderr

    script = f'eval "$({shlex.join(TUNERY)} env tunery-releases)"; {application}'
    done = device.run("sh", "-ec", script, MIOPEN_LOG_LEVEL="5")
    release = tunery.open_release("tunery-releases")
    winners = [release.select(f"{command} -F {bit}")[0].solver for command, bit in product(commands, (1, 2, 4))]
    assert re.findall(r"Chosen Algorithm: ([\w<>]+)", done.stderr) == winners
    assert "Find-db regenerating" not in done.stderr
    assert done.stdout.count("Verifies OK on CPU reference") == len(winners)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_batch_norm_has_checked_winners_that_miopen_picks(device, suffix):
    device.tune(write(batch_norms(suffix)), "--provider", "miopen", SYNTHETIC)
    assert_all_is_right(6)
    assert "Asked miopen about 6 problems" in device.tunery("verify", "--live", "tunery-releases").stderr


@pytest.mark.parametrize(
    "command, solver",
    [
        ("convbfp16 -n 128 -c 32 -H 4 -W 4 -k 64 -y 3 -x 3 -p 1 -q 1 -F 4", "GemmWrwUniversal"),
        ("convfp16 -n 1 -c 256 -H 8 -W 8 -k 8 -y 3 -x 3 -p 1 -q 1 -F 1", "ConvOclDirectFwd"),
        ("convfp16 -n 4 -c 1024 -H 14 -W 14 -k 32 -y 1 -x 1 -F 1", "ConvOclDirectFwd1x1"),
    ],
)
def test_miopens_sums_in_16_bits_are_right_and_marked(device, command, solver):
    device.tune(write([command]), "--provider", "miopen", "--solver", solver, "--search-time", "1s", SYNTHETIC)
    assert_all_is_right(1)
    math = "bf16" if "bfp16" in command else "fp16"
    assert (math, "thorough") in query(f"SELECT math, check_level FROM results WHERE solver = '{solver}'")
    assert solver in [ranked.solver for ranked in tunery.open_release("tunery-releases").select(command)]


def test_gemm_stays_in_the_record_where_it_is_the_installed_default(device):
    command = "convbfp16 -n 128 -c 32 -H 4 -W 4 -k 64 -y 3 -x 3 -p 1 -q 1 -F 4"
    key = find_key(tunery.parse_problem(command))
    Path("db").mkdir()
    record = f"{key}=GemmWrwUniversal:0.1,9216,miopenConvolutionBwdWeightsAlgoGEMM\n"
    Path("db/gfx90a68.HIP.fdb.txt").write_text(record)
    device.tune(write([command]), "--provider", "miopen", "--search-time", "1s", SYNTHETIC, MIOPEN_SYSTEM_DB_PATH="db")
    assert query("SELECT solver, status, math FROM results WHERE is_default") == [("GemmWrwUniversal", "ok", "bf16")]
    (find_db,) = Path("tunery-releases/current").glob("*/miopen/*.fdb.txt")
    assert "GemmWrwUniversal" in find_db.read_text()


def test_a_batch_norm_of_two_values_has_a_winner(device):
    shape = "bnorm -n 2 -c 256 -H 1 -W 1 -m 1"
    device.tune(write([f"{shape} --forw 1 -s 1 -r 1", f"{shape} --forw 0 -b 1"]), "--provider", "miopen", SYNTHETIC)
    assert_all_is_right(2)


def test_a_problem_for_which_miopen_has_no_solver_is_skipped_once(device):
    without_solver = "bnorm -n 4 -c 3 -H 5 -W 7 -m 1 --forw 2 --layout NHWC"
    with_solver = "bnorm -n 4 -c 8 -H 5 -W 6 -m 1 --forw 2"
    device.tune(write([without_solver, with_solver]), "--provider", "miopen", SYNTHETIC)
    ((message,),) = query("SELECT message FROM results WHERE status = 'skipped'")
    assert "No solver found" in message
    assert "Measured 0 problems" in device.tune("problems.txt", "--provider", "miopen", SYNTHETIC).stdout


def test_a_problem_that_allows_tf32_is_plain_fp32_where_miopen_has_none(device):
    command = f"conv {PLANE} -F 1"
    device.tune(write([f"{command} -M 0"]), "--provider", "miopen", SYNTHETIC, MIOPEN_TF32_OVERRIDE="1")
    assert_all_is_right(1)
    ((find_key, perf_key),) = query("SELECT find_key, perf_key FROM best")
    assert not find_key.endswith("TF32")
    assert not perf_key.endswith("TF32")
    assert "Measured 0 problems" in device.tune("problems.txt", "--provider", "miopen", SYNTHETIC).stdout
    application = f"MIOpenDriver {command} -i 1 -V 0".split()
    device.tunery("capture", "--release", "tunery-releases", "--", *application, MIOPEN_TF32_OVERRIDE="1")
    assert json.loads(Path("tunery-capture.jsonl").read_text())["lookup"] == "hit"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_our_own_kernels_are_right_and_run_from_the_release(device, suffix):
    commands = [*convolutions(suffix), *batch_norms(suffix)]
    device.tune(write(commands), "--provider", "kernels", "--max-candidates", "3", SYNTHETIC)
    assert_all_is_right(24)
    solvers = {solver for (solver,) in query("SELECT DISTINCT solver FROM results WHERE checked")}
    assert len(solvers) == 3

    script = f"""
import numpy as np, tunery
plan = tunery.open_release("tunery-releases").select("{commands[0]} -F 1")
print(float(plan.run(x=np.ones((2, 8, 10, 12)), w=np.ones((8, 8, 3, 3)))[1, 3, 4, 5]))
"""
    assert float(device.run(TUNERY[0], "-c", script).stdout) == 8 * 3 * 3


DEVICE_REFERENCES = """
import sys
sys.path[:0] = sys.argv[1:]
from test_device_data import PROBLEMS, assert_as_on_the_host
from tunery_kernels.gpu.generating import GpuGenerator
from tunery_kernels.gpu.own_kernels import OwnKernels
from tunery_kernels.gpu.runtime import GpuRuntime
from tunery_kernels.gpu.vendors import open_driver

runtime = GpuRuntime(open_driver("amd"))
runtime.generator = GpuGenerator(OwnKernels(runtime.driver))
for problem in PROBLEMS.values():
    assert_as_on_the_host(runtime, problem)
print(len(PROBLEMS))
"""


def test_the_devices_references_equal_the_hosts_through_hip(device):
    done = device.run(TUNERY[0], "-c", DEVICE_REFERENCES, ROOT / "tests", ROOT / "tests/doubles")
    assert int(done.stdout) > 40


@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_the_reference_kernels_compile_for_other_amd_targets(device, arch):
    script = f"from tunery_kernels.gpu.own_kernels import generating_code; print(generating_code('{arch}')[:4])"
    assert "ELF" in device.run(TUNERY[0], "-c", script, ROCM_NULL_EXECUTE="0", TUNERY_CACHE="cache").stdout


def test_miopen_runs_a_predicted_record_without_searching_and_a_quick_race_checks_it(device):
    def command(channels):
        return f"conv -n 2 -c {channels} -H 10 -W 12 -k 8 -y 3 -x 3 -p 1 -q 1 -F 1"

    device.tune(write(map(command, (4, 8, 16))), "--provider", "miopen", SYNTHETIC)
    device.tunery("learn")
    assert "and a worker confirmed" in device.tunery("cover", write([command(12)]), SYNTHETIC).stderr
    predicted = tunery.open_release("tunery-releases").select(command(12))[0]
    assert "Asked miopen about 4 problems" in device.tunery("verify", "--live", "tunery-releases").stderr
    script = f'eval "$({shlex.join(TUNERY)} env tunery-releases)"; MIOpenDriver {command(12)} -i 1'
    done = device.run("sh", "-ec", script, MIOPEN_LOG_LEVEL="5")
    assert re.findall(r"Chosen Algorithm: ([\w<>]+)", done.stderr) == [predicted.solver]
    assert "Find-db regenerating" not in done.stderr
    assert "Verifies OK on CPU reference" in done.stdout

    device.tune("problems.txt", "--provider", "miopen", "--quick", SYNTHETIC)
    measured = tunery.open_release("tunery-releases").select(command(12))
    assert (measured[0].source, measured[0].checked) == ("measured", True)
    needed = query(f"SELECT workspace_bytes FROM latest WHERE scope = 'top=8' AND solver = '{predicted.solver}'")
    assert set(needed) == {(predicted.workspace_bytes,)}

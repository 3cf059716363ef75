"""Real MIOpen and hiprtc on the null device. No kernel executes, and every time is synthetic."""

import bz2
import json
import os
import random
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import tunery
from helpers import manifest, query
from null_device import MI210, MI300X, W7900
from tunery.formats.miopen.driver import driver_command
from tunery.formats.miopen.keys import find_key, perf_key

pytestmark = pytest.mark.rocm

POINTWISE = "conv -n 16 -c 64 -H 28 -W 28 -k 64 -y 1 -x 1 -F 1"
STRIDED = "conv -n 8 -c 32 -H {0} -W {0} -k 64 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -F 2"
GROUPED = "convfp16 -n 8 -c 64 -H 14 -W 14 -k 64 -y 3 -x 3 -p 1 -q 1 -g 2 -I NHWC -f NHWC -O NHWC -F 4"
UNVERIFIED = ("--provider", "miopen", "--no-verify", "--allow-unverified")
both_devices = pytest.mark.parametrize("device", [MI210, MI300X], ids=lambda device: device.base)


def log_of(*commands):
    """Write a MIOpen log of these commands, and return its name."""
    lines = [f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver {command}\n" for command in commands]
    Path("model.log").write_text("".join(lines))
    return "model.log"


def rankings(find_db):
    """For each key in the text of a find-db, its (solver, time) pairs with a positive time, fastest first."""
    by_key = {}
    for line in find_db.splitlines():
        key, entries = line.split("=")
        ranking = []
        for entry in entries.split(";"):
            solver, time_ms, *_ = entry.replace(":", ",").split(",")
            if float(time_ms) > 0:
                ranking.append((solver, float(time_ms)))
        by_key[key] = sorted(ranking, key=lambda pair: pair[1])
    return by_key


def ranking_in(answer):
    """The (solver, time) pairs in what `NullDevice.ask` returned."""
    return [(solution["solver"], solution["time_ms"]) for solution in answer]


def loaded_params_in(answer):
    """The parameters that MIOpen took from a perf-db, by solver, in what `NullDevice.ask` returned."""
    return {solution["solver"]: solution["params"] for solution in answer if solution["perf_db"] == "loaded"}


def launches_in(log_name):
    return [json.loads(line) for line in Path(log_name).read_text().splitlines()]


def has_an_answer_in_this_build(key, ranking):
    """This build lacks Composable Kernel and MLIR, and drops their solvers. It does have the naive ones."""
    return "INT8" not in key and any("Naive" in solver for solver, _ in ranking)


def test_amds_database_goes_through_and_miopen_reads_it_back(shared):
    original = shared / "miopen/gfx90a68.HIP.fdb.txt.bz2"
    assert tunery.import_files(original).invalid_times == 1179
    original_rankings = rankings(bz2.decompress(original.read_bytes()).decode())
    expected = {key: ranking for key, ranking in original_rankings.items() if ranking}
    assert rankings((tunery.publish() / "gfx90a68/miopen/gfx90a68.HIP.fdb.txt").read_text()) == expected

    tunery.import_files(*(shared / "miopen-observed/user-db").glob("gfx90a68*"))
    release = tunery.publish()
    system_folder = release / "gfx90a68/miopen"
    user_folder = tunery.publish(miopen=tunery.MiopenTarget("6.4", user=True)) / "gfx90a68/miopen"
    flags_by_folder = {system_folder: [], user_folder: ["--user"]}
    assert tunery.verify(release) == []

    published = rankings((system_folder / "gfx90a68.HIP.fdb.txt").read_text())
    known = {solver["name"] for solver in json.loads((shared / "miopen-observed/solver-ids.json").read_text())}
    keys = [key for key, ranking in expected.items() if has_an_answer_in_this_build(key, ranking)]
    for key in random.Random(0).sample(keys, 6):
        command = driver_command(tunery.parse_problem(key))
        for folder, flags in flags_by_folder.items():
            theirs = ranking_in(MI210.ask(folder, command, *flags))
            answered = {solver for solver, _ in theirs}
            ours = [(solver, pytest.approx(ms, rel=1e-5)) for solver, ms in published[key] if solver in answered]
            assert theirs == ours
            assert answered <= known

    plan = tunery.open_release(release).select(POINTWISE)
    published_params = {choice.solver: choice.params for choice in plan if choice.params}
    assert published_params
    for folder, flags in flags_by_folder.items():
        assert loaded_params_in(MI210.ask(folder, POINTWISE, "--params", *flags)) == published_params


@both_devices
def test_nothing_executes_so_the_check_rejects_every_candidate(device):
    done = device.tune(log_of(POINTWISE), "--provider", "miopen", "--allow-unverified", expect=1)
    assert "nothing is published" in done.stderr
    assert not Path("tunery-releases/current").exists()
    assert query("SELECT DISTINCT status, message FROM results") == [
        ("wrong_result", "an output element is unwritten or not finite")
    ]


def solvers_of_a_normal_find(device, command):
    """A normal Find records every applicable solver."""
    shutil.rmtree("found", ignore_errors=True)
    variables = {"MIOPEN_FIND_MODE": "NORMAL", "MIOPEN_USER_DB_PATH": "found", "MIOPEN_CUSTOM_CACHE_DIR": "found/cache"}
    device.run("MIOpenDriver", *command.split(), "-V", "0", "-i", "1", **variables)
    find_db = next(Path("found").glob("*.ufdb.txt"))
    (ranking,) = rankings(find_db.read_text()).values()
    return {solver for solver, _ in ranking}


def raced_candidates(command):
    """The (solver, params) pairs of a problem's latest race, the best last."""
    problem = tunery.parse_problem(command)
    return query(f"SELECT solver, params FROM latest WHERE problem_id = '{problem.id}' ORDER BY rank DESC")


def best_tuned_candidates(command):
    """Each solver's best candidate, if that has parameters."""
    best_params = dict(raced_candidates(command))
    return {(solver, params) for solver, params in best_params.items() if params}


@both_devices
def test_from_a_log_to_a_release_that_miopen_reads_back(device):
    # These two share a perf key.
    odd = STRIDED.format(13)
    even = STRIDED.format(14)
    commands = [POINTWISE, odd, even, GROUPED]
    device.tune(log_of(*commands), *UNVERIFIED)
    assert manifest()["unverified"]
    assert query("SELECT DISTINCT checked, method FROM results") == [(False, "synthetic")]
    assert query("SELECT DISTINCT status FROM results") == [("ok",)]
    assert not list(Path("home").rglob("miopen")), "the user's own databases and cache are not touched"

    folder = Path("tunery-releases/current", device.name, "miopen")
    find_db = rankings((folder / f"{device.base}.HIP.fdb.txt").read_text())
    perf_db = dict(line.split("=") for line in (folder / f"{device.base}.db.txt").read_text().splitlines())
    for command in commands:
        problem = tunery.parse_problem(command)
        answer = device.ask(folder, command, "--params")
        assert ranking_in(answer) == find_db[find_key(problem)]
        loaded = {f"{solver}:{params}" for solver, params in loaded_params_in(answer).items()}
        published = {entry for entry in perf_db.get(perf_key(problem), "").split(";") if entry}
        assert loaded == published
        raced = {solver for solver, _ in raced_candidates(command)}
        assert raced == solvers_of_a_normal_find(device, command)

    best = best_tuned_candidates(odd) | best_tuned_candidates(even)
    assert best
    assert best <= set(raced_candidates(odd)), "it has met the other problem's best parameters"
    assert best <= set(raced_candidates(even)), "it has met the other problem's best parameters"
    assert "Asked miopen about 4 problems" in device.tunery("verify", "--live", "tunery-releases").stderr
    assert "Measured 0 problems" in device.tune("model.log", *UNVERIFIED).stdout


def bundled_miopen(folder, tail=b""):
    """Lay out a wheel with its own MIOpen, HIP runtime and databases. `tail` makes the library another build."""
    root = Path(os.environ["ROCM_NULL_ROOT"])
    libraries = Path(folder, "torch/lib")
    libraries.mkdir(parents=True, exist_ok=True)
    (libraries / "libMIOpen.so").write_bytes((root / "usr/lib/x86_64-linux-gnu/libMIOpen.so.1.0").read_bytes() + tail)
    shutil.copy(root / "opt/rocm-null/lib/libamdhip64.so.6", libraries)
    Path(folder, "torch/share/miopen/db").mkdir(parents=True, exist_ok=True)
    return libraries / "libMIOpen.so"


def test_an_applications_own_library_gives_the_default_and_the_base():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "app"], check=True)
    packages = next(Path("app/lib").glob("python*/site-packages"))
    library = bundled_miopen(packages)
    problem = tunery.parse_problem(POINTWISE)
    installed = packages / "torch/share/miopen/db"
    shipped = "ConvBinWinogradRxSf3x2:0.5,0,miopenConvolutionFwdAlgoWinograd"
    untuned = f"{find_key(tunery.parse_problem(POINTWISE + ' -n 2'))}={shipped}"
    (installed / "gfx90a68.HIP.fdb.txt").write_text(f"{find_key(problem)}={shipped}\n{untuned}\n")
    (installed / "gfx90a68.db.txt").write_text(f"{perf_key(problem)}=ConvBinWinogradRxSf3x2:77\n")
    (installed / "gfx90a_extra.model").write_text("weights")

    MI210.tune(log_of(POINTWISE), *UNVERIFIED, "--from-python", "app/bin/python")
    assert query("SELECT solver, params FROM results WHERE is_default") == [("ConvBinWinogradRxSf3x2", "77")]
    facts = manifest()["folders"][0]["facts"]
    folder = Path("tunery-releases/current", MI210.name, "miopen")
    assert facts["library_path"] == str(library.resolve())
    assert facts["miopen"] == "3.4.0"
    assert Path(facts["hip_path"]).parent == library.resolve().parent
    assert untuned in (folder / "gfx90a68.HIP.fdb.txt").read_text()
    assert (folder / "gfx90a_extra.model").exists()

    assert "Measured 0 problems" in MI210.tune("model.log", *UNVERIFIED, "--miopen-lib", library).stdout
    bundled_miopen(packages, tail=b"another build")
    assert "Measured 1 problems" in MI210.tune("model.log", *UNVERIFIED, "--miopen-lib", library).stdout


def test_a_live_check_notices_parameters_that_miopen_rejects():
    problem = tunery.parse_problem(POINTWISE)
    Path("gfx90a68.HIP.fdb.txt").write_text(f"{find_key(problem)}=ConvAsm1x1U:0.5,0,miopenConvolutionFwdAlgoDirect")
    Path("gfx90a68.db.txt").write_text(f"{perf_key(problem)}=ConvAsm1x1U:9,9,9,9,9,9,9,9")
    tunery.import_files("gfx90a68.HIP.fdb.txt", "gfx90a68.db.txt")
    tunery.publish()
    assert "picks ConvAsm1x1U() for" in MI210.tunery("verify", "--live", "tunery-releases", expect=1).stdout
    assert "not this machine's" in MI300X.tunery("verify", "--live", "tunery-releases", expect=2).stderr


def test_with_real_compiling_a_solver_that_does_not_build_is_a_row():
    solvers = ("--solver", "ConvHipImplicitGemmV4R4Fwd", "--solver", "ConvOclDirectFwd1x1", "--search-time", "2s")
    MI210.tune(log_of(POINTWISE), *UNVERIFIED, *solvers, "--timeout", "45s", ROCM_NULL_COMPILE="1")
    statuses = dict(query("SELECT solver, status FROM results WHERE params = ''"))
    assert statuses["ConvHipImplicitGemmV4R4Fwd"] == "compile_error"
    assert statuses["ConvOclDirectFwd1x1"] == "ok"


def test_batch_norm(shared):
    shutil.copy(shared / "miopen/commands/batch_norm.txt", ".")
    MI210.tune("batch_norm.txt", *UNVERIFIED)
    winners = [solver for (solver,) in query("SELECT solver FROM best")]
    assert len(winners) == len(tunery.read_problems("batch_norm.txt"))
    assert all(solver.startswith("Bn") for solver in winners)


@pytest.mark.parametrize("device", [MI210, MI300X, W7900], ids=lambda device: device.base)
def test_our_kernels_compile_with_hiprtc_and_launch(device):
    log = log_of(
        "convbfp16 -n 64 -c 8 -H 8 -W 8 -k 4 -y 3 -x 3 -F 4",
        "convfp16 -n 1 -c 4 -H 8 -W 8 -k 4 -y 1 -x 1 -F 1",
        "bnormfp16 -n 2 -c 8 -H 4 -W 4 -m 1 --forw 0 -b 1 -s 1",
    )
    device.tune(log, "--provider", "kernels", expect=1)
    assert query("SELECT DISTINCT status FROM results") == [("wrong_result",)]
    device.tune(
        log, "--provider", "kernels", "--no-verify", "--allow-unverified", ROCM_NULL_LOG=str(Path("launches").resolve())
    )
    assert query("SELECT DISTINCT status, time_ms > 0 FROM latest") == [("ok", True)]
    launches = launches_in("launches")
    assert {launch["kernel"] for launch in launches} == {
        "hold",
        "mark",
        "naive",
        "gemm",
        "add_splits",
        "add_up",
        "derive",
        "apply",
    }
    assert all(launch["args"] for launch in launches)


def test_a_gpu_uses_its_vendors_provider_and_the_self_test_leaves_a_bundle():
    assert MI210.tunery("tune", "demo", "--dry-run").stdout.startswith(f"miopen on {MI210.name}")
    assert "no checked winner" in MI210.tunery("doctor", "--self-test", expect=1).stdout
    assert "passed" in MI210.tunery("doctor", "--self-test", "--no-verify", SECRET_TOKEN="hunter2").stdout
    report = zipfile.ZipFile("tunery-self-test.zip").read("report.json").decode()
    assert json.loads(report)["providers"]["miopen"]["facts"]["miopen"] == "3.4.0"
    assert "hunter2" not in report


GRAPH_UPDATE = """
import struct
from tunery_kernels.gpu.launches import KernelGraph
from tunery_kernels.gpu.runtime import GpuRuntime, measuring_code
from tunery_kernels.gpu.vendors import open_driver
runtime = GpuRuntime(open_driver("amd"))
def launch(name, blocks, value):
    function = runtime.function(measuring_code("gfx90a"), name)
    return runtime.driver.launcher(function, (blocks, 1, 1), (1, 1, 1), struct.pack("2q", value, 1))
first = launch("hold", 1, 1)
graph = KernelGraph(runtime.driver, [first, first])
graph()
graph.update([first, launch("mark", 3, 2)])
graph()
"""


def test_updating_a_graphs_node_takes_effect_through_hip_python():
    MI210.run(sys.executable, "-c", GRAPH_UPDATE, ROCM_NULL_LOG=str(Path("launches").resolve()))
    # Each as its kernel, its blocks, and the first byte of its arguments in hex.
    launches = [(launch["kernel"], launch["grid"][0], launch["args"][:2]) for launch in launches_in("launches")]
    hold = ("hold", 1, "01")
    assert launches == [hold, hold, hold, ("mark", 3, "02")]


def test_compiling_without_a_gpu_fills_the_cache_that_tuning_uses():
    log = log_of("conv -n 1 -c 4 -H 8 -W 8 -k 4 -y 1 -x 1 -F 1")
    MI300X.tunery("compile", log, "--target", "gfx942130", ROCM_NULL_DEVICES="0")
    filled = set(Path("cache").rglob("*"))
    MI300X.tune(log, "--provider", "kernels", "--no-verify", "--allow-unverified")
    assert len(filled) > 3
    assert set(Path("cache").rglob("*")) == filled

"""What real MIOpen and hiprtc on the null device show of today's installations. No kernel executes."""

import itertools
import json
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tunery
from helpers import TUNERY, manifest, query
from null_device import MI210, NullDevice
from tunery.formats.miopen.driver import read_command
from tunery.formats.miopen.keys import find_key, perf_key
from tunery.support.files import sha256

pytestmark = pytest.mark.rocm

POINTWISE = "conv -n 16 -c 64 -H 28 -W 28 -k 64 -y 1 -x 1 -F 1"
UNVERIFIED = ("--provider", "miopen", "--no-verify", "--allow-unverified")
CK_ENTRY = (
    "ConvHipImplicitGemmGroupFwdXdlops:Xdl_V3<64, BlkGemmPipelineScheduler: Intrawave, BlkGemmPipelineVersion: v3>"
)
FOLDER = Path("tunery-releases/current", MI210.name, "miopen")


def write(name, text):
    """Write a file, with its folders, and return its absolute path."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return str(Path(name).resolve())


def python_path_with(folder):
    """This test's PYTHONPATH, with the folder in front."""
    folders = [str(Path(folder).resolve())]
    if inherited := os.environ.get("PYTHONPATH"):
        folders.append(inherited)
    return os.pathsep.join(folders)


def facts(**variables):
    """The build facts of the `miopen` provider, in a process with these variables."""
    script = "import json, tunery; print(json.dumps(tunery.doctor(['miopen'])['miopen'].facts))"
    return json.loads(MI210.run(sys.executable, "-c", script, **variables).stdout)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1151", "gfx1201"])
def test_the_hold_kernel_reads_the_wall_clock(arch):
    script = f"from tunery_kernels.gpu.runtime import measuring_code as code; open('code', 'wb').write(code('{arch}'))"
    MI210.run(sys.executable, "-c", script)
    assembly = MI210.run("llvm-objdump-21", "--disassemble-symbols=hold", "code").stdout
    assert "SHADER_CYCLES" not in assembly
    assert re.search("s_memrealtime|MSG_RTN_GET_REALTIME", assembly)


def test_an_installed_entry_with_colons_survives_beside_one_that_miopen_loads():
    untuned = f"{POINTWISE} -n 2"
    problem = tunery.parse_problem(untuned)
    line = f"{perf_key(problem)}={CK_ENTRY};ConvBinWinogradRxSf3x2:77"
    write("db/gfx90a68.db.txt", f"{line}\n")
    write("db/batchnorm_gfx90a68.db.txt", "2x2x8x4x4x1x1x1x0xNCHWxTrnxFP32x1=BnFwdTrainingSpatial:1\n")
    write("db/gfx90a68.HIP.fdb.txt", f"{find_key(problem)}=ConvBinWinogradRxSf3x2:1,0,miopenConvolutionFwdAlgoWinograd")
    MI210.tune(write("a.txt", POINTWISE), *UNVERIFIED, "--solver", "GemmFwd1x1_0_1", MIOPEN_SYSTEM_DB_PATH="db")
    published = (FOLDER / "gfx90a68.db.txt").read_text()
    assert line in published.splitlines()
    assert "BnFwdTrainingSpatial:1" in published
    (answer,) = MI210.ask(FOLDER, untuned, "--params")
    assert answer["perf_db"] == "loaded"
    assert answer["params"] == "77"


def test_solvers_find_their_models_while_the_databases_are_hidden():
    """The file is no model, so MIOpen fails in another way once it has found it."""
    mi100 = NullDevice("gfx908:sramecc+:xnack-", 120, "gfx90878")

    def failures(name):
        """The messages of a run whose system folder is `<name>-db`."""
        store = f"store-{name}"
        flags = ("--solver", "ConvAsm1x1U", "--remeasure", "--store", store, "--out", name, "--no-prefect", "--no-ray")
        command = (*TUNERY, "tune", write("a.txt", POINTWISE), *UNVERIFIED, *flags)
        whatever_its_status = ("sh", "-c", '"$@" || true', "sh")
        mi100.run(*whatever_its_status, *command, MIOPEN_SYSTEM_DB_PATH=str(Path(f"{name}-db").resolve()))
        return str(query("SELECT message FROM results WHERE solver = 'ConvAsm1x1U'", store))

    write("with-db/gfx908_ConvAsm1x1U_metadata.ktn.model", "no model")
    assert "Unable to load file" in failures("without")
    assert "parse_error" in failures("with")


def test_the_ck_plugin_is_not_taken_for_miopen_and_is_part_of_the_build():
    plugin = Path("libMIOpenCKGroupedConv_gfx90a.so").resolve()
    subprocess.run(["gcc", "-shared", "-x", "c", "-o", plugin, os.devnull], check=True)
    # MIOpen loads it with its first handle, which is after MIOpen itself.
    write(
        "site/sitecustomize.py",
        "import ctypes\n"
        "load = ctypes.CDLL.__init__\n"
        "def with_plugin(self, name, *more, **options):\n"
        "    load(self, name, *more, **options)\n"
        f"    if 'libMIOpen.so' in str(name): ctypes.CDLL({str(plugin)!r})\n"
        "ctypes.CDLL.__init__ = with_plugin\n",
    )
    found = facts(PYTHONPATH=python_path_with("site"))
    assert found == facts() | {"ck_plugin_path": str(plugin), "ck_plugin_sha256": sha256(plugin)}


def test_a_release_carries_what_miopen_reads_and_no_other_cu_counts_records():
    """This MIOpen does not fall back on the nearest count, and Tunery learns that from its log."""
    MI210.run("MIOpenDriver", *POINTWISE.split(), "-V", "0", "-i", "1", MIOPEN_CUSTOM_CACHE_DIR="compiled")
    write("db/gfx90a6e.HIP.fdb.txt", "1-1-1-1x1-1-1-1-1-0x0-1x1-1x1-0-NCHW-FP32-F=A:1,0,miopenConvolutionFwdAlgoGEMM")
    shutil.copy(next(Path("compiled").rglob("*.ukdb")), "db/gfx90a68.kdb")
    for name in ("gfx908.tn.model", "lgbm_rank.bin", "next/weights.bin", "gfx942130.kdb"):
        write(f"db/{name}", name)
    MI210.tune(write("a.txt", POINTWISE), *UNVERIFIED, "--solver", "GemmFwd1x1_0_1", MIOPEN_SYSTEM_DB_PATH="db")
    carried = manifest()["folders"][0]["databases"]["base"]
    assert sorted(carried) == ["gfx908.tn.model", "gfx90a68.kdb", "lgbm_rank.bin", "next/weights.bin"]

    variables = {
        "MIOPEN_SYSTEM_DB_PATH": str(FOLDER.resolve()),
        "MIOPEN_CUSTOM_CACHE_DIR": "empty",
        "MIOPEN_FIND_MODE": "NORMAL",  # so that it needs the kernels of every solver
        "MIOPEN_LOG_LEVEL": "6",
    }
    done = MI210.run("MIOpenDriver", *POINTWISE.split(), "-V", "0", "-i", "1", **variables)
    assert "Successfully loaded binary" in done.stderr
    assert tunery.verify("tunery-releases") == []


def test_inherited_variables_do_not_narrow_the_race():
    def solvers(store, **variables):
        problems = write("a.txt", f"{POINTWISE} -F 4")
        MI210.tune(problems, *UNVERIFIED, "--store", store, "--out", f"{store}-releases", **variables)
        return query("SELECT DISTINCT solver FROM results ORDER BY ALL", store)

    with_variables = solvers("a", MIOPEN_DEBUG_CONVOLUTION_DETERMINISTIC="1", MIOPEN_SEARCH_CUTOFF="1")
    assert with_variables == solvers("b")


def wheels(folder):
    """ROCm as pip installs it, with a `rocm_sdk` that finds its libraries."""
    root = Path(os.environ["ROCM_NULL_ROOT"])
    core = Path(folder, "_rocm_sdk_core/lib").resolve()
    libraries = Path(folder, "_rocm_sdk_libraries/lib").resolve()
    core.mkdir(parents=True)
    libraries.mkdir(parents=True)
    paths = {
        "miopen": shutil.copy(root / "usr/lib/x86_64-linux-gnu/libMIOpen.so.1.0", libraries / "libMIOpen.so.1"),
        "amdhip64": shutil.copy(root / "opt/rocm-null/lib/libamdhip64.so.6", core),
        "hiprtc": "/usr/lib/x86_64-linux-gnu/libhiprtc.so",
    }
    paths = {name: str(path) for name, path in paths.items()}
    write(f"{folder}/rocm_sdk.py", f"import pathlib\ndef find_libraries(name): return [pathlib.Path({paths}[name])]\n")
    return paths


def test_miopen_comes_from_the_wheels_that_hip_comes_from():
    paths = wheels("ours")
    found = facts(PYTHONPATH=python_path_with("ours"))
    assert found["library_path"] == paths["miopen"]
    assert found["hip_path"] == paths["amdhip64"]


def test_an_applications_wheels_win_over_those_beside_tunery():
    wheels("ours")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "app"], check=True)
    paths = wheels(next(Path("app/lib").glob("python*/site-packages")))
    write("app/python", '#!/bin/sh\nPYTHONPATH= exec app/bin/python "$@"\n')
    Path("app/python").chmod(0o755)
    flags = ("--solver", "GemmFwd1x1_0_1", "--from-python", "app/python")
    MI210.tune(write("a.txt", POINTWISE), *UNVERIFIED, *flags, PYTHONPATH=python_path_with("ours"))
    found = manifest()["folders"][0]["facts"]
    assert found["library_path"] == paths["miopen"]
    assert found["hip_path"] == paths["amdhip64"]


def level_6_logs(commands):
    """What MIOpen logs for each driver command."""
    script = "; ".join(f"echo NEXT >&2; MIOpenDriver {command} -V 0 -i 1" for command in commands)
    variables = {"MIOPEN_LOG_LEVEL": "6", "MIOPEN_ENABLE_LOGGING_CMD": "1", "MIOPEN_CUSTOM_CACHE_DIR": "kernels"}
    return MI210.run("sh", "-c", f"{script}; true", **variables).stderr.split("NEXT")[1:]


def test_tensors_with_axes_of_one_have_the_keys_that_miopen_looks_up():
    heights_and_filters = ((1, 1), (3, 1), (3, 3))
    sizes = [
        f"-n {n} -c {c} -k {k} -H {h} -W {w} -y {y} -x 1"
        for n, c, k, (h, y), w in itertools.product((1, 3), (1, 4), (1, 2), heights_and_filters, (1, 2))
    ]
    layouts = ["-I NHWC -f NHWC -O NHWC", "-f NHWC", "-I NHWC -O NHWC"]
    cases = random.Random(0).sample(list(itertools.product(sizes, layouts, (1, 2))), 100)
    commands = [f"conv {size} {layout} -F {bit}" for size, layout, bit in cases]
    compared = 0
    for typed, log in zip(commands, level_6_logs(commands), strict=True):
        looked_up = re.search(r"Looking for key (\d+-\S+)", log)
        logged = re.search(r"Command .*MIOpenDriver (.*)", log)
        if looked_up is None or logged is None:  # the driver crashes on a few
            continue
        (from_typed,) = read_command(typed.split())
        (from_logged,) = read_command(logged[1].split(), logged=True)
        for reading in (from_typed, from_logged):
            if not reading.doubt:
                assert find_key(reading.problem) == looked_up[1], typed
                compared += 1
    assert compared > len(commands)


def test_a_real_log_gives_the_key_that_its_commands_misstate(caplog):
    padded = "conv -n 2 -c 8 -H 7 -W 7 -k 8 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -Y 1 -X 1 -m trans -g 2"
    commands = [f"{padded} -F {bit}" for bit in (1, 2, 4)]
    write("a.log", "".join(level_6_logs(commands)))
    assert tunery.read_problems("a.log", strict=True).problems == list(map(tunery.parse_problem, commands))
    assert caplog.messages == []

"""Upgrades and bug reports with real MIOpen and hipBLASLt on the null device. Every time is synthetic."""

import json
import re
import zipfile
from pathlib import Path

import pytest

import tunery
from helpers import query
from null_device import MI210

pytestmark = pytest.mark.rocm

POINTWISE = "conv -n 16 -c 64 -H {0} -W {0} -k 64 -y 1 -x 1 -F 1"
GEMM = "hipblaslt-bench -m 256 -n 64 -k 512 --transA T -r bf16_r"
QUICKLY = ("--no-prefect", "--no-ray", "--option", "miopen_iterations=2", "--no-verify", "--allow-unverified")


def write(*lines):
    Path("problems.txt").write_text("\n".join(lines))
    return "problems.txt"


def unpacked(suspect):
    """No kernel executes, so every candidate's output is wrong."""
    MI210.tunery("bug-report", suspect.problem_id, "--solver", suspect.solver, "--params", suspect.params)
    with zipfile.ZipFile("tunery-bug-report.zip") as archive:
        archive.extractall("bug")
        texts = {name: archive.read(name).decode() for name in archive.namelist()}
    assert not re.search(r"/(tmp|usr|opt|home|root)\b", "".join(texts.values()))
    assert json.loads(texts["report.json"])["rerun"].startswith("wrong_result")
    return texts


def test_miopens_driver_runs_the_reported_solver_with_its_parameters():
    MI210.tune(write(POINTWISE.format(28)), "--provider", "miopen", "--solver", "ConvAsm1x1U", expect=1)
    suspect = next(one for one in tunery.suspects() if one.params and one.solver == "ConvAsm1x1U")
    assert f"ConvAsm1x1U:{suspect.params}" in unpacked(suspect)["log.txt"]
    done = MI210.run("sh", "-c", "sh bug/reproduce.sh 2>&1; true", MIOPEN_LOG_LEVEL="6")
    assert re.search(rf"\[GetValues\] \S+=ConvAsm1x1U:{re.escape(suspect.params)}", done.stdout)
    assert re.search(r"MIOpen Forward Conv\. Algorithm: -?\d+, Solution: \d+/ConvAsm1x1U", done.stdout)


def test_hipblaslts_bench_runs_the_reported_solution():
    MI210.tune(write(GEMM), "--provider", "hipblaslt", "--max-candidates", "4", expect=1)
    suspect = tunery.suspects()[-1]
    assert "[rocblaslt_matmul]" in unpacked(suspect)["log.txt"]
    done = MI210.run("sh", "-c", "sh bug/reproduce.sh 2>&1; true", HIPBLASLT_LOG_MASK="32")
    assert set(re.findall(r"--solution_index (\d+)", done.stdout)) == {suspect.params}


def test_another_build_of_miopen_gets_the_old_parameters_without_a_search_and_its_own_release():
    MI210.tunery("tune", write(POINTWISE.format(28), POINTWISE.format(14)), "--provider", "miopen", *QUICKLY)
    [(library,)] = query("SELECT facts ->> 'library_path' FROM builds")
    MI210.run("sh", "-ec", f"mkdir -p new/lib; cp {library} new/lib/libMIOpen.so; echo >> new/lib/libMIOpen.so")
    new = ("--miopen-lib", "new/lib/libMIOpen.so")
    rows = json.loads(MI210.tunery("upgrade", *new, *QUICKLY, "--format", "json").stdout)
    assert [(row["verdict"], row["searched"], row["speedup"]) for row in rows] == [("kept", False, None)] * 2
    assert all((row["old_solver"], row["old_params"]) == (row["new_solver"], row["new_params"]) for row in rows)

    for flags, build in (((), rows[0]["old_build"]), (new, rows[0]["new_build"])):
        done = MI210.tunery("env", "tunery-releases", *flags, "--format", "json")
        assert "another build" not in done.stderr
        release = Path(json.loads(done.stdout)["MIOPEN_SYSTEM_DB_PATH"]).parents[1]
        assert [folder["build"] for folder in tunery.open_release(release).manifest["folders"]] == [build]
        assert "is sound" in MI210.tunery("verify", "--live", release, *flags).stderr

"""`tunery bug-report`: which candidate it packs, what the archive holds, and what it must not."""

import json
import shlex
import socket
import zipfile
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import conv, query, record, scripted
from tunery.errors import InputError
from tunery.machine.bugs.redacting import Redactor

MIOPEN = {"miopen": "3.4.0", "library_path": "/home/ann/lib/libMIOpen.so", "db_name": "gfx90a68", "user_version": "3_4"}


def unpacked(path="tunery-bug-report.zip"):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_a_crash_is_packed_with_its_log_and_nothing_of_this_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("SERVICE_TOKEN", "s3cret-token")
    monkeypatch.setenv("TUNERY_HOST", "node-seventeen")
    says = f"cannot open {tmp_path}/My Models/a.bin with s3cret-token and HF_KEY=abc on node-seventeen"
    scripted(conv(), options={"solvers": "Slow,Segfault", "says": says, "journal": str(tmp_path / "journal")})
    monkeypatch.delenv("TUNERY_HOST")
    assert cli_here("bug-report", conv().id[:8]).stdout == "tunery-bug-report.zip\n"
    files = unpacked()
    report = json.loads(files["report.json"])
    assert (report["fault"], report["candidate"]["solver"]) == ("crash", "Segfault")
    assert report["rerun"].startswith("crash: Segmentation fault")
    assert report["files"] == list(files) == ["README.txt", "report.json", "problem.jsonl", "log.txt"]
    assert "cannot open <path> <path> with <hidden> and <variable> on <hidden>" in files["log.txt"]
    everything = "".join(files.values())
    for private in ("s3cret", "HF_KEY", "node-seventeen", "Models", tmp_path.name, "/tmp", "SERVICE_TOKEN"):
        assert private not in everything

    Path("problem.jsonl").write_text(files["problem.jsonl"])
    cli_here(*shlex.split(report["tunery_command"])[1:], "--option", "solvers=Slow,Segfault", "--store", "theirs")
    assert query("SELECT solver, status FROM results WHERE status <> 'ok'", "theirs") == [("Segfault", "crash")]


def test_a_regression_has_both_builds_and_the_librarys_own_command():
    record({conv(): {"Naive": 9.0, "Fast(1,2)": 2.0, "Other": 3.0}}, facts=MIOPEN)
    record({conv(): {"Naive": 20.0, "Fast(1,2)": 5.0, "Other": 3.0}}, facts=MIOPEN, version="2")
    [suspect] = tunery.suspects()
    assert (suspect.fault, suspect.solver, suspect.old_ms, suspect.time_ms) == ("regressed", "Fast", 2, 5)
    assert tunery.suspects(threshold=2.0) == []

    packed = tunery.bug_report(conv(), out="deep/bug.zip", run_again=False)
    files = unpacked(packed.path)
    assert [facts["version"] for facts in json.loads(files["report.json"])["builds"].values()] == ["2", "1"]
    assert "2.50 times as long" in files["README.txt"]
    assert files["reproduce.sh"].endswith(" -S Fast -V 1\n")
    assert "exec MIOpenDriver conv -n 2 -c 4 " in files["reproduce.sh"]
    assert files["db/gfx90a68.HIP.3_4.udb.txt"].endswith("=Fast:1,2\n")
    exported = [line.split()[1].split("=")[0] for line in files["reproduce.sh"].splitlines() if "export" in line]
    assert exported == list(packed.variables)
    assert "ann" not in "".join(files.values())


def test_the_user_must_leave_one_solver():
    record({conv(): {"A": 1.0, "B": "wrong_result", "C": "timeout", "D": "skipped"}, conv(k=2): {"A": 1}}, facts=MIOPEN)
    listed = json.loads(cli_here("bug-report", "--format", "json").stdout)
    assert [(row["solver"], row["fault"]) for row in listed] == [("B", "wrong_result"), ("C", "timeout")]
    with pytest.raises(InputError, match=r"several candidates fit; choose among B \(wrong_result.*C \(timeout"):
        tunery.bug_report(conv())
    with pytest.raises(InputError, match="no candidate fits"):
        tunery.bug_report(conv(), solver="A")
    with pytest.raises(InputError, match="has no failed or regressed candidate"):
        tunery.bug_report(conv(k=2))
    assert tunery.bug_report(conv(), solver="B").rerun.startswith("not run: ")


def test_a_machine_with_another_build_gives_no_log():
    scripted(conv(), options={"solvers": "Slow,Wrong"})
    packed = tunery.bug_report(conv(), settings=tunery.MeasureSettings(options={"build": "2"}))
    assert packed.rerun.startswith("not run: this machine has scripted with the build")
    assert "log.txt" not in packed.files


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("at /src/ann/MIOpen/solver.cpp:81: bad", "at <path>/solver.cpp:81: bad"),
        ('in file "/home/Ann Lee/db/x.txt" now', 'in file "<path>" now'),
        ("see ../secret/notes or ~/work or s3://bucket/key", "see <path> or <path> or <path>"),
        ("-I/opt/private/include -DMIOPEN_USE_FP16=1", "<path> -DMIOPEN_USE_FP16=1"),
        ("-Wa,-defsym,ROCM_VERSION=5 a,MY_KEY=1", "-Wa,-defsym,ROCM_VERSION=5 a,<variable>"),
        ("path:/data/ann, (/data/bob)", "<path> (<path>"),
        ("AWS_KEY='a b' HOME=x LISTED_ONE=1", "<variable> <variable> LISTED_ONE=1"),
        ("12 GB/s in 3/4 of 8-8-NCHW-FP32-F=Solver:1,2", "12 GB/s in 3/4 of 8-8-NCHW-FP32-F=Solver:1,2"),
        (f"on {socket.gethostname()}, gfx90a and node7", "on <hidden>, gfx90a and <hidden>"),
    ],
)
def test_what_is_hidden(text, cleaned):
    assert Redactor(variables=["LISTED_ONE"], secrets=["node7", "gfx90a"], public="gfx90a").clean(text) == cleaned

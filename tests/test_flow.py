"""The whole stack: Prefect and Ray, both embedded."""

import os
import shutil
import signal
import sqlite3
import subprocess
import zipfile
from pathlib import Path
from uuid import uuid4

import psutil
import pytest

import tunery
from helpers import ROOT, SPY, TUNERY, cli, is_loopback, marked_processes, query, wait_for


@pytest.fixture(autouse=True)
def visible_marks(monkeypatch):
    """Ray retitles its processes, which otherwise overwrites the environment that holds a test's mark."""
    monkeypatch.setenv("SPT_NOENV", "1")


def test_the_main_job_stays_on_loopback_calls_nobody_and_leaves_nothing(tmp_path):
    mark, home = uuid4().hex, tmp_path / "home"
    home.mkdir()
    Path("sitecustomize.py").write_text(SPY)
    environment = os.environ | {"HOME": str(home), "TEST_MARK": mark, "TEST_HOSTS": str(tmp_path / "hosts")}
    environment |= {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    process = subprocess.Popen(
        [*TUNERY, "tune", "demo"], env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    listening = set()

    def finished():
        ours = {p.pid for p in marked_processes(mark)}
        listening.update(c.laddr for c in psutil.net_connections() if c.pid in ours and c.status == "LISTEN")
        return process.poll() is not None

    wait_for(finished, 400)
    out, err = process.communicate()
    assert process.returncode == 0, err
    assert "No GPU found" in err
    assert "Gain over the defaults" in out
    assert "Release: " in out
    assert len(listening) > 3
    assert all(is_loopback(address.ip) for address in listening)
    hosts = set(Path("hosts").read_text().split())
    assert hosts
    assert all(map(is_loopback, hosts))
    assert not marked_processes(mark)
    assert not list(home.iterdir())

    assert query("SELECT count(DISTINCT solver) > 1, bool_and(checked) FROM best") == [(True, True)]
    assert tunery.verify("tunery-releases/current") == []
    prefect = sqlite3.connect("tunery-store/.prefect/prefect.db")
    assert prefect.execute("SELECT state_type FROM flow_run").fetchall() == [("COMPLETED",)]
    assert {"plan", "measure"} <= {name.split("-")[0] for (name,) in prefect.execute("SELECT name FROM task_run")}


@pytest.mark.parametrize("sent, flags", [(signal.SIGINT, []), (signal.SIGTERM, []), (signal.SIGKILL, ["--no-prefect"])])
def test_a_stopped_run_leaves_no_process_and_resumes(sent, flags):
    mark = uuid4().hex
    command = ["tune", "demo", "--provider", "scripted"]
    process = subprocess.Popen(
        [*TUNERY, *command, *flags, "--option", "sleep_s=1"],
        env=os.environ | {"TEST_MARK": mark},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    )
    wait_for(lambda: Path("tunery-store/catalog.json").exists() and query("FROM best"), 300)
    os.killpg(process.pid, sent) if sent == signal.SIGINT else process.send_signal(sent)  # as a terminal does
    if sent == signal.SIGTERM:  # as `timeout` does
        os.killpg(process.pid, sent)
    assert process.wait(60) in (128 + sent, -signal.SIGKILL)
    wait_for(lambda: not marked_processes(mark), 20)
    assert "Traceback" not in process.stderr.read()
    assert query("SELECT status FROM runs") == [("running" if sent == signal.SIGKILL else "interrupted",)]
    done = len(query("FROM best"))
    assert f"Measured {12 - done} problems" in cli(*command, "--no-prefect", "--no-ray").stdout
    assert query("SELECT count(*), count(DISTINCT (problem_id, solver)) FROM results") == [(24, 24)]
    assert query("SELECT status FROM runs ORDER BY started_at")[0] == (
        "killed" if sent == signal.SIGKILL else "interrupted",
    )


def test_the_wheel_holds_every_source_file_and_data_set(tmp_path):
    folders = {"pipeline": "", "kernels": "", "flows": "", "datasets": "tunery/datasets/"}
    for name in folders:
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, name)
    expected = {
        f"{prefix}{path.relative_to(name)}"
        for name, prefix in folders.items()
        for path in Path(name).rglob("*")
        if path.is_file()
    }
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([TUNERY[0], "-c", build], check=True, capture_output=True)
    (wheel,) = Path("dist").glob("*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == expected

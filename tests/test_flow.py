"""The whole stack: Prefect and Ray, both embedded."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import zipfile
from pathlib import Path
from uuid import uuid4

import psutil
import pytest

import tunery
from commands import cli_here
from helpers import ROOT, SPY, TUNERY, is_loopback, marked_processes, query, wait_for, write_problems

SOURCE_ROOTS = [str(ROOT / name) for name in ("pipeline", "kernels", "flows")]


@pytest.fixture(autouse=True)
def visible_marks(monkeypatch):
    """Ray retitles its processes, which otherwise overwrites the environment that holds a test's mark."""
    monkeypatch.setenv("SPT_NOENV", "1")


def run_to_the_end(process, mark):
    """Gives every address on which one of the run's processes was seen to listen."""
    listening = set()

    def finished():
        listening.update(listening_addresses(mark))
        return process.poll() is not None

    wait_for(finished, 400)
    return listening


def listening_addresses(mark):
    our_pids = {process.pid for process in marked_processes(mark)}
    listeners = [connection for connection in psutil.net_connections() if connection.status == "LISTEN"]
    return {listener.laddr for listener in listeners if listener.pid in our_pids}


def test_the_main_job_stays_on_loopback_calls_nobody_and_leaves_nothing(tmp_path):
    mark = uuid4().hex
    home = tmp_path / "home"
    home.mkdir()
    Path("sitecustomize.py").write_text(SPY)
    Path("two.txt").write_text("conv -n 1 -c 8 -H 8 -W 8 -k 8 -y 3 -x 3 -F 3\n")
    environment = os.environ | {
        "HOME": str(home),
        "TEST_MARK": mark,
        "TEST_HOSTS": str(tmp_path / "hosts"),
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *SOURCE_ROOTS]),
        "CUDA_VISIBLE_DEVICES": "",
        "HIP_VISIBLE_DEVICES": "",
    }
    process = subprocess.Popen(
        [*TUNERY, "tune", "two.txt"], env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    listening = run_to_the_end(process, mark)
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert "No GPU found" in stderr
    assert "Gain over the defaults" in stdout
    assert "Release: " in stdout
    assert len(listening) > 3
    assert all(is_loopback(address.ip) for address in listening)
    hosts = set(Path("hosts").read_text().split())
    assert hosts
    assert all(map(is_loopback, hosts))
    assert not marked_processes(mark)
    assert not list(home.iterdir())

    assert query("SELECT count(*) FROM best") == [(2,)]
    assert query("SELECT DISTINCT checked FROM best") == [(True,)]
    assert tunery.verify("tunery-releases/current") == []
    prefect = sqlite3.connect("tunery-store/.prefect/prefect.db")
    assert prefect.execute("SELECT state_type FROM flow_run").fetchall() == [("COMPLETED",)]
    task_names = {name.split("-")[0] for (name,) in prefect.execute("SELECT name FROM task_run")}
    assert {"plan", "measure"} <= task_names


@pytest.mark.parametrize(("name", "cause"), [("gone.pem", "No such file"), ("p.txt", "no certificate")])
def test_unusable_certificates_are_named_before_any_work(monkeypatch, name, cause):
    monkeypatch.setenv("SSL_CERT_FILE", name)
    refused = cli_here("tune", write_problems("p.txt", 1), "--provider", "scripted", "--no-ray", expect=2)
    assert f"SSL_CERT_FILE names {name}" in refused.stderr
    assert cause in refused.stderr
    assert not Path("tunery-store").exists()


def press_ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)


def time_out(process):
    """As the program `timeout` does: it signals the process, and then its group."""
    process.send_signal(signal.SIGTERM)
    os.killpg(process.pid, signal.SIGTERM)


def kill(process):
    process.kill()


@pytest.mark.parametrize(
    ("stop", "sent", "flags", "status_at_once", "status_later"),
    [
        (press_ctrl_c, signal.SIGINT, ["--no-ray"], "interrupted", "interrupted"),
        (time_out, signal.SIGTERM, [], "interrupted", "interrupted"),
        (kill, signal.SIGKILL, ["--no-prefect"], "running", "killed"),
    ],
    ids=["SIGINT", "SIGTERM", "SIGKILL"],
)
def test_a_stopped_run_leaves_no_process_and_resumes(stop, sent, flags, status_at_once, status_later):
    mark = uuid4().hex
    command = ["tune", write_problems("p.txt", 12), "--provider", "scripted"]
    process = subprocess.Popen(
        [*TUNERY, *command, *flags, "--option", "sleep_s=1"],
        env=os.environ | {"TEST_MARK": mark},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    )
    wait_for(lambda: Path("tunery-store/catalog.json").exists() and query("FROM best"), 300)
    stop(process)
    assert process.wait(60) in (128 + sent, -signal.SIGKILL)
    wait_for(lambda: not marked_processes(mark), 20)
    assert "Traceback" not in process.stderr.read()
    assert query("SELECT status FROM runs") == [(status_at_once,)]

    done = len(query("FROM best"))
    resumed = cli_here(*command, "--no-prefect", "--no-ray")
    assert f"Measured {12 - done} problems" in resumed.stdout
    assert query("SELECT count(*) FROM results") == [(24,)]
    assert query("SELECT count(DISTINCT (problem_id, solver)) FROM results") == [(24,)]
    assert query("SELECT status FROM runs ORDER BY started_at")[0] == (status_later,)


def test_the_wheel_holds_every_source_file_and_data_set():
    prefixes_in_wheel = {"pipeline": "", "kernels": "", "flows": "", "datasets": "tunery/datasets/"}
    for name in prefixes_in_wheel:
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, name)
    expected = set()
    for name, prefix in prefixes_in_wheel.items():
        files = [path for path in Path(name).rglob("*") if path.is_file()]
        expected |= {f"{prefix}{path.relative_to(name)}" for path in files}
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], check=True, capture_output=True)
    (wheel,) = Path("dist").glob("*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == expected

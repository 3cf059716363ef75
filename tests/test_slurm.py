"""infra/tune.sbatch on a real Slurm. Its GPUs are device files with nothing behind them."""

import json
import os
import re
import shutil
from pathlib import Path

import psutil
import pytest

from helpers import ROOT, marked_processes, query, wait_for
from private_slurm import PROGRAMS, private_slurm

pytestmark = pytest.mark.slurm

PROBLEMS = 12
STORE = "my store"
URGENT_JOB = ("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
# Each problem takes a ticket, so a test decides how far a run gets.
PLUGIN = """
import json, os, time
from pathlib import Path
from scripted_provider import ScriptedProvider

class Gated(ScriptedProvider):
    needs_gpu = True

    def default(self, problem):
        gate = Path(self.setup.options["gate"])
        names = ("SLURMD_NODENAME", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
        with (gate / "workers").open("a") as workers:
            print(json.dumps([os.environ.get(name) for name in names]), file=workers)
        while True:
            for ticket in gate.glob("ticket*"):
                try:
                    ticket.unlink()
                except FileNotFoundError:
                    continue
                return super().default(problem)
            time.sleep(0.1)

def only_the_head(settings, head):
    assert head, "this node is broken"
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if os.geteuid() != 0 or not all(map(shutil.which, PROGRAMS)):
        pytest.skip(f"it needs root, and {', '.join(PROGRAMS)}")
    with private_slurm(tmp_path_factory.mktemp("slurm")) as slurm:
        yield slurm


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.empty()


def command_line(process):
    return " ".join(process.info["cmdline"] or ())


class Job:
    """One submission, in a folder of its own."""

    def __init__(self, slurm, name, *flags, source="demo", **variables):
        self.slurm = slurm
        self.folder = Path(name).absolute()
        info = self.folder / "gated-0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Name: gated\nVersion: 0\n")
        (info / "entry_points.txt").write_text("[tunery.providers]\ngated = gated:Gated\n")
        (self.folder / "gated.py").write_text(PLUGIN)
        for file in ("workers", "log"):
            (self.folder / file).touch()
        self.tickets = 0
        self.ray_folders = set()
        sbatch_flags = ["--parsable", f"--chdir={self.folder}", "--output=log", "--nodes=2", "--gpus-per-node=1"]
        tune_flags = ["--no-prefect", "--provider", "gated", "--option", f"gate={self.folder}"]
        tune_flags += ["--store", STORE, "--workload", "it's $a  *"]
        command = ["sbatch", *sbatch_flags, *flags, ROOT / "infra" / "tune.sbatch", source, *tune_flags]
        self.number = slurm.run(
            *command,
            PYTHONPATH=f"{self.folder}{os.pathsep}{os.environ['PYTHONPATH']}",
            TEST_MARK=str(self.folder),
            **variables,
        )

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def processes(self):
        return marked_processes(str(self.folder))

    def workers(self):
        """The node and the three GPU masks of each worker that has begun a problem."""
        return {tuple(json.loads(line)) for line in (self.folder / "workers").read_text().splitlines()}

    def query(self, sql):
        return query(sql, self.folder / STORE)

    def wait_for(self, condition):
        def reached():
            assert self.slurm.job(self.number)["JobState"] not in ("COMPLETED", "FAILED", "CANCELLED"), self.log
            return condition()

        wait_for(reached, 300)
        commands = " ".join(map(command_line, self.processes()))
        self.ray_folders |= set(re.findall(r"--temp-dir=(/\S+)", commands))

    def allow(self, count):
        for number in range(count):
            (self.folder / f"ticket{self.tickets + number}").touch()
        self.tickets += count

    def advance_to(self, stored):
        """Let the run go on until the store has this many problems."""
        self.allow(stored - self.tickets)
        self.wait_for(self.workers)
        self.wait_for(lambda: self.query("SELECT count(*) FROM best") == [(stored,)])

    def token(self):
        (token,) = {process.info["environ"].get("RAY_AUTH_TOKEN") for process in self.processes()} - {None}
        return token

    def assert_nothing_is_left(self):
        wait_for(lambda: not self.processes(), 20)
        assert self.ray_folders
        assert not [folder for folder in self.ray_folders if Path(folder).exists()]

    def finish(self):
        self.allow(PROBLEMS - self.tickets)
        assert self.slurm.ending(self.number) == ("COMPLETED", "0:0"), self.log
        once = "SELECT count(*), count(DISTINCT problem_id) FROM results GROUP BY solver"
        assert self.query(once) == [(PROBLEMS, PROBLEMS)] * 2
        assert (self.folder / "tunery-releases" / "current" / "manifest.json").is_file()
        self.assert_nothing_is_left()


def test_a_job_resumes_after_a_requeue_a_preemption_and_its_time_limit(slurm):
    job = Job(slurm, "job")

    def requeue():
        slurm.run("scontrol", "requeue", job.number)

    def preempt():
        slurm.run(*URGENT_JOB)

    def run_out_of_time():
        slurm.run("scontrol", "update", f"JobId={job.number}", "TimeLimit=3")

    tokens = set()
    for stored, interrupt in ((3, requeue), (6, preempt), (9, run_out_of_time)):
        job.advance_to(stored)
        tokens.add(job.token())
        interrupt()
        wait_for(lambda: slurm.job(job.number)["JobState"] == "PENDING")
        job.assert_nothing_is_left()
        slurm.run("scontrol", "update", f"JobId={job.number}", "TimeLimit=60")
        slurm.release(job.number)
    job.finish()

    assert len(tokens) == 3
    assert job.query("SELECT count(*) FROM best GROUP BY run_id") == [(3,)] * 4
    assert job.query("SELECT DISTINCT workload FROM workloads") == [("it's $a  *",)]
    assert re.findall(r"2 of 2 nodes are up at 10.9.0.1:\d+, after (\d) restarts", job.log) == list("0123")


def test_a_preemption_with_a_grace_time_also_requeues(slurm):
    job = Job(slurm, "job", "--nodes=1", "--partition=gentle")
    job.advance_to(3)
    slurm.run(*URGENT_JOB)
    job.wait_for(lambda: slurm.job(job.number)["JobState"] == "PENDING")
    job.assert_nothing_is_left()
    slurm.release(job.number)
    job.finish()


def test_two_jobs_share_nodes_and_keep_their_gpus_and_tokens_to_themselves(slurm):
    small = Job(slurm, "small")
    large = Job(slurm, "large", "--gpus-per-node=2")
    small.wait_for(lambda: len(small.workers()) == 2)
    large.wait_for(lambda: len(large.workers()) == 4)

    def gpus(job):
        """As HIP would resolve the masks."""
        return {(node, rocr.split(",")[int(hip)]) for node, rocr, hip, _ in job.workers()}

    assert gpus(small) == {("one", "0"), ("two", "0")}
    assert gpus(large) == {("one", "1"), ("one", "2"), ("two", "1"), ("two", "2")}

    tokens = {small.token(), large.token()}
    assert len(tokens) == 2
    files = []
    for folder in small.ray_folders | large.ray_folders:
        files += [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    visible_texts = [small.log, large.log]
    visible_texts += [path.read_text(errors="replace") for path in files]
    visible_texts += [command_line(process) for process in psutil.process_iter(["cmdline"])]
    for token in tokens:
        assert not any(token in text for text in visible_texts)

    slurm.run("scancel", small.number)
    assert slurm.ending(small.number)[0] == "CANCELLED"
    small.assert_nothing_is_left()
    large.finish()


def test_the_exit_status_is_the_drivers(slurm):
    job = Job(slurm, "job", "--nodes=1", source="no such.log")
    assert slurm.ending(job.number) == ("FAILED", "2:0")
    assert "tunery: no such.log" in job.log
    assert not job.processes()


def test_a_job_does_not_requeue_itself_for_ever(slurm):
    job = Job(slurm, "job", "--nodes=1", TUNERY_MAX_RESTARTS="0")
    job.advance_to(1)
    slurm.run("scancel", "--batch", "--signal=USR1", job.number)
    assert slurm.ending(job.number) == ("FAILED", "75:0")
    job.assert_nothing_is_left()


def test_a_head_that_cannot_start_says_why(slurm):
    job = Job(slurm, "job", RAY_START_HOOK="absent_module.hook")
    assert slurm.ending(job.number) == ("FAILED", "2:0")
    assert "absent_module" in job.log
    assert "head did not start" in job.log
    assert not job.processes()


def test_a_job_goes_on_without_a_node_that_cannot_start(slurm):
    job = Job(slurm, "job", RAY_START_HOOK="gated.only_the_head")
    job.advance_to(1)
    job.finish()
    assert "this node is broken" in job.log
    assert "1 of 2 nodes are up" in job.log

"""A GPU does not wait for a compiler, for Ray or for Prefect while there is work that it could do."""

import json
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path
from uuid import uuid4

import pytest

from helpers import TUNERY, conv, journal, marked_processes, query, scripted, wait_for, write_problems
from tunery.cluster.ray_session import without_first_gpu
from tunery.measure.children import Children
from tunery.options.measuring import MeasureSettings
from tunery.options.tuning import TuneOptions
from tunery.tuning.run import Tuning


@pytest.fixture(autouse=True)
def on_a_gpu(monkeypatch):
    monkeypatch.setenv("SCRIPTED_GPUS", "1")


def has_winners():
    return Path("tunery-store/catalog.json").exists() and query("FROM best")


def test_later_problems_go_ahead_of_one_that_waits_for_a_compiler(monkeypatch):
    monkeypatch.setattr("tunery.measure.supervisor._share_of_cores", lambda neighbours: 3)
    options = {"compile_s": json.dumps({"Fast 6": 4}), "journal": str(Path("journal").resolve())}
    summary = scripted(*(conv(k=k) for k in (6, 5, 4)), options=options)
    winners = query("SELECT k, solver, check_level FROM best JOIN problems USING (problem_id) ORDER BY finished_at")
    assert winners[-1] == (6, "Fast", "thorough")
    assert query("SELECT status, complete, count(*) FROM results GROUP BY ALL") == [("ok", True, 6)]
    assert len(journal("journal", "compile")) == 6
    assert 0 < summary.busy_share < 1


def test_later_problems_go_ahead_of_one_that_must_compile_after_all(monkeypatch):
    """`Naive` was hopeless beside `Fast`, which does not apply to 40 outputs."""
    monkeypatch.setattr("tunery.measure.supervisor._share_of_cores", lambda neighbours: 3)
    options = {
        "solvers": "Slow,Naive,Fast",
        "times": json.dumps({"Naive": 600}),
        "applies_from_k": json.dumps({"Fast": 41}),
        "workspaces": json.dumps({"Naive": 64}),
        "compile_s": json.dumps({"Naive 40": 4}),
    }
    scripted(conv(n=1, image=(4, 4), k=41), options=options)
    scripted(conv(n=1, image=(4, 4), k=40), conv(n=1, image=(3, 4), k=41), options=options)
    naive = "SELECT k, skip_reason FROM results JOIN problems USING (problem_id) WHERE solver = 'Naive'"
    assert query(f"{naive} ORDER BY finished_at") == [(41, "slow"), (41, "slow_before"), (40, "slow")]


def test_no_reference_is_begun_for_a_problem_to_which_no_solver_applies(monkeypatch):
    begun = []
    write_data_ahead = Children.write_data_ahead

    def noting(children, problem, *arguments):
        begun.append(problem.id)
        return write_data_ahead(children, problem, *arguments)

    monkeypatch.setattr(Children, "write_data_ahead", noting)
    scripted(conv(k=4), conv(k=5), options={"solvers": "Fast", "applies_from_k": json.dumps({"Fast": 5})})
    assert begun == [conv(k=5).id]
    assert query("SELECT k, status FROM results JOIN problems USING (problem_id) ORDER BY k") == [
        (4, "skipped"),
        (5, "ok"),
    ]


def test_with_a_head_start_a_gpu_measures_before_the_stages_are_called():
    tuning = Tuning([conv()], TuneOptions(providers=["scripted-gpu"]))
    called = []

    def noting(stage):
        called.append(stage.__name__)
        return stage

    with tuning.head_start():
        wait_for(has_winners)
        summary = tuning.run(noting)
    assert called == ["plan", "measure", "publish"]
    assert summary.measured == 1
    assert summary.release


def test_a_cpu_does_not_measure_while_something_else_starts(monkeypatch):
    monkeypatch.delenv("SCRIPTED_GPUS")
    tuning = Tuning([conv()], TuneOptions(providers=["scripted"], use_ray=False))
    with tuning.head_start():
        time.sleep(0.5)
        assert tuning.summary.remaining == 1
        assert tuning.summary.run_id is None
        assert tuning.run().measured == 1


def test_a_failure_during_the_head_start_stops_the_races_and_keeps_their_results():
    options = TuneOptions(providers=["scripted-gpu"], measure=MeasureSettings(options={"sleep_s": "0.1"}))
    tuning = Tuning([write_problems("many.txt", 200)], options)
    with pytest.raises(RuntimeError), tuning.head_start():
        wait_for(has_winners)
        raise RuntimeError("the server did not start")
    assert query("SELECT status FROM runs") == [("interrupted",)]
    assert 0 < len(query("FROM best")) < 200


def test_the_first_gpu_works_while_prefect_and_ray_start_and_the_others_join_it():
    mark = uuid4().hex
    options = ["--option", "sleep_s=1", "--option", f"journal={Path('journal').resolve()}"]
    process = subprocess.Popen(
        [*TUNERY, "tune", write_problems("many.txt", 600), "--provider", "scripted-gpu", *options],
        env=os.environ | {"TEST_MARK": mark, "SPT_NOENV": "1", "SCRIPTED_GPUS": "3", "CUDA_VISIBLE_DEVICES": "4,6,7"},
        stderr=subprocess.PIPE,
        text=True,
    )

    database = "file:tunery-store/.prefect/prefect.db?mode=ro"

    def masks():
        return list(dict.fromkeys(entry["CUDA_VISIBLE_DEVICES"] for entry in journal("journal")))

    def flow_is_running():
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(database, uri=True)) as prefect:
            return prefect.execute("SELECT 1 FROM flow_run WHERE state_type = 'RUNNING'").fetchall()

    try:
        wait_for(lambda: len(masks()) == 3 or process.poll() is not None, 300)
        wait_for(flow_is_running)
        wait_for(has_winners)  # listing the problems ahead can outlast the start of both
    finally:
        process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 128 + signal.SIGTERM, process.stderr.read()
    first, *others = masks()
    assert first == "4,6,7"  # of which a process uses the first
    assert sorted(others) == ["6", "7"]
    wait_for(lambda: not marked_processes(mark), 20)
    assert "Traceback" not in process.stderr.read()
    assert query("SELECT status FROM runs") == [("interrupted",)]
    assert has_winners()


@pytest.mark.parametrize(
    "environment, vendor, masks",
    [
        ({}, "nvidia", {"CUDA_VISIBLE_DEVICES": "1,2"}),
        ({"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b,GPU-c"}, "nvidia", {"CUDA_VISIBLE_DEVICES": "GPU-b,GPU-c"}),
        ({}, "amd", {"HIP_VISIBLE_DEVICES": "1,2", "CUDA_VISIBLE_DEVICES": "1,2"}),
        ({"CUDA_VISIBLE_DEVICES": "5,3,1"}, "amd", {"HIP_VISIBLE_DEVICES": "3,1", "CUDA_VISIBLE_DEVICES": "3,1"}),
        (
            {"HIP_VISIBLE_DEVICES": "0,1,2", "CUDA_VISIBLE_DEVICES": "4,5,6"},
            "amd",
            {"HIP_VISIBLE_DEVICES": "1,2", "CUDA_VISIBLE_DEVICES": "5,6"},
        ),
    ],
)
def test_ray_is_shown_every_gpu_but_the_first(environment, vendor, masks):
    assert without_first_gpu(environment, vendor, others=2) == masks

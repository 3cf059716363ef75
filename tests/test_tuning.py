"""The main job in this process, without Ray and Prefect; and the commands round it."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pytest

import tunery
from commands import cli_here
from helpers import cli, conv, manifest, query, record, scripted
from tunery.errors import InputError
from tunery.options.measuring import MeasureSettings
from tunery.options.tuning import TuneOptions
from tunery.tuning.run import Tuning

LINE = "MIOpenDriver conv -n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1"


def test_every_candidate_is_stored_and_a_second_run_measures_nothing():
    Path("model.log").write_text(f"{LINE} -F 1\n{LINE} -F 1\n{LINE} -F 2\n")
    options = {"solvers": "Slow,Fast,Wrong"}
    first = scripted("model.log", options=options)
    assert query(
        "SELECT solver, status, time_ms, len(samples_ms) > 1, error < 1e-6, count() FROM results GROUP BY ALL "
        "ORDER BY 1"
    ) == [
        ("Fast", "ok", 2.0, True, True, 2),
        ("Slow", "ok", 4.0, True, True, 2),
        ("Wrong", "wrong_result", None, None, False, 2),
    ]
    assert query("SELECT workload, op, calls, in_h FROM workloads JOIN problems USING (problem_id) ORDER BY calls") == [
        ("model", "conv_dgrad", 1, 8),
        ("model", "conv_fprop", 2, 8),
    ]
    second = scripted("model.log", options=options)
    assert first.measured == 2
    assert second.measured == 0
    assert second.release == first.release
    assert query("SELECT count(*) FROM results") == [(6,)]
    assert query("SELECT DISTINCT status FROM runs") == [("finished",)]


def measure_without_publishing(**provider_options):
    def skip_publishing(stage):
        if stage.__name__ == "publish":
            return lambda: None
        return stage

    options = TuneOptions(providers=["scripted"], use_ray=False, measure=MeasureSettings(options=provider_options))
    return Tuning([conv()], options).run(skip_publishing)


def test_a_providers_names_and_parameters_are_stored_as_they_are():
    solver = "Cijk: größe=2; 行列"
    parameter_sets = ["BLOCK_M=128;num_warps=4", "BLOCK_M=64 num_warps=8", " tile: 16→32 ", "two\nlines\0"]
    measure_without_publishing(solvers=solver, algorithm="Tensile", params=json.dumps({solver: parameter_sets}))
    stored = query("SELECT solver, algorithm, params, status FROM results")
    assert sorted(stored) == sorted((solver, "Tensile", params, "ok") for params in parameter_sets)


def test_texts_that_the_store_cannot_hold_become_error_rows_and_the_others_race():
    parameter_sets = {"Fast": ["128", 128, None, [1, 2], "lone\udc80"]}
    summary = measure_without_publishing(solvers="Slow,Fast,Lone\udc80", params=json.dumps(parameter_sets))
    assert summary.measured == 1
    assert query("SELECT solver, params FROM results WHERE status = 'ok' ORDER BY rank") == [
        ("Fast", "128"),
        ("Slow", ""),
    ]
    assert query("SELECT solver, params FROM results WHERE status = 'error' ORDER BY ALL") == [
        (r"<str 'Lone\udc80'>", ""),
        ("Fast", "<NoneType None>"),
        ("Fast", "<int 128>"),
        ("Fast", "<list [1, 2]>"),
        ("Fast", r"<str 'lone\udc80'>"),
    ]
    assert query("SELECT message FROM results WHERE params = '<int 128>'") == [
        ("the parameters must be a str that UTF-8 can encode, and the provider gave 128",)
    ]


def test_a_failures_message_is_stored_even_if_it_has_undecodable_bytes():
    measure_without_publishing(solvers="Slow,GarbledMessage")
    assert query("SELECT message FROM results WHERE status = 'compile_error'") == [(r"stray \udcff in program",)]


def test_what_is_measured_again():
    def measured(*problems, **more):
        return scripted(conv(), *problems, **more).measured

    assert measured() == 1
    assert measured(conv(k=8)) == 1
    assert measured(remeasure=True, options={"solvers": "Slow,Raises"}) == 1
    assert measured(conv(k=8), retry_failed=True) == 1
    assert measured(options={"build": "2"}) == 1
    assert measured(measure={"allow_tf32": False}) == 1
    assert measured() == 1


def test_reading_a_workload_again_replaces_it():
    scripted(conv(), conv(k=8), workload="model")
    scripted(conv(), conv(), workload="model")
    assert query("FROM workloads") == [("model", conv().id, 2)]


def test_a_budget_goes_to_the_heaviest_problems_and_the_next_run_goes_on():
    problems = [conv(k=k) for k in range(1, 31)]
    first = scripted(*problems, budget_s=5, options={"sleep_s": "0.3"})
    assert first.remaining
    assert first.remaining + first.measured == 30
    measured = query("SELECT DISTINCT k FROM results JOIN problems USING (problem_id) WHERE complete ORDER BY k")
    assert measured == [(k,) for k in range(31 - first.measured, 31)]
    assert scripted(*problems).measured == first.remaining


def test_a_dry_run_shows_the_work_and_writes_nothing():
    assert "12 problems to measure" in cli_here("tune", "demo", "--dry-run", "--provider", "cpu").stdout
    assert not list(Path().iterdir())


def test_when_nothing_is_right_nothing_is_published():
    Path("a.txt").write_text(f"{LINE} -F 1")
    done = cli_here(
        "tune", "a.txt", "--no-prefect", "--no-ray", "--provider", "scripted", "--option", "solvers=Wrong", expect=1
    )
    assert "wrong_result" in done.stdout
    assert "nothing is published" in done.stderr


def test_a_published_plan_runs_on_the_users_arrays():
    problem = conv(layout="NHWC")
    summary = tunery.tune(problem, providers=["cpu"], use_ray=False)
    plan = tunery.open_release(summary.release).select(problem)
    x = np.random.default_rng(0).random((2, 4, 8, 8))
    w = np.zeros((4, 4, 3, 3))
    w[:, :, 1, 1] = 2 * np.eye(4)  # a filter that doubles each channel
    np.testing.assert_allclose(plan.run(x=x, w=w), 2 * x, atol=1e-4)
    assert [ranked.rank for ranked in plan] == list(range(1, len(plan) + 1))
    assert manifest()["unverified"] is False
    with pytest.raises(InputError, match="shape"):
        plan.run(x=x[0], w=w)
    with pytest.raises(InputError, match="expected the tensors"):
        plan.run(image=x)
    assert not tunery.open_release("tunery-releases").select(f"{LINE} -F 4")


def test_sql_formats_keep_text_as_text():
    record({conv(): {"=cmd|[b]<2-3>": 1.5}})
    select = "SELECT solver, time_ms, sum(workspace_bytes) AS total, 'inf'::DOUBLE AS odd FROM best GROUP BY ALL"
    assert json.loads(cli_here("sql", select, "--format", "json").stdout) == [
        {"solver": "=cmd|[b]<2-3>", "time_ms": 1.5, "total": 0, "odd": None}
    ]
    _, csv_row = csv.reader(io.StringIO(cli_here("sql", select, "--format", "csv").stdout))
    assert csv_row[:2] == ["'=cmd|[b]<2-3>", "1.5"]
    assert "=cmd|[b]<2-3>" in cli_here("sql", select).stdout
    assert "deciding_races" in cli_here("sql", "SHOW TABLES").stdout


@pytest.mark.parametrize(
    "statement, cause",
    [
        ("COPY results TO 'out.csv'", "only read"),
        ("SELECT 1; DROP VIEW best", "only read"),
        ("SELECT nope FROM best", "nope"),
    ],
)
def test_sql_reads_only_and_explains_errors(statement, cause):
    record({conv(): {"A": 1.0}})
    assert cause in cli_here("sql", statement, expect=2).stderr
    assert not Path("out.csv").exists()


def test_a_stock_duckdb_opens_the_store(monkeypatch):
    record({conv(): {"A": 2.0, "B": 1.0}})
    monkeypatch.chdir("tunery-store")
    db = duckdb.connect()
    db.execute(Path("views.sql").read_text())
    assert db.execute("SELECT best_solver, gain FROM gains").fetchall() == [("B", 2.0)]


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["tune", "missing.log"], "no such file"),
        (["tune", "demo", "--provider", "nope"], "no provider is called"),
        (["tune", "demo", "--budget", "soon"], "a time such as"),
        (["tune", "demo", "--provider", "cpu", "--no-prefect", "--solver", "Nope"], "none of the solvers exists"),
        (["sql", "SELECT 1"], "not a store"),
        (["verify", "."], "not a release"),
        (["solvers", "Nope", "--provider", "cpu"], "no solver is called"),
    ],
)
def test_bad_usage_exits_with_2_and_leaves_nothing(arguments, cause):
    assert cause in cli_here(*arguments, expect=2).stderr
    assert not list(Path().iterdir())


def test_problems_from_standard_input_in_every_format():
    def lines(format_name):
        done = cli("problems", "-", "--format", format_name, input=f"{LINE} -F 1\n{LINE} -F 1\n")
        return done.stdout.splitlines()

    assert [json.loads(line)["calls"] for line in lines("json")] == [2]
    assert lines("find-key") == ["4-8-8-3x3-4-8-8-2-1x1-1x1-1x1-0-NCHW-FP32-F"]
    assert lines("perf-key") == ["2x4x8x8x1x3x3x1x4x2x1x1x0x1x1x0x1x1x0x0x1xNCHWxFP32xF"]
    assert conv().id in lines("table")[2]
    assert tunery.parse_problem(*lines("driver")) == conv()


def test_doctor_and_solvers():
    assert "device: cpu-" in cli_here("doctor", "--provider", "cpu").stdout
    (row,) = json.loads(cli_here("solvers", "CpuFft", "--provider", "cpu", "--format", "json").stdout)
    assert row["algorithm"] == "FFT"
    assert row["tunable"] is False


def test_the_library_imports_neither_ray_prefect_nor_a_provider():
    code = """
import sys, tunery
for name in tunery.__all__: getattr(tunery, name)
print([m for m in sys.modules if m.startswith(("ray", "prefect", "cuda", "rocm", "tunery_"))])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_replacing_a_workload_by_quite_another_is_said(caplog):
    caplog.set_level("INFO", "tunery")
    scripted(conv(), workload="app")
    scripted(conv(), conv(k=2), workload="app")
    assert "had only other problems" not in caplog.text
    scripted(conv(k=3), workload="app")
    assert "The workload app had only other problems" in caplog.text

"""`tunery show`, and the commands that it prints."""

import csv
import json
import os
import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import MI210, TUNERY, conv, outcome, query, record, scripted
from tunery.formats.miopen.driver import driver_command
from tunery.formats.miopen.keys import find_key
from tunery.report.inspection import show

FURY = "ConvWinoFuryRxS<2-3>"


def rerun(command):
    """Run a printed command in a shell. Returns the store that it wrote."""
    script = f'tunery() {{ {shlex.join(TUNERY)} "$@"; }}; {command}'
    environment = os.environ | {"TMPDIR": str(Path.cwd())}
    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return re.search("^Store: (.*)", done.stdout, re.MULTILINE)[1]


def test_every_way_to_name_a_problem():
    problem = conv()
    record({problem: {"A": 2.0}, conv(n=3): {"B": 1.0}})
    for name in (problem, problem.id, problem.id[:6].upper(), find_key(problem), driver_command(problem)):
        assert [(race.problem, race.candidates[0].solver) for race in show(name)] == [(problem, "A")]


def test_formats():
    candidates = [outcome("A", 8.0, checked=False), outcome(FURY, [1.0, 1.5, 2.0, 2.5, 3.0], workspace=4096)]
    record({conv(): [*candidates, outcome("=Bad", "wrong_result")]})
    rows = json.loads(cli_here("show", conv().id, "--format", "json").stdout)
    assert [
        [row[n] for n in ("solver", "status", "time_ms", "spread", "error", "workspace_bytes")] for row in rows
    ] == [
        [FURY, "ok", 2.0, 0.5, 1e-7, 4096],
        ["A", "ok", 8.0, 0, None, 0],
        ["=Bad", "wrong_result", None, None, None, None],
    ]
    lines = list(csv.DictReader(cli_here("show", conv().id, "--format", "csv").stdout.splitlines()))
    assert [line["solver"] for line in lines] == [FURY, "A", "'=Bad"]
    table = cli_here("show", conv().id).stdout
    assert re.search(rf"1 +{FURY} +ok +2 +50 +1e-07 +4096\n.* A .* default, unchecked\n.*wrong_result +made up", table)
    assert table.endswith(show(conv())[0].command + "\n")


def test_devices_providers_and_keys_stay_apart():
    nchw, nhwc = (conv(image=(1, 1), filter=1, pad=0, layout=layout) for layout in ("NCHW", "NHWC"))
    record([(nchw, {"A": 1.0}), (nhwc, {"B": 1.0})])
    record([(nchw, {"C": 1.0})], provider="kernels")
    record([(nchw, {"D": 1.0})], device=replace(MI210, name="other"))

    def winners(name, **choice):
        return [race.candidates[0].solver for race in show(name, **choice)]

    assert winners(nchw.id) == ["C", "A", "B", "D"]
    assert winners(nchw.id, device="mi210", provider="miopen") == ["A", "B"]
    assert winners(nhwc) == ["B"]
    assert find_key(tunery.parse_problem(show(nhwc)[0].driver)) == find_key(nhwc)


def test_bad_input():
    problems = [conv(n=n) for n in range(1, 18)]
    record({problem: {"A": 1.0} for problem in problems})
    firsts = [problem.id[0] for problem in problems]
    faults = {
        max(firsts, key=firsts.count): "problem ids begin with",
        "0" * 16: "has no result for",
        find_key(conv(n=99)): "has no result for",
        "conv -n 1": "several passes",
        "' OR 1=1 --": "expected a problem's id",
        "": "expected a problem's id",
    }
    for name, message in faults.items():
        with pytest.raises(tunery.InputError, match=message):
            show(name)
    assert "only of miopen on mi210" in cli_here("show", conv().id, "--device", "mi300x", expect=2).stderr


def test_a_candidates_command_races_it_again_and_leaves_the_store_alone():
    odd = f"it's $(touch owned) {FURY}"
    options = {"solvers": f"Slow,Fast,{odd}", "times": json.dumps({odd: 3.0})}
    scripted(conv(), options=options, measure={"verify": False, "timeout_s": 33.0})
    before = query("FROM results"), Path("tunery-releases").exists()
    [shown] = [candidate for candidate in show(conv())[0].candidates if candidate.solver == odd]

    store = rerun(shown.command)
    sql = "SELECT problem_id, solver, time_ms, checked FROM results ORDER BY rank"
    assert query(sql, store) == [(conv().id, odd, 3.0, False), (conv().id, "Slow", 4.0, False)]
    assert query("SELECT settings -> 'measure' ->> 'timeout_s' FROM runs", store) == [("33.0",)]
    assert (query("FROM results"), Path("tunery-releases").exists()) == before
    assert not Path("owned").exists()


def test_the_command_of_a_graph_without_a_driver_line():
    problem = tunery.layer_norm(rows=4, features=8)
    problem.name = 'it\'s "a" \\n `layer`'
    tunery.tune(problem, providers=["cpu"], use_ray=False)
    [race] = show(problem.id)
    assert race.driver is None
    sql = "SELECT problem_id, build, solver, params, status FROM results ORDER BY ALL"
    assert query(sql, rerun(race.command)) == query(sql)


def test_only_the_table_shortens_a_long_name():
    name = "Cijk_" + "MT64x64_" * 60
    record({conv(): {name: 1.0}})
    assert f"1  {name[:77]}...  " in cli_here("show", conv().id).stdout
    assert json.loads(cli_here("show", conv().id, "--format", "json").stdout)[0]["solver"] == name

"""Comparing releases and databases, the gate, and going back. All times here are made up."""

import json
import random
import shutil
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import conv, manifest, outcome, query, race_result, record, scripted
from tunery.comparing.gate import regressions

KEY = "16-14-14-1x1-{}-14-14-4-0x0-1x1-1x1-0-NCHW-FP32-F"


def current():
    return Path("tunery-releases/current").resolve().name


def verdicts(old, new, **thresholds):
    found = tunery.diff(old, new, tunery.Thresholds(**thresholds))
    return {change.problem_id or change.key: change.verdict for change in found.differences}


def test_the_gate_names_exactly_a_slowed_hundredth_and_passes_drifting_reruns():
    chance = random.Random(0)
    problems = [conv(k=k, c=c) for k in range(1, 51) for c in range(1, 21)]
    true_ms = {problem: chance.lognormvariate(0, 2) for problem in problems}

    def run(offset, slowed=()):
        def samples(problem):
            time_ms = true_ms[problem] * offset * (1.2 if problem in slowed else 1)
            return [time_ms * chance.lognormvariate(0, 0.02) * (1 + (chance.random() < 0.01)) for _ in range(9)]

        shutil.rmtree("tunery-store", ignore_errors=True)
        record({problem: [outcome("A", samples(problem))] for problem in problems}, provider="kernels")
        return tunery.publish()

    for rerun in range(5):
        assert run(1.03 if rerun % 2 else 1.0).name == current()
    before, slowed = current(), set(chance.sample(problems, 10))
    with pytest.raises(tunery.Regression) as refusal:
        run(1.03, slowed)
    assert {change.problem_id for change in refusal.value.regressions} == {problem.id for problem in slowed}
    assert current() == before


def test_each_verdict():
    steady, noisy = [1.0, 1.001, 0.999, 1.002, 0.998], [0.6, 0.8, 1.0, 1.3, 1.6]
    same, slower, faster, unsure, changed, lost, new = (conv(k=k) for k in range(1, 8))

    def times(samples, factor):
        return [sample * factor for sample in samples]

    record(
        {p: {"A": noisy if p is unsure else steady} for p in (same, slower, faster, unsure, changed, lost)}, store="a"
    )
    after = {same: {"A": times(steady, 1.03)}, slower: {"A": times(steady, 1.2)}, faster: {"B": times(steady, 0.5)}}
    record(after | {unsure: {"A": times(noisy, 1.2)}, changed: {"B": steady}, new: {"A": steady}}, store="b")
    old_release, new_release = tunery.publish(store="a", out="old"), tunery.publish(store="b", out="new")
    expected = {lost.id: "lost", slower.id: "slower", unsure.id: "inconclusive", faster.id: "faster"}
    assert verdicts("old", "new") == expected | {changed.id: "changed", new.id: "new"}
    assert slower.id not in verdicts("old", "new", sampled=0.25)

    done = cli_here("diff", old_release, new_release, "--format", "json", expect=1)
    assert [row["ratio"] for row in json.loads(done.stdout)[:2]] == [None, pytest.approx(1.2)]
    assert "Of 6 problems: 1 lost, 1 slower, 1 inconclusive, 1 faster, 1 new, 2 changed winners" in done.stderr
    assert "inconclusive" in cli_here("diff", "old", "new", expect=1).stdout
    assert not cli_here("diff", "old", "old").stdout


def test_databases_are_judged_by_the_stated_threshold():
    def write(name, records):
        lines = []
        for k, times in records.items():
            items = [f"{solver}:{time_ms},0,miopenConvolutionFwdAlgoGEMM" for solver, time_ms in times.items()]
            lines.append(f"{KEY.format(k)}={';'.join(items)}\n")
        Path(name).write_text("".join(lines))

    write("a.fdb.txt", {1: {"A": 1}, 2: {"A": 1, "B": 2}, 3: {"A": 1}, 4: {"A": 1}})
    write("b.fdb.txt", {1: {"A": 1.08}, 2: {"A": -1, "B": 2}, 3: {"A": 0.5}})
    assert verdicts("a.fdb.txt", "b.fdb.txt") == {
        KEY.format(4): "lost",
        KEY.format(2): "slower",
        KEY.format(3): "faster",
    }
    done = cli_here("diff", "a.fdb.txt", "b.fdb.txt", "--unsampled-threshold", "5%", expect=1)
    assert "2 slower" in done.stderr
    assert "5% without" in done.stderr

    key = "2x4x8x8x1x3x3x1x4x2x1x1x0x1x1x0x1x1x0x0x1xNCHWxFP32xF"
    Path("a.db.txt").write_text(f"{key}=A:1,2;B:3\n")
    Path("b.db.txt").write_text(f"{key}=A:1,4\n")
    assert verdicts("a.db.txt", "b.db.txt") == {f"{key} B": "lost", f"{key} A": "changed"}
    assert "two of a kind" in cli_here("diff", "a.db.txt", "b.fdb.txt", expect=2).stderr
    Path("notes.txt").write_text("hello")
    assert "notes.txt is neither" in cli_here("diff", "notes.txt", "b.fdb.txt", expect=2).stderr


def test_a_measurement_that_replaces_an_imported_time_is_no_regression():
    problem = tunery.parse_problem(KEY.format(32))
    record({conv(): {"A": 1.0}})
    Path("gfx90a68.HIP.fdb.txt").write_text(f"{KEY.format(32)}=A:1,0,miopenConvolutionFwdAlgoGEMM\n")
    tunery.import_files("gfx90a68.HIP.fdb.txt")
    before = tunery.publish()
    record({problem: {"A": 2.0}})
    assert verdicts(before, tunery.publish()) == {problem.id: "inconclusive"}


def test_a_refusal_says_why_force_is_recorded_and_rollback_goes_back():
    record({conv(): {"A": 1.0}})
    first = tunery.publish().name
    record({conv(): {"A": 1.5}})
    refusal = cli_here("publish", expect=1).stderr
    assert f"{conv().id} 4-8-8" in refusal
    assert "slower by +50% (A at 1 ms, now A at 1.5 ms)" in refusal
    assert current() == first
    assert verdicts("tunery-releases", "tunery-releases/.rejected") == {conv().id: "slower"}

    forced = Path(cli_here("publish", "--force").stdout.strip()).name
    assert manifest()["forced"]["over"] == first
    assert manifest()["forced"]["regressions"] == 1
    assert tunery.publish().name == forced
    assert current() == forced
    assert tunery.verify("tunery-releases") == []
    record({conv(): {"A": 1.0, "B": 0.5}})
    last = tunery.publish().name

    listed = json.loads(cli_here("releases", "--format", "json").stdout)
    assert [(row["name"], row["current"], row["forced"], row["gain"]) for row in listed] == [
        (first, False, False, 1.0),
        (forced, False, True, 1.0),
        (last, True, False, 2.0),
    ]
    assert [tunery.rollback().name, tunery.rollback().name, current()] == [forced, first, first]
    assert "none to go back to" in cli_here("rollback", expect=1).stderr
    assert cli_here("rollback", last).stdout.strip().endswith(last)
    assert current() == last
    Path("tunery-releases", forced, "extra").touch()
    assert "extra is not in the manifest" in cli_here("rollback", expect=1).stderr
    assert current() == last
    assert "has no release" in cli_here("rollback", "nope", expect=2).stderr


def test_a_damaged_current_release_is_replaced_only_by_force():
    record({conv(): {"A": 1.0}})
    (tunery.publish() / "mi210/plans.parquet").write_text("oops")
    record({conv(): {"A": 0.5}})
    assert "cannot be compared" in cli_here("publish", expect=1).stderr
    assert tunery.verify(tunery.publish(force=True)) == []


@pytest.mark.parametrize(
    "options, passes",
    [
        ({"times": '{"Slow": 8, "Fast": 4}'}, True),  # the whole device has drifted
        ({"times": '{"Slow": 3, "Fast": 4}'}, True),  # the old winner is now the slower
        ({"times": '{"Fast": 3}', "build": "2"}, False),  # a new library is slower
    ],
)
def test_tune_times_old_and_new_winners_side_by_side(options, passes):
    before = scripted(conv()).release.name
    summary = scripted(conv(), remeasure=True, options=options)
    assert (current() != before) == passes
    assert (summary.refusal is None) == passes
    assert query("SELECT count(*) FROM stored_retimed") == [(2,)]
    assert summary.measured == 1


def test_an_old_winner_that_a_new_store_never_raced_is_timed_beside_the_new_one():
    before = scripted(conv(), store="old-store").release.name
    summary = scripted(conv(), measure={"solvers": ("Slow",)})
    assert "slower by +100%" in summary.refusal
    assert current() == before
    assert query("SELECT solver FROM stored_retimed ORDER BY solver") == [("Fast",), ("Slow",)]


@pytest.mark.parametrize("new_ms, is_refused", [(1.2, True), (1.01, False)])
def test_what_is_inconclusive_is_timed_again(new_ms, is_refused):
    noisy = [0.6, 0.8, 1.0, 1.3, 1.6]
    record({conv(): {"A": noisy}})
    before = tunery.publish()
    record({conv(): {"B": [1.2 * sample for sample in noisy]}})
    draft = tunery.publish(out="drafts")
    asked = []

    def retime(suspects):
        asked.extend(suspect.verdict for suspect in suspects)
        return [race_result({"A": 1.0, "B": new_ms})]

    found = regressions(before, draft, tunery.Thresholds(), retime)
    assert asked == ["inconclusive"]
    assert [change.verdict for change in found] == (["slower"] if is_refused else [])

"""Evidence that a candidate is wrong outlives the rule for which race decides. All times here are made up."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import conv, manifest, outcome, query, record, scripted
from tunery.formats.miopen.keys import find_key
from tunery.measure.jobs import QUICK, THOROUGH

SCRIPTED = ["--provider", "scripted", "--no-ray"]


def wrong(name, **changes):
    return replace(outcome(name, "wrong_result"), **{"check_level": QUICK} | changes)


def published(problem=None, release="tunery-releases"):
    return [ranked.solver for ranked in tunery.open_release(release).select(problem or conv())]


def test_a_winner_that_an_undeciding_race_finds_wrong_leaves_the_next_release(caplog):
    record({conv(): {"A": 4.0, "B": 1.0, "C": 2.0}})
    tunery.publish()
    run_id = record({conv(): [outcome("A", 4.0), wrong("B")]}, scope="B")
    assert query("SELECT solver, status, rank FROM latest ORDER BY place") == [
        ("C", "ok", 1),
        ("A", "ok", 2),
        ("B", "wrong_result", None),
    ]
    assert query("SELECT best_solver, gain FROM gains") == [("C", 2.0)]
    done = cli_here("verify", "tunery-releases", expect=1)
    assert f"B, the winner, gave a wrong result in run {run_id}" in done.stdout

    assert tunery.verify(tunery.publish(), store="tunery-store") == []
    assert published() == ["C", "A"]
    assert "holds 1 candidates that are known to be wrong" in caplog.text
    assert "known to be wrong" in cli_here("rollback").stderr


def test_best_has_exactly_the_winners_of_latest():
    raced_again, narrowed, overturned, all_wrong, failed_later = (conv(k=k) for k in range(1, 6))
    record({problem: {"A": 2.0, "B": 1.0} for problem in (raced_again, narrowed, overturned, all_wrong, failed_later)})
    record({raced_again: {"C": 3.0}, failed_later: {"A": "crash"}})
    record({narrowed: {"A": 0.5}, overturned: [wrong("B")], all_wrong: [wrong("A"), wrong("B")]}, scope="A B")
    winners = dict(query("SELECT problem_id, solver FROM best"))
    assert winners == {raced_again.id: "C", narrowed.id: "B", overturned.id: "A"}
    best = tunery.sql("FROM best ORDER BY problem_id")
    assert best.equals(tunery.sql("FROM latest WHERE place = 1 AND status = 'ok' ORDER BY problem_id"))


def test_a_later_pass_does_not_clear_it_and_withdrawing_the_run_does():
    run_id = record({conv(): [outcome("A", 4.0), wrong("B")]})
    record({conv(): [outcome("A", 4.0), replace(outcome("B", 1.0), check_level=THOROUGH)]})
    assert query("SELECT solver FROM best") == [("A",)]
    tunery.withdraw(run_id)
    assert query("SELECT solver FROM best") == [("B",)]


def test_it_holds_only_for_its_build_and_problem():
    record({conv(): [outcome("A", 4.0), wrong("B")]}, version="1")
    record({conv(): {"A": 4.0, "B": 1.0}, conv(k=8): [outcome("A", 4.0), wrong("B")]}, version="2")
    tunery.publish()
    assert published() == ["B", "A"]


def test_the_basic_checks_rejection_falls_to_a_thorough_pass():
    record({conv(): {"A": 4.0, "B": "wrong_result"}})
    assert query("SELECT DISTINCT check_level FROM results") == [("basic",)]
    record({conv(): {"A": 4.0, "B": 1.0}})
    assert query("SELECT solver FROM best") == [("A",)]
    record({conv(): [outcome("A", 4.0), replace(outcome("B", 1.0), check_level=THOROUGH)]})
    assert query("SELECT solver FROM best") == [("B",)]


def test_the_user_is_told_when_every_candidate_of_the_current_release_is_wrong():
    record({conv(): {"A": 4.0, "B": 1.0}})
    tunery.publish()
    record({conv(): [wrong("A"), wrong("B")]})
    done = cli_here("publish", expect=1)
    assert "tunery-releases/current holds 2 candidates that are known to be wrong. Do not use it" in done.stderr


def test_a_problem_that_has_only_wrong_candidates_is_no_loss_and_gets_no_imported_record():
    Path("gfx90a68.HIP.fdb.txt").write_text(f"{find_key(conv())}=B:0.1,0,miopenConvolutionFwdAlgoDirect\n")
    tunery.import_files("gfx90a68.HIP.fdb.txt")
    record({conv(): {"A": 4.0, "B": 1.0}, conv(k=8): {"A": 1.0}})
    tunery.publish()
    record({conv(): [wrong("A"), wrong("B")]})
    release = tunery.publish()
    assert find_key(conv()) not in (release / "mi210/miopen/gfx90a68.HIP.fdb.txt").read_text()


def test_a_problem_whose_winner_was_overturned_is_raced_again_without_it(monkeypatch):
    scripted(conv())
    scripted(conv(), options={"wrong": "Fast"}, measure={"solvers": ("Fast",)})
    assert published() == ["Slow"]
    assert scripted(conv()).measured == 1
    assert query("SELECT message FROM results WHERE status = 'skipped'") == [("an earlier race found it wrong",)]
    assert scripted(conv()).measured == 0


@pytest.mark.parametrize("slow_ms, is_published", [(2.0, True), (27.0, False)])
def test_a_far_slower_record_replaces_a_rejected_default_only_on_the_users_word(slow_ms, is_published):
    Path("one.txt").write_text("conv -n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 -F 1\n")
    options = ["--option", "solvers=Wrong,Slow", "--option", f"times={json.dumps({'Slow': slow_ms})}"]
    done = cli_here("tune", "one.txt", *SCRIPTED, "--no-prefect", *options, expect=0 if is_published else 1)
    assert "The library's own default gives wrong results on 1 problems" in done.stdout
    assert ("--replace-rejected-defaults" not in done.stderr) == is_published
    assert query("SELECT rejected_ms FROM results WHERE is_default") == [(1.0,)]

    tunery.publish(replace_rejected_defaults=True)
    assert published() == ["Slow"]
    assert manifest()["options"]["replace_rejected_defaults"] is True


def test_a_recheck_finds_a_wrong_candidate_and_times_nothing():
    scripted(conv(), conv(k=8))
    record({conv(): {"A": 1.0}})
    times_before = query("SELECT solver, time_ms FROM latest WHERE solver <> 'Fast' ORDER BY ALL")
    done = cli_here("recheck", *SCRIPTED, "--option", "wrong=Fast", expect=1)
    assert len(done.stdout.splitlines()) == 2
    assert "Not checked: mi210/miopen: no worker has this device" in done.stderr
    assert "current holds 2 candidates that are known to be wrong" in done.stderr
    assert query("SELECT count(time_ms) FROM results WHERE scope = 'recheck'") == [(0,)]
    assert query("SELECT solver, time_ms FROM latest WHERE solver <> 'Fast' ORDER BY ALL") == times_before
    tunery.publish()
    assert published(conv(k=8)) == ["Slow"]


def test_a_recheck_that_finds_nothing_changes_no_release():
    before = scripted(conv()).release
    found = tunery.recheck(providers="scripted", use_ray=False)
    assert found.passed == 2
    assert found.wrong == []
    assert tunery.publish() == before
    assert scripted(conv()).measured == 0


def test_a_recheck_needs_the_build_that_was_measured():
    scripted(conv())
    with pytest.raises(tunery.Unavailable, match="no worker has this device with build"):
        tunery.recheck(providers="scripted", use_ray=False, settings=tunery.MeasureSettings(options={"build": "2"}))

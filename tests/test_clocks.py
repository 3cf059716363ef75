"""The order of races, runs and releases, under wall clocks that are wrong."""

import shutil
from datetime import timedelta
from pathlib import Path

import pytest

import tunery
from helpers import conv, manifest, query, record, scripted
from tunery.support import clock

DAY_S = 24 * 3600
KEY = "4-8-8-3x3-4-8-8-2-1x1-1x1-1x1-0-NCHW-FP32-F"


@pytest.fixture
def set_clock(monkeypatch):
    """A function that puts this process's wall clock some days from the true time."""
    true_now = clock.now

    def set_to(days):
        monkeypatch.setattr(clock, "now", lambda: true_now() + timedelta(days=days))

    return set_to


def winner(store="tunery-store"):
    [(solver,)] = query("SELECT solver FROM best", store)
    return solver


def test_a_clock_goes_on_when_the_wall_clock_is_set_back(set_clock):
    run_clock = clock.Clock()
    readings = [run_clock.now()]
    set_clock(-1)
    readings += [run_clock.now() for _ in range(1000)]
    assert readings == sorted(set(readings))


def test_a_new_race_of_tune_beats_one_from_before_the_clock_was_set_back(set_clock):
    scripted(conv())
    set_clock(-400)
    scripted(conv(), remeasure=True, options={"times": '{"Slow": 0.5}'})
    assert winner() == "Slow"


def test_a_new_build_is_published_after_the_clock_was_set_back(set_clock):
    record({conv(): {"A": 1.0}})
    first = tunery.publish()
    set_clock(-400)
    record({conv(): {"B": 0.5}}, version="2")
    second = tunery.publish()
    assert manifest()["folders"][0]["facts"]["version"] == "2"
    assert first.name[:15] <= second.name[:15]
    assert [release.name for release in tunery.releases()] == [first.name, second.name]
    assert tunery.rollback() == first


def test_imports_and_withdrawals_keep_their_order(set_clock):
    database = Path("gfx90a68.HIP.fdb.txt")
    for days, solver in [(0, "A"), (-1, "B")]:
        set_clock(days)
        database.write_text(f"{KEY}={solver}:1,0,miopenConvolutionFwdAlgoGEMM\n")
        tunery.import_files(database)
    assert winner() == "B"
    [(run_id,)] = query("SELECT run_id FROM best")
    set_clock(-2)
    tunery.withdraw(run_id)
    assert query(f"SELECT status FROM runs WHERE run_id = '{run_id}'") == [("withdrawn",)]


def test_a_new_race_beats_all_that_was_combined(set_clock):
    set_clock(400)
    record({conv(): {"A": 1.0}}, store="ahead")
    set_clock(0)
    tunery.combine("ahead")
    record({conv(): {"B": 1.0}})
    assert winner() == "B"


@pytest.mark.parametrize(("source", "target"), [("copy", "original"), ("original", "copy")])
def test_a_race_in_a_copy_beats_what_was_copied(source, target, set_clock, caplog):
    record({conv(): {"A": 1.0}}, store="original")
    shutil.copytree("original", "copy")
    set_clock(-400)
    record({conv(): {"B": 1.0}}, store="copy")
    tunery.combine(source, store=target)
    assert winner(target) == "B"
    assert "neither store knew" not in caplog.text


def test_combine_counts_the_problems_that_only_clocks_can_order(caplog):
    record({conv(k=k): {"A": 1.0} for k in (1, 2, 3)})
    record({conv(k=k): {"B": 1.0} for k in (2, 3, 4)}, store="other")
    tunery.combine("other")
    assert "2 problems were raced both here and in other" in caplog.text
    caplog.clear()
    tunery.combine("other")
    assert not caplog.text


def test_a_race_from_the_future_is_not_fresh_and_its_successor_ages_as_usual(set_clock):
    set_clock(400)
    scripted(conv())
    set_clock(0)
    assert scripted(conv(), max_age_s=DAY_S).measured == 1
    assert scripted(conv(), max_age_s=DAY_S).measured == 0
    set_clock(2)
    assert scripted(conv(), max_age_s=DAY_S).measured == 1

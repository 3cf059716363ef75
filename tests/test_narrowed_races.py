"""A race under `--solver` or a low `--max-candidates` is no full race, and replaces none."""

import pytest

import tunery
from helpers import conv, query, record, scripted
from tunery.options.measuring import MeasureSettings

NARROWINGS = [{"solvers": ("Slow",)}, {"max_candidates": 1}]
OPTIONS = {"solvers": "Slow,Fast", "params": '{"Fast": ["1", "2", "3"]}'}


def measured(**measure):
    return scripted(conv(), options=OPTIONS, measure=measure).measured


@pytest.mark.parametrize("narrowing", NARROWINGS)
def test_a_narrowed_race_is_done_only_for_the_same_narrowing(narrowing):
    assert measured(**narrowing) == 1
    assert measured(**narrowing) == 0
    assert measured() == 1


@pytest.mark.parametrize("narrowing", NARROWINGS)
def test_a_narrowed_race_leaves_a_full_ones_winner(narrowing):
    full = scripted(conv(), options=OPTIONS)
    narrowed = scripted(conv(), options=OPTIONS, measure=narrowing)
    assert narrowed.measured == 1
    assert narrowed.is_narrowed
    assert query("SELECT run_id, solver FROM best") == [(full.run_id, "Fast")]
    assert narrowed.release == full.release
    assert measured() == 0


def test_a_narrowed_race_decides_where_there_is_no_full_one():
    record({conv(): {"A": 2.0}}, scope="A")
    record({conv(): {"B": 3.0}}, scope="B")
    assert query("SELECT solver FROM best") == [("B",)]
    assert tunery.open_release(tunery.publish()).select(conv())[0].solver == "B"


def test_a_wider_race_is_run_once_and_serves_the_usual_one():
    assert measured() == 1
    assert measured(max_candidates=10_000) == 1
    assert measured(max_candidates=5_000) == 0
    assert measured() == 0


@pytest.mark.parametrize("solvers", [(), ("A",), ("A", "B")])
@pytest.mark.parametrize("max_candidates", [1, MeasureSettings.max_candidates, 10_000])
@pytest.mark.parametrize("verify", [True, False])
def test_the_store_and_the_settings_agree_on_what_is_narrowed(solvers, max_candidates, verify):
    settings = MeasureSettings(solvers=solvers, max_candidates=max_candidates, verify=verify, allow_tf32=verify)
    record({conv(): {"A": 1.0}}, scope=settings.scope)
    assert query("SELECT is_narrowed(scope) FROM results") == [(settings.is_narrowed,)]

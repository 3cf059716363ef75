"""A race that leaves out candidates or checks is no full race, and replaces none."""

import pytest

import tunery
from helpers import conv, query, record, scripted
from tunery.options.measuring import MeasureSettings

NARROWINGS = [{"solvers": ("Slow",)}, {"max_candidates": 1}, {"verify": False}]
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


def test_a_short_search_is_done_only_for_as_short_a_search():
    def searched(search_s):
        return scripted(conv(), providers=["searching"], measure={"search_s": search_s}).measured

    assert [searched(search_s) for search_s in (5, 1, 90, 60)] == [1, 0, 1, 0]


def test_the_search_time_means_nothing_to_a_provider_that_does_not_search():
    assert measured(search_s=1) == 1
    assert measured() == 0


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"solvers": ("A", "B")},
        {"max_candidates": 1},
        {"max_candidates": 10_000, "search_s": 1e6, "allow_tf32": False},
        {"max_candidates": 10_000, "search_s": 0.5},
        {"allow_tf32": False, "verify": False},
    ],
)
def test_the_store_and_the_settings_agree_on_what_is_narrowed(settings):
    settings = MeasureSettings(**settings)
    record({conv(): {"A": 1.0}}, scope=settings.scope_for(searches=True))
    assert query("SELECT is_narrowed(scope) FROM results") == [(settings.is_narrowed(searches=True),)]

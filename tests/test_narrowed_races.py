"""A race that leaves out candidates is no full race, and replaces none."""

import tempfile

import pytest

import tunery
from helpers import MI210, conv, query, record, scripted
from tunery.options.measuring import MeasureSettings
from tunery.providers import ProviderInfo
from tunery.store.store import Store
from tunery.tuning.planning import finished_problems

NARROWINGS = [{"solvers": ("Slow",)}, {"max_candidates": 1}]
OPTIONS = {"solvers": "Slow,Fast", "params": '{"Fast": ["1", "2", "3"]}'}


def counts_as_done(earlier, *, wanted, searches=False):
    """Whether a race under the earlier settings spares a run with the wanted ones."""
    with tempfile.TemporaryDirectory() as store:
        record({conv(): {"A": 1.0}}, store=store, scope=MeasureSettings(**earlier).scope_for(searches=searches))
        info = ProviderInfo("miopen", MI210, 1, {"version": "1"}, "made-up", ())
        return bool(finished_problems(Store(store), info, MeasureSettings(**wanted).scope_for(searches=searches)))


@pytest.mark.parametrize("narrowing", NARROWINGS)
def test_a_narrowed_race_is_done_only_for_the_same_narrowing(narrowing):
    assert counts_as_done(narrowing, wanted=narrowing)
    assert not counts_as_done(narrowing, wanted={})


@pytest.mark.parametrize("narrowing", NARROWINGS)
def test_a_narrowed_race_leaves_a_full_ones_winner(narrowing):
    full = scripted(conv(), options=OPTIONS)
    narrowed = scripted(conv(), options=OPTIONS, measure=narrowing)
    assert narrowed.measured == 1
    assert narrowed.is_narrowed
    assert query("SELECT run_id, solver FROM best") == [(full.run_id, "Fast")]
    assert narrowed.release == full.release


def test_a_full_run_races_again_after_a_narrowed_one():
    scripted(conv(), options=OPTIONS, measure={"max_candidates": 1})
    assert scripted(conv(), options=OPTIONS).measured == 1


def test_a_narrowed_race_decides_where_there_is_no_full_one():
    record({conv(): {"A": 2.0}}, scope="A")
    record({conv(): {"B": 3.0}}, scope="B")
    assert query("SELECT solver FROM best") == [("B",)]
    assert tunery.open_release(tunery.publish()).select(conv())[0].solver == "B"


@pytest.mark.parametrize("earlier, wanted, is_done", [(4096, 9000, False), (9000, 5000, True), (9000, 4096, True)])
def test_a_wider_race_is_run_once_and_serves_the_usual_one(earlier, wanted, is_done):
    assert counts_as_done({"max_candidates": earlier}, wanted={"max_candidates": wanted}) == is_done


@pytest.mark.parametrize("earlier, wanted, is_done", [(5, 1, True), (5, 60, False), (60, 5, True), (60, 90, False)])
def test_a_search_is_done_only_for_as_short_a_search(earlier, wanted, is_done):
    assert counts_as_done({"search_s": earlier}, wanted={"search_s": wanted}, searches=True) == is_done


def test_a_short_search_is_recorded_as_narrowed():
    scripted(conv(), providers=["searching"], measure={"search_s": 5})
    assert query("SELECT DISTINCT is_narrowed(scope) FROM results") == [(True,)]


def test_the_search_time_means_nothing_to_a_provider_that_does_not_search():
    assert counts_as_done({"search_s": 1}, wanted={})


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

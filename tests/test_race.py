"""The race, on made-up clocks."""

import random
from collections import Counter
from itertools import count

import pytest

from tunery.measure.race import Screen, race


class Clock:
    """Gives each entrant's true time with some noise, and counts the samples that it has taken."""

    def __init__(self, times, noise=0.01, seed=0):
        self.times = times
        self.noise = noise
        self.random = random.Random(seed)
        self.taken = Counter()

    def __call__(self, name):
        self.taken[name] += 1
        return self.times[name] * self.random.lognormvariate(0, self.noise)


def order(standings):
    return [standing.entrant for standing in standings]


def test_clear_losers_get_two_samples_and_the_winner_is_confirmed_on_fresh_ones():
    clock = Clock({"a": 3.0, "b": 1.0, "c": 2.0})
    standings = race(list("abc"), clock)
    assert order(standings) == list("bca")
    assert clock.taken["a"] == 2
    assert clock.taken["c"] == 2
    assert len(standings[0].samples_ms) == clock.taken["b"] - 2
    assert len(standings[0].samples_ms) >= 5


@pytest.mark.parametrize("noise, rounds", [(0.001, 5), (0.03, 25)])
def test_close_finalists_run_only_until_their_times_are_precise(noise, rounds):
    standings = race(list("abc"), Clock({"a": 1.0, "b": 1.002, "c": 1.004}, noise))
    assert len(standings[0].samples_ms) == rounds


def test_one_cold_sample_drops_nobody():
    slow_start = iter([50.0])

    def clock(name):
        return next(slow_start, 1.0) if name == "cold" else 1.3

    assert order(race(["cold", "warm"], clock)) == ["cold", "warm"]


@pytest.mark.parametrize("seed", range(10))
def test_the_default_wins_a_tie(seed):
    clock = Clock({"default": 1.0, "rival": 0.997}, seed=seed)
    standings = race(["default", "rival"], clock, favourites=["default"])
    assert order(standings) == ["default", "rival"]
    assert all(standing.tied for standing in standings)


@pytest.mark.parametrize("seed", range(10))
def test_the_default_loses_when_it_is_really_beaten(seed):
    clock = Clock({"default": 1.0, "rival": 0.95}, seed=seed)
    standings = race(["default", "rival"], clock, favourites=["default"])
    assert order(standings) == ["rival", "default"]
    assert not any(standing.tied for standing in standings)


def test_a_slow_default_is_still_timed_beside_the_winner():
    standings = race(list("abd"), Clock({"a": 1.0, "b": 2.0, "d": 9.0}), favourites=["d"])
    assert [standing.entrant for standing in standings if standing.finalist] == ["a", "d"]


def test_drift_hits_all_alike():
    steady_clock = Clock({name: 1 + 0.03 * place for place, name in enumerate("abcdef")})
    ticks = count()

    def drifting_clock(name):
        return steady_clock(name) * (1 + 0.002 * next(ticks))

    standings = race(list("fedcba"), drifting_clock)
    assert standings[0].entrant == "a"


def test_when_a_finalist_fails_the_others_race_again():
    clock = Clock({"flaky": 1.0, "second": 2.0, "third": 4.0})

    def failing_clock(name):
        if name == "flaky" and clock.taken[name] > 3:
            return None
        return clock(name)

    standings = race(list(clock.times), failing_clock)
    assert order(standings) == ["second", "third"]
    assert standings[0].finalist


def test_when_all_fail_there_are_no_standings():
    assert race(["a", "b"], lambda name: None) == []


def test_without_entrants_there_are_no_standings():
    assert race([], lambda name: 1.0) == []


def test_the_screen_passes_those_near_the_best_and_those_that_it_has_not_seen():
    screen = Screen(Clock({"best": 1.0, "near": 1.1, "far": 2.0}), loss=0.25)
    for name in ("best", "near", "far"):
        screen.add(name)
    assert screen.contenders(["best", "near", "far", "unseen"]) == ["best", "near", "unseen"]
    assert screen.contenders(["far"]) == ["far"]

import random
from collections import Counter

import pytest

from tunery.measure.race import race


class Clock:
    def __init__(self, times, noise=0.01, seed=0):
        self.times, self.noise, self.random, self.taken = times, noise, random.Random(seed), Counter()

    def __call__(self, name):
        self.taken[name] += 1
        return self.times[name] * self.random.lognormvariate(0, self.noise)


def order(standings):
    return [standing.entrant for standing in standings]


def test_clear_losers_get_two_samples_and_the_winner_is_confirmed_on_fresh_ones():
    clock = Clock({"a": 3.0, "b": 1.0, "c": 2.0})
    standings = race(list("abc"), clock)
    assert order(standings) == list("bca")
    assert clock.taken["a"] == clock.taken["c"] == 2
    assert len(standings[0].samples_ms) == clock.taken["b"] - 2 >= 5


def test_one_cold_sample_drops_nobody():
    slow_start = iter([50.0])
    assert race(["cold", "warm"], lambda name: next(slow_start, 1.0) if name == "cold" else 1.3)[0].entrant == "cold"


@pytest.mark.parametrize("seed", range(10))
def test_the_default_stays_unless_it_is_really_beaten(seed):
    tie = race(["default", "rival"], Clock({"default": 1.0, "rival": 0.997}, seed=seed), favourites=["default"])
    assert order(tie) == ["default", "rival"]
    assert all(standing.tied for standing in tie)
    loss = race(["default", "rival"], Clock({"default": 1.0, "rival": 0.95}, seed=seed), favourites=["default"])
    assert order(loss) == ["rival", "default"]
    assert not any(standing.tied for standing in loss)


def test_a_slow_default_is_still_timed_beside_the_winner():
    standings = race(list("abd"), Clock({"a": 1.0, "b": 2.0, "d": 9.0}), favourites=["d"])
    assert [standing.entrant for standing in standings if standing.finalist] == ["a", "d"]


def test_drift_hits_all_alike():
    clock, times = Clock({name: 1 + 0.03 * i for i, name in enumerate("abcdef")}), iter(range(10_000))
    assert race(list("fedcba"), lambda name: clock(name) * (1 + 0.002 * next(times)))[0].entrant == "a"


def test_when_a_finalist_fails_the_others_race_again():
    clock = Clock({"flaky": 1.0, "second": 2.0, "third": 4.0})
    standings = race(list(clock.times), lambda name: None if name == "flaky" and clock.taken[name] > 3 else clock(name))
    assert order(standings) == ["second", "third"]
    assert standings[0].finalist


def test_nobody_left():
    assert race(["a", "b"], lambda name: None) == race([], lambda name: 1.0) == []

"""Disturbed races are marked and repeated, and gains have an interval. All times here are made up."""

import random
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import conv, outcome, query, record, scripted
from tunery.measure.noise import why_noisy
from tunery.runtime import Conditions

STEADY = [outcome("A", [1.0, 1.01, 0.99, 1.02, 3.0])]


@pytest.mark.parametrize(
    "before, after, cause",
    [
        (Conditions(), Conditions(contention=0.5), "other processes took 50%"),
        (Conditions(), Conditions(throttling="power thermal"), "throttled (thermal)"),
        (Conditions(clock_mhz=1980), Conditions(clock_mhz=900), "from 1980 to 900 MHz"),
    ],
)
def test_the_devices_conditions_mark_a_race(before, after, cause):
    assert cause in why_noisy(STEADY, before, after, "device-events")


def test_an_outlier_and_a_power_limit_do_not():
    assert why_noisy(STEADY, Conditions(1980, ""), Conditions(1500, "power", contention=0.05), "device-events") is None


def test_scattered_samples_are_named_and_the_next_run_repeats_their_race():
    Path("one.txt").write_text("conv -n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 -F 1\n")
    done = cli_here("tune", "one.txt", "--provider", "scripted", "--no-ray", "--no-prefect", "--option", "scatter=0.5")
    assert "Noisy: 1 of these races were disturbed, for example because its samples scatter" in done.stdout
    assert "95% interval" in done.stdout
    assert query("SELECT noisy FROM losses WHERE workload IS NULL") == [(1,)]

    assert scripted(conv(), keep_noisy=True).measured == 0
    quiet = scripted(conv())
    assert quiet.measured == 1
    assert quiet.noise == []
    assert scripted(conv()).measured == 0


@pytest.mark.parametrize("count", [5, 25])
def test_the_interval_holds_the_true_gain_about_19_times_in_20(count):
    chance = random.Random(count)

    def samples(time_ms):
        return [time_ms * chance.lognormvariate(0, 0.1) for _ in range(count)]

    record({conv(k=k): {"A": samples(2.0), "B": samples(1.0)} for k in range(1, 401)})
    [(share,)] = query("SELECT avg((2 BETWEEN gain_low AND gain_high)::INT) FROM gains")
    assert 0.92 < share < 0.995
    [(low, high)] = query("SELECT gain_low, gain_high FROM losses WHERE workload IS NULL")
    assert 1.96 < low < 2 < high < 2.04


def test_a_default_that_wins_gains_exactly_nothing():
    record({conv(): {"A": [1.0, 1.3, 0.8, 1.1, 0.9], "B": 2.0}})
    assert query("SELECT gain_low, gain_high FROM gains") == [(1, 1)]
    assert query("SELECT gain_low, gain_high FROM losses WHERE workload IS NULL") == [(1, 1)]
    assert tunery.verify(tunery.publish()) == []

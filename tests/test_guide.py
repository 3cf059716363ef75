"""The order in which a large space is searched."""

import math
import random
import runpy
import tracemalloc
from collections import deque
from itertools import combinations, product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tunery.measure.grid import grid_points
from tunery.measure.guide import Guide
from tunery.providers import Candidate

REPLAY = Path(__file__).parents[1] / "benchmarks/replay_search.py"
# As many as a job on 16 cores has handed out at a time.
OUTSTANDING = 16


def made_up_time_ms(size, count, kind):
    """The best point is 8, 7, b. A size of 1 fails."""
    if size == 1:
        return None
    kind_loss = 0 if kind == "b" else 1
    return 1 + abs(math.log2(size) - 3) + abs(count - 7) + kind_loss


def guided_order(guide, time_ms_of):
    order = []
    while candidate := guide.ask():
        guide.tell(candidate, time_ms_of(candidate))
        order.append(candidate)
    return order


def search(times_ms, tries, seed=0):
    """The candidates that are tried when each time is told long after its candidate was handed out."""
    guide = Guide(list(times_ms), first=[], seed=seed)
    waiting = deque(guide.ask() for _ in range(OUTSTANDING))
    tried = []
    for _ in range(tries):
        tried.append(waiting.popleft())
        guide.tell(tried[-1], times_ms[tried[-1]])
        waiting.append(guide.ask())
    return tried


def at(point, solver="S"):
    return Candidate("E", solver, ",".join(map(str, point)))


def bowl(lengths, bottom, solver="S"):
    """Times that grow with the distance from `bottom`, where they are 1."""
    return {at(point, solver): 1 + math.dist(point, bottom) / 5 for point in product(*map(range, lengths))}


def with_params(*parameter_sets):
    return [Candidate("E", "S", params) for params in parameter_sets]


def test_the_guide_hands_out_each_candidate_once_and_finds_the_best_early():
    counts = [count for count in range(10) if count != 3]
    points = product([1, 2, 4, 8, 16], counts, "abcd")
    times_ms = {Candidate("E", "S", ",".join(map(str, point))): made_up_time_ms(*point) for point in points}
    candidates = list(times_ms)
    order = guided_order(Guide(candidates, first=[candidates[-1]]), times_ms.get)
    assert sorted(order) == sorted(candidates)
    assert order[0] == candidates[-1]
    assert order.index(Candidate("E", "S", "8,7,b")) < len(order) / 3


@pytest.mark.parametrize(
    "spelling", ["{},{}", "{}, {}", "A={},B={}", "A={};B={}", "A={}; B={};", "A={} B={}", " A={}  B={} ", "é={};ü={}"]
)
def test_each_parameter_is_an_axis_in_the_order_of_its_numbers(spelling):
    values = [(128, 4), (16, 4), (32, 0.5), (16, 16)]
    candidates = with_params(*(spelling.format(*pair) for pair in values))
    assert grid_points(candidates).tolist() == [[2, 1], [0, 1], [1, 0], [0, 2]]


def test_on_an_axis_numbers_come_before_missing_and_other_words():
    candidates = with_params("1,wide", "1,10", "1", "1,9", "1,narrow")
    assert grid_points(candidates).tolist() == [[4], [1], [2], [0], [3]]


def test_an_empty_place_in_a_comma_list_does_not_shift_the_rest():
    assert grid_points(with_params("1,,3", "1,2,3")).tolist() == [[1], [0]]


@pytest.mark.parametrize(
    "candidates",
    [
        with_params("1,2"),
        with_params("1,2", "1;2", "1 2"),
        [Candidate(f"E{number}", "S") for number in range(30)],
    ],
    ids=["one candidate", "only separators differ", "only engines differ"],
)
def test_a_space_without_an_axis_is_tried_in_its_order(candidates):
    assert guided_order(Guide(candidates, first=[]), lambda candidate: 1.0) == candidates


def test_on_a_recorded_space_the_median_winner_is_within_1_percent_and_nine_in_ten_within_3():
    replay = SimpleNamespace(**runpy.run_path(str(REPLAY)))
    space = replay.read_space("gemm-2048")
    losses = []
    for seed in range(20):
        device = replay.start_search(space, Guide, seed)
        device.run(tries=100)
        losses.append(replay.loss(space, device.told_ms))
    assert np.median(losses) <= 0.01
    assert np.percentile(losses, 90, method="higher") <= 0.03


def test_the_order_depends_only_on_the_seed():
    times_ms = bowl((8, 8, 8), (5, 2, 6))
    assert search(times_ms, 60, seed=1) == search(times_ms, 60, seed=1)
    assert search(times_ms, 60, seed=1) != search(times_ms, 60, seed=2)


@pytest.mark.parametrize("seed", range(3))
def test_the_best_is_found_among_scattered_failures_and_at_the_edge_of_a_failing_region(seed):
    bottom = (4, 3, 5, 1)
    times_ms = bowl((6, 6, 6, 6), bottom)
    chance = random.Random(seed)
    for point in product(range(6), repeat=4):
        if point != bottom and (point[0] + point[1] > 7 or chance.random() < 0.4):
            times_ms[at(point)] = None
    assert at(bottom) in search(times_ms, 130, seed)


@pytest.mark.parametrize("seed", range(3))
def test_the_best_is_found_where_every_pair_of_parameters_interacts(seed):
    pairs = list(combinations(range(5), 2))
    effects = dict(zip(pairs, np.random.default_rng(seed).normal(0, 0.12, (len(pairs), 4, 4)), strict=True))
    times_ms = {
        at(point): math.exp(sum(effect[point[a], point[b]] for (a, b), effect in effects.items()))
        for point in product(range(4), repeat=5)
    }
    assert min(times_ms, key=times_ms.get) in search(times_ms, 150, seed)


def test_each_solver_is_tried_early_and_the_best_of_the_fastest_is_found():
    slower = {candidate: 1.3 * time_ms for candidate, time_ms in bowl((8, 8, 8, 8), (1, 6, 2, 2), "Big").items()}
    lone = Candidate("E", "Lone")
    tried = search(slower | bowl((12, 12), (9, 2), "Small") | {lone: 1.1}, 150)
    assert lone in tried[:3]
    assert at((9, 2), "Small") in tried


def test_a_space_far_larger_than_the_model_is_searched_in_little_memory():
    bottom = (3, 8, 1, 5, 2)
    times_ms = bowl((10, 10, 10, 10, 4), bottom)
    tracemalloc.start()
    try:
        tried = search(times_ms, 250)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert at(bottom) in tried
    assert len(set(tried)) == 250
    assert peak_bytes < 40e6  # a float for each try and candidate would take 80 MB


@pytest.mark.parametrize("time_ms", [None, 1.0, 0.0, math.inf, math.nan])
@pytest.mark.filterwarnings("error")
def test_times_that_teach_nothing_still_give_each_candidate_once(time_ms):
    candidates = list(bowl((15, 15), (0, 0)))
    assert sorted(guided_order(Guide(candidates, first=[]), lambda candidate: time_ms)) == sorted(candidates)


def test_an_empty_space_gives_nothing():
    assert Guide([], first=with_params("1")).ask() is None


def test_times_may_be_told_in_any_order_and_again():
    times_ms = bowl((10, 10), (7, 2))
    guide = Guide(list(times_ms), first=[])
    handed_out = []
    for _ in range(10):
        batch = [guide.ask() for _ in range(10)]
        handed_out += batch
        for candidate in [*reversed(batch), batch[0]]:
            guide.tell(candidate, times_ms[candidate])
    assert sorted(handed_out) == sorted(times_ms)
    assert guide.ask() is None


def test_those_that_are_told_or_excluded_are_not_handed_out():
    times_ms = bowl((6, 6), (4, 1))
    candidates = list(times_ms)
    guide = Guide(candidates, first=candidates[:3])
    guide.tell(candidates[0], 2.0)
    guide.exclude([candidates[1], at((99, 99))])
    assert guide.untried() == candidates[2:]

    pending = [guide.ask() for _ in range(5)]
    assert pending[0] == candidates[2]
    untried = guide.untried()
    assert untried == [candidate for candidate in candidates[2:] if candidate not in pending]

    guide.exclude(untried[::2])
    for candidate in pending:
        guide.tell(candidate, times_ms[candidate])
    assert sorted(guided_order(guide, times_ms.get)) == sorted(untried[1::2])
    assert guide.untried() == []


def test_a_guide_learns_from_candidates_that_are_not_its_own():
    bottom = (13, 4, 6)
    times_ms = bowl((16, 8, 12), bottom)
    own = list(times_ms)[::2]
    guide = Guide(own, first=[])
    for candidate in random.Random(0).sample(list(times_ms)[1::2], 100):
        guide.tell(candidate, times_ms[candidate])
    assert guide.untried() == own
    picks = [guide.ask() for _ in range(OUTSTANDING)]
    assert at(bottom) in picks
    assert set(picks) <= set(own)

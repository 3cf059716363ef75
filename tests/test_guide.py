"""The order in which a large space is searched."""

import logging
import math
from itertools import product

import optuna
import pytest

from tunery.measure.guide import Guide, grid_points
from tunery.providers import Candidate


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


def test_the_guide_is_quiet_and_leaves_optunas_logging_alone(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("optuna"), "propagate", True)
    with caplog.at_level(logging.INFO, logger="optuna"):
        candidates = with_params(*(f"{number % 5},{number}" for number in range(24)))
        guided_order(Guide(candidates, first=[]), lambda candidate: 1.0)
        assert caplog.text == ""
        optuna.create_study(study_name="the caller's")
    assert "the caller's" in caplog.text

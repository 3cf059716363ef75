"""A problem keeps its id, by which stores and releases find it."""

import golden_problems
import pytest
from golden_support import INPUTS, expected

OLD = expected("problems")


@pytest.mark.parametrize("spec", OLD["data_sets"])
def test_a_data_set_keeps_its_ids_keys_and_calls(spec):
    assert golden_problems.data_set(spec) == OLD["data_sets"][spec]


def test_built_problems_keep_their_ids():
    assert golden_problems.built() == OLD["built"]


def test_fused_graphs_keep_their_ids():
    assert golden_problems.fused() == OLD["fused"]


def test_driver_commands_and_find_keys_keep_their_ids():
    assert golden_problems.parsed() == OLD["parsed"]


@pytest.mark.parametrize("name", OLD["files"])
def test_a_file_holds_the_same_problems(name):
    assert golden_problems.entries(INPUTS / name) == OLD["files"][name]

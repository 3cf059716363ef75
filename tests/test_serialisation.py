"""Whatever can be built reads back from Tunery's own form, and equal values give one id."""

import json
import math
from enum import Enum, IntEnum, StrEnum

import numpy as np
import pytest
from hypothesis import given, settings

import tunery
from problem_strategies import contents, problems
from tunery.errors import InputError
from tunery.problems.graph import Node, Tensor, packed_tensor
from tunery.problems.problem import Problem
from tunery.problems.serialisation import (
    is_own_text,
    problem_from_json,
    problem_from_text,
    problem_to_json,
    problem_to_text,
)

Mode = StrEnum("Mode", {"FAST": "fast"})
OldMode = Enum("OldMode", {"FAST": "fast"}, type=str)
Level = IntEnum("Level", {"HIGH": 3})
MATMUL = problem_to_text(tunery.matmul(m=2, n=3, k=4))


def with_attribute(value):
    tensors = [packed_tensor(1, "x", "fp32", (4,)), packed_tensor(2, "y", "fp32", (4,))]
    return Problem(tensors, [Node("fft", {"x": 1}, {"y": 2}, {"setting": value})])


@settings(max_examples=150)
@given(problems())
def test_any_problem_reads_back_unchanged(problem):
    text = problem_to_text(problem)
    assert text.startswith('{"tunery":1,')
    assert text.isprintable()
    assert is_own_text(text)
    assert contents(problem_from_text(text)) == contents(problem)
    assert contents(problem_from_json(problem_to_json(problem))) == contents(problem)


def test_the_format_is_pinned():
    problem = with_attribute((1, 1.0, True, -math.inf))
    assert problem_to_text(problem) == (
        f'{{"tunery":1,"id":"{problem.id}","tensors":['
        '{"uid":1,"name":"x","dtype":"fp32","dims":[4],"strides":[1]},'
        '{"uid":2,"name":"y","dtype":"fp32","dims":[4],"strides":[1]}],'
        '"nodes":[{"op":"fft","inputs":{"x":1},"outputs":{"y":2},'
        '"attributes":{"setting":[1,1.0,true,{"float":"-inf"}]}}]}'
    )


@pytest.mark.parametrize("value", [math.nan, math.inf, -0.0, 0.1, 1e22, 2**70, False, "nan", (), ((1,), ("a", 2.0))])
def test_an_attribute_keeps_its_type_and_value(value):
    read = problem_from_text(problem_to_text(with_attribute(value)))
    assert repr(read.nodes[0].attributes["setting"]) == repr(value)


@pytest.mark.parametrize(
    "given_value, plain",
    [
        ([1, 2], (1, 2)),
        (range(2), (0, 1)),
        (np.array([1, 2]), (1, 2)),
        ((np.int32(1), [2]), (1, (2,))),
        (np.int64(3), 3),
        (Level.HIGH, 3),
        (np.float32(0.5), 0.5),
        (np.float64(0.1), 0.1),
        (np.True_, True),
        (np.str_("fast"), "fast"),
        (Mode.FAST, "fast"),
        (OldMode.FAST, "fast"),
    ],
)
def test_an_attribute_has_the_id_of_its_plain_value(given_value, plain):
    assert contents(with_attribute(given_value)) == contents(with_attribute(plain))


def test_a_tensor_is_made_of_plain_values():
    tensor = Tensor(np.int64(1), Mode.FAST, np.str_("fp16"), [np.int64(2), 3], np.array([3, 1]), virtual=np.True_)
    assert repr(tensor) == repr(Tensor(1, "fast", "fp16", (2, 3), (3, 1), virtual=True))


def test_a_node_does_not_follow_the_dict_that_it_was_given():
    attributes = {"axis": 1}
    node = Node("fft", {"x": 1}, {"y": 2}, attributes)
    attributes["axis"] = 2
    assert node.attributes == {"axis": 1}


@pytest.mark.parametrize("value", [None, {"a": 1}, {1}, b"bytes", 1j, (1, None), np.float32])
def test_an_attribute_that_is_no_plain_value_is_refused(value):
    with pytest.raises(InputError, match="'setting' in attributes must be a bool, a number"):
        with_attribute(value)


@pytest.mark.parametrize("dims", ["23", 6, (2.0, 3), (True, 3), None])
def test_dims_that_are_no_whole_numbers_are_refused(dims):
    with pytest.raises(InputError, match="dims must be"):
        Tensor(1, "x", "fp32", dims, (3, 1))


@pytest.mark.parametrize(
    "text, cause",
    [
        (MATMUL[:-9], "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "an object with a version"),
        (MATMUL.replace('"tunery":1', '"tunery":2'), "version 2.*upgrade"),
        (MATMUL.replace('"dims":[1,2,4]', '"dims":[1,2,5]'), "its contents give"),
        (MATMUL.replace('"dims":[1,2,4]', '"dims":[1,2]'), "a stride for each dim"),
        (MATMUL.replace('"uid":1,', ""), "a tensor has no 'uid'"),
        (MATMUL.replace('"a":1', '"a":7'), "uid 7 is not declared"),
        (MATMUL.replace('"op":', '"colour":1,"op":'), "unknown key 'colour'"),
    ],
    ids=lambda value: value[:24],
)
def test_damaged_or_newer_text_is_refused_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        problem_from_text(text)


@pytest.mark.parametrize("junk", [None, "junk", 1.5, [[]], {"float": []}])
def test_junk_in_place_of_a_field_is_an_input_error(junk):
    for part, names in {"tensors": ["uid", "dtype", "dims", "strides"], "nodes": ["op", "inputs", "outputs"]}.items():
        for name in [*names, "unknown"]:
            document = json.loads(MATMUL)
            document[part][0][name] = junk
            with pytest.raises(InputError, match="damaged"):
                problem_from_json(document)


def test_text_of_a_newer_version_is_recognised_and_a_graph_file_is_not():
    assert is_own_text('{"tunery":2,"nodes":[]}')
    assert not is_own_text('{"name":"tunery","nodes":[]}')

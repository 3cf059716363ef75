"""Another package adds an operation through the entry-point group `tunery.operations`."""

import os
import sys

import pytest

import tunery
from helpers import check_candidates, faults, query
from operations import node
from tunery.errors import InputError, Unavailable
from tunery.problems.costs import features, flops
from tunery.problems.describe import describe
from tunery.problems.graph import Node, packed_tensor
from tunery.problems.operations import operation
from tunery.problems.problem import Problem
from tunery.providers import Setup
from tunery_kernels.cpu.provider import CpuProvider

MODULE = """
import numpy as np

from tunery.errors import InputError
from tunery.problems.operations import Operation


class RunningSum(Operation):
    def validate(self, node, operands):
        if operands["x"].dims != operands["y"].dims:
            raise InputError("its y must have the dims of x")

    def flops(self, node, operands):
        return operands["x"].size

    def features(self, node, operands):
        rows, length = operands["x"].dims
        return {"rows": rows, "length": length}

    def reference(self, node, operands, inputs):
        length = operands["x"].dims[1]
        return {"y": inputs["x"].astype(np.float64) @ np.triu(np.ones((length, length)))}

    def solve(self, node, operands, inputs):
        return {"y": np.cumsum(inputs["x"], axis=1)}


class WrongSum(RunningSum):
    features = Operation.features

    def solve(self, node, operands, inputs):
        return {"y": np.cumsum(inputs["x"], axis=0)}


class Unfinished(Operation):
    pass


WRONG_SUM = WrongSum()
"""
ENTRY_POINTS = """
[tunery.operations]
running_sum = acme_sums:RunningSum
wrong_sum = acme_sums:WRONG_SUM
unfinished = acme_sums:Unfinished
no_operation = acme_sums:np
missing = acme_missing:Operation
matmul = acme_missing:Matmul
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """For this process and its children."""
    site = tmp_path / "site"
    metadata = site / "acme_sums-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-sums\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    (site / "acme_sums.py").write_text(MODULE)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    yield
    sys.modules.pop("acme_sums", None)


def summing(op):
    return node(op, "fp32", {"x": (4, 32)}, {"y": (4, 32)})


def test_it_validates_its_nodes():
    with pytest.raises(InputError, match="node running_sum: its y must have the dims of x"):
        node("running_sum", "fp32", {"x": (4, 32)}, {"y": (4, 1)})


def test_it_gives_costs_and_a_description():
    problem = summing("running_sum")
    assert flops(problem) == 128
    assert features(problem) == {"rows": 4, "length": 32}
    assert describe(problem) == "fp32 rows=4 length=32"


def test_without_features_of_its_own_it_goes_by_its_dims():
    problem = summing("wrong_sum")
    assert features(problem) == {"x_0": 4, "x_1": 32, "y_0": 4, "y_1": 32}
    assert describe(problem) == "fp32 4x32"


def test_its_reference_checks_the_cpu_provider(tmp_path):
    provider = CpuProvider(Setup(tmp_path))
    assert not faults(check_candidates(provider, tunery.fused(summing("running_sum"), "relu_fwd")))
    assert faults(check_candidates(provider, summing("wrong_sum")))


def test_it_is_tuned_and_stored():
    tunery.tune(summing("running_sum"), summing("wrong_sum"), providers=["cpu"], use_ray=False)
    outcomes = query("SELECT op, status FROM results JOIN problems USING (problem_id) ORDER BY op")
    assert outcomes == [("running_sum", "ok"), ("wrong_sum", "wrong_result")]


@pytest.mark.parametrize(
    "op, cause",
    [
        ("missing", "acme_missing:Operation for the operation 'missing' cannot be loaded: ModuleNotFoundError"),
        ("unfinished", "cannot be loaded: TypeError.*abstract"),
        ("no_operation", "is not an Operation"),
    ],
)
def test_a_plug_in_that_cannot_be_loaded_is_named(op, cause):
    with pytest.raises(Unavailable, match=cause):
        summing(op)


def test_a_problem_of_a_broken_plug_in_can_still_be_described():
    tensors = [packed_tensor(1, "x", "fp32", (4,)), packed_tensor(2, "y", "fp32", (4,))]
    assert describe(Problem(tensors, [Node("missing", {"x": 1}, {"y": 2})])) == "fp32 4"


def test_a_built_in_operation_cannot_be_replaced():
    assert type(operation("matmul")).__module__ == "tunery.ops.matmul"

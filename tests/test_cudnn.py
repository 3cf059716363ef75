"""cuDNN on a real GPU."""

import numpy as np
import pytest

import tunery
from helpers import conv, query
from operations import operations
from tunery.problems import batchnorm
from tunery.problems.batchnorm import BatchNorm

pytestmark = pytest.mark.gpu


def tune(*problems, **settings):
    return tunery.tune(*problems, providers=["cudnn"], use_ray=False, measure=tunery.MeasureSettings(**settings))


def test_what_cudnn_supports_is_checked_and_the_rest_is_skipped():
    names = ["conv bias relu", "matmul batched", "matmul bias gelu", "layernorm", "rmsnorm", "attention causal"]
    problems = {name: operations("fp16")[name] for name in [*names, "pointwise relu_fwd", "true convolution"]}
    for op in (batchnorm.TRAINING, batchnorm.BACKWARD):
        problems[op] = BatchNorm(op, (8, 64, 14, 14), True, "fp16", "NHWC", True, op == batchnorm.TRAINING).problem()
    tune(*problems.values())
    won = {id for (id,) in query("SELECT problem_id FROM best WHERE checked")}
    assert query("SELECT solver, status, message FROM results WHERE status NOT IN ('ok', 'skipped')") == []
    assert [name for name in [*names, batchnorm.TRAINING, batchnorm.BACKWARD] if problems[name].id not in won] == []
    assert problems["true convolution"].id not in won


def test_plans_are_distinct_tf32_is_recorded_and_select_rebuilds_the_winner():
    problem = conv(n=8, c=64, k=64, image=(28, 28))
    release = tune(problem).release
    assert query("SELECT count(*) = count(DISTINCT (solver, params)), count(*) FILTER (is_default) FROM results") == [
        (True, 1)
    ]
    assert query("SELECT DISTINCT math FROM results WHERE status = 'ok' AND error > 1e-4") == [("tf32",)]
    x, w = np.ones((8, 64, 28, 28)), np.ones((64, 64, 3, 3))
    assert tunery.open_release(release).select(problem).run(x=x, w=w)[0, 0, 5, 5] == pytest.approx(576)
    tune(problem, allow_tf32=False)
    assert query("SELECT math FROM best") == [("",)]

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
    known = operations("fp16")
    names = ["conv bias relu", "matmul batched", "matmul bias gelu", "layernorm", "rmsnorm", "attention causal"]
    supported = {name: known[name] for name in names}
    for op in (batchnorm.TRAINING, batchnorm.BACKWARD):
        norm = BatchNorm(op, (8, 64, 14, 14), dtype="fp16", layout="NHWC", saved=True, running=op == batchnorm.TRAINING)
        supported[op] = norm.problem()
    perhaps_supported = known["pointwise relu_fwd"]
    unsupported = known["true convolution"]

    tune(*supported.values(), perhaps_supported, unsupported)
    with_winner = {problem_id for (problem_id,) in query("SELECT problem_id FROM best WHERE checked")}
    assert query("SELECT solver, status, message FROM results WHERE status NOT IN ('ok', 'skipped')") == []
    assert [name for name, problem in supported.items() if problem.id not in with_winner] == []
    assert unsupported.id not in with_winner


def test_plans_are_distinct_tf32_is_recorded_and_select_rebuilds_the_winner():
    problem = conv(n=8, c=64, k=64, image=(28, 28))
    release = tune(problem).release
    assert query("SELECT count(*) = count(DISTINCT (solver, params)) FROM results") == [(True,)]
    assert query("SELECT count(*) FROM results WHERE is_default") == [(1,)]
    assert query("SELECT DISTINCT math FROM results WHERE status = 'ok' AND error > 1e-4") == [("tf32",)]

    plan = tunery.open_release(release).select(problem)
    y = plan.run(x=np.ones((8, 64, 28, 28)), w=np.ones((64, 64, 3, 3)))
    assert y[0, 0, 5, 5] == pytest.approx(64 * 3 * 3)

    tune(problem, allow_tf32=False)
    assert query("SELECT math FROM best") == [("",)]

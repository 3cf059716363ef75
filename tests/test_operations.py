import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tunery
from helpers import check_candidates, conv, faults, manifest, query, record
from operations import NAMES, node, operations
from tunery.errors import InputError
from tunery.measure.problem_data import draw_inputs, reference_outputs, scale_of, tolerance, why_uncheckable
from tunery.problems.problem import Problem
from tunery.providers import Setup
from tunery.runtime import largest_error
from tunery.store.rows import flops, moved_bytes
from tunery_kernels.cpu.provider import CpuProvider

PROBLEMS = {dtype: operations(dtype) for dtype in ("fp32", "fp16", "bf16")}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", PROBLEMS)
def test_the_cpu_solver_agrees_with_the_reference(tmp_path, name, dtype):
    assert not faults(check_candidates(CpuProvider(Setup(tmp_path)), PROBLEMS[dtype][name]))


def differs(problem, wrong):
    right = reference_outputs(problem, draw_inputs(problem))
    errors = (
        largest_error(wrong[uid].ravel(), want.ravel().astype(np.float32), scale_of(want))
        for uid, want in right.items()
    )
    return max(errors) > tolerance(problem)


@pytest.mark.parametrize(
    "name", [name for name in NAMES if name not in ("pointwise gen_index", "pointwise cmp_eq", "pointwise cmp_neq")]
)
def test_even_in_bf16_an_ignored_or_shifted_input_is_rejected(name):
    problem = PROBLEMS["bf16"][name]
    storages = draw_inputs(problem)
    for uid, storage in storages.items():
        assert differs(problem, reference_outputs(problem, storages | {uid: np.roll(storage, 9)})), problem.tensors[
            uid
        ].name


def test_a_forgotten_causal_mask_is_rejected():
    causal = PROBLEMS["bf16"]["attention causal"]
    plain = Problem(causal.tensors.values(), [replace(causal.nodes[0], attributes={})])
    assert differs(causal, reference_outputs(plain, draw_inputs(causal)))


def test_variances_are_positive():
    for name in ("batchnorm_inference_variance_ext saved", "batchnorm_training saved", "batchnorm_backward saved"):
        problem = PROBLEMS["fp16"][name]
        (variance,) = (
            values for uid, values in draw_inputs(problem).items() if "variance" in problem.tensors[uid].name
        )
        assert variance.min() > 0


def test_flops_and_bytes():
    product = tunery.matmul(m=3, n=5, k=7, batch=2, dtype="fp16")
    assert (flops(product), moved_bytes(product)) == (2 * 2 * 3 * 5 * 7, 2 * 2 * (21 + 35 + 15))
    assert moved_bytes(tunery.fused(product, "relu_fwd")) == moved_bytes(product)
    assert flops(tunery.attention(batch=1, heads=1, queries=4, features=8, causal=True)) == 2 * 10 * 16


@pytest.mark.parametrize(
    "build, cause",
    [
        (lambda: node("matmul", "fp32", {"a": (2, 3), "b": (4, 5)}, {"c": (2, 5)}), "does not give"),
        (lambda: node("pointwise", "fp32", {"in_0": (2,)}, {"out_0": (2,)}, operation="add"), "takes in_0, in_1"),
        (lambda: node("reduction", "fp32", {"in": (4, 4)}, {"out": (2, 1)}, mode="add"), "does not reduce"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(build, cause):
    with pytest.raises(InputError, match=cause):
        build()


def test_what_cannot_be_checked_is_reported_and_not_published():
    pooling = node("resample_fwd", "fp32", {"x": (1, 1, 4, 4)}, {"y": (1, 1, 2, 2)})
    logarithm = tunery.fused(conv(), "log")
    assert "floor of an intermediate" in why_uncheckable(tunery.fused(conv(), "floor"))
    summary = tunery.tune(pooling, logarithm, conv(), providers=["cpu"], use_ray=False)
    assert query(
        "SELECT op, message FROM results JOIN problems USING (problem_id) WHERE status = 'skipped' ORDER BY op"
    ) == [
        ("conv_fprop+pointwise", "cannot be checked: its outputs are not finite on random inputs"),
        ("resample_fwd", "cannot be checked: there is no reference for resample_fwd"),
    ]
    assert set(manifest(summary.release)["folders"][0]["without_winner"]) == {pooling.id, logarithm.id}


def test_a_fused_graph_and_its_bare_convolution_collide():
    def rules():
        return json.loads((tunery.publish() / "mi210/miopen/engine_overrides.json").read_text())["engine_overrides"]

    fused = tunery.fused(conv(), "bias", "relu_fwd")
    record({conv(): {"A/a": 3.0, "B/b": 1.0}})
    assert [rule["engine_name"] for rule in rules()] == ["B"]
    record({fused: {"A/a": 3.0, "B/b": "wrong_result"}})
    assert rules() == []
    assert manifest()["folders"][0]["overrides"]["colliding_groups"] == 1


def test_upstreams_graphs_and_a_fusion_tune_through_to_a_release(shared):
    fused = PROBLEMS["fp32"]["conv bias relu"]
    graphs = sorted((shared / "hipdnn/graphs").glob("*.json"))
    release = tunery.tune(*graphs, fused, providers=["cpu"], use_ray=False).release
    assert query("SELECT count(*), bool_and(checked) FROM best") == [(len(graphs) + 1, True)]
    assert tunery.verify(Path(release)) == []
    ones = {tensor.name: np.ones(tensor.dims) for tensor in fused.inputs}
    assert tunery.open_release(release).select(fused).run(**ones)[0, 0, 3, 3] == pytest.approx(16 * 9 + 1)


def test_the_transformers_have_their_papers_weights():
    def weights(name, tokens):
        products = (
            (e.calls, e.problem.tensors) for e in tunery.read_problems(name) if e.problem.op.startswith("matmul")
        )
        return sum(calls * tensors[2].size for calls, tensors in products if tensors[1].dims[1] == tokens)

    assert weights("bert-base", 8 * 512) == 12 * 12 * 768**2
    assert weights("decoder-7b", 1) == pytest.approx(6.74e9, rel=0.001)
    assert len(tunery.read_problems("transformer")) == 18
    assert sum(e.calls for e in tunery.read_problems("resnet50-fused", "resnet50-batchnorm")) == 3 * 53

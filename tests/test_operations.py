"""The built-in operations: their references, what they refuse, and what they cannot check."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tunery
from helpers import check_candidates, conv, faults, manifest, query, record
from operations import NAMES, node, operations
from tunery.errors import InputError
from tunery.formats.hipdnn.values import ENUMS
from tunery.measure.problem_data import draw_inputs, reference_outputs, scale_of, tolerance, why_uncheckable
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.conv import Conv
from tunery.problems.graph import Graph, packed_tensor
from tunery.problems.pointwise import INPUT_ROLES
from tunery.problems.problem import Problem
from tunery.providers import Setup
from tunery.runtime import largest_error
from tunery_kernels.cpu.provider import CpuProvider

PROBLEMS = {dtype: operations(dtype) for dtype in ("fp32", "fp16", "bf16")}
# A problem of each kind of node.
ONE_OF_EACH = {problem.op: problem for problem in PROBLEMS["fp32"].values() if len(problem.nodes) == 1}
ONE_OF_EACH |= {"conv_fprop": conv(), "conv_wgrad": conv(direction="weights"), "conv_dgrad": conv(direction="data")}
# Their results do not change when random inputs are shifted.
INDIFFERENT = ("pointwise gen_index", "pointwise cmp_eq", "pointwise cmp_neq")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", PROBLEMS)
def test_the_cpu_solver_agrees_with_the_reference(tmp_path, name, dtype):
    assert not faults(check_candidates(CpuProvider(Setup(tmp_path)), PROBLEMS[dtype][name]))


def differs(problem, wrong):
    """Whether the check rejects these outputs."""
    for uid, expected in reference_outputs(problem, draw_inputs(problem)).items():
        error = largest_error(wrong[uid].ravel(), expected.ravel().astype(np.float32), scale_of(expected))
        if error > tolerance(problem):
            return True
    return False


def changed(problem, *more_tensors, **node_fields):
    """The problem of one node, validated again with other fields."""
    (original,) = problem.nodes
    return Problem.of(Graph((*problem.tensors.values(), *more_tensors), (replace(original, **node_fields),)))


def with_attributes(problem, **attributes):
    return changed(problem, attributes={**problem.nodes[0].attributes, **attributes})


def with_extra_input(problem):
    """It has a size that the norms allow for a role that they do not know."""
    operands = problem.operands(problem.nodes[0])
    like = operands.get("inv_rms") or operands.get("mean") or operands.get("scale")
    extra = packed_tensor(99, "extra", "fp32", like.dims if like else (1,))
    return changed(problem, extra, inputs={**problem.nodes[0].inputs, "extra": extra.uid})


@pytest.mark.parametrize("name", [name for name in NAMES if name not in INDIFFERENT])
def test_even_in_bf16_an_ignored_or_shifted_input_is_rejected(name):
    problem = PROBLEMS["bf16"][name]
    storages = draw_inputs(problem)
    for uid, storage in storages.items():
        shifted = storages | {uid: np.roll(storage, 9) if storage.size > 1 else np.ones_like(storage)}
        assert differs(problem, reference_outputs(problem, shifted)), problem.tensors[uid].name


def test_a_forgotten_causal_mask_is_rejected():
    causal = PROBLEMS["bf16"]["attention causal"]
    plain = Problem(causal.tensors.values(), [replace(causal.nodes[0], attributes={})])
    assert differs(causal, reference_outputs(plain, draw_inputs(causal)))


@pytest.mark.parametrize("op", ["batchnorm_inference_variance_ext", "batchnorm_training", "batchnorm_backward"])
def test_variances_are_positive(op):
    problem = PROBLEMS["fp16"][f"{op} saved"]
    (variance,) = (tensor for tensor in problem.inputs if "variance" in tensor.name)
    assert draw_inputs(problem)[variance.uid].min() > 0


def test_every_pointwise_mode_of_hipdnn_is_known():
    assert set(INPUT_ROLES) == set(ENUMS["PointwiseMode"]) - {"unset"}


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


@pytest.mark.parametrize("op", ONE_OF_EACH)
def test_without_any_one_role_a_node_is_refused_or_still_has_a_reference(op):
    problem = ONE_OF_EACH[op]
    (complete,) = problem.nodes
    for missing in complete.uids:
        inputs = {role: uid for role, uid in complete.inputs.items() if role != missing}
        outputs = {role: uid for role, uid in complete.outputs.items() if role != missing}
        try:
            reduced = changed(problem, inputs=inputs, outputs=outputs)
        except InputError:
            continue
        assert reference_outputs(reduced, draw_inputs(reduced))


def test_a_missing_role_is_named():
    with pytest.raises(InputError, match="node matmul: it has no input b; it needs a, b"):
        node("matmul", "fp32", {"a": (2, 2), "weights": (2, 2)}, {"c": (2, 2)})


def test_an_input_in_the_place_of_an_output_is_refused():
    with pytest.raises(InputError, match="it has no input b"):
        node("matmul", "fp32", {"a": (2, 2), "c": (2, 2)}, {"b": (2, 2)})


@pytest.mark.parametrize(
    "name, attributes, cause",
    [
        ("pointwise relu_fwd", {"operation": "relu"}, "did you mean relu_fwd"),
        ("pointwise relu_fwd", {"operation": 3}, "operation must be a string"),
        ("pointwise relu_fwd", {"relu_upper_clip": "6"}, "relu_upper_clip must be a number"),
        ("pointwise gen_index", {"axis": 1.0}, "axis must be a whole number"),
        ("reduction add", {"mode": "sum"}, "mode must be one of add, avg"),
        ("true convolution", {"stride": 1}, "stride must be a list of whole numbers"),
        ("true convolution", {"stride": (1.0, 1.0)}, "stride must be a list of whole numbers"),
        ("true convolution", {"conv_mode": "convolution"}, "did you mean CONVOLUTION"),
        ("attention", {"attn_scale_value": "half"}, "attn_scale_value must be a number"),
        ("attention", {"left_bound": (1,)}, "left_bound must be a whole number"),
        ("attention", {"causal_mask": "false"}, "causal_mask must be True or False"),
        ("layernorm", {"normalized_dim_count": True}, "normalized_dim_count must be a whole number"),
    ],
)
def test_a_bad_attribute_is_refused(name, attributes, cause):
    with pytest.raises(InputError, match=cause):
        with_attributes(PROBLEMS["fp32"][name], **attributes)


@pytest.mark.parametrize("op", ONE_OF_EACH)
def test_an_attribute_that_the_reference_would_ignore_makes_a_node_uncheckable(op):
    assert why_uncheckable(ONE_OF_EACH[op]) is None
    assert why_uncheckable(with_attributes(ONE_OF_EACH[op], beta=1.0)).endswith(" with beta")


@pytest.mark.parametrize("op", [op for op in ONE_OF_EACH if op != "pointwise"])  # which refuses it
def test_a_role_that_the_reference_would_ignore_makes_a_node_uncheckable(op):
    assert why_uncheckable(with_extra_input(ONE_OF_EACH[op])).endswith(" with extra")


def test_with_more_than_its_shape_a_node_is_no_plain_convolution_or_batch_norm():
    assert Conv.of(with_extra_input(conv())) is None
    assert Conv.of(with_attributes(conv(), beta=1.0)) is None
    assert BatchNorm.of(with_extra_input(ONE_OF_EACH["batchnorm_training"])) is None


def test_a_mode_from_a_newer_file_is_kept_but_not_checked():
    newer = with_attributes(PROBLEMS["fp32"]["pointwise abs"], operation="unknown_99")
    assert why_uncheckable(newer) == "there is no reference for pointwise with the operation unknown_99"


def test_a_jump_in_an_intermediate_cannot_be_checked():
    assert "floor of an intermediate" in why_uncheckable(tunery.fused(conv(), "floor"))


def test_what_cannot_be_checked_is_reported_and_not_published():
    pooling = node("resample_fwd", "fp32", {"x": (1, 1, 4, 4)}, {"y": (1, 1, 2, 2)})
    logarithm = tunery.fused(conv(), "log")
    summary = tunery.tune(pooling, logarithm, conv(), providers=["cpu"], use_ray=False)
    skipped = query("SELECT op, message FROM results JOIN problems USING (problem_id) WHERE status = 'skipped'")
    assert sorted(skipped) == [
        ("conv_fprop+pointwise", "cannot be checked: its outputs are not finite on random inputs"),
        ("resample_fwd", "cannot be checked: there is no reference for resample_fwd"),
    ]
    (folder,) = manifest(summary.release)["folders"]
    assert set(folder["without_winner"]) == {pooling.id, logarithm.id}


def test_a_fused_graph_and_its_bare_convolution_collide():
    def rules():
        path = tunery.publish() / "mi210/miopen/engine_overrides.json"
        return json.loads(path.read_text())["engine_overrides"]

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
    result = tunery.open_release(release).select(fused).run(**ones)
    assert result[0, 0, 3, 3] == pytest.approx(16 * 9 + 1)

"""Every kind of node is a problem, also those that Tunery cannot tune and those that it does not know."""

import json
from pathlib import Path

import pytest

import tunery
from commands import cli_here
from helpers import conv, query
from tunery.consumers.hipdnn.graphs import graph_text
from tunery.errors import InputError
from tunery.formats.hipdnn import schema
from tunery.formats.hipdnn.flatbuffer import graph_from_flatbuffer, graph_to_flatbuffer
from tunery.formats.hipdnn.json_graph import graph_from_json, graph_to_json
from tunery.formats.hipdnn.policy import graph_keys
from tunery.inputs.listing import ProblemFormat, problem_lines
from tunery.problems.problem import Problem
from tunery.store.problem_texts import problem_from_row


def uids(**by_role):
    return {f"{role}_tensor_uid": uid for role, uid in by_role.items()}


DELTA_TENSORS = {
    "inputs": uids(
        q=1, k=2, v=3, g=4, beta=5, cu_seqlens=6, initial_state=7, a_log=None, dt_bias=None, state_indices=None
    ),
    "outputs": uids(o=8, final_state=None, state_checkpoints=None),
}
DELTA_SETTINGS = {
    "scale": 0.5,
    "output_final_state": False,
    "use_qk_l2norm": True,
    "checkpoint_every_n_tokens": 0,
    "use_beta_sigmoid": False,
    "allow_neg_eigval": False,
    "safe_gate": False,
    "gate_domain": "linear",
    "batch_invariant": False,
    "overwrite_initial_state": False,
}
# The kinds that have no override key, as hipDNN lays them out in JSON.
WITHOUT_KEY = {
    "BlockScaleDequantizeAttributes": {
        "inputs": uids(x=1, scale=2),
        "outputs": uids(y=3),
        "block_size": [1, 32],
        "is_negative_scale": False,
    },
    "BlockScaleQuantizeAttributes": {
        "inputs": uids(x=1),
        "outputs": uids(y=2, scale=3),
        "block_size": 32,
        "axis": 0,
        "transpose": True,
    },
    "CustomOpAttributes": {
        "custom_op_id": "mylib.noise",
        "data": [0, 200],
        "input_tensor_uids": [],
        "output_tensor_uids": [2, 1],
    },
    "LayernormBackwardAttributes": {
        "inputs": uids(dy=1, x=2, scale=3, mean=None, inv_variance=None, epsilon=4),
        "outputs": uids(dx=5, dscale=6, dbias=7),
        "normalized_dim_count": 1,
    },
    "ResampleBwdAttributes": {
        **uids(dy=1, dx=2),
        "pre_padding": [0],
        "post_padding": [0],
        "stride": [2],
        "window": [2],
        "resample_mode": "maxpool",
        "padding_mode": "zero_pad",
    },
    "MoeGroupedMatmulAttributes": {
        "inputs": uids(token=1, weight=2, first_token_offset=3, token_index=4),
        "outputs": uids(output=5),
        "mode": "gather",
        "top_k": 2,
    },
    "MoeGroupedMatmulBwdAttributes": {
        "inputs": uids(doutput=1, token=2, first_token_offset=3),
        "outputs": uids(dweight=4),
    },
    "GdnAttributes": DELTA_TENSORS | {"attributes": DELTA_SETTINGS},
    "KdaAttributes": DELTA_TENSORS | {"attributes": DELTA_SETTINGS | {"gate_lower_bound": -4.0}},
    "RopeAttributes": {
        "inputs": uids(x=1, freqs=2),
        "outputs": uids(y=3),
        "output_scale": 0.0,
        "rope_dim": 4,
        "rope_offset_ext": None,
    },
    "SoftmaxAttributes": {"inputs": uids(p=1), "outputs": uids(s=2, stats=None), "stats_use_log2": False},
}
UNKNOWN = {
    "SortAttributes": {"inputs": uids(x=1), "outputs": uids(y=2, index=3), "attributes": {"axis": 0, "by": None}},
    "FlatAttributes": {**uids(x=1, y=2), "window": [2]},
    "InPlaceAttributes": {"inputs": uids(cache=1, x=2), "outputs": uids(cache=1)},
    "ListAttributes": {"input_tensor_uids": [1, 2], "output_tensor_uids": [3]},
    "NamelessAttributes": {"operands": [1, 2]},
}
ALL = WITHOUT_KEY | UNKNOWN


def document(table, fields, uid_count=8):
    """A JSON graph of one node, whose type is `table`. Each tensor has another shape."""
    tensors = [
        {"uid": uid, "name": "", "data_type": "float", "dims": [uid, 8], "strides": [8, 1], "virtual": False}
        for uid in range(1, uid_count + 1)
    ]
    return {"tensors": tensors, "nodes": [{"name": "n", "type": table, "compute_data_type": "float", **fields}]}


def read(graph_document):
    return Problem.of(graph_from_json(graph_document))


def problem_of(table, **changes):
    return read(document(table, ALL[table] | changes))


def write_all():
    lines = [json.dumps(document(table, fields)) for table, fields in ALL.items()]
    Path("graphs.jsonl").write_text("\n".join(lines))
    return "graphs.jsonl"


def test_the_union_has_27_members():
    assert [kind.tag for kind in schema.NODE_TYPES] == list(range(1, 28))


@pytest.mark.parametrize("table", ALL)
def test_a_node_is_written_back_as_it_came(table):
    assert graph_to_json(problem_of(table).graph)["nodes"] == document(table, ALL[table])["nodes"]


@pytest.mark.parametrize("table", WITHOUT_KEY)
def test_both_forms_give_one_problem(table):
    problem = problem_of(table)
    assert Problem.of(graph_from_flatbuffer(graph_to_flatbuffer(problem.graph))) == problem


@pytest.mark.parametrize("table", ALL)
def test_the_id_survives_the_store(table):
    problem = problem_of(table)
    assert problem_from_row({"graph": graph_text(problem)}) == problem


@pytest.mark.parametrize("table", ALL)
def test_no_rule_can_match(table):
    assert graph_keys(problem_of(table).graph) == []


@pytest.mark.parametrize(
    "table, change",
    [
        ("CustomOpAttributes", {"data": [0, 201]}),
        ("CustomOpAttributes", {"output_tensor_uids": [1, 2]}),
        ("RopeAttributes", {"output_scale": 1.0}),
        ("SortAttributes", {"attributes": {"axis": 1, "by": None}}),
        ("SortAttributes", {"inputs": uids(x=4)}),
        ("NamelessAttributes", {"operands": [2, 1]}),
    ],
)
def test_another_value_is_another_problem(table, change):
    assert problem_of(table, **change) != problem_of(table)


def test_the_uids_of_an_unknown_kind_play_no_part():
    original = document("FlatAttributes", uids(x=1, y=2), uid_count=2)
    renumbered = document("FlatAttributes", uids(x=20, y=0), uid_count=2)
    for tensor, uid in zip(renumbered["tensors"], (20, 0), strict=True):
        tensor["uid"] = uid
    assert read(renumbered) == read(original)


def test_an_unknown_kind_may_feed_a_known_one():
    graph = graph_to_json(tunery.fused(conv(), "relu_fwd").graph)
    graph["nodes"][0] = {"type": "FlatAttributes", **uids(x=1, w=2, y=3)}
    assert read(graph).op == "FlatAttributes+pointwise"


@pytest.mark.parametrize(
    "table, fields, cause",
    [
        ("conv_fprop", {}, "which hipDNN calls ConvolutionFwdAttributes"),
        ("custom", {}, "no name of a hipDNN node type"),
        ("", {}, "no name of a hipDNN node type"),
        ("CustomOpAttributes", {"data": [256]}, "0 to 255"),
        ("CustomOpAttributes", {"input_tensor_uids": [1]}, "has no output"),
        ("SoftmaxAttributes", uids(p=1), "no 's_tensor_uid'"),
    ],
)
def test_damage_is_still_damage(table, fields, cause):
    damaged = document(table, fields)
    with pytest.raises(InputError, match=cause):
        read(damaged)


def test_strict_reading_lists_them_all_and_names_the_unknown(caplog):
    workload = tunery.read_problems(write_all(), strict=True)
    counts = {str(form): len(list(problem_lines(workload, form))) for form in ProblemFormat}
    assert counts == {"table": 16, "json": 16, "tunery": 16, "graph": 16, "driver": 0, "find-key": 0, "perf-key": 0}
    assert "graphs.jsonl:12: Tunery cannot read the operation SortAttributes" in caplog.text


def test_they_are_skipped_with_a_reason_and_every_later_stage_bears_that():
    tunery.tune(write_all(), conv(), providers=["cpu"], use_ray=False)
    skipped = dict(query("SELECT problem_id, message FROM results WHERE status = 'skipped'"))
    assert skipped.keys() == {problem_of(table).id for table in ALL}
    assert skipped[problem_of("SoftmaxAttributes").id] == "cannot be checked: there is no reference for softmax"
    assert "cannot read the operation SortAttributes" in skipped[problem_of("SortAttributes").id]
    assert "contents of cu_seqlens" in skipped[problem_of("GdnAttributes").id]
    assert "cannot read the operation" in cli_here("show", problem_of("NamelessAttributes").id).stdout
    cli_here("report")
    cli_here("publish")


def test_upstreams_layer_norm_backward(shared):
    (problem,) = tunery.read_problems(shared / "failing-inputs/layernorm-backward.json", strict=True).problems
    assert problem.op == "layernorm_backward"

"""The fields that later revisions of hipDNN added to graphs, and those that Tunery does not know."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
from flatbuffers import number_types as types

import tunery
from helpers import conv, query, scripted
from tunery.consumers.hipdnn.graphs import graph_text
from tunery.errors import InputError
from tunery.formats.hipdnn import flatbuffer, schema
from tunery.formats.hipdnn.flatbuffer import graph_from_flatbuffer, graph_to_flatbuffer
from tunery.formats.hipdnn.flatbuffer_tables import Scalar, Writer
from tunery.formats.hipdnn.json_graph import graph_from_json, graph_to_json
from tunery.formats.hipdnn.policy import graph_keys
from tunery.formats.miopen.keys import find_key
from tunery.problems.problem import Problem, why_unmeasurable
from tunery.store.problem_texts import problem_from_row

UUID = "00112233-4455-6677-8899-aabbccddeeff"
CONV = conv()
ATTENTION = tunery.attention(batch=3, heads=2, queries=8, features=16)
NORM = tunery.layer_norm(rows=4, features=16)


def changed(base=CONV, *, graph=None, tensor=None, node=None, offsets_uid=None, offsets_length=4):
    """A problem's JSON with more keys on the graph, on its first tensor and in the sections of its first node.

    With `offsets_uid`, it also declares a vector of integers for those keys to refer to.
    """
    document = graph_to_json(base.graph)
    document.update(graph or {})
    document["tensors"][0].update(tensor or {})
    first_node = document["nodes"][0]
    for key, value in (node or {}).items():
        if isinstance(value, dict):
            first_node.setdefault(key, {}).update(value)
        else:
            first_node[key] = value
    if offsets_uid is not None:
        offsets = {"uid": offsets_uid, "data_type": "int32", "dims": [offsets_length], "strides": [1]}
        document["tensors"].append(offsets)
    return document


def ragged(base=ATTENTION, uid=9, length=4, **tensor_keys):
    tensor = {"ragged_offset_tensor_uid": uid, **tensor_keys}
    return changed(base, tensor=tensor, offsets_uid=uid, offsets_length=length)


def runtime_epsilon(keep_value):
    document = changed(NORM)
    (epsilon,) = (tensor for tensor in document["tensors"] if "value" in tensor)
    epsilon["is_runtime_pass_by_value"] = True
    if not keep_value:
        del epsilon["value"], epsilon["value_type"]
    return document


def problem_of(document):
    return Problem.of(graph_from_json(document))


KNOWN = {
    "less aligned": changed(tensor={"alignment": 4}),
    "more aligned": changed(tensor={"alignment": 64}),
    "ragged": ragged(),
    "ragged, more sequences": ragged(length=5),
    "ragged in tokens": ragged(ragged_offset_multiplier=32),
    "runtime scalar": runtime_epsilon(keep_value=False),
    "runtime scalar with a default": runtime_epsilon(keep_value=True),
    "override shapes": changed(graph={"is_override_shape_enabled": True}),
    "cu_seq_len": changed(ATTENTION, node={"inputs": {"cu_seq_len_q_tensor_uid": 9}}, offsets_uid=9),
}
UNKNOWN = {
    "on a tensor": changed(tensor={"swizzle": "xor"}),
    "on a tensor, another value": changed(tensor={"swizzle": {"bits": [1, 2]}}),
    "on a node": changed(node={"groups": 2}),
    "in a section": changed(node={"parameters": {"groups": 2}}),
    "a uid of 0": changed(node={"inputs": {"mask_tensor_uid": 0}}, offsets_uid=0),
    "a uid of another tensor": changed(node={"inputs": {"mask_tensor_uid": 0}}, offsets_uid=0, offsets_length=5),
    "with shapes that only it explains": changed(tensor={"dims": [2, 4, 3, 3]}, node={"upsample": 3}),
}
ALL = KNOWN | UNKNOWN
MEASURABLE = ("more aligned", "runtime scalar with a default", "override shapes")


def test_each_field_makes_another_problem():
    problems = [conv(), ATTENTION, NORM, *map(problem_of, ALL.values())]
    assert len(set(problems)) == len(problems)


@pytest.mark.parametrize("name", ALL)
def test_the_id_survives_the_store(name):
    problem = problem_of(ALL[name])
    assert problem_from_row({"graph": graph_text(problem)}) == problem


@pytest.mark.parametrize("name", KNOWN)
def test_a_known_field_survives_the_flatbuffer(name):
    problem = problem_of(KNOWN[name])
    assert Problem.of(graph_from_flatbuffer(graph_to_flatbuffer(problem.graph))) == problem


def test_defaults_ids_and_names_make_no_other_problem_and_no_warning(caplog):
    tensor = {"alignment": 16, "is_runtime_pass_by_value": False, "ragged_offset_multiplier": 1, "later": None}
    graph = {"id": UUID, "name": "other", "is_override_shape_enabled": False, "notes": ""}
    graph["min_required_engine_api_version"] = {"major": 1, "minor": 0, "patch": 0}
    node = {"inputs": {"cu_seq_len_q_tensor_uid": None, "later_tensor_uid": None}, "attributes": {"later": False}}
    Path("graph.json").write_text(json.dumps(changed(ATTENTION, graph=graph, tensor=tensor, node=node)))
    assert tunery.read_problems("graph.json").problems == [ATTENTION]
    assert caplog.messages == []


def test_ids_and_bytes_are_those_of_version_0_2():
    problems = [conv(), ATTENTION, NORM, tunery.fused(conv(), "bias", "relu_fwd")]
    digest = hashlib.sha256()
    for problem in problems:
        digest.update(problem.id.encode() + graph_text(problem).encode() + graph_to_flatbuffer(problem.graph))
    assert digest.hexdigest()[:16] == "17bb2f3c5ffe7af3"


def test_the_fields_of_the_graph_itself_survive_both_forms():
    graph = replace(conv().graph, is_override_shape_enabled=True, min_engine_api=(1, 2, 3), uuid=UUID)
    assert graph_from_json(graph_to_json(graph)) == graph
    assert graph_from_flatbuffer(graph_to_flatbuffer(graph)) == graph


def test_ragged_offsets_are_an_input_that_counts_by_its_meaning():
    assert problem_of(ragged(uid=0)) == problem_of(ragged(uid=77))
    assert problem_of(ragged(uid=77)).inputs[-1].uid == 77


@pytest.mark.parametrize(
    "tensor, cause",
    [
        ({"ragged_offset_tensor_uid": 9}, "dangling ragged offset"),
        ({"ragged_offset_tensor_uid": 1}, "ragged itself"),
        ({"alignment": 0}, "alignment of 1 or more"),
        ({"alignment": "16"}, "'alignment' must be a whole number"),
    ],
)
def test_a_bad_value_is_refused_with_the_cause(tensor, cause):
    document = changed(tensor=tensor)
    with pytest.raises(InputError, match=cause):
        problem_of(document)


@pytest.mark.parametrize("document", [ragged(conv()), *UNKNOWN.values()])
def test_other_work_does_not_get_the_key_of_the_plain_convolution(document):
    assert find_key(problem_of(document)) is None


def test_an_override_rule_still_sees_the_plain_convolution():
    assert graph_keys(problem_of(UNKNOWN["on a node"]).graph) == graph_keys(conv().graph)


def test_unknown_keys_are_written_back_where_they_were():
    document = changed(graph={"origin": "me"}, tensor={"swizzle": [1]}, node={"a": 1.5, "outputs": {"b": {"c": 1}}})
    assert graph_to_json(problem_of(document).graph) == document


def test_unknown_keys_are_named_once_with_file_and_line(caplog):
    documents = [changed(graph={"origin": "me"}), UNKNOWN["in a section"], UNKNOWN["in a section"]]
    Path("graphs.jsonl").write_text("\n".join(map(json.dumps, documents)))
    assert len(tunery.read_problems("graphs.jsonl", strict=True)) == 2
    assert caplog.messages == [
        "graphs.jsonl:1: Tunery does not know the graph field 'origin', and takes it not to change the work",
        "graphs.jsonl:2: Tunery cannot read the node field 'parameters.groups', so it will skip the problem",
    ]


def test_an_unknown_field_is_not_lost_on_the_way_to_a_flatbuffer():
    graph = problem_of(UNKNOWN["on a tensor"]).graph
    with pytest.raises(InputError, match="does not know the tensor field 'swizzle'"):
        graph_to_flatbuffer(graph)


@pytest.mark.parametrize("name", MEASURABLE)
def test_what_can_be_measured(name):
    assert why_unmeasurable(problem_of(ALL[name])) is None


@pytest.mark.parametrize("name", [name for name in ALL if name not in MEASURABLE])
def test_what_cannot_be_measured(name):
    assert why_unmeasurable(problem_of(ALL[name])) is not None


def test_other_work_is_skipped_even_unchecked():
    scripted(problem_of(UNKNOWN["on a node"]), problem_of(ragged(conv())), measure={"verify": False})
    rows = query("SELECT status, message FROM results ORDER BY message")
    assert [status for status, _ in rows] == ["skipped", "skipped"]
    unknown_field_message, ragged_message = (message for _, message in rows)
    assert unknown_field_message == "cannot be measured: Tunery cannot read the node field 'groups'"
    assert "is ragged (ragged_offset_tensor_uid)" in ragged_message


def test_upstreams_dense_and_ragged_attention(shared):
    assert len(tunery.read_problems(shared / "failing-inputs/dense-and-ragged-attention.jsonl", strict=True)) == 2


# A convolution's tables, told apart by how many slots Tunery writes for them.
SLOT_COUNTS = {"graph": 10, "tensor": 12, "node": 4, "attributes": 8}


def newer_buffer(table, value, name=""):
    """A convolution from a revision that has appended a number or a list to one of the tables."""

    class NewerWriter(Writer):
        def table(self, *slots):
            if len(slots) != SLOT_COUNTS[table]:
                return super().table(*slots)
            if isinstance(value, list):
                return super().table(*slots, self.numbers(value, types.Int64Flags))
            return super().table(*slots, Scalar(types.Int32Flags, value))

    graph = conv().graph
    tensors = tuple(replace(tensor, name=name) for tensor in graph.tensors)
    graph = replace(graph, tensors=tensors, name=name, uuid=UUID if name else None)
    with patch.object(flatbuffer, "Writer", NewerWriter):
        return graph_to_flatbuffer(graph)


@pytest.mark.parametrize("table", ["tensor", "node", "attributes"])
def test_buffers_that_differ_in_an_unknown_slot_are_other_problems(table):
    values = [0, 4, 8, 12, [1, 2], [1, 3], [2, 1]]
    problems = {Problem.of(graph_from_flatbuffer(newer_buffer(table, value))) for value in values}
    assert len(problems | {conv()}) == len(values) + 1


@pytest.mark.parametrize("value", [8, [1, 2]], ids=str)
@pytest.mark.parametrize("table", SLOT_COUNTS)
def test_names_and_ids_beside_an_unknown_slot_play_no_part(table, value):
    buffers = [newer_buffer(table, value, name) for name in ("", "a", "a longer name")]
    assert len({Problem.of(graph_from_flatbuffer(data)) for data in buffers}) == 1


@pytest.mark.parametrize("table", SLOT_COUNTS)
def test_an_unknown_slot_is_named_and_survives_the_store(table, caplog):
    Path("graph.bin").write_bytes(newer_buffer(table, [1, 2]))
    (problem,) = tunery.read_problems("graph.bin", strict=True).problems
    assert f"flatbuffer_slot_{SLOT_COUNTS[table]}'" in caplog.messages[0]
    assert problem_from_row({"graph": graph_text(problem)}) == problem


def with_tag_99(problem):
    with patch.dict(schema.BY_OP, conv_fprop=replace(schema.BY_OP["conv_fprop"], tag=99)):
        return graph_to_flatbuffer(problem.graph)


def test_an_unknown_tag_is_an_operation_that_cannot_be_read_and_no_damage(caplog):
    Path("graph.bin").write_bytes(with_tag_99(tunery.fused(conv(), "relu_fwd")))
    (problem,) = tunery.read_problems("graph.bin", strict=True).problems
    assert caplog.messages == ["graph.bin: Tunery cannot read the operation tag_99, so it will skip the problem"]
    assert problem_from_row({"graph": graph_text(problem)}) == problem


def test_nodes_of_an_unknown_tag_are_told_apart_by_their_tensors_and_their_fields():
    same_shapes = conv(filter=3, pad=2, dilation=2)
    buffers = [with_tag_99(problem) for problem in (conv(), conv(n=3), same_shapes)]
    assert len({Problem.of(graph_from_flatbuffer(data)) for data in buffers}) == 3

"""hipDNN's graphs, as JSON and as FlatBuffers."""

import json
import random
from dataclasses import replace
from pathlib import Path

import flatbuffers
import pytest

import tunery
from helpers import conv
from tunery.errors import InputError
from tunery.formats.hipdnn import schema
from tunery.formats.hipdnn.flatbuffer import graph_from_flatbuffer, graph_to_flatbuffer
from tunery.formats.hipdnn.graph_files import read_graph_problems
from tunery.formats.hipdnn.json_graph import graph_from_json, graph_to_json
from tunery.formats.hipdnn.values import ENUMS, VALUE_TYPES
from tunery.inputs.listing import problem_lines
from tunery.problems.graph import Graph, Node, Tensor, packed_tensor
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

SAMPLE_BY_FIELD_KIND = {
    "int": 5,
    "float": 0.1,
    "bool": True,
    "string": "mylib.op",
    "longs": (1, 2),
    "ints": (1, 32),
    "bytes": (0, 255, 7),
    "inputs": tuple(range(60, 48, -1)),
    "outputs": (70,),
    **dict.fromkeys(ENUMS, 1),
}


def full_graph(kind, optional):
    """One node with every field set, or only those that are required."""
    fields = kind.all_fields if optional else [field for field in kind.fields if not field.optional]
    values = {}
    for slot, field in enumerate(fields):
        if field.kind in ("input", "output"):
            values[field.name] = slot  # as a uid
        elif field.kind == "long":
            values[field.name] = 0 if optional else 3  # an optional 0 must not be taken for unset
        else:
            values[field.name] = SAMPLE_BY_FIELD_KIND[field.kind]
    node = kind.node(values, "fp32", "näme")
    tensors = [packed_tensor(uid, role, "fp16", (2, 3)) for role, uid in node.uids.items()]
    scalars = [Tensor(uid, "", dtype, (1,), (1,), value=1) for uid, dtype in enumerate(VALUE_TYPES.values(), 90)]
    return Graph((*tensors, *scalars), (node,), "g", preferred_engine_id=0 if optional else None)


def fused():
    """A convolution, a bias and a ReLU."""
    base = conv()
    x, w, y = base.tensors.values()
    convolved = replace(y, virtual=True)
    bias = packed_tensor(4, "bias", "fp32", (1, 4, 1, 1))
    biased = replace(y, uid=5, virtual=True)
    output = replace(y, uid=6)
    add = Node("pointwise", {"in_0": convolved.uid, "in_1": bias.uid}, {"out_0": biased.uid}, {"operation": "add"})
    relu = Node("pointwise", {"in_0": biased.uid}, {"out_0": output.uid}, {"operation": "relu_fwd"})
    return Graph((x, w, convolved, bias, biased, output), (*base.nodes, add, relu))


@pytest.mark.parametrize("optional", [False, True])
@pytest.mark.parametrize("kind", schema.NODE_TYPES, ids=lambda kind: kind.op)
def test_every_operation_survives_both_forms(kind, optional):
    graph = full_graph(kind, optional)
    assert graph_from_json(json.loads(json.dumps(graph_to_json(graph)))) == graph
    assert graph_from_flatbuffer(graph_to_flatbuffer(graph)) == graph


@pytest.mark.parametrize("op, count", [("sdpa_fwd", 41), ("sdpa_bwd", 28), ("pointwise", 12)])
def test_slot_counts(op, count):
    assert len(schema.BY_OP[op].fields) == count


def test_json_is_written_as_hipdnn_demands():
    def node(op):
        return graph_to_json(full_graph(schema.BY_OP[op], optional=False))["nodes"][0]

    assert node("pointwise")["inputs"]["operation"] == "abs"
    assert node("pointwise")["inputs"]["in_1_tensor_uid"] is None
    assert node("layernorm")["forward_phase"] == 1
    assert node("rmsnorm")["forward_phase"] == "INFERENCE"
    assert "bias_tensor_uid" not in node("rmsnorm")["inputs"]
    assert node("reduction")["mode"] == "add"
    assert "inputs" not in node("reduction")
    assert node("batchnorm_training")["inputs"]["peer_stats_tensor_uid"] == [1, 2]
    assert "causal_mask" in node("sdpa_fwd")["attributes"]
    assert "causal_mask" in node("sdpa_bwd")["parameters"]


def test_upstreams_samples(shared):
    for path in (shared / "hipdnn/graphs").glob("*.json"):
        document = json.loads(path.read_text())
        (problem,) = tunery.read_problems(path, strict=True).problems
        Path("graph.bin").write_bytes(graph_to_flatbuffer(graph_from_json(document)))
        (again,) = tunery.read_problems("graph.bin", strict=True).problems
        assert again == problem
        stated = {(tensor["uid"], tensor["name"], tuple(tensor["dims"])) for tensor in document["tensors"]}
        assert {(tensor.uid, tensor.name, tensor.dims) for tensor in again.tensors.values()} == stated
        if not any(word in path.name for word in ("relu", "reduction", "sdpa")):  # these bend hipDNN's own rules
            assert graph_to_json(problem.graph)["nodes"] == document["nodes"]


def buffer_with_unknown_kind_and_type():
    """Built with no help from Tunery's writer: a node with tag 99, in a graph whose I/O type is 77."""
    builder = flatbuffers.Builder()
    builder.StartObject(4)
    builder.PrependUint8Slot(2, 99, 0)
    node = builder.EndObject()
    builder.StartVector(4, 1, 4)
    builder.PrependUOffsetTRelative(node)
    nodes = builder.EndVector()
    builder.StartObject(10)
    builder.PrependInt8Slot(3, 77, 0)
    builder.PrependUOffsetTRelativeSlot(5, nodes, 0)
    builder.PrependBoolSlot(7, True, False)
    builder.Finish(builder.EndObject())
    return bytes(builder.Output())


def in_plan_container(graph_buffer):
    builder = flatbuffers.Builder()
    blob = builder.CreateByteVector(graph_buffer)
    builder.StartObject(2)
    builder.PrependUOffsetTRelativeSlot(0, blob, 0)
    builder.Finish(builder.EndObject(), b"HDGP")
    return bytes(builder.Output())


def test_a_buffer_from_a_later_revision_in_its_plan_container():
    graph = graph_from_flatbuffer(in_plan_container(buffer_with_unknown_kind_and_type()))
    assert graph.nodes[0].op == "tag_99"
    assert graph.io_type == "unknown_77"


def test_truncated_buffers_give_input_errors():
    data = graph_to_flatbuffer(fused())
    for length in range(len(data) - 3):  # the last bytes are padding
        with pytest.raises(InputError, match="FlatBuffer"):
            graph_from_flatbuffer(data[:length])


def test_garbled_buffers_give_no_error_but_input_errors():
    data = graph_to_flatbuffer(fused())
    generator = random.Random(0)
    refused = 0
    for _ in range(1500):
        garbled = bytearray(data)
        position = generator.randrange(len(data))
        garbled[position] = generator.choice([0, 1, 127, 255])
        try:
            Problem.of(graph_from_flatbuffer(bytes(garbled)))
        except InputError:
            refused += 1
    assert refused > 300


def test_the_id_ignores_names_uids_node_order_and_strides_of_size_1_axes():
    graph = fused()
    document = graph_to_json(graph)
    for tensor in document["tensors"]:
        tensor["uid"] += 50
        tensor["name"] = "other"
        for axis, size in enumerate(tensor["dims"]):
            if size == 1:
                tensor["strides"][axis] = 77
    for node in document["nodes"]:
        for section in (node["inputs"], node["outputs"]):
            for key, value in section.items():
                if isinstance(value, int):
                    section[key] = value + 50
    document["nodes"].reverse()
    assert Problem.of(graph_from_json(document)).id == Problem.of(graph).id


def test_the_id_sees_fusion_type_layout_and_direction():
    problems = [conv(), Problem.of(fused()), conv(dtype="fp16"), conv(layout="NHWC"), conv(direction="data")]
    assert len({problem.id for problem in problems}) == len(problems)


def test_a_driver_line_and_its_graph_agree():
    workload = tunery.read_problems("demo")
    Path("graphs.jsonl").write_text("\n".join(problem_lines(workload, "graph")))
    assert tunery.read_problems("graphs.jsonl").problems == workload.problems


def with_input_dims(graph, dims):
    x, *others = graph.tensors
    return replace(graph, tensors=(replace(x, dims=dims), *others))


def with_output_as_bias(graph):
    convolution, add, relu = graph.nodes
    add = replace(add, inputs={**add.inputs, "in_1": relu.outputs["out_0"]})
    return replace(graph, nodes=(convolution, add, relu))


FUSED = fused()


@pytest.mark.parametrize(
    "graph, reason",
    [
        (replace(FUSED, nodes=()), "no node"),
        (replace(FUSED, nodes=(*FUSED.nodes, FUSED.nodes[0])), "repeated"),
        (replace(FUSED, tensors=(*FUSED.tensors, FUSED.tensors[0])), "uid 1 is repeated"),
        (replace(FUSED, tensors=FUSED.tensors[1:]), "dangling"),
        (replace(FUSED, nodes=FUSED.nodes[1:]), "dangling"),
        (with_output_as_bias(FUSED), "cycle"),
        (with_input_dims(FUSED, (2, 4, 9, 9)), "gives an output"),
        (with_input_dims(FUSED, (2, 0, 8, 8)), "dims from 1"),
    ],
)
def test_a_graph_that_is_no_problem_is_refused_with_the_reason(graph, reason, caplog):
    Path("graph.json").write_text(json.dumps(graph_to_json(graph)))
    with pytest.raises(InputError, match="no problem"):
        tunery.read_problems("graph.json")
    assert caplog.messages[0].startswith("graph.json:1: ")
    assert reason in caplog.messages[0]


@pytest.mark.parametrize(
    "text, message",
    [
        ('{"nodes": [\n\n  {]}', "graph.json:3: invalid JSON"),
        ('{"nodes": 3}', "'nodes' must be a list"),
        ('{"tensors": [{"uid": 1, "data_type": "float32"}]}', "no DataType"),
        ('{"nodes": [{"type": "MatmulAttributes"}]}', "no 'a_tensor_uid'"),
        ('{"nodes":' + "[" * 100_000, "graph.json:1"),
    ],
    ids=range(5),
)
def test_bad_json_is_named(text, message, caplog):
    Path("graph.json").write_text(text)
    problems = list(read_graph_problems(Source(Path("graph.json"), "graph.json"), Diagnostics()))
    assert problems == []
    assert message in caplog.messages[0]

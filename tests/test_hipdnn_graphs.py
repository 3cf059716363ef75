import json
import random
import struct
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
from tunery.inputs.listing import problem_lines
from tunery.problems.graph import Graph, Node, Tensor, packed_tensor
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source


def full_graph(kind, optional):
    """One node with every field set, or only those that are required."""
    fields = kind.all_fields if optional else [field for field in kind.fields if not field.optional]
    samples = {"longs": (1, 2), "float": 0.1, "bool": True, "long": 0 if optional else 3, "int": 5}
    samples |= {"ints": (1, 32), "bytes": (0, 255, 7), "string": "mylib.op", "outputs": (70,)}
    samples |= {"inputs": tuple(range(60, 48, -1))}
    values = {
        field.name: samples.get(field.kind, 1 if field.kind in schema.ENUMS else uid)
        for uid, field in enumerate(fields)
    }
    node = kind.node(values, "fp32", "näme")
    tensors = [packed_tensor(uid, role, "fp16", (2, 3)) for role, uid in node.uids.items()]
    tensors += [Tensor(90 + i, "", dtype, (1,), (1,), value=1) for i, dtype in enumerate(schema.VALUE_TYPES.values())]
    return Graph(tuple(tensors), (node,), "g", preferred_engine_id=0 if optional else None)


def fused():
    base = conv()
    x, w, y = base.tensors.values()
    tensors = (x, w, replace(y, virtual=True), packed_tensor(4, "bias", "fp32", (1, 4, 1, 1)))
    tensors += (replace(y, uid=5, virtual=True), replace(y, uid=6))
    add = Node("pointwise", {"in_0": 3, "in_1": 4}, {"out_0": 5}, {"operation": "add"})
    return Graph(tensors, (*base.nodes, add, Node("pointwise", {"in_0": 5}, {"out_0": 6}, {"operation": "relu_fwd"})))


@pytest.mark.parametrize("optional", [False, True])
@pytest.mark.parametrize("kind", schema.NODE_TYPES, ids=lambda kind: kind.op)
def test_every_operation_survives_both_forms(kind, optional):
    graph = full_graph(kind, optional)
    assert graph_from_json(json.loads(json.dumps(graph_to_json(graph)))) == graph
    assert graph_from_flatbuffer(graph_to_flatbuffer(graph)) == graph


def test_slot_counts():
    assert [len(schema.BY_OP[op].fields) for op in ("sdpa_fwd", "sdpa_bwd", "pointwise")] == [41, 28, 12]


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
        stated = {(t["uid"], t["name"], tuple(t["dims"])) for t in document["tensors"]}
        assert {(t.uid, t.name, t.dims) for t in again.tensors.values()} == stated
        if not any(word in path.name for word in ("relu", "reduction", "sdpa")):  # these bend hipDNN's own rules
            assert graph_to_json(problem.graph)["nodes"] == document["nodes"]


def test_a_buffer_from_a_later_revision_in_its_plan_container():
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
    outer = flatbuffers.Builder()
    blob = outer.CreateByteVector(bytes(builder.Output()))
    outer.StartObject(2)
    outer.PrependUOffsetTRelativeSlot(0, blob, 0)
    outer.Finish(outer.EndObject(), b"HDGP")
    graph = graph_from_flatbuffer(bytes(outer.Output()))
    assert (graph.nodes[0].op, graph.io_type) == ("tag_99", "unknown_77")


def test_truncated_and_garbled_buffers_give_input_errors():
    data, generator = graph_to_flatbuffer(fused()), random.Random(0)
    for length in range(len(data) - 3):
        with pytest.raises(InputError, match="FlatBuffer"):
            graph_from_flatbuffer(data[:length])
    refused = 0
    for _ in range(1500):
        garbled = bytearray(data)
        struct.pack_into("B", garbled, generator.randrange(len(data)), generator.choice([0, 1, 127, 255]))
        try:
            Problem.of(graph_from_flatbuffer(bytes(garbled)))
        except InputError:
            refused += 1
    assert refused > 300


def test_the_id_ignores_names_uids_node_order_and_strides_of_size_1_axes():
    graph = fused()
    document = json.loads(json.dumps(graph_to_json(graph)))
    for tensor in document["tensors"]:
        tensor.update(
            uid=tensor["uid"] + 50,
            name="other",
            strides=[s if n > 1 else 77 for n, s in zip(tensor["dims"], tensor["strides"], strict=True)],
        )
    for node in document["nodes"]:
        for part in ("inputs", "outputs"):
            node[part] = {key: value + 50 if isinstance(value, int) else value for key, value in node[part].items()}
    document["nodes"].reverse()
    assert Problem.of(graph_from_json(document)).id == Problem.of(graph).id != conv().id
    assert len({conv().id, conv(dtype="fp16").id, conv(layout="NHWC").id, conv(direction="data").id}) == 4


def test_a_driver_line_and_its_graph_agree():
    workload = tunery.read_problems("demo")
    Path("graphs.jsonl").write_text("\n".join(problem_lines(workload, "graph")))
    assert tunery.read_problems("graphs.jsonl").problems == workload.problems


@pytest.mark.parametrize(
    "change, reason",
    [
        (lambda g: replace(g, nodes=()), "no node"),
        (lambda g: replace(g, nodes=g.nodes + g.nodes[:1]), "repeated"),
        (lambda g: replace(g, tensors=g.tensors + g.tensors[:1]), "uid 1 is repeated"),
        (lambda g: replace(g, tensors=g.tensors[1:]), "dangling"),
        (lambda g: replace(g, nodes=g.nodes[1:]), "dangling"),
        (
            lambda g: replace(g, nodes=(g.nodes[0], replace(g.nodes[1], inputs={"in_0": 3, "in_1": 6}), g.nodes[2])),
            "cycle",
        ),
        (lambda g: replace(g, tensors=(replace(g.tensors[0], dims=(2, 4, 9, 9)), *g.tensors[1:])), "gives an output"),
        (lambda g: replace(g, tensors=(replace(g.tensors[0], dims=(2, 0, 8, 8)), *g.tensors[1:])), "dims from 1"),
    ],
)
def test_a_graph_that_is_no_problem_is_refused_with_the_reason(change, reason, caplog):
    Path("graph.json").write_text(json.dumps(graph_to_json(change(fused()))))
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

"""Which files are taken for hipDNN graphs, and the forms in which a file may hold several."""

import json
import pickle
import random
import struct
from pathlib import Path

import flatbuffers
import numpy as np
import pytest

from helpers import conv
from tunery.formats.hipdnn.flatbuffer import graph_to_flatbuffer
from tunery.formats.hipdnn.graph_files import is_graph_file, read_graph_problems
from tunery.formats.hipdnn.json_graph import graph_to_json
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

DOCUMENT = graph_to_json(conv().graph)
TEXT = json.dumps(DOCUMENT)
BUFFER = graph_to_flatbuffer(conv().graph)
OTHER_PROBLEM = conv(dtype="fp16")
OTHER_DOCUMENT = graph_to_json(OTHER_PROBLEM.graph)


def written(name, content):
    if isinstance(content, dict | list):
        content = json.dumps(content)
    if isinstance(content, str):
        content = content.encode()
    Path(name).write_bytes(content)
    return Source(Path(name), name)


def is_recognised(name, content):
    file = written(name, content)
    return is_graph_file(file, file.head())


def problems_in(name, content):
    return list(read_graph_problems(written(name, content), Diagnostics()))


def foreign_flatbuffer(file_id):
    """A version number and five strings."""
    builder = flatbuffers.Builder()
    strings = [builder.CreateString("weights" * 30) for _ in range(5)]
    builder.StartObject(6)
    builder.PrependUint32Slot(0, 4, 0)
    for slot, string in enumerate(strings, 1):
        builder.PrependUOffsetTRelativeSlot(slot, string, 0)
    builder.Finish(builder.EndObject(), file_id)
    return bytes(builder.Output())


SOUND = {
    "json": TEXT,
    "indented": json.dumps(DOCUMENT, indent=2, sort_keys=True),
    "utf-16": TEXT.encode("utf-16"),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "brackets in its name": {"name": '}]"{', "tensors": DOCUMENT["tensors"], "nodes": DOCUMENT["nodes"]},
    "lines": f"{TEXT}\n{TEXT}\n",
    "long lines": f"{TEXT[:-1]}{' ' * 70_000}}}\n{TEXT}\n",
    "array": [DOCUMENT, DOCUMENT],
    "flatbuffer": BUFFER,
}
DAMAGED = {
    "only tensors in the head": {"tensors": DOCUMENT["tensors"] * 500, "nodes": DOCUMENT["nodes"]},
    "only nodes in the head": {"nodes": DOCUMENT["nodes"] * 500, "tensors": DOCUMENT["tensors"]},
    "no nodes": {"tensors": DOCUMENT["tensors"]},
    "no tensors": {"nodes": [{"type": "MatmulAttributes"}]},
    "empty": {"tensors": [], "nodes": []},
    "single quotes": repr(DOCUMENT),
    "a comment": f"// by hand\n{TEXT}",
    "first line cut short": f'{{"na\n{TEXT}\n',
    "plan container": b"\x10\0\0\0HDGP",
}
FOREIGN = {
    "empty": b"",
    "vllm": {"1": {"BLOCK_SIZE_M": 16, "num_warps": 4}},
    "hugging face": {"architectures": ["LlamaForCausalLM"], "torch_dtype": "bfloat16"},
    "node count": {"nodes": 4},
    "counts": {"nodes": 4, "tensors": 291},
    "nodes and edges": {"nodes": [{"id": 1, "uid": 1, "type": "Conv", "inputs": []}], "edges": [[1, 1]]},
    "list of weights": {"tensors": [{"name": "w", "dims": [4], "data_type": 1}]},
    "cudnn": {"nodes": [{"tag": "MATMUL", "compute_data_type": "FLOAT"}], "tensors": {"1": {"uid": 1, "dim": [4]}}},
    "log": '{"level": "info", "nodes": ["a", "b"]}\n{"level": "info", "tensors": 3}\n',
    "log that quotes a graph": {"message": TEXT},
    "graph inside another document": {"cases": [{"graph": DOCUMENT}]},
    "override table": {"engine_overrides": [{"op": "matmul", "tensors": [{"tensor_id": "a_tensor_uid", "dim": [1]}]}]},
    "manifest": {"format": 1, "files": [{"path": "a", "sha256": "0"}]},
    "array of records": [{"input": {}, "nodes": 2}],
    "tunery's problem": '{"tunery":1,' + TEXT[1:],
    "driver line": "MIOpenDriver conv -n 1\n",
    "zeros": bytes(4096),
    "counting": np.arange(8, 4096, dtype="<i4").tobytes(),
    "safetensors": struct.pack("<Q", 56) + b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}  ' + bytes(4),
    "onnx": b"\x08\x08\x12\x07pytorch\x1a\x032.1:" + bytes(100),
    "parquet": b"PAR1\x15\x04" + bytes(100) + b"PAR1",
    "pickle": pickle.dumps(DOCUMENT),
    "tflite": foreign_flatbuffer(b"TFL3"),
    "other flatbuffer": foreign_flatbuffer(None),
}


@pytest.mark.parametrize("name", ["graph.json", "graph.bin", "graph"])
@pytest.mark.parametrize("form", SOUND)
def test_a_graph_is_recognised_and_read_whatever_its_name(form, name, caplog):
    assert is_recognised(name, SOUND[form])
    assert {problem.id for problem in problems_in(name, SOUND[form])} == {conv().id}
    assert caplog.messages == []


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_graph_is_recognised_and_reported(damage, caplog):
    assert is_recognised("graph", DAMAGED[damage])
    assert problems_in("graph", DAMAGED[damage]) == []
    assert caplog.messages[0].startswith("graph:")


@pytest.mark.parametrize("content", [TEXT, BUFFER], ids=["json", "flatbuffer"])
def test_a_graph_that_is_cut_short_is_recognised(content):
    for length in range(120, len(content), 13):
        assert is_recognised("graph", content[:length]), length


def test_a_graph_that_lost_any_one_mark_is_recognised():
    for position, character in enumerate(TEXT[1:], 1):
        if character in '"{}[]:,':
            assert is_recognised("graph", TEXT[:position] + TEXT[position + 1 :]), position


@pytest.mark.parametrize("name", ["config.json", "model.bin"])
@pytest.mark.parametrize("kind", FOREIGN)
def test_other_files_are_not_taken_for_graphs(kind, name):
    assert not is_recognised(name, FOREIGN[kind])


def test_random_bytes_and_small_numbers_are_not_taken_for_graphs():
    generator = random.Random(0)
    for _ in range(100):
        assert not is_recognised("model.bin", generator.randbytes(512))
        numbers = [generator.randrange(64) for _ in range(256)]
        assert not is_recognised("model.bin", struct.pack("<256i", *numbers))


def test_a_damaged_graph_of_an_array_is_named_and_the_others_are_read(caplog):
    problems = problems_in("graphs.json", [DOCUMENT, {"nodes": 3}, OTHER_DOCUMENT, 7])
    assert problems == [conv(), OTHER_PROBLEM]
    assert caplog.messages == [
        "graphs.json:1: graph 2: the graph: 'nodes' must be a list, got 3",
        "graphs.json:1: graph 4: the graph must be an object, got 7",
    ]

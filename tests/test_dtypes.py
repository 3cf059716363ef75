"""The table of data types, and what happens to a type that is unknown or cannot be checked."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tunery
from helpers import conv, query
from operations import node
from tunery.errors import InputError
from tunery.formats.hipdnn.json_graph import graph_to_json
from tunery.formats.hipdnn.values import ENUMS, our_dtype
from tunery.problems.batchnorm import INFERENCE, BatchNorm
from tunery.problems.dtypes import CHECKED_FLOATS, DTYPES, element_bytes, numpy_type
from tunery.problems.graph import Graph, Node, packed_tensor
from tunery.problems.problem import Problem
from tunery_kernels.gpu.compiling import TYPE_NUMBERS

BUILDERS = {
    "convolution": conv,
    "matmul": partial(tunery.matmul, m=2, n=2, k=2),
    "layer_norm": partial(tunery.layer_norm, rows=2, features=2),
    "attention": partial(tunery.attention, batch=1, heads=1, queries=2, features=2),
    "batch norm": lambda dtype: BatchNorm(INFERENCE, (2, 2, 2, 2), dtype=dtype).problem(),
    "Problem.of": lambda dtype: node("fft", dtype, {"x": (2,)}, {"y": (2,)}),
}


def test_every_type_that_hipdnn_names_is_known():
    assert {our_dtype(name) for name in ENUMS["DataType"]} <= DTYPES.keys()


@pytest.mark.parametrize("spelling", ["FP64", "FP8", "BF8", "BFP8", "INT8", "INT8x4", "INT32", "INT64"])
def test_every_type_that_miopen_names_is_known(spelling):
    problem = tunery.parse_problem(f"8-6-6-3x3-4-4-4-2-0x0-1x1-1x1-0-NCHW-{spelling}-F")
    assert problem.inputs[0].dtype in DTYPES


def test_our_gpu_kernels_cover_the_types_that_can_be_checked():
    assert set(TYPE_NUMBERS) == set(CHECKED_FLOATS)


@pytest.mark.parametrize("dtype", [name for name, entry in DTYPES.items() if entry.numpy_name])
def test_an_array_has_the_size_that_the_table_gives(dtype):
    assert np.dtype(numpy_type(dtype)).itemsize == element_bytes(dtype)


@pytest.mark.parametrize(
    "dtype, value", [("fp8", 2.0), ("bf8", 2.0), ("fp8_e4m3_fnuz", 1.0), ("fp8_e5m2_fnuz", 1.0), ("int8", 64)]
)
def test_a_byte_is_read_as_its_type_says(dtype, value):
    assert float(np.array([0x40], np.uint8).view(numpy_type(dtype))[0]) == value


@pytest.mark.parametrize("dtype, nbytes", [("int4", 3), ("fp4_e2m1", 3), ("fp6_e2m3", 4), ("fp8", 5), ("int64", 40)])
def test_small_elements_are_packed_into_whole_bytes(dtype, nbytes):
    assert packed_tensor(1, "x", dtype, (5,)).nbytes == nbytes


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize(
    "dtype, meant", [("float16", "fp16"), ("FP32", "fp32"), ("torch.bfloat16", "bf16"), ("fp8_e5m2", "bf8")]
)
def test_an_unknown_type_is_refused_with_a_suggestion(builder, dtype, meant):
    with pytest.raises(InputError, match=f"did you mean {meant}\\? The data types are fp64, fp32"):
        BUILDERS[builder](dtype=dtype)


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize("dtype", [np.float16, None, "", "tf32"])
def test_what_names_no_type_of_tensors_is_refused(builder, dtype):
    with pytest.raises(InputError, match="type"):
        BUILDERS[builder](dtype=dtype)


def test_an_unknown_compute_type_is_refused():
    tensors = (packed_tensor(1, "x", "fp32", (2,)), packed_tensor(2, "y", "fp32", (2,)))
    graph = Graph(tensors, (Node("fft", {"x": 1}, {"y": 2}, compute_type="float"),))
    with pytest.raises(InputError, match=r"compute type.*did you mean fp32"):
        Problem.of(graph)


@pytest.mark.parametrize("function", [element_bytes, numpy_type])
def test_an_unknown_type_does_not_become_a_byte(function):
    with pytest.raises(InputError, match="did you mean fp16"):
        function("float16")


@pytest.mark.parametrize("data_type, cause", [("fp3", "'fp3', which is no DataType"), (77, "'unknown_77' is not a")])
def test_a_graph_file_with_an_unknown_type_names_it(data_type, cause, caplog):
    document = graph_to_json(conv().graph)
    document["tensors"][0]["data_type"] = data_type
    Path("graph.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="no problem"):
        tunery.read_problems("graph.json")
    assert cause in caplog.text


def test_a_type_that_cannot_be_checked_or_held_is_skipped_with_the_reason():
    problems = [tunery.matmul(m=4, n=4, k=4, dtype=dtype) for dtype in ("fp8", "fp8_e4m3_fnuz", "int4")]
    tunery.tune(*problems, providers=["cpu"], use_ray=False)
    rows = query("SELECT status, message FROM results JOIN problems USING (problem_id) ORDER BY dtype")
    assert [status for status, _ in rows] == ["skipped"] * 3
    assert rows[0][1] == "cannot be checked: there is no reference for fp8 tensors"
    assert rows[1][1] == "cannot be checked: there is no reference for fp8_e4m3_fnuz tensors"
    assert "int4, which NumPy cannot hold" in rows[2][1]

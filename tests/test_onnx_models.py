"""ONNX files as inputs. test_model_zoo.py has those that PyTorch writes."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import tunery
from commands import cli_here
from helpers import cli, conv
from tunery.problems.conv import Conv
from tunery.problems.gemm.problems import gemm_of


def save(nodes, inputs, weights=None, *, opset=18, path="model.onnx", **options):
    """A weight is its shape or, as an array, its values."""
    tensors = [
        numpy_helper.from_array(given if isinstance(given, np.ndarray) else np.zeros(given, "float32"), name)
        for name, given in (weights or {}).items()
    ]
    infos = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()]
    graph = helper.make_graph(nodes, "model", infos, [helper.make_empty_tensor_value_info("y")], tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), path, **options)
    return path


def calls(*inputs, **options):
    return {entry.problem: entry.calls for entry in tunery.read_problems(*inputs, strict=True, **options)}


def two_convolutions(shape, **options):
    nodes = [make_node("Conv", [x, "w"], [y], pads=[1] * 4) for x, y in (("x", "h"), ("h", "y"))]
    return save(nodes, {"x": shape}, {"w": (4, 4, 3, 3)}, **options)


def test_it_is_known_by_its_contents_and_needs_no_weights():
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    two_convolutions([2, 4, 8, 8], path="model.bin", **external)
    Path("weights").unlink()
    assert calls("model.bin") == {conv(): 2}


def test_training_has_no_gradient_of_the_input():
    assert calls(two_convolutions([2, 4, 8, 8]) + ":mode=training,autocast=bf16,layout=nhwc") == {
        conv(dtype="bf16", layout="NHWC", direction=direction): count
        for direction, count in {"forward": 2, "data": 1, "weights": 2}.items()
    }


def test_dimensions_answer_to_their_names_and_places():
    path = two_convolutions(["N", 4, "side", None])
    expected = {conv(n=n, image=(side, 5)): 2 for n in (1, 2) for side in (8, 16)}
    assert calls(path, dims={"N": "1..2", "side": [8, 16], "x.3": 5}) == expected
    assert calls(f"{path}:batch=1+2,x.2=8+16,x.3=5") == expected
    message = cli_here("problems", path, "--batch", "2", expect=2).stderr
    assert "model.onnx: no value for the symbolic dimension side, x.3; add --dim side=VALUES" in message
    with pytest.raises(tunery.InputError, match="N and batch are one dimension"):
        calls(f"{path}:batch=1,N=2,side=8,x.3=8")


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Conv", {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("Conv", {"pads": [0, 1, 1, 2], "dilations": [2, 1]}),
        ("Conv", {"auto_pad": "VALID"}),
        ("ConvTranspose", {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}),
        ("ConvTranspose", {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
    ],
)
def test_any_padding_gives_the_output_size_that_onnx_infers(op, attributes):
    path = save([make_node(op, ["x", "w"], ["y"], **attributes)], {"x": [2, 4, 8, 9]}, {"w": (4, 4, 3, 3)})
    inferred = onnx.shape_inference.infer_shapes(onnx.load(path)).graph.output[0].type.tensor_type.shape
    (problem,) = calls(path)
    assert problem.outputs[0].dims == tuple(dim.dim_value for dim in inferred.dim)


@pytest.mark.parametrize("opset", [11, 18])
def test_shapes_that_the_model_computes_are_followed(opset):
    axes = {"inputs": ["n"], "axes": [0]} if opset < 13 else {"inputs": ["n", "zeros"]}
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Gather", ["shape", "zero"], ["n"]),
        make_node("Unsqueeze", outputs=["ns"], **axes),
        make_node("Concat", ["ns", "rest"], ["target"], axis=0),
        make_node("Reshape", ["x", "target"], ["heads"]),
        make_node("Transpose", ["heads"], ["turned"], perm=[0, 2, 1]),
        make_node("MatMul", ["heads", "turned"], ["y"]),
    ]
    weights = {"zero": np.array(0), "zeros": np.array([0]), "rest": np.array([-1, 16])}
    (problem,) = calls(save(nodes, {"x": ["batch", 96]}, weights, opset=opset), batch=5)
    call = gemm_of(problem)
    assert (call.trans, call.batch, call.m, call.n, call.k) == ("TN", 5, 6, 6, 16)


def test_a_linear_layer_attention_and_a_norm():
    nodes = [
        make_node("Gemm", ["x", "w", "bias"], ["h"], transB=1),
        make_node("LayerNormalization", ["h", "bias"], ["n"]),
        make_node("Reshape", ["n", "shape"], ["q"]),
        make_node("Attention", ["q"] * 3, ["y"], q_num_heads=2, kv_num_heads=2, is_causal=1),
    ]
    weights = {"w": (32, 24), "bias": (32,), "shape": np.array([2, 8, 32])}
    linear, norm, attention = calls(save(nodes, {"x": [16, 24]}, weights, opset=23))
    assert linear == tunery.gemm(trans="TN", m=32, n=16, k=24, bias_type="fp32")
    assert norm == tunery.layer_norm(rows=16, features=32)
    assert {(tensor.dims, tensor.strides) for tensor in attention.inputs} == {((2, 2, 8, 16), (256, 16, 32, 1))}


def test_what_cannot_be_tuned_is_listed_with_its_share():
    nodes = [make_node("MatMul", ["x", "x"], ["h"]), make_node("Einsum", ["h", "x"], ["y"], equation="ij,jk->ik")]
    done = cli_here("problems", save(nodes, {"x": [8, 8]}))
    assert "50.0% of the FLOPs cannot be tuned (Einsum 50.0%)" in done.stderr


def test_a_node_of_unknown_shape_is_named():
    nodes = [
        make_node("Conv", ["x", "w"], ["h"]),
        make_node("Secret", ["h"], ["s"], domain="com.example"),
        make_node("Conv", ["s", "w"], ["y"], name="late"),
    ]
    path = save(nodes, {"x": [2, 4, 8, 8]}, {"w": (4, 4, 3, 3)})
    (problem,) = tunery.read_problems(path).problems
    assert Conv.of(problem).image == (8, 8)
    assert "that ONNX does not define: late" in cli_here("problems", path, "--strict", expect=2).stderr


def test_a_damaged_or_misfitting_model_is_refused():
    Path("cut.onnx").write_bytes(Path(two_convolutions([2, 4, 8, 8])).read_bytes()[:200])
    assert "cut.onnx: it is no ONNX model, or is damaged" in cli_here("problems", "cut.onnx", expect=2).stderr
    path = save([make_node("MatMul", ["x", "w"], ["y"], name="head")], {"x": [2, "width"]}, {"w": (4, 4)})
    with pytest.raises(tunery.InputError, match=r"model.onnx: the MatMul 'head' does not fit \[2, 5\], \[4, 4\]"):
        calls(path, dims={"width": 5})


def test_without_onnx_the_extra_is_named(monkeypatch):
    path = two_convolutions([2, 4, 8, 8])
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install 'tunery[onnx]'" in cli_here("problems", path, expect=2).stderr


def test_the_main_job_runs_without_either_extra(monkeypatch):
    for name in ("torch", "onnx"):
        Path(f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    Path("one.txt").write_text("conv -n 1 -c 2 -H 4 -W 4 -k 2 -y 1 -x 1 -F 1\n")
    cli("tune", "one.txt", "--provider", "cpu", "--no-prefect", "--no-ray")
    assert tunery.open_release("tunery-releases").problem_ids() == {p.id for p in calls("one.txt")}

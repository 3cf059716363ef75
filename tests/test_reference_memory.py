"""Host memory follows the size of the tensors: in the references, the hard inputs and the `cpu` provider's solvers."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import tunery
from helpers import conv
from operations import NAMES, node, operations
from shapes import every_direction, every_shape, shaped
from tunery.measure.problem_data import draw_inputs, operation_of, reference_outputs
from tunery.ops import attention_reference, attention_solver, conv_reference
from tunery.problems.problem import Problem
from tunery.providers import Setup
from tunery.runtime import strided
from tunery_kernels.cpu import conv_solver, gemm
from tunery_kernels.cpu.graph import run_graph
from tunery_kernels.cpu.provider import CpuProvider

# The tensors are FP32, so this is four copies of each in double precision.
TENSOR_MULTIPLE = 8
# The tests shrink the blocks, so that small problems take many of them.
SMALL_BLOCK_ELEMENTS = 1 << 14
# Room for a few arrays of such a block's size, and for NumPy's own buffers.
FIXED_BYTES = 1 << 20
BLOCK_SIZES = [
    (conv_reference, "_BLOCK_ELEMENTS"),
    (attention_reference, "_BLOCK_ELEMENTS"),
    (attention_solver, "_TILE_ELEMENTS"),
    (conv_solver, "_FIXED_FLOATS"),
    (gemm, "_MAX_COLUMN_FLOATS"),
    (gemm, "_FALLBACK_COLUMN_FLOATS"),
]

ONE_CHANNEL = {"n": 1, "c": 1, "k": 1}
CONVOLUTIONS = {
    "depthwise": {"n": 1, "c": 2, "k": 2, "groups": 2, "image": (8, 256), "filter": 13, "pad": 6},
    "strided": ONE_CHANNEL | {"image": (16, 1024), "filter": 13, "pad": 6, "stride": 2},
    "3d": ONE_CHANNEL | {"image": (6, 24, 24), "filter": 5, "pad": 2},
    "long and thin": ONE_CHANNEL | {"image": (1, 4000), "filter": (1, 201), "pad": (0, 100)},
    "tall and thin": ONE_CHANNEL | {"image": (2000, 1), "filter": (101, 1), "pad": (50, 0)},
    "huge filter": ONE_CHANNEL | {"image": (9, 256), "filter": (8, 96), "pad": 0},
    "huge dilation": {"image": (8, 8), "filter": 3, "pad": 500, "dilation": 500},
    "many channels": {"n": 1, "c": 32, "k": 32, "image": (24, 24), "filter": 5, "pad": 2},
}


def attention(*, heads=1, key_heads=1, queries, keys, features=8, mask=None, **attributes):
    q = (1, heads, queries, features)
    k = (1, key_heads, keys, features)
    inputs = {"q": q, "k": k, "v": k}
    if mask is not None:
        inputs["attn_mask"] = mask
    return node("sdpa_fwd", "fp32", inputs, {"o": q, "stats": (1, heads, queries, 1)}, **attributes)


def with_repeated_b(problem):
    """The matmul with one matrix b for the whole batch, by a stride of 0."""
    b = problem.operands(problem.nodes[0])["b"]
    repeated = replace(b, strides=(0, *b.strides[1:]))
    return Problem((problem.tensors | {b.uid: repeated}).values(), problem.nodes)


def enlarged(problem):
    """The problem of one node, with so many more rows in its largest tensors that the fixed bytes do not count."""
    largest = max(problem.tensors.values(), key=lambda tensor: tensor.size)
    (only,) = problem.nodes
    shapes = {}
    for role, tensor in problem.operands(only).items():
        rows, *rest = tensor.dims
        if rows == largest.dims[0]:
            rows *= FIXED_BYTES // 4 // largest.size
        shapes[role] = ((rows, *rest), tensor.dtype)
    inputs = {role: shapes[role] for role in only.inputs}
    outputs = {role: shapes[role] for role in only.outputs}
    return node(only.op, "fp32", inputs, outputs, **only.attributes)


ATTENTIONS = {
    "long": attention(queries=1024, keys=1024),
    "causal": attention(queries=1024, keys=1024, causal_mask=True),
    "causal with more keys": attention(queries=500, keys=1100, causal_mask_bottom_right=True),
    "causal with more queries": attention(queries=1100, keys=500, right_bound=3),
    "broadcast mask": attention(queries=1024, keys=1024, mask=(1, 1, 1, 1024)),
    "whole mask": attention(heads=2, queries=300, keys=300, mask=(1, 1, 300, 300), causal_mask=True),
    "shared keys": attention(heads=128, queries=8, keys=1024, features=16),
}
MATMULS = {
    "shared b": node("matmul", "fp32", {"a": (256, 1, 128), "b": (128, 128)}, {"c": (256, 1, 128)}),
    "crossed batches": node("matmul", "fp32", {"a": (64, 1, 2, 256), "b": (64, 256, 2)}, {"c": (64, 64, 2, 2)}),
    "repeated b": with_repeated_b(tunery.matmul(m=1, n=128, k=128, batch=256)),
}
SMALL = operations("fp32")
ONE_PASS_KINDS = ("pointwise", "reduction", "layernorm", "rmsnorm", "batchnorm_")
KINDS_WITH_HARD_INPUTS = ("attention", "layernorm", "rmsnorm", "batchnorm_")
EIGHT_DIMS = (4,) * 7 + (16,)
OTHERS = {
    **{f"attention {name}": problem for name, problem in ATTENTIONS.items()},
    **{f"matmul {name}": problem for name, problem in MATMULS.items()},
    **{name: enlarged(SMALL[name]) for name in NAMES if name.startswith(ONE_PASS_KINDS)},
    "index in 8 dims": node("pointwise", "fp32", {"in_0": EIGHT_DIMS}, {"out_0": EIGHT_DIMS}, operation="gen_index"),
}


@pytest.fixture
def small_blocks(monkeypatch):
    for module, name in BLOCK_SIZES:
        monkeypatch.setattr(module, name, SMALL_BLOCK_ELEMENTS)


def peak_bytes(work, *arguments):
    """The most that the call holds at once. NumPy reports its arrays to `tracemalloc`."""
    tracemalloc.start()
    try:
        work(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def allowed_bytes(problem):
    elements = sum(tensor.span for tensor in problem.tensors.values())
    return FIXED_BYTES + TENSOR_MULTIPLE * 4 * elements


def reference_bytes(problem):
    return peak_bytes(reference_outputs, problem, draw_inputs(problem))


def buffers_of(problem):
    """Random inputs, and outputs that are not written yet."""
    buffers = {uid: strided(storage, problem.tensors[uid]) for uid, storage in draw_inputs(problem).items()}
    for tensor in problem.outputs:
        buffers[tensor.uid] = np.full(tensor.dims, np.nan, dtype=np.float32)
    return buffers


def assert_close(outputs, expected_outputs, tolerance):
    for uid, expected in expected_outputs.items():
        np.testing.assert_allclose(outputs[uid], expected, rtol=tolerance, atol=tolerance, equal_nan=False)


@every_direction
@pytest.mark.parametrize("shape", CONVOLUTIONS)
def test_a_convolutions_reference_follows_its_tensors(small_blocks, shape, direction):
    problem = conv(**CONVOLUTIONS[shape], direction=direction)
    assert reference_bytes(problem) < allowed_bytes(problem)


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_reference_follows_its_tensors(small_blocks, name):
    assert reference_bytes(OTHERS[name]) < allowed_bytes(OTHERS[name])


@pytest.mark.parametrize(
    "problem",
    [
        conv(**ONE_CHANNEL, image=(128, 128), filter=27, pad=13, direction="forward"),
        conv(**ONE_CHANNEL, image=(256, 256), filter=27, pad=13, direction="data", stride=2),
        conv(**ONE_CHANNEL, image=(128, 128), filter=27, pad=13, direction="weights"),
        attention(queries=4096, keys=4096, causal_mask=True),
    ],
    ids=lambda problem: problem.op,
)
def test_the_real_blocks_are_small_too(problem):
    assert reference_bytes(problem) < 64 << 20


@pytest.mark.parametrize("name", [name for name in OTHERS if name.startswith(KINDS_WITH_HARD_INPUTS)])
def test_hard_inputs_follow_their_tensors(name):
    problem = OTHERS[name]
    (only,) = problem.nodes
    hard_inputs = operation_of(only).hard_inputs(only, problem.operands(only), np.random.default_rng(0))
    assert peak_bytes(list, hard_inputs) < allowed_bytes(problem)


@every_direction
@pytest.mark.parametrize("shape", CONVOLUTIONS)
def test_every_convolution_solver_follows_its_tensors_and_is_right(small_blocks, tmp_path, shape, direction):
    problem = conv(**CONVOLUTIONS[shape], direction=direction)
    expected = reference_outputs(problem, draw_inputs(problem))
    cpu = CpuProvider(Setup(tmp_path))
    solvers = cpu.applicable(problem)
    assert solvers
    for solver in solvers:
        for params in cpu.all_params(problem, solver):
            kernel = cpu.prepare(problem, solver.candidate(params), b"")
            workspace = np.empty(kernel.workspace_bytes, dtype=np.uint8)
            buffers = buffers_of(problem)
            addresses = {uid: buffer.ctypes.data for uid, buffer in buffers.items()}
            launch = kernel.bind(addresses, workspace.ctypes.data)
            assert kernel.workspace_bytes + peak_bytes(launch) < allowed_bytes(problem), solver.name
            assert_close(buffers, expected, tolerance=1e-4)


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_solver_follows_its_tensors(small_blocks, name):
    problem = OTHERS[name]
    assert peak_bytes(run_graph, problem, None, "", buffers_of(problem), np.empty(0)) < allowed_bytes(problem)


def reference_in_blocks(monkeypatch, problem, block_elements):
    monkeypatch.setattr(conv_reference, "_BLOCK_ELEMENTS", block_elements)
    monkeypatch.setattr(attention_reference, "_BLOCK_ELEMENTS", block_elements)
    return reference_outputs(problem, draw_inputs(problem))


@every_shape
@every_direction
def test_a_convolution_in_blocks_equals_one_in_a_single_block(monkeypatch, shape, direction):
    """The blocks range from a few pixels, over parts of an image, to some images of a batch."""
    problem = shaped(shape, direction)
    whole = reference_in_blocks(monkeypatch, problem, 1 << 40)
    for block_elements in (1, 1000, 30_000):
        assert_close(reference_in_blocks(monkeypatch, problem, block_elements), whole, tolerance=1e-12)


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_in_blocks_equals_that_in_a_single_block(monkeypatch, name):
    whole = reference_in_blocks(monkeypatch, ATTENTIONS[name], 1 << 40)
    for block_elements in (1, 30_000):
        assert_close(reference_in_blocks(monkeypatch, ATTENTIONS[name], block_elements), whole, tolerance=1e-12)


@pytest.mark.parametrize("problem", [*ATTENTIONS.values(), *MATMULS.values()], ids=[*ATTENTIONS, *MATMULS])
def test_solvers_that_save_memory_agree_with_the_reference(small_blocks, problem):
    buffers = buffers_of(problem)
    run_graph(problem, None, "", buffers, np.empty(0))
    assert_close(buffers, reference_outputs(problem, draw_inputs(problem)), tolerance=1e-4)

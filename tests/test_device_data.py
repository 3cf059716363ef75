"""Test data that a GPU makes for itself: its references against the host's, and the checks that rest on them."""

import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from emulated_gpu import EmulatedKernelsProvider

import tunery
from helpers import conv, query
from operations import gemms, matmuls, operations
from shapes import SHAPES, shaped
from tunery.measure.agent import Agent
from tunery.measure.checking.checker import Checker
from tunery.measure.child import Child
from tunery.measure.device_buffers import DeviceBuffers
from tunery.measure.generated_data import GeneratedSets, can_generate
from tunery.measure.problem_data import buffered_inputs, reference_outputs
from tunery.problems.dtypes import EIGHT_BIT_FLOATS
from tunery.problems.problem import Problem
from tunery.providers import CandidateError, Setup, Status
from tunery.runtime import Pattern, numpy_type, strided
from tunery_kernels.gpu import generating
from tunery_kernels.native.provider import KernelsProvider

DIRECTIONS = ("forward", "data", "weights")


def flipped(problem):
    (node,) = problem.nodes
    return Problem(
        problem.tensors.values(), [replace(node, attributes={**node.attributes, "conv_mode": "CONVOLUTION"})]
    )


def with_gaps(problem):
    spread = [
        replace(tensor, strides=tuple(2 * stride for stride in tensor.strides)) for tensor in problem.tensors.values()
    ]
    return Problem(spread, problem.nodes)


PROBLEMS = {
    **{f"{shape} {direction}": shaped(shape, direction) for shape in SHAPES for direction in DIRECTIONS},
    **{f"fp16 {direction}": shaped("3d", direction, "fp16", channels_last=True) for direction in DIRECTIONS},
    **{f"flipped {direction}": flipped(shaped("uneven", direction, "bf16", True)) for direction in DIRECTIONS},
    **{f"gaps {direction}": with_gaps(shaped("grouped", direction)) for direction in DIRECTIONS},
    "several tiles": conv(n=3, c=6, k=140, groups=2),
    **matmuls("bf16"),
    **gemms("fp16"),
    "conv bias relu": operations("bf16")["conv bias relu"],
}


@pytest.fixture(scope="module", params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def provider(request, tmp_path_factory):
    if request.param == "gpu":
        return KernelsProvider(Setup(tmp_path_factory.mktemp("gpu")))
    if not shutil.which("g++"):
        pytest.skip("emulating a GPU needs g++")
    return EmulatedKernelsProvider(Setup(tmp_path_factory.mktemp("emulated"), {"device_data": "1"}))


def values_of(runtime, tensor, pattern):
    address = runtime.allocate(tensor.nbytes)
    runtime.generator.write(address, tensor, pattern)
    values = runtime.download(address, tensor.nbytes).view(numpy_type(tensor.dtype))
    runtime.free(address)
    return values


def assert_as_on_the_host(runtime, problem):
    patterns = {tensor.uid: Pattern(seed=1000 * tensor.uid, low=-1, high=1) for tensor in buffered_inputs(problem)}
    storages = {uid: values_of(runtime, problem.tensors[uid], pattern) for uid, pattern in patterns.items()}
    (output,) = problem.outputs
    expected = reference_outputs(problem, storages)[output.uid]
    with closing(runtime.generator.solve(problem, patterns)) as solution:
        storage = solution.read(slice(0, output.span))
        # Each step rounds to single precision.
        rounding = 1e-7 * (len(problem.nodes) - 1) * np.abs(expected).max()
        np.testing.assert_allclose(strided(storage, output), expected, rtol=1e-7, atol=1e-12 + rounding)
        assert np.isnan(storage).sum() == output.span - output.size
        assert solution.root_mean_square == pytest.approx(np.sqrt(np.mean(expected**2)))
        assert solution.largest == pytest.approx(np.abs(expected).max())


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_devices_reference_equals_the_hosts(provider, name):
    assert can_generate(PROBLEMS[name], provider.runtime)
    assert_as_on_the_host(provider.runtime, PROBLEMS[name])


def test_a_large_reference_is_taken_in_several_launches(provider, monkeypatch):
    monkeypatch.setattr(generating, "_PRODUCTS_PER_LAUNCH", 1)
    monkeypatch.setattr(generating, "_MIN_TILES_PER_COMPUTE_UNIT", 1)
    side = 8 * int(provider.runtime.device.compute_units**0.5 + 1)
    assert_as_on_the_host(provider.runtime, conv(n=3, image=(side, side)))


@pytest.mark.parametrize("name", ["attention", "layernorm", "matmul bias gelu", "reduction add"])
def test_other_problems_are_left_to_the_host(provider, name):
    assert not can_generate(operations("fp16")[name], provider.runtime)


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
def test_patterns_are_even_independent_and_scale_exactly(provider, dtype):
    tensor = conv(n=8, k=16, image=(16, 16), dtype=dtype).outputs[0]
    plain = Pattern(seed=7, low=-0.5, high=0.5)
    others = plain._replace(seed=8), plain._replace(factor=256), plain._replace(low=-1, high=1, only_bounds=True)
    values, other, scaled, signs = (values_of(provider.runtime, tensor, p).astype(float) for p in (plain, *others))
    assert np.histogram(values, bins=4, range=(-0.5, 0.5))[0] / tensor.span == pytest.approx([0.25] * 4, abs=0.01)
    assert abs(np.corrcoef(values, other)[0, 1]) < 0.03
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.03
    assert (scaled == 256 * values).all()
    assert set(signs) == {-1, 1}
    assert abs(signs.mean()) < 0.03


@pytest.mark.parametrize("dtype", EIGHT_BIT_FLOATS)
def test_fp8_patterns_are_the_nearest_values_of_their_type(provider, dtype):
    tensor = conv(n=8, k=16, image=(16, 16)).outputs[0]
    pattern = Pattern(seed=7, low=-0.1, high=2, density=0.75)
    exact = values_of(provider.runtime, tensor, pattern)
    rounded = values_of(provider.runtime, replace(tensor, dtype=dtype), pattern)
    assert (rounded == exact.astype(rounded.dtype)).mean() > 0.999  # ties may go the other way
    assert (exact == 0).mean() == pytest.approx(0.25, abs=0.01)


def flip_a_bit_of_the_input(runtime, problem, addresses):
    last_byte = addresses[problem.inputs[0].uid] + problem.inputs[0].nbytes - 2
    runtime.upload(last_byte, runtime.download(last_byte, 1) ^ np.uint8(1))


def changing_the_output(change):
    def spoil(runtime, problem, addresses):
        (output,) = problem.outputs
        values = runtime.download(addresses[output.uid], output.nbytes).view(numpy_type(output.dtype))
        changed = change(values.astype(np.float32)).astype(values.dtype)
        runtime.upload(addresses[output.uid], changed.view(np.uint8))

    return spoil


@pytest.mark.parametrize(
    "spoil, failed_check",
    [
        (lambda *_: None, None),
        (flip_a_bit_of_the_input, "inputs"),
        (changing_the_output(lambda values: -values), "random"),
        (changing_the_output(lambda values: 1.02 * values), "bias"),
        (changing_the_output(lambda values: np.clip(values, -1000, 1000)), "large"),
        (changing_the_output(lambda values: np.where(values == 4, 3, values)), "integers"),
    ],
)
def test_every_check_works_on_the_devices_data(provider, monkeypatch, spoil, failed_check):
    problem = conv(c=16, dtype="bf16")
    runtime = provider.runtime
    candidate = provider.solvers(["TuneryNaiveDirect"])[0].candidate()
    right = provider.prepare(problem, candidate, provider.compile(problem, candidate, runtime.device.arch))

    def bind(addresses, workspace):
        launch = right.bind(addresses, workspace)
        return lambda: (launch(), spoil(runtime, problem, addresses))

    monkeypatch.setattr(provider, "prepare", lambda *_: replace(right, bind=bind))
    with (
        closing(GeneratedSets(problem, runtime.generator, verify=True)) as sets,
        closing(DeviceBuffers(provider, problem, sets.first)) as buffers,
    ):
        buffers.load(candidate, b"")
        assert Checker(buffers, candidate).check_thoroughly(sets.further, repeats=2).failed_check == failed_check
        assert [inputs.name for inputs in sets.further] == ["large", "small", "small", "large", "integers"]


@pytest.mark.skipif(not shutil.which("g++"), reason="emulating a GPU needs g++")
@pytest.mark.parametrize("has_room", [True, False])
def test_a_run_needs_the_hosts_reference_only_where_the_device_has_no_room(monkeypatch, has_room):
    asked = []
    ask = Child.ask

    def noting_ask(child, method, *arguments, timeout_s):
        asked.append(method)
        if method is Agent.open_generated and not has_room:
            raise CandidateError(Status.OUT_OF_MEMORY, "no room")
        return ask(child, method, *arguments, timeout_s=timeout_s)

    monkeypatch.setattr(Child, "ask", noting_ask)
    settings = tunery.MeasureSettings(options={"device_data": "1"}, solvers=["TuneryNaiveDirect"])
    tunery.tune(conv(dtype="fp16"), providers=["emulated"], use_ray=False, measure=settings)
    assert query("SELECT DISTINCT status, check_level FROM results") == [("ok", "thorough")]
    assert (Agent.write_problem_data in asked) == (not has_room)

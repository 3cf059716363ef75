"""Running a release's winners in PyTorch: on the CPU with the scripted provider, and on a GPU with the libraries."""

import ctypes
import os
import threading
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

import tunery
from helpers import scripted
from torch_calls import calls
from torch_layers import Images, Tokens
from tunery.applying.winners import Offer

IMAGES = torch.randn(2, 4, 16, 16)
TOKENS = torch.randn(2, 8, 32)
SCRIPTED = tunery.ApplyOptions(provider="scripted")
RELEASE = "tunery-releases"


class Products(nn.Module):
    """The forms of product that a linear layer does not have."""

    def forward(self, x):
        square = x[0, :, :8]
        return [
            torch.addmm(square, square, square.T, alpha=2, beta=0.5),
            torch.addmm(square[:, :1], square, x[1]),
            torch._addmm_activation(x[0, 0], square, x[1]),
            torch.baddbmm(x, x[:, :, :8], x),
            torch.bmm(square.expand(2, 8, 8), x),
            x[0, ::2, ::2] @ x[1].T[::2],
            torch.mm(square, x[1], out=torch.empty_like(x[1])),
        ]


class Quantised(nn.Module):
    """FP8 products with one scale for each factor, and with one for each row."""

    def forward(self, x):
        left, right = x.flatten(0, 1), torch.cat([*x, *x]).flip(1)
        factors = left.to(torch.float8_e4m3fn), right.to(torch.float8_e4m3fn).T
        scales = left[:, :1].abs() + 1, right[:, :1].abs().T.contiguous() + 1
        return [
            torch._scaled_mm(
                *factors, *(scale.max() for scale in scales), x[0, 0].bfloat16(), out_dtype=torch.bfloat16
            ),
            torch._scaled_mm(*factors, *scales, out_dtype=torch.bfloat16),
        ]


# Each is a model, its input, and how it is run.
CASES = {
    "images": (Images(), IMAGES, {"training": True}),
    "channels-last": (Images(), IMAGES, {"training": True, "channels_last": True, "autocast": torch.bfloat16}),
    "tokens": (Tokens(), TOKENS, {"training": True}),
    "sound": (nn.Sequential(nn.Conv1d(8, 8, 3), nn.ConvTranspose1d(8, 8, 4, 2)), TOKENS, {"training": True}),
    "video": (nn.Conv3d(8, 8, 2), torch.randn(2, 8, 3, 4, 4), {"channels_last": True}),
    "products": (Products(), TOKENS, {}),
    "fp8": (Quantised(), TOKENS, {}),
}


def workload_of(case):
    model, example, settings = CASES[case]
    return tunery.Workload(case, calls(tunery.read_module(model, example, **settings), "conv", "matmul").items())


@dataclass
class Tuned:
    device: str
    release: Path
    options: tunery.ApplyOptions

    def apply(self):
        return tunery.apply(self.release, self.options)

    def step(self, case, wrap=lambda model: model):
        """A function that gives the outputs and the weights' gradients."""
        model, example, settings = CASES[case]
        model, example = deepcopy(model).to(self.device), example.to(self.device)
        if settings.get("channels_last"):
            layout = torch.channels_last if example.dim() == 4 else torch.channels_last_3d
            model, example = model.to(memory_format=layout), example.to(memory_format=layout)
        forward = wrap(model)

        def run():
            with torch.set_grad_enabled("training" in settings):
                with torch.autocast(self.device, settings.get("autocast"), enabled="autocast" in settings):
                    output = forward(example)
                if "training" not in settings:
                    return output
                return output, torch.autograd.grad(output.square().sum(), list(model.parameters()))

        return run


@pytest.fixture(scope="module")
def on_the_cpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("applied")
    summary = scripted(*map(workload_of, CASES), store=folder / "store", out=folder / "out")
    return Tuned("cpu", summary.release, SCRIPTED)


@pytest.fixture(scope="module")
def on_a_gpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("applied")
    places = {"store": folder / "store", "out": folder / "out"}
    summary = tunery.tune(*map(workload_of, CASES), providers=["cudnn", "cublaslt"], use_ray=False, **places)
    return Tuned("cuda", summary.release, tunery.ApplyOptions())


@pytest.fixture(params=["on_the_cpu", pytest.param("on_a_gpu", marks=pytest.mark.gpu)])
def tuned(request, monkeypatch):
    if request.param == "on_a_gpu":  # problems this small gain nothing
        monkeypatch.setattr(Offer, "is_worth_running", lambda *_: True)
        monkeypatch.setattr(Offer, "pays", True)
    return request.getfixturevalue(request.param)


def assert_same(ours, theirs, share):
    """The same types and strides, and values within a share of each tensor's largest."""
    for one, other in zip(*map(torch.utils._pytree.tree_leaves, (ours, theirs)), strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=share * other.abs().max().item(), check_stride=True)


def tolerance(tuned, case):
    return 0.05 if case in ("channels-last", "fp8") else 0.01 if tuned.device == "cuda" else 1e-4


@pytest.mark.parametrize("case", CASES)
def test_winners_run_every_call_forward_and_backward_with_pytorchs_results(tuned, case):
    step = tuned.step(case)
    expected = step()
    with tuned.apply() as applied:
        assert_same(step(), expected, tolerance(tuned, case))
    step()
    assert (applied.launched, applied.fallbacks) == (sum(entry.calls for entry in workload_of(case)), {})


@pytest.mark.parametrize("case", ["images", "tokens"])
def test_compiled_models_run_them_too(tuned, case):
    expected = tuned.step(case)()
    step = tuned.step(case, partial(torch.compile, backend="aot_eager", fullgraph=True))
    with tuned.apply() as applied:
        assert_same(step(), expected, tolerance(tuned, case))
    assert (applied.launched, applied.fallbacks) == (sum(entry.calls for entry in workload_of(case)), {})


def test_other_threads_and_inference_mode_run_them_too(tuned):
    with tuned.apply() as applied:
        thread = threading.Thread(target=torch.inference_mode()(tuned.step("video")))
        thread.start()
        thread.join()
    assert applied.launched == 1


@pytest.mark.gpu
@pytest.mark.parametrize("tuned", ["on_a_gpu"], indirect=True)
@pytest.mark.parametrize("case", ["video", "products"])
def test_a_cuda_graph_replays_them_on_its_stream(tuned, case):
    step = tuned.step(case)
    expected = step()
    graph = torch.cuda.CUDAGraph()
    with tuned.apply() as applied:
        step()
        with torch.cuda.graph(graph):
            outputs = step()
    for output in torch.utils._pytree.tree_leaves(outputs):
        output.zero_()
    graph.replay()
    assert_same(outputs, expected, tolerance(tuned, case))
    assert (applied.launched, applied.fallbacks) == (2 * sum(entry.calls for entry in workload_of(case)), {})


@pytest.mark.gpu
@pytest.mark.parametrize("tuned", ["on_a_gpu"], indirect=True)
def test_a_problem_that_is_first_met_in_a_graph_is_left_to_pytorch(tuned):
    step = tuned.step("video")
    step()
    with tuned.apply() as applied, torch.cuda.graph(torch.cuda.CUDAGraph()):
        step()
    assert applied.fallbacks == {"first met while a CUDA graph was captured": 1}


def test_a_missing_problem_falls_back_and_can_be_tuned_next(tuned):
    model = nn.Conv2d(4, 4, 1).to(tuned.device).requires_grad_(False)
    images = IMAGES.to(tuned.device)
    expected = model(images)
    with tuned.apply() as applied:
        assert all(torch.equal(model(images), expected) for _ in range(2))
    assert applied.fallbacks == {"the release lacks the problem": 2}
    assert calls(applied.missing) == dict.fromkeys(calls(tunery.read_module(model, images)), 2)


def test_pytorch_computes_the_gradients_that_have_no_winner():
    scripted(tunery.Workload("some", calls(workload_of("sound"), "conv_wgrad").items()))
    step = Tuned("cpu", RELEASE, SCRIPTED).step("sound")
    expected = step()
    with tunery.apply(RELEASE, SCRIPTED) as applied:
        assert_same(step(), expected, 1e-4)
    assert (applied.launched, applied.fallbacks) == (2, {"the release lacks the problem": 3})


def test_a_wrong_call_gets_pytorchs_own_error(tuned):
    x = TOKENS.to(tuned.device)
    weights = torch.ones(8, 4, 3, 3, device=tuned.device)
    images = IMAGES.to(tuned.device)
    wrong_calls = [
        lambda: x[0, :, :8] @ x[1, :7],
        lambda: x[0, :, :8] @ x[1].half(),
        lambda: torch.conv2d(images, weights[:, :3], stride=2, padding=1),
        lambda: torch.conv2d(images, weights.half(), stride=2, padding=1),
        lambda: torch.conv2d(images, weights, x[0, 0], stride=2, padding=1),
    ]
    with tuned.apply() as applied:
        for call in wrong_calls:
            with pytest.raises(RuntimeError):
                call()
    assert applied.launched == 0


def test_calls_that_no_winner_suits_are_pytorchs(on_the_cpu):
    square = TOKENS[0, :, :8]
    misaligned = TOKENS.flatten()[1:257].view(8, 32)
    with on_the_cpu.apply() as applied:
        assert torch.mm(square.to_sparse(), TOKENS[1]).shape == (8, 32)
        assert torch.mm(square[:0], TOKENS[1]).shape == (0, 32)
        assert torch.mm(square.double(), TOKENS[1].double()).dtype == torch.float64
        torch.testing.assert_close(square @ misaligned, (square.double() @ misaligned.double()).float())
    assert applied.launched == 0
    assert applied.fallbacks == {"no winner suits this form of call": 3, "a tensor is not aligned to 16 bytes": 1}


def test_a_negated_view_keeps_its_sign(on_the_cpu):
    square = TOKENS[0, :, :8]
    expected = square @ -TOKENS[1]
    with on_the_cpu.apply():
        torch.testing.assert_close(square @ torch._neg_view(TOKENS[1]), expected)


def test_a_demand_for_deterministic_kernels_is_heeded(on_the_cpu, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    with on_the_cpu.apply() as applied:
        on_the_cpu.step("video")()
    assert applied.fallbacks == {"deterministic kernels are demanded": 1}


@pytest.mark.parametrize(
    ("variables", "options", "reason", "warning"),
    [
        ({}, {"build": "2"}, "the library's build differs", "the release's build differs in version"),
        ({"SCRIPTED_DEVICE": "other"}, {}, "the release is for another device", "no winners to run on other"),
    ],
)
def test_another_build_or_device_falls_back(on_the_cpu, monkeypatch, caplog, variables, options, reason, warning):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with tunery.apply(on_the_cpu.release, tunery.ApplyOptions(provider="scripted", options=options)) as applied:
        on_the_cpu.step("video")()
    assert (applied.launched, applied.fallbacks) == (0, {reason: 1})
    assert warning in caplog.text


def test_a_winner_that_fails_is_given_up(on_the_cpu, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("no such kernel")

    monkeypatch.setattr("scripted_provider.ScriptedProvider._misbehave", fail)
    step = on_the_cpu.step("video")
    expected = step()
    with on_the_cpu.apply() as applied:
        assert all(torch.equal(step(), expected) for _ in range(2))
    assert applied.fallbacks == {"the winner failed to load or launch": 2}
    assert caplog.text.count("no such kernel") == 1


@pytest.mark.parametrize(("cost_s", "is_active"), [(1.9e-3, True), (2.1e-3, False)])
def test_a_winner_must_gain_more_than_its_dispatch_costs(on_the_cpu, cost_s, is_active):
    with tunery.apply(on_the_cpu.release, tunery.ApplyOptions(provider="scripted", dispatch_cost_s=cost_s)) as applied:
        assert applied.is_active is is_active
        on_the_cpu.step("video")()
    assert applied.launched == is_active
    assert ("stands aside" in applied.notes[0]) is not is_active


def test_one_small_gain_does_not_pay_for_intercepting_many_calls():
    gains, ties = (tunery.gemm(trans="NN", m=8, n=n, k=8) for n in (16, 2))
    scripted(gains)
    scripted(tunery.Workload("model", [(ties, 1000)]), options={"solvers": "Slow"})
    with tunery.apply(RELEASE, SCRIPTED) as applied:
        assert not applied.is_active
    assert "1 of 2 winners are faster, but" in applied.notes[0]


def test_a_second_release_and_one_for_other_libraries_stand_aside(on_the_cpu):
    with on_the_cpu.apply(), on_the_cpu.apply() as second:
        assert not second.is_active
    assert "a capture or another release intercepts them" in second.notes[-1]
    with tunery.apply(on_the_cpu.release) as applied:
        assert not applied.is_active
    assert "no measured winners of cuDNN or cuBLASLt" in applied.notes[0]


@pytest.mark.usefixtures("blaslt_on_the_host")
def test_the_cublaslt_provider_launches_its_published_solution(libraries, monkeypatch):
    model = nn.Linear(32, 16)
    expected = model(TOKENS)
    settings = tunery.MeasureSettings(options=libraries)
    tunery.tune(tunery.read_module(model, TOKENS), providers="cublaslt", use_ray=False, measure=settings)
    monkeypatch.setattr("host_blaslt.HostCublaslt.needs_gpu", False)
    monkeypatch.setenv("CUBLASLT_LOG_LEVEL", "2")
    with tunery.apply(RELEASE, tunery.ApplyOptions(options=libraries)) as applied:
        torch.testing.assert_close(model(TOKENS), expected)
    assert (applied.launched, os.environ["CUBLASLT_LOG_LEVEL"]) == (1, "2")
    assert ctypes.c_int.in_dll(ctypes.CDLL(libraries["cublaslt_lib"]), "last_number").value == 9

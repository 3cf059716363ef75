"""Modules and exported programs as inputs."""

import logging
import sys
from pathlib import Path

import pytest
import torch

import tunery
from commands import cli_here
from helpers import conv
from torch_calls import calls, filter_sizes, product_sizes, profiled_sizes
from torch_layers import Images, Tokens
from tunery.problems.conv import Conv

nn = torch.nn
IMAGES = torch.randn(2, 4, 16, 16)
TOKENS = torch.randn(2, 8, 32)
MODELS = [(Images, IMAGES), (Tokens, TOKENS)]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """With a free batch size and width."""
    path = tmp_path_factory.mktemp("exported") / "images.pt2"
    shapes = {"images": {0: torch.export.Dim("n", max=64), 3: torch.export.Dim.DYNAMIC}}
    torch.export.save(torch.export.export(Images().eval(), (IMAGES,), dynamic_shapes=shapes), path)
    return path


def test_a_convolutional_model_gives_its_layers():
    found = calls(tunery.read_module(Images(), IMAGES), "conv")
    assert found == {
        conv(k=8, image=(16, 16), stride=2): 1,
        conv(c=8, k=8, pad=2, dilation=2, groups=2): 2,
        conv(c=8, stride=2, transposed=True, output_pad=1): 1,
    }


def test_attention_and_norms_have_their_real_strides():
    workload = tunery.read_module(Tokens(), TOKENS)
    (attention,) = calls(workload, "sdpa")
    assert {tensor.name: tensor.strides for tensor in attention.inputs}["q"] == (768, 16, 96, 1)
    assert attention.nodes[0].attributes["causal_mask"]
    assert tunery.layer_norm(rows=16, features=32) in workload.problems


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("model_type", "example"), MODELS)
def test_the_profiler_sees_the_same_convolutions_and_products(model_type, example, training):
    model = model_type().train(training)
    workload = tunery.read_module(model, example, training=training)
    step = (lambda: model(example).sum().backward()) if training else torch.no_grad()(lambda: model(example))
    assert (filter_sizes(workload), product_sizes(workload)) == profiled_sizes(step)


@pytest.mark.parametrize("training", [False, True])
def test_pytorchs_own_attention_layer_has_the_products_that_it_runs(training):
    model = nn.MultiheadAttention(32, 2).train(training)
    example = (TOKENS.transpose(0, 1),) * 3
    with torch.set_grad_enabled(training):
        _, products = profiled_sizes(lambda: model(*example)[0].sum().backward() if training else model(*example))
    assert product_sizes(tunery.read_module(model, example, training=training)) == products


def test_attention_with_dropout_and_a_learned_mask_is_one_kernel_as_on_a_gpu():
    class Biased(nn.Linear):
        def forward(self, heads):
            return nn.functional.scaled_dot_product_attention(heads, heads, heads, super().forward(heads), 0.1)

    workload = tunery.read_module(Biased(32, 8), TOKENS[None], training=True)
    assert list(calls(workload, "sdpa").values()) == [1]
    assert product_sizes(workload) == {(1, 8, 16, 32): 1, (1, 8, 32, 16): 1}


def test_autocast_and_channels_last_are_as_if_the_model_were_converted():
    asked = calls(tunery.read_module(Images(), IMAGES, autocast="bf16", channels_last=True, training=True), "conv")
    model = Images().to(torch.bfloat16, memory_format=torch.channels_last)
    assert asked == calls(tunery.read_module(model, IMAGES.bfloat16(), training=True), "conv")
    assert {(*Conv.of(problem).dtypes, *Conv.of(problem).layouts) for problem in asked} == {
        ("bf16",) * 3 + ("NHWC",) * 3
    }


def test_the_module_is_left_as_it_is_and_needs_no_weights():
    model = Images()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    workload = tunery.read_module(model, IMAGES, training=True)
    tunery.read_module(model, IMAGES)
    assert model.training
    assert all(weight.grad is None for weight in model.parameters())
    torch.testing.assert_close(dict(model.state_dict()), before)
    with torch.device("meta"):
        assert calls(tunery.read_module(Images(), IMAGES.to("meta"), training=True)) == calls(workload)


def test_a_sweep_takes_no_memory():
    def example(batch):
        return torch.empty(batch, 4, 4096, 4096)

    workload = tunery.read_module(Images(), example, dims={"batch": "1+4096"})
    assert workload.name == "Images:batch=1+4096"
    assert {Conv.of(problem).n for problem in calls(workload, "conv")} == {1, 4096}


def test_what_cannot_be_tuned_is_listed_with_its_share(caplog):
    class Mixed(nn.Module):
        def forward(self, single, double):
            return single @ single, double @ double, double @ double, double @ double

    with caplog.at_level(logging.INFO, "tunery"):
        workload = tunery.read_module(Mixed(), (torch.empty(8, 8), torch.empty(8, 8, dtype=torch.float64)))
    assert workload.untuned_flops == {"mm in float64": 3 * 2 * 8**3}
    assert "75.0% of the FLOPs cannot be tuned (mm in float64 75.0%)" in caplog.text


def test_a_model_that_cannot_be_read_says_why():
    class Gated(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(tunery.InputError, match=r"Gated: its work depends on its tensors' values.*tunery capture"):
        tunery.read_module(Gated(), TOKENS)
    with pytest.raises(tunery.InputError, match="Images: it fails on these inputs"):
        tunery.read_module(Images(), TOKENS)
    with pytest.raises(tunery.InputError, match="must be a function of batch"):
        tunery.read_module(Images(), IMAGES, dims={"batch": 1})
    with pytest.raises(tunery.InputError, match="autocast=fp16"):
        tunery.read_module(Images(), IMAGES, autocast="int8")


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("", {}),
        (",mode=training", {"training": True}),
        (",layout=nhwc,autocast=fp16", {"channels_last": True, "autocast": torch.float16}),
    ],
)
def test_an_exported_program_gives_the_modules_problems(exported, options, settings):
    from_file = tunery.read_problems(f"{exported}:images.3=24{options}", dims={"batch": [1, 6]})
    from_module = tunery.read_module(
        Images(), lambda batch: torch.empty(batch, 4, 16, 24), dims={"batch": [1, 6]}, **settings
    )
    assert calls(from_file, "conv", "matmul") == calls(from_module, "conv", "matmul")


def test_a_dimension_without_a_value_or_out_of_range_is_named(exported):
    assert "no value for the symbolic dimension images.3; add --dim images.3=VALUES" in (
        cli_here("problems", exported, "--dim", "batch=2", expect=2).stderr
    )
    with pytest.raises(tunery.InputError, match="of 1 to 64, got 65"):
        tunery.read_problems(f"{exported}:batch=65,images.3=8")


def test_files_that_are_no_programs_say_what_they_are(exported):
    torch.save(Images().state_dict(), "weights.pt")
    assert "write the model with torch.export.save" in cli_here("problems", "weights.pt", expect=2).stderr
    Path("cut.pt2").write_bytes(exported.read_bytes()[:2000])
    assert "cut.pt2: it holds no exported program, or is damaged" in cli_here("problems", "cut.pt2", expect=2).stderr


def test_without_pytorch_the_extra_is_named(exported, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install 'tunery[torch]'" in cli_here("problems", exported, expect=2).stderr
    for call in (lambda: tunery.read_module(None, None), lambda: tunery.apply("release")):
        with pytest.raises(tunery.InputError, match=r"tunery\[torch\]"):
            call()

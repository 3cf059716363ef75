"""Models of torchvision and transformers, with random weights, against our data sets and PyTorch's profiler."""

import pytest
import torch

import tunery
from torch_calls import calls, filter_sizes, product_sizes, profiled_sizes

pytestmark = pytest.mark.models

IMAGES = torch.randn(2, 3, 224, 224)
TOKENS = torch.randint(5, 100, (2, 16))
SMALL = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 96}
# By name: the input, and for transformers first the sizes.
VISION = {
    "efficientnet_b0": IMAGES,
    "convnext_tiny": IMAGES,
    "swin_t": IMAGES,
    "vit_b_32": IMAGES,
    "lraspp_mobilenet_v3_large": IMAGES,
    "r2plus1d_18": torch.randn(2, 3, 4, 32, 32),
}
LANGUAGE = {
    "bert": (SMALL, {"input_ids": TOKENS}),
    "llama": (SMALL | {"num_key_value_heads": 2, "use_cache": False}, {"input_ids": TOKENS}),
    "gpt2": ({"n_layer": 2, "n_embd": 64, "n_head": 4, "use_cache": False}, {"input_ids": TOKENS}),
    "t5": ({"num_layers": 2, "d_model": 64, "use_cache": False}, {"input_ids": TOKENS, "decoder_input_ids": TOKENS}),
    "whisper": (
        {"encoder_layers": 1, "decoder_layers": 1, "use_cache": False},
        {"input_features": torch.randn(2, 80, 3000), "decoder_input_ids": TOKENS},
    ),
}


def vision_model(name):
    import torchvision

    return torchvision.models.get_model(name, **({"weights_backbone": None} if "lraspp" in name else {}))


@pytest.fixture(scope="module", params=[("resnet50", "resnet50"), ("mobilenet_v2", "mobilenetv2")], ids=str)
def saved(request, tmp_path_factory):
    """A model, its data set, and its files."""
    name, dataset = request.param
    model = vision_model(name).eval()
    folder = tmp_path_factory.mktemp(name)
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    torch.export.save(torch.export.export(model, (IMAGES,), dynamic_shapes=shapes), folder / "model.pt2")
    torch.onnx.export(model, (IMAGES,), folder / "model.onnx", dynamic_shapes=shapes)
    return model, dataset, [folder / "model.pt2", folder / "model.onnx"]


@pytest.mark.parametrize("mode", ["inference", "training"])
@pytest.mark.parametrize(("dtype", "layout"), [("fp32", "nchw"), ("fp16", "nhwc")])
def test_the_module_and_its_files_give_the_data_sets_convolutions(saved, mode, dtype, layout):
    model, dataset, files = saved
    options = f"batch=8,mode={mode},dtype={dtype},layout={layout}"
    expected = calls(tunery.read_problems(f"{dataset}:{options}"), "conv")
    settings = {"training": mode == "training", "channels_last": layout == "nhwc"}
    workload = tunery.read_module(
        model, torch.empty(8, 3, 224, 224), autocast=dtype if dtype == "fp16" else None, **settings
    )
    assert calls(workload, "conv") == expected
    for file in files:
        assert calls(tunery.read_problems(f"{file}:{options}"), "conv") == expected


def assert_as_profiled(model, args, kwargs, training):
    """The model must have no dropout or learned mask in its attention, which a CPU would take apart."""
    model.train(training)
    workload = tunery.read_module(model, args or kwargs, training=training)

    def step():
        outputs = torch.utils._pytree.tree_leaves(model(*args, **kwargs))
        if training:
            sum(output.square().sum() for output in outputs if output.requires_grad).backward()

    filters, products = profiled_sizes(step)
    assert filters or products
    assert (filter_sizes(workload), product_sizes(workload)) == (filters, products)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", VISION)
def test_no_convolution_or_product_of_torchvision_is_missed(name, training):
    assert_as_profiled(vision_model(name), (VISION[name],), {}, training)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", LANGUAGE)
def test_no_convolution_or_product_of_transformers_is_missed(name, training):
    import transformers

    sizes, inputs = LANGUAGE[name]
    config = transformers.AutoConfig.for_model(name, **sizes)
    for key in ("attention_probs_dropout_prob", "attn_pdrop", "dropout_rate"):
        setattr(config, key, 0.0)
    model = transformers.AutoModel.from_config(config)
    for weight_name, weight in model.named_parameters():
        weight.requires_grad_("relative_attention_bias" not in weight_name)
    assert_as_profiled(model, (), inputs, training)

"""The function `tunery.read_module`."""

from typing import Any

from tunery.errors import InputError, log
from tunery.inputs.models.settings import CHOICES, ModelSettings, Tally, import_extra
from tunery.inputs.shares import untuned_sentence
from tunery.inputs.variants import Dims, Request
from tunery.inputs.workload import Workload
from tunery.problems.arguments import as_flag
from tunery.support.sweeps import DIMENSIONS, Sizes
from tunery.support.value_types import checked_as


def read_module(
    module: Any,
    example: Any,
    *,
    training: bool = False,
    autocast: Any = None,
    channels_last: bool = False,
    dims: Sizes | None = None,
    name: str | None = None,
) -> Workload:
    """The problems of one step of a `torch.nn.Module`. It is left as it is, and may be on any device, `meta` too.

    Args:
        module: The model.
        example: Its input: a tensor, a tuple of arguments or a dict of keywords. Only types, shapes and strides count.
            With `dims`, it is a function that takes each dimension as a keyword and makes such an input.
        training: Run it in training mode, and add the backward pass. Otherwise it runs in evaluation mode.
        autocast: `bf16` or `fp16`, or PyTorch's type.
        channels_last: As if the model and its inputs had been converted to channels-last.
        dims: Sizes to sweep, such as `{"batch": [1, 8], "image": "224..512/32"}`.
        name: The workload's. By default it is that of the module's class.
    """
    torch = import_extra("torch", "reading a module")
    from tunery.inputs.models.tracing import count_module, without_values

    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected a torch.nn.Module, got {type(module).__name__}")
    sizes = checked_as("dims", DIMENSIONS, dims or {})
    if sizes and not callable(example):
        raise InputError(f"with dims, the example must be a function of {', '.join(sizes)}")
    options = []
    if as_flag(training, "training"):
        options.append("mode=training")
    if as_flag(channels_last, "channels_last"):
        options.append("layout=nhwc")
    if autocast is not None:
        type_name = {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(autocast, autocast)
        options.append(f"autocast={type_name}")

    title = name or type(module).__name__
    request = Request(title, ",".join(options), Dims(sizes))
    tally = Tally()
    for point in request.points(sizes, CHOICES):
        with without_values(title):
            inputs = example(**{size: point[size] for size in sizes}) if callable(example) else example
            count_module(module, inputs, ModelSettings.of(point), tally)
    workload = Workload(name or request.labelled(title), tally.calls.items())
    workload.untuned_flops = tally.untuned_flops
    if workload.untuned_flops:
        log.info("%s: %s", title, untuned_sentence(workload))
    return workload

"""The problem sets that ship with Tunery, at any batch size, data type and layout."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from typing import Any

from tunery.errors import InputError
from tunery.problems import batchnorm
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.builders import attention, fused, layer_norm, matmul
from tunery.problems.conv import DIRECTIONS, convolution, default_layout
from tunery.problems.problem import Problem

_PACKAGE = "tunery.datasets"
_CHOICES = {
    "dtype": ("fp32", "fp16", "bf16"),
    "layout": ("nchw", "nhwc", "ncdhw", "ndhwc"),
    "mode": ("training", "inference"),
}


@dataclass(frozen=True)
class Variant:
    batch: int = 1
    dtype: str = "fp32"
    layout: str = "nchw"
    mode: str = "training"

    def layout_of(self, spatial_rank: int) -> str:
        channels_last = "NHWC" if spatial_rank == 2 else "NDHWC"
        return channels_last if self.layout.endswith("c") else default_layout(spatial_rank)


def dataset_names() -> list[str]:
    names = (file.name for file in resources.files(_PACKAGE).iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


def _options(spec: str, text: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for option in filter(None, text.split(",")):
        name, _, value = option.strip().partition("=")
        if name == "batch" and value.isdecimal():
            options[name] = int(value)
        elif value in _CHOICES.get(name, ()):
            options[name] = value
        else:
            expected = ", ".join(["batch=N", *(f"{name}={'|'.join(values)}" for name, values in _CHOICES.items())])
            raise InputError(f"{spec}: {option!r} is not an option of a data set; expected {expected}")
    return options


def _convolutions(layer: dict[str, Any], variant: Variant) -> Iterator[Problem]:
    # Nothing needs the gradient of a network's input.
    skipped = "data" if layer.pop("first", False) else None
    layout = variant.layout_of(len(layer["image"]))
    for direction in layer.pop("directions", DIRECTIONS):
        if direction != skipped and (variant.mode == "training" or direction == "forward"):
            yield convolution(n=variant.batch, dtype=variant.dtype, layout=layout, direction=direction, **layer)


def _batch_norms(layer: dict[str, Any], variant: Variant) -> Iterator[Problem]:
    dims, layout = (variant.batch, layer["c"], *layer["image"]), variant.layout_of(len(layer["image"]))
    if variant.mode == "training":
        yield BatchNorm(batchnorm.TRAINING, dims, True, variant.dtype, layout, saved=True, running=True).problem()
        yield BatchNorm(batchnorm.BACKWARD, dims, True, variant.dtype, layout, saved=True).problem()
    else:
        yield BatchNorm(batchnorm.INFERENCE, dims, True, variant.dtype, layout).problem()


def _linears(layer: dict[str, Any], variant: Variant) -> Iterator[Problem]:
    yield matmul(
        m=variant.batch * layer["tokens"], n=layer["outputs"], k=layer["inputs"], dtype=variant.dtype, linear=True
    )


def _norms(layer: dict[str, Any], variant: Variant) -> Iterator[Problem]:
    rows, training = variant.batch * layer.pop("tokens"), variant.mode == "training"
    yield layer_norm(rows=rows, dtype=variant.dtype, training=training, **layer)


def _attentions(layer: dict[str, Any], variant: Variant) -> Iterator[Problem]:
    yield attention(batch=variant.batch, queries=layer.pop("tokens"), dtype=variant.dtype, **layer)


_BUILDERS = {
    "convolutions": _convolutions,
    "batch_norms": _batch_norms,
    "linears": _linears,
    "norms": _norms,
    "attentions": _attentions,
}


def read_dataset(spec: str, batch: int | None = None) -> tuple[str, list[tuple[Problem, int]]]:
    """The workload name and calls for a spec such as `resnet50:batch=64,dtype=fp16,layout=nhwc`."""
    name, _, text = spec.lower().partition(":")
    document = tomllib.loads(resources.files(_PACKAGE).joinpath(f"{name}.toml").read_text(encoding="utf-8"))
    options = ({} if batch is None else {"batch": batch}) | _options(spec, text)
    variant = Variant(**document.get("defaults", {}) | options)
    if variant.batch < 1:
        raise InputError(f"{spec}: the batch size must be 1 or more")
    calls = []
    for section, build in _BUILDERS.items():
        for layer in document.get(section, []):
            count, steps = layer.pop("calls", 1), layer.pop("then", ())
            problems = list(build(layer, variant))  # the forward pass first, which is the one that fuses
            problems[:1] = [fused(problem, *steps) if steps else problem for problem in problems[:1]]
            calls += [(problem, count) for problem in problems]
    for part in document.get("parts", []):
        calls += read_dataset(f"{part}:{text}", batch)[1]
    suffix = ",".join(f"{option}={value}" for option, value in sorted(options.items()))
    return f"{name}:{suffix}" if suffix else name, calls

"""The problem sets that ship with Tunery, at any batch size, data type and layout."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from typing import Any

from tunery.errors import InputError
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
    batch: int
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


_BUILDERS = {"convolutions": _convolutions}


def read_dataset(spec: str, batch: int | None = None) -> tuple[str, list[tuple[Problem, int]]]:
    """The workload name and calls for a spec such as `resnet50:batch=64,dtype=fp16,layout=nhwc`."""
    name, _, text = spec.lower().partition(":")
    document = tomllib.loads(resources.files(_PACKAGE).joinpath(f"{name}.toml").read_text(encoding="utf-8"))
    options = ({} if batch is None else {"batch": batch}) | _options(spec, text)
    variant = Variant(**document["defaults"] | options)
    if variant.batch < 1:
        raise InputError(f"{spec}: the batch size must be 1 or more")
    calls = []
    for section, build in _BUILDERS.items():
        for layer in document.get(section, []):
            count = layer.pop("calls", 1)
            calls += [(problem, count) for problem in build(layer, variant)]
    suffix = ",".join(f"{option}={value}" for option, value in sorted(options.items()))
    return f"{name}:{suffix}" if suffix else name, calls

"""The problem sets that ship with Tunery, at any batch size, data type and layout."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any

from tunery.errors import InputError
from tunery.problems import batchnorm
from tunery.problems.arguments import as_int, one_of
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.builders import attention, fused, layer_norm, matmul
from tunery.problems.conv import DIRECTIONS, convolution
from tunery.problems.dtypes import CHECKED_FLOATS
from tunery.problems.gemm.call import ROW
from tunery.problems.gemm.problems import gemm
from tunery.problems.layouts import default_layout
from tunery.problems.problem import Problem

_PACKAGE = "tunery.datasets"
# Only linear layers have these, and give BF16. The second is the form of AMD's MI300.
_QUANTISED = ("fp8", "fp8_e4m3_fnuz")
_CHOICES = {
    "dtype": (*CHECKED_FLOATS, *_QUANTISED),
    "layout": ("nchw", "nhwc", "ncdhw", "ndhwc"),
    "mode": ("training", "inference"),
}
# One entry of a data set's file. Most of its keys are the keywords of a builder.
_Layer = Mapping[str, Any]


@dataclass(frozen=True)
class Variant:
    """The options of a data set, with which all of its layers are built."""

    batch: int = 1
    dtype: str = "fp32"
    layout: str = "nchw"
    mode: str = "training"

    def layout_of(self, spatial_rank: int) -> str:
        """The layout for a 2D or a 3D layer. A data set may have both, so only the place of the channels counts."""
        if self.layout in ("nhwc", "ndhwc"):
            return "NHWC" if spatial_rank == 2 else "NDHWC"
        return default_layout(spatial_rank)


def dataset_names() -> list[str]:
    names = (file.name for file in resources.files(_PACKAGE).iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


def _parse_options(spec: str, text: str) -> dict[str, Any]:
    """From text such as `batch=64,dtype=fp16`. The whole `spec` is for the error message."""
    options: dict[str, Any] = {}
    for option in text.split(","):
        if not option:
            continue
        name, _, value = option.strip().partition("=")
        if name == "batch" and value.isdecimal():
            options[name] = int(value)
        elif value in _CHOICES.get(name, ()):
            options[name] = value
        else:
            forms = [f"{known}={'|'.join(values)}" for known, values in _CHOICES.items()]
            raise InputError(f"{spec}: {option!r} is not an option of a data set; expected batch=N, {', '.join(forms)}")
    return options


def _without(layer: _Layer, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in layer.items() if key not in keys}


def _convolutions(layer: _Layer, variant: Variant) -> Iterator[Problem]:
    shape = _without(layer, "first", "directions")
    layout = variant.layout_of(len(layer["image"]))
    for direction in layer.get("directions", DIRECTIONS):
        if direction != "forward" and variant.mode != "training":
            continue
        if direction == "data" and layer.get("first"):  # nothing needs the gradient of a network's input
            continue
        yield convolution(n=variant.batch, dtype=variant.dtype, layout=layout, direction=direction, **shape)


def _batch_norms(layer: _Layer, variant: Variant) -> Iterator[Problem]:
    inference = BatchNorm(
        op=batchnorm.INFERENCE,
        dims=(variant.batch, layer["c"], *layer["image"]),
        dtype=variant.dtype,
        layout=variant.layout_of(len(layer["image"])),
    )
    if variant.mode == "training":
        yield inference._replace(op=batchnorm.TRAINING, saved=True, running=True).problem()
        yield inference._replace(op=batchnorm.BACKWARD, saved=True).problem()
    else:
        yield inference.problem()


def _linears(layer: _Layer, variant: Variant) -> Iterator[Problem]:
    rows = variant.batch * layer["tokens"]
    if variant.dtype in _QUANTISED and layer.get("quantised", True):
        sizes = {"m": layer["outputs"], "n": rows, "k": layer["inputs"]}
        yield gemm(trans="TN", dtype=variant.dtype, d_type="bf16", scale_a=ROW, scale_b=ROW, **sizes)
    else:
        dtype = "bf16" if variant.dtype in _QUANTISED else variant.dtype
        yield matmul(m=rows, n=layer["outputs"], k=layer["inputs"], dtype=dtype, linear=True)


def _norms(layer: _Layer, variant: Variant) -> Iterator[Problem]:
    rows = variant.batch * layer["tokens"]
    yield layer_norm(rows=rows, dtype=variant.dtype, training=variant.mode == "training", **_without(layer, "tokens"))


def _attentions(layer: _Layer, variant: Variant) -> Iterator[Problem]:
    yield attention(batch=variant.batch, queries=layer["tokens"], dtype=variant.dtype, **_without(layer, "tokens"))


# By the section of a data set's file. Each gives a layer's problems, with the forward pass first.
_BUILDERS = {
    "convolutions": _convolutions,
    "batch_norms": _batch_norms,
    "linears": _linears,
    "norms": _norms,
    "attentions": _attentions,
}


def _calls(document: Mapping[str, Any], variant: Variant) -> Iterator[tuple[Problem, int]]:
    """Any layer may say how often it is called (`calls`), and which steps are fused to its forward pass (`then`)."""
    for section, build in _BUILDERS.items():
        for layer in document.get(section, []):
            problems = list(build(_without(layer, "calls", "then"), variant))
            if problems and "then" in layer:
                problems[0] = fused(problems[0], *layer["then"])
            for problem in problems:
                yield problem, layer.get("calls", 1)


def read_dataset(spec: str, batch: int | None = None) -> tuple[str, list[tuple[Problem, int]]]:
    """The workload's name, and each problem with its number of calls.

    A spec is such as `resnet50:batch=64,dtype=fp16,layout=nhwc`. A batch size in it overrides `batch`.
    """
    name, _, options_text = spec.lower().partition(":")
    one_of(name, dataset_names(), "a data set's name")
    document = tomllib.loads(resources.files(_PACKAGE).joinpath(f"{name}.toml").read_text(encoding="utf-8"))
    options = _parse_options(spec, options_text)
    if batch is not None:
        options.setdefault("batch", as_int(batch, "the batch size"))
    defaults = Variant(**document.get("defaults", {}))
    variant = replace(defaults, **options)
    if variant.batch < 1:
        raise InputError(f"{spec}: the batch size must be 1 or more")
    if variant.dtype in _QUANTISED and document.keys() - {"defaults", "linears"}:
        raise InputError(f"{spec}: only a data set of linear layers alone, such as qwen3-8b, can have {variant.dtype}")

    calls = list(_calls(document, variant))
    for part in document.get("parts", []):
        _, calls_of_part = read_dataset(f"{part}:{options_text}", batch)
        calls += calls_of_part
    if not options:
        return name, calls
    suffix = ",".join(f"{option}={value}" for option, value in sorted(options.items()))
    return f"{name}:{suffix}", calls

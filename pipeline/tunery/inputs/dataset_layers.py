"""The layers of a data set, and the problems that each gives."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tunery.errors import InputError
from tunery.inputs.variants import CHANNELS_LAST
from tunery.problems import batchnorm
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.builders import attention, fused, layer_norm, matmul
from tunery.problems.conv import DIRECTIONS, Conv, convolution
from tunery.problems.gemm.call import ROW
from tunery.problems.gemm.problems import gemm
from tunery.problems.layouts import channels_last_layout, default_layout
from tunery.problems.problem import Problem

# Only linear layers have these, and give BF16. The second is the form of AMD's MI300.
QUANTISED = ("fp8", "fp8_e4m3_fnuz")
# Any layer may say how often it is called, and which steps are fused to its forward pass.
COMMON_KEYS = ("calls", "then")

Layer = Mapping[str, Any]
"""One entry of a data set's file. Most of its keys are the keywords of a builder."""


@dataclass(frozen=True)
class Variant:
    """The options with which all of a data set's layers are built."""

    batch: int = 1
    dtype: str = "fp32"
    layout: str = "nchw"
    mode: str = "training"

    def layout_of(self, spatial_rank: int) -> str:
        """The layout for a 2D or a 3D layer. A data set may have both, so only the place of the channels counts."""
        if self.layout in CHANNELS_LAST:
            return channels_last_layout(spatial_rank)
        return default_layout(spatial_rank)


def _without(layer: Layer, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in layer.items() if key not in keys}


def _require_a_fitting_filter(problem: Problem) -> None:
    """The builder allows one that overhangs, as MIOpen's keys have such. No framework does."""
    conv = Conv.of(problem)
    assert conv is not None
    for length, pad, taps, dilation in zip(conv.image, conv.pad, conv.filter, conv.dilation, strict=True):
        if dilation * (taps - 1) >= length + 2 * pad:
            raise InputError(f"the filter {list(conv.filter)} is larger than the padded image {list(conv.image)}")


def _convolutions(layer: Layer, variant: Variant) -> Iterator[Problem]:
    shape = _without(layer, "first", "directions")
    layout = variant.layout_of(len(layer["image"]))
    for direction in layer.get("directions", DIRECTIONS):
        if direction != "forward" and variant.mode != "training":
            continue
        if direction == "data" and layer.get("first"):  # nothing needs the gradient of a network's input
            continue
        problem = convolution(n=variant.batch, dtype=variant.dtype, layout=layout, direction=direction, **shape)
        _require_a_fitting_filter(problem)
        yield problem


def _batch_norms(layer: Layer, variant: Variant) -> Iterator[Problem]:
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


def _linears(layer: Layer, variant: Variant) -> Iterator[Problem]:
    rows = variant.batch * layer["tokens"]
    if variant.dtype in QUANTISED and layer.get("quantised", True):
        sizes = {"m": layer["outputs"], "n": rows, "k": layer["inputs"]}
        yield gemm(trans="TN", dtype=variant.dtype, d_type="bf16", scale_a=ROW, scale_b=ROW, **sizes)
    else:
        dtype = "bf16" if variant.dtype in QUANTISED else variant.dtype
        yield matmul(m=rows, n=layer["outputs"], k=layer["inputs"], dtype=dtype, linear=True)


def _norms(layer: Layer, variant: Variant) -> Iterator[Problem]:
    rows = variant.batch * layer["tokens"]
    yield layer_norm(rows=rows, dtype=variant.dtype, training=variant.mode == "training", **_without(layer, "tokens"))


def _attentions(layer: Layer, variant: Variant) -> Iterator[Problem]:
    yield attention(batch=variant.batch, queries=layer["tokens"], dtype=variant.dtype, **_without(layer, "tokens"))


class Section(NamedTuple):
    """One kind of layer."""

    build: Callable[[Layer, Variant], Iterator[Problem]]
    """Gives a layer's problems, with the forward pass first."""
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()


SECTIONS = {
    "convolutions": Section(
        _convolutions,
        required=("c", "k", "image", "filter"),
        optional=("pad", "stride", "dilation", "groups", "transposed", "output_pad", "first", "directions"),
    ),
    "batch_norms": Section(_batch_norms, required=("c", "image")),
    "linears": Section(_linears, required=("tokens", "inputs", "outputs"), optional=("quantised",)),
    "norms": Section(_norms, required=("tokens", "features"), optional=("rms",)),
    "attentions": Section(_attentions, required=("tokens", "heads", "features"), optional=("keys", "causal")),
}


def layer_problems(section: str, layer: Layer, variant: Variant) -> list[Problem]:
    """Raises InputError."""
    problems = list(SECTIONS[section].build(_without(layer, *COMMON_KEYS), variant))
    if problems and layer.get("then"):
        problems[0] = fused(problems[0], *layer["then"])
    return problems

"""Writing the MIOpenDriver command of a problem."""

import re
from collections.abc import Mapping

from tunery.formats.miopen.flags import BNORM_TYPES, CONV_TYPES, PASS_BITS
from tunery.formats.miopen.keys import keyed_conv
from tunery.problems import batchnorm
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.conv import FPROP, Conv, output_size
from tunery.problems.graph import Dims
from tunery.problems.layouts import default_layout
from tunery.problems.problem import Problem

# The suffixes of a key that the driver has flags for, such as `_ciFP8_cwFP8`.
_VARIANT = re.compile(
    r"""
    (?: _ci (?P<read_cast>\w{3,4}) )?       # of the tensor that the pass reads
    (?: _cw (?P<filter_cast>\w{3,4}) )?
    (?: _co (?P<other_cast>\w{3,4}) )?
    (?P<tf32>_cxTF32)?
    """,
    re.VERBOSE,
)
_BNORM_PASS_FLAGS = {
    batchnorm.TRAINING: "--forw 1 -b 0",
    batchnorm.INFERENCE: "--forw 2 -b 0",
    batchnorm.INFERENCE_INVERSE: "--forw 2 -b 0 -I 1",
    batchnorm.BACKWARD: "--forw 0 -b 1",
}


def driver_command(problem: Problem) -> str | None:
    """A command that is safe to paste into a shell, or None if the driver cannot state the problem."""
    arguments = None
    if conv := keyed_conv(problem):
        arguments = _conv_arguments(conv)
    elif norm := BatchNorm.of(problem):
        arguments = _bnorm_arguments(norm)
    if arguments is None:
        return None
    return f"MIOpenDriver {' '.join(arguments)} -t 1"


def _subcommand_for(dtype: str, subcommand_types: Mapping[str, str]) -> str | None:
    for subcommand, subcommand_type in subcommand_types.items():
        if subcommand_type == dtype:
            return subcommand
    return None


def _conv_arguments(conv: Conv) -> list[str] | None:
    subcommand = _subcommand_for(conv.dtypes[0], CONV_TYPES)
    variant = _VARIANT.fullmatch(conv.variant)
    has_one_type = len(set(conv.dtypes)) == 1
    # No flag gives the output's size, so it must be the one that the driver works out.
    has_usual_output = conv.out == output_size(conv.image, conv.filter, conv.pad, conv.stride, conv.dilation)
    if not (subcommand and variant and has_one_type and has_usual_output):
        return None

    # The flags for depth are spelt out, because their letters (! @ $ # ^) mean something to a shell.
    arguments = [
        f"{subcommand} -n {conv.n} -c {conv.c}",
        _axis_flags(conv.image, "--in_d", "-H", "-W"),
        f"-k {conv.k}",
        _axis_flags(conv.filter, "--fil_d", "-y", "-x"),
        _axis_flags(conv.pad, "--pad_d", "-p", "-q"),
        _axis_flags(conv.stride, "--conv_stride_d", "-u", "-v"),
        _axis_flags(conv.dilation, "--dilation_d", "-l", "-j"),
    ]
    rank = len(conv.image)
    if rank == 3:
        arguments.append("--spatial_dim 3")
    for flag, layout in zip(("--in_layout", "--fil_layout", "--out_layout"), conv.layouts, strict=True):
        if layout != default_layout(rank):
            arguments.append(f"{flag} {layout}")
    arguments += _variant_flags(variant, conv.op)
    arguments.append(f"-m conv -g {conv.groups} -F {PASS_BITS[conv.op]}")
    return arguments


def _axis_flags(values: Dims, depth_flag: str, height_flag: str, width_flag: str) -> str:
    flags = (depth_flag, height_flag, width_flag) if len(values) == 3 else (height_flag, width_flag)
    return " ".join(f"{flag} {value}" for flag, value in zip(flags, values, strict=True))


def _variant_flags(variant: re.Match[str], op: str) -> list[str]:
    read_tensor, other_tensor = ("in", "out") if op == FPROP else ("out", "in")
    casts = {read_tensor: variant["read_cast"], "wei": variant["filter_cast"], other_tensor: variant["other_cast"]}
    flags = [f"--{tensor}_cast_type {cast.lower()}" for tensor, cast in casts.items() if cast]
    if variant["tf32"]:
        flags.append("-M 0")
    return flags


def _bnorm_arguments(norm: BatchNorm) -> list[str] | None:
    subcommand = _subcommand_for(norm.dtype, BNORM_TYPES)
    if not subcommand or norm.scale_dtype != "fp32":
        return None
    batch_size, channels, *image = norm.dims
    return [
        f"{subcommand} -n {batch_size} -c {channels}",
        _axis_flags(tuple(image), "-D", "-H", "-W"),
        f"-m {int(norm.spatial)}",
        _BNORM_PASS_FLAGS[norm.op],
        f"-s {int(norm.saved)} -r {int(norm.running)}",
        f"--layout {norm.layout}",
    ]

"""MIOpenDriver commands, read as the driver reads them and written back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tunery.errors import InputError
from tunery.formats.miopen import fusions
from tunery.formats.miopen.flags import BNORM_FLAGS, CONV_FLAGS, FUSION_FLAGS, Flags
from tunery.formats.miopen.keys import keyed_conv, perf_key
from tunery.problems import batchnorm
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.builders import fused
from tunery.problems.conv import (
    DGRAD,
    FPROP,
    TF32,
    WGRAD,
    Conv,
    default_layout,
    layouts_depend_on_version,
    output_size,
    with_output,
)
from tunery.problems.graph import LAYOUTS, Dims
from tunery.problems.problem import Problem

CONV_TYPES = {
    "conv": "fp32",
    "convfp32": "fp32",
    "convfp16": "fp16",
    "convbfp16": "bf16",
    "convint8": "int8",
    "convint8x4": "int8x4",
    "convfp8": "fp8",
    "convbfp8": "bf8",
}
BNORM_TYPES = {
    "bnorm": "fp32",
    "bnormfp16": "fp16",
    "bnormbfp16": "bf16",
    "bnormfp16fp32": "fp16",
    "bnormbfp16fp32": "bf16",
}
FUSION_TYPES = {
    f"{name}{suffix}": dtype
    for name in ("cbainfer", "cainfer")
    for suffix, dtype in (("", "fp32"), ("fp16", "fp16"), ("bfp16", "bf16"), ("int8", "int8"))
}
PASS_BITS = {FPROP: 1, DGRAD: 2, WGRAD: 4}
_CAST_TYPES = ("fp32", "fp16", "bf16", "fp8", "bf8")
_VECTORISED_LAYOUTS = ("NCHWC", "CHWNC")

_NEEDS_KEYS = "so its key may be another. A log or capture made with MIOPEN_LOG_LEVEL=6 has the true one"
_NO_OUTPUT_PAD = f"MIOpen does not log a transposed convolution's output padding. It is taken as 0, {_NEEDS_KEYS}"
_NO_RESULT_TYPE = f"MIOpen does not log the result's type. It is taken as INT8, {_NEEDS_KEYS}"
_MIXED_LAYOUTS = f"its mixed layouts are read as ROCm 7 reads them, as one. ROCm 6 keeps them apart, {_NEEDS_KEYS}"
_NO_ACTIVATION = "MIOpen does not log a fusion's activation, so it is taken as ReLU"
_OLD_FUSION_TYPES = "; and with -F it may have logged FP16 as FP32, or BF16 as FP16"


@dataclass(frozen=True)
class Pass:
    """One problem of a command, with what is needed to match it with a key that MIOpen logged."""

    problem: Problem
    conv: Conv | None = None
    """The convolution, if the problem is one that has a key."""
    transposed: bool = False
    logged: bool = False
    doubt: str = ""
    """What the command leaves open, and how it was filled in."""
    perf_key: str | None = field(init=False)
    """With size-1 axes, two layouts can be one problem under two keys."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "perf_key", perf_key(self.problem))


def is_read(subcommand: str) -> bool:
    """Whether the subcommand is, or is meant to be, of an operation that Tunery reads."""
    return subcommand.lower().startswith(("conv", "bnorm", "cbainfer", "cainfer"))


def read_command(
    words: Sequence[str], *, logged: bool = False, only: str | None = None, tf32: bool = False
) -> list[Pass]:
    """The passes of a subcommand and its flags.

    `logged` says that MIOpen printed the command, which it does with known faults. `only` is the
    pass that an old log's prefix names. `tf32` says that MIOPEN_TF32_OVERRIDE is on.
    """
    subcommand = words[0].lower()
    if subcommand in BNORM_TYPES:
        return [Pass(_parse_bnorm(subcommand, Flags(words[1:], BNORM_FLAGS), logged))]
    if subcommand in FUSION_TYPES:
        return [_parse_fusion(subcommand, words[1:], logged)]
    if subcommand not in CONV_TYPES:
        expected = ", ".join([*CONV_TYPES, *BNORM_TYPES, "CBAInfer"])
        raise InputError(f"unknown subcommand {words[0][:40]!r}; expected {expected}")
    flags, dtype = Flags(words[1:], CONV_FLAGS), CONV_TYPES[subcommand]
    mask = flags.number("forw")
    if not 0 <= mask <= 7:
        raise InputError(f"-F must be 0-7 (1 forward, 2 data, 4 weights), got {mask}")
    if logged and not only and "forw" not in flags.given:
        raise InputError("the line is cut off: MIOpen logs -F on every line")
    ops = [only] if only and not mask else [op for op, bit in PASS_BITS.items() if (mask or 7) & bit]
    if dtype.startswith("int8") and not mask:
        ops = [FPROP]
    return [_parse_conv(op, dtype, flags, logged=logged, tf32=tf32) for op in ops]


def parse_command(words: Sequence[str], *, logged: bool = False, only: str | None = None) -> list[Problem]:
    """The problems of a subcommand and its flags, one for each pass."""
    return [one.problem for one in read_command(words, logged=logged, only=only)]


def _layouts(flags: Flags, rank: int) -> tuple[str, ...]:
    return tuple(flags.values[f"{tensor}_layout"].upper() or default_layout(rank) for tensor in ("in", "fil", "out"))


def _known_layout(name: str, dims: Dims) -> str:
    """MIOpen logs a layout by sorting the strides, so size-1 axes can give such names as NHCW for NHWC."""
    if name in _VECTORISED_LAYOUTS:
        return name[:-1]
    letters = default_layout(len(dims) - 2)
    if name in LAYOUTS or sorted(name) != sorted(letters):
        return name

    def long_axes(layout: str) -> list[str]:
        return [letter for letter in layout if dims[letters.index(letter)] > 1]

    # A tensor in the default layout is always logged as that, so it comes last.
    known = sorted((layout for layout in LAYOUTS if len(layout) == len(dims)), key=letters.__eq__)
    return next((layout for layout in known if long_axes(layout) == long_axes(name)), name)


def _geometry(op: str, dtype: str, flags: Flags, *, transposed: bool, logged: bool) -> Conv:
    """What the flags of convolutions and of fusions have in common."""
    rank = int(flags.choice("spatial_dim", ("2", "3")))
    groups = max(1, flags.number("group_count"))
    n, c, k = map(flags.number, ("batchsize", "in_channels", "out_channels"))
    if transposed and logged:  # MIOpen logs its -k for one group
        k *= groups
    image, filter, pad, stride, dilation = (
        flags.axes(prefix, rank) for prefix in ("in", "fil", "pad", "conv_stride", "dilation")
    )
    conv = Conv(op, n, c, k, groups, image, filter, image, pad, stride, dilation, (dtype,) * 3, ()).checked()

    pad_mode = flags.choice("pad_mode", ("default", "conv", "same", "valid"))
    if pad_mode in ("same", "valid") and not transposed and (max(dilation) == 1 or max(filter) == 1):
        same = (max(f - (i % s or s), 0) // 2 for i, f, s in zip(image, filter, stride, strict=True))
        conv = conv._replace(pad=tuple(same) if pad_mode == "same" else (0,) * rank)
    conv = with_output(conv, flags.axes("trans_output_pad", rank) if transposed else None)
    names = _layouts(flags, rank)[::-1] if transposed else _layouts(flags, rank)
    conv = conv._replace(layouts=tuple(map(_known_layout, names, conv.dims))).checked()

    # MIOpen clamps the output to 1 and carries on, and its databases hold such keys. But typed by
    # hand for a forward pass, which frameworks refuse, it is a mistake.
    axes = zip(image, filter, conv.pad, dilation, strict=True)
    if op == FPROP and not (logged or transposed) and any(d * (f - 1) >= i + 2 * p for i, f, p, d in axes):
        raise InputError(f"the filter {list(filter)} is larger than the padded input {list(image)}")
    return conv


def _parse_conv(op: str, dtype: str, flags: Flags, *, logged: bool, tf32: bool) -> Pass:
    transposed = flags.choice("mode", ("conv", "trans")) == "trans"
    conv = _geometry(op, dtype, flags, transposed=transposed, logged=logged)
    vector_length = flags.number("vector_length") if flags.number("tensor_vect") else 1
    if vector_length > 1 or set(_layouts(flags, 2)) & set(_VECTORISED_LAYOUTS):
        remark = f"vectorised by {vector_length}" if vector_length > 1 else "vectorised"
        return Pass(fusions.with_remark(conv.problem(), remark))
    if dtype == "int8x4":
        conv = conv._replace(dtypes=(dtype, dtype, "int32"))

    math_type = flags.number("math_type")
    uses_tf32 = dtype == "fp32" and (math_type == 0 or (math_type < 0 and tf32))
    casts = _casts(flags, swapped=(conv.op == FPROP) == transposed)
    problem = conv._replace(variant=casts + TF32 if uses_tf32 else casts).problem()
    doubt = ""
    if logged and transposed and max(conv.stride) > 1:
        doubt = _NO_OUTPUT_PAD
    elif logged and dtype == "int8":
        doubt = _NO_RESULT_TYPE
    elif layouts_depend_on_version(list(problem.tensors.values())):
        doubt = _MIXED_LAYOUTS
    return Pass(problem, keyed_conv(problem), transposed, logged, doubt)


def _casts(flags: Flags, *, swapped: bool) -> str:
    casts = [flags.choice(f"{tensor}_cast_type", ("-1", *_CAST_TYPES)) for tensor in ("in", "wei", "out")]
    tagged = zip("iwo", casts[::-1] if swapped else casts, strict=True)
    return "".join(f"_c{tag}{cast.upper()}" for tag, cast in tagged if cast != "-1")


def _parse_fusion(subcommand: str, words: Sequence[str], logged: bool) -> Pass:
    flags, dtype = Flags(words, FUSION_FLAGS), FUSION_TYPES[subcommand]
    mode = int(flags.choice("fusion_mode", list(map(str, range(len(fusions.FUSION_STEPS))))))
    steps = fusions.FUSION_STEPS[mode]
    activation = flags.number("activMode")
    spatial = flags.choice("bnMode", ("0", "1")) == "1" or logged  # no log has it, and frameworks use no other
    if "C" in steps:
        conv = _geometry(FPROP, dtype, flags, transposed=False, logged=logged)
        problem = fused(conv.problem(), "bias") if "B" in steps else conv.problem()
        if "N" in steps:
            problem = fusions.with_batch_norm(problem, conv.layouts[2], spatial=spatial)
    else:
        rank = int(flags.choice("spatial_dim", ("2", "3")))
        layout = _layouts(flags, rank)[0]
        if logged:  # with the flags of `bnorm`, whose letters mean other things
            spatial, activation = flags.values["activMode"] != "0", fusions.RELU
            flags.values["in_d"] = flags.values["dot_graph"]
            rank = 3 if flags.values["in_d"] else 2
            layout = default_layout(rank)
        dims = (flags.number("batchsize"), flags.number("in_channels"), *flags.axes("in", rank))
        problem = BatchNorm(batchnorm.INFERENCE, dims, spatial, dtype, layout).problem()
    if "A" not in steps:
        return Pass(problem)
    problem = fusions.with_activation(problem, activation, flags.real("alpha"), flags.real("beta"))
    doubt = _NO_ACTIVATION + (_OLD_FUSION_TYPES if flags.given.get("fusion_mode") == "-F" else "")
    return Pass(problem, doubt=doubt if logged else "")


def _parse_bnorm(subcommand: str, flags: Flags, logged: bool) -> Problem:
    depth = flags.number("in_d")
    dims = (flags.number("batchsize"), flags.number("in_channels"), *flags.axes("in", 3 if depth else 2))
    forward = flags.choice("forw", ("0", "1", "2"))
    save, run = bool(flags.number("save")), bool(flags.number("run"))
    if forward == "2":
        op = batchnorm.INFERENCE_INVERSE if flags.number("inverse_variance") else batchnorm.INFERENCE
        save = run = False
    elif forward == "0" and flags.number("back"):
        # Until ROCm 7 the logger swaps -s and -r, and backward has no other use for -r.
        op, save, run = batchnorm.BACKWARD, save or run, False
    else:
        op = batchnorm.TRAINING
    if logged and "forw" not in flags.given:
        raise InputError("the line is cut off: MIOpen logs --forw on every line")
    layout = _known_layout(flags.values["layout"].upper() or default_layout(len(dims) - 2), dims)
    spatial = flags.choice("mode", ("0", "1")) == "1"
    problem = BatchNorm(op, dims, spatial, BNORM_TYPES[subcommand], layout, save, run).problem()
    activation = flags.number("activ_mode")
    if activation and op == batchnorm.BACKWARD:
        return fusions.with_remark(problem, f"gradient of activation mode {activation}")
    return fusions.with_activation(problem, activation, flags.real("activ_alpha"), flags.real("activ_beta"))


def driver_command(problem: Problem) -> str | None:
    """A command that is safe to paste into a shell, or None if the driver cannot state the problem."""
    conv, norm = keyed_conv(problem), BatchNorm.of(problem)
    words = _conv_words(conv) if conv else _bnorm_words(norm) if norm else None
    return words and f"MIOpenDriver {words} -t 1"


def _subcommand(types: Mapping[str, str], dtype: str) -> str | None:
    return next((name for name, own in types.items() if own == dtype), None)


def _conv_words(conv: Conv) -> str | None:
    subcommand = _subcommand(CONV_TYPES, conv.dtypes[0])
    regular = conv.out == output_size(conv.image, conv.filter, conv.pad, conv.stride, conv.dilation)
    casts = re.fullmatch(r"(?:_ci(\w{3,4}))?(?:_cw(\w{3,4}))?(?:_co(\w{3,4}))?(_cxTF32)?", conv.variant)
    if not (subcommand and regular and casts) or len(set(conv.dtypes)) > 1:
        return None
    rank = len(conv.image)

    def axes(values: Dims, depth: str, height: str, width: str) -> str:
        return " ".join(f"{flag} {n}" for flag, n in zip((depth, height, width)[-rank:], values, strict=True))

    words = [
        f"{subcommand} -n {conv.n} -c {conv.c}",
        axes(conv.image, "--in_d", "-H", "-W"),
        f"-k {conv.k}",
        axes(conv.filter, "--fil_d", "-y", "-x"),
        axes(conv.pad, "--pad_d", "-p", "-q"),
        axes(conv.stride, "--conv_stride_d", "-u", "-v"),
        axes(conv.dilation, "--dilation_d", "-l", "-j"),
    ]
    if rank == 3:
        words.append("--spatial_dim 3")
    layouts = zip(("in", "fil", "out"), conv.layouts, strict=True)
    words += [f"--{tensor}_layout {layout}" for tensor, layout in layouts if layout != default_layout(rank)]
    tensors = ("in", "wei", "out")[:: 1 if conv.op == FPROP else -1]
    words += [f"--{t}_cast_type {cast.lower()}" for t, cast in zip(tensors, casts.groups(), strict=False) if cast]
    if casts[4]:
        words.append("-M 0")
    return " ".join([*words, f"-m conv -g {conv.groups} -F {PASS_BITS[conv.op]}"])


def _bnorm_words(norm: BatchNorm) -> str | None:
    subcommand = _subcommand(BNORM_TYPES, norm.dtype)
    if not subcommand or norm.scale_dtype != "fp32":
        return None
    n, c, *depth, h, w = norm.dims
    passes = {
        batchnorm.TRAINING: "--forw 1 -b 0",
        batchnorm.INFERENCE: "--forw 2 -b 0",
        batchnorm.INFERENCE_INVERSE: "--forw 2 -b 0 -I 1",
        batchnorm.BACKWARD: "--forw 0 -b 1",
    }
    words = [f"{subcommand} -n {n} -c {c}", *(f"-D {d}" for d in depth), f"-H {h} -W {w} -m {int(norm.spatial)}"]
    words += [passes[norm.op], f"-s {int(norm.saved)} -r {int(norm.running)}", f"--layout {norm.layout}"]
    return " ".join(words)

"""MIOpenDriver commands, read as the driver reads them and written back."""

import re
from collections.abc import Mapping, Sequence

from tunery.errors import InputError
from tunery.formats.miopen.keys import keyed_conv
from tunery.problems import batchnorm
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.conv import DGRAD, FPROP, WGRAD, Conv, default_layout, output_size, with_output
from tunery.problems.graph import Dims
from tunery.problems.problem import Problem

CONV_TYPES = {
    "conv": "fp32",
    "convfp16": "fp16",
    "convbfp16": "bf16",
    "convint8": "int8",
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
PASS_BITS = {FPROP: 1, DGRAD: 2, WGRAD: 4}
_CAST_TYPES = ("fp32", "fp16", "bf16", "fp8", "bf8")


def _table(text: str) -> dict[str, tuple[str, str]]:
    """From words of the form `letter:long name:default` to (long name, default) by flag."""
    table = {}
    for word in text.split():
        letter, name, default = word.split(":")
        table[f"--{name}"] = (name, default)
        if letter:
            table[f"-{letter}"] = (name, default)
    return table


_RUN_OPTIONS = "t:time: i:iter: V:verify: w:wall: P:printconv: &:tuning_policy: :gpubuffer_check: :use_hip_graph:"
_CONV_FLAGS = _table(f"""
    n:batchsize:100 c:in_channels:3 k:out_channels:32 _:spatial_dim:2 g:group_count:1 F:forw:0
    !:in_d:32 H:in_h:32 W:in_w:32 @:fil_d:3 y:fil_h:3 x:fil_w:3 $:pad_d:0 p:pad_h:0 q:pad_w:0
    #:conv_stride_d:1 u:conv_stride_h:1 v:conv_stride_w:1 ^:dilation_d:1 l:dilation_h:1 j:dilation_w:1
    %:trans_output_pad_d:0 Y:trans_output_pad_h:0 X:trans_output_pad_w:0 m:mode:conv z:pad_mode:default
    I:in_layout: f:fil_layout: O:out_layout: U:in_cast_type:-1 R:wei_cast_type:-1 T:out_cast_type:-1
    Z:tensor_vect:0 L:vector_length:1 M:math_type:-1
    S:solution: s:search: b:bias: r:pad_val: o:dump_output: G:gpualloc: C:verification_cache: d:in_data:
    e:weights: a:in_bias: D:dout_data: N:init_output_nan: {_RUN_OPTIONS}
""")
_BNORM_FLAGS = _table(f"""
    n:batchsize:32 c:in_channels:3 D:in_d:0 H:in_h:32 W:in_w:32 m:mode:0 M:mode:0 F:forw:0 b:back:0
    s:save:0 r:run:0 L:layout: I:inverse_variance:0 f:activ_mode:0
    A:alpha: B:beta: x:activ_alpha: y:activ_beta: z:activ_gamma: Q:ping_pong_buffers: {_RUN_OPTIONS}
""")
# Where a flag should stand, these begin what the shell would not hand to the driver.
_SHELL = re.compile(r"[|;&#<>]|[0-9]>")


class _Flags:
    """The flags of one command. The last of repeated flags counts."""

    def __init__(self, words: Sequence[str], table: Mapping[str, tuple[str, str]]) -> None:
        self.values = dict(table.values())
        self.given: dict[str, str] = {}
        rest = iter(words)
        for word in rest:
            if _SHELL.match(word):
                break
            if not word.startswith("-"):
                raise InputError(f"expected a flag, got {word[:40]!r}; is a dash missing?")
            if f"-{word}" in table:
                raise InputError(f"{word} needs two dashes")
            flag = word if word.startswith("--") else word[:2]  # the driver reads one letter
            if flag not in table:
                raise InputError(f"unknown flag {word[:40]!r}")
            value = next(rest, None)
            if value is None:
                raise InputError(f"the line is cut off: {word} has no value")
            name = table[flag][0]
            self.values[name], self.given[name] = value.strip("\"'`,"), word
            if value.endswith(";"):
                self.values[name] = value[:-1]
                break

    def number(self, name: str) -> int:
        match = re.fullmatch(r"([+-]?[0-9]{1,10})(\.0*)?", self.values[name])
        if not match:
            raise InputError(f"{self.given[name]} needs a whole number, got {self.values[name][:40]!r}")
        return int(match[1])

    def axes(self, prefix: str, rank: int) -> Dims:
        return tuple(self.number(f"{prefix}_{axis}") for axis in "dhw"[-rank:])

    def choice(self, name: str, choices: Sequence[str]) -> str:
        value = self.values[name].lower()
        if value not in choices:
            raise InputError(f"{self.given[name]} must be one of {', '.join(choices)}, got {value[:40]!r}")
        return value


def parse_command(words: Sequence[str], *, logged: bool = False, only: str | None = None) -> list[Problem]:
    """The problems of a subcommand and its flags, one for each pass.

    `logged` says that MIOpen printed the command, which it does with known faults. `only` is the
    pass that an old log's prefix names.
    """
    subcommand = words[0].lower()
    if subcommand in BNORM_TYPES:
        return [_parse_bnorm(subcommand, _Flags(words[1:], _BNORM_FLAGS), logged).problem()]
    if subcommand not in CONV_TYPES:
        raise InputError(f"unknown subcommand {words[0][:40]!r}; expected {', '.join(CONV_TYPES | BNORM_TYPES)}")
    flags = _Flags(words[1:], _CONV_FLAGS)
    mask = flags.number("forw")
    if not 0 <= mask <= 7:
        raise InputError(f"-F must be 0-7 (1 forward, 2 data, 4 weights), got {mask}")
    if logged and not only and "forw" not in flags.given:
        raise InputError("the line is cut off: MIOpen logs -F on every line")
    ops = [only] if only and not mask else [op for op, bit in PASS_BITS.items() if (mask or 7) & bit]
    if subcommand == "convint8" and not mask:
        ops = [FPROP]
    return [_parse_conv(op, CONV_TYPES[subcommand], flags, logged).problem() for op in ops]


def _parse_conv(op: str, dtype: str, flags: _Flags, logged: bool) -> Conv:
    rank = int(flags.choice("spatial_dim", ("2", "3")))
    if flags.number("tensor_vect") and flags.number("vector_length") > 1:
        raise InputError("vectorised layouts (-Z 1 -L n) are not supported")
    transposed = flags.choice("mode", ("conv", "trans")) == "trans"
    groups = max(1, flags.number("group_count"))
    # MIOpen logs the -k of a transposed convolution for one group.
    k = flags.number("out_channels") * (groups if transposed and logged else 1)
    image, filter, pad, stride, dilation = (
        flags.axes(prefix, rank) for prefix in ("in", "fil", "pad", "conv_stride", "dilation")
    )
    layouts = tuple(flags.values[f"{t}_layout"].upper() or default_layout(rank) for t in ("in", "fil", "out"))
    n, c = flags.number("batchsize"), flags.number("in_channels")
    conv = Conv(op, n, c, k, groups, image, filter, image, pad, stride, dilation, (dtype,) * 3, layouts).checked()

    pad_mode = flags.choice("pad_mode", ("default", "same", "valid"))
    if pad_mode != "default" and not transposed and (max(dilation) == 1 or max(filter) == 1):
        same = (max(f - (i % s or s), 0) // 2 for i, f, s in zip(image, filter, stride, strict=True))
        conv = conv._replace(pad=tuple(same) if pad_mode == "same" else (0,) * rank)
    conv = with_output(conv, flags.axes("trans_output_pad", rank) if transposed else None)

    # MIOpen clamps the output to 1 and carries on, and its databases hold such keys. But typed by
    # hand for a forward pass, which frameworks refuse, it is a mistake.
    axes = zip(image, filter, conv.pad, dilation, strict=True)
    if op == FPROP and not (logged or transposed) and any(d * (f - 1) >= i + 2 * p for i, f, p, d in axes):
        raise InputError(f"the filter {list(filter)} is larger than the padded input {list(image)}")
    return conv._replace(variant=_variant(flags, dtype, swapped=(conv.op == FPROP) == transposed))


def _variant(flags: _Flags, dtype: str, *, swapped: bool) -> str:
    casts = [flags.choice(f"{tensor}_cast_type", ("-1", *_CAST_TYPES)) for tensor in ("in", "wei", "out")]
    tagged = zip("iwo", casts[::-1] if swapped else casts, strict=True)
    tf32 = dtype == "fp32" and flags.number("math_type") == 0
    return "".join(f"_c{tag}{cast.upper()}" for tag, cast in tagged if cast != "-1") + "_cxTF32" * tf32


def _parse_bnorm(subcommand: str, flags: _Flags, logged: bool) -> BatchNorm:
    if flags.number("activ_mode"):
        raise InputError("a batch norm with a fused activation (-f) is not supported")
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
    layout = flags.values["layout"].upper() or default_layout(len(dims) - 2)
    spatial = flags.choice("mode", ("0", "1")) == "1"
    return BatchNorm(op, dims, spatial, BNORM_TYPES[subcommand], layout, save, run)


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
    words += ["-M 0"] * bool(casts[4])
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

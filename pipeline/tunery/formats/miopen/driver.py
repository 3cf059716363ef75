"""MIOpenDriver commands, read as the driver reads them. `driver_writing` writes them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tunery.errors import InputError
from tunery.formats.miopen import fusions
from tunery.formats.miopen.driver_geometry import conv_geometry, is_vectorised, known_layout, layout_of, spatial_rank
from tunery.formats.miopen.driver_writing import driver_command
from tunery.formats.miopen.flags import (
    BNORM_FLAGS,
    BNORM_TYPES,
    CONV_FLAGS,
    CONV_TYPES,
    FUSION_FLAGS,
    FUSION_TYPES,
    PASS_BITS,
    Flags,
)
from tunery.formats.miopen.keys import keyed_conv, perf_key
from tunery.problems import batchnorm
from tunery.problems.batchnorm import BatchNorm
from tunery.problems.builders import fused
from tunery.problems.conv import FPROP, TF32, Conv
from tunery.problems.graph import Dims
from tunery.problems.layouts import default_layout, layouts_depend_on_version
from tunery.problems.problem import Problem

__all__ = ["Pass", "driver_command", "is_read", "parse_command", "read_command"]

_NO_CAST = "-1"
_CAST_TYPES = (_NO_CAST, "fp32", "fp16", "bf16", "fp8", "bf8")
_FUSION_MODES = [str(mode) for mode in fusions.FUSION_STEPS]

# The doubts that a pass can have.
_NEEDS_KEYS = "so its key may be another. A log or capture made with MIOPEN_LOG_LEVEL=6 has the true one"
_NO_OUTPUT_PAD = f"MIOpen does not log a transposed convolution's output padding. It is taken as 0, {_NEEDS_KEYS}"
_NO_RESULT_TYPE = f"MIOpen does not log the result's type. It is taken as INT8, {_NEEDS_KEYS}"
_MIXED_LAYOUTS = f"its mixed layouts are read as ROCm 7 reads them, as one. ROCm 6 keeps them apart, {_NEEDS_KEYS}"
_NO_ACTIVATION = "MIOpen does not log a fusion's activation, so it is taken as ReLU"
_NO_ACTIVATION_OR_TYPE = f"{_NO_ACTIVATION}; and with -F it may have logged FP16 as FP32, or BF16 as FP16"


@dataclass(frozen=True)
class Pass:
    """One problem of a command, with what is needed to match it with a key that MIOpen logged.

    A convolution's command can ask for up to three passes: forward, backward data and backward weights.
    """

    problem: Problem
    conv: Conv | None = None
    """The convolution, if the problem is one that has a key."""
    transposed: bool = False
    logged: bool = False
    doubt: str = ""
    """A warning that says what the command leaves open, and how it was filled in."""
    perf_key: str | None = field(init=False)
    """With size-1 axes, two layouts can be one problem under two keys. This keeps their passes unequal."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "perf_key", perf_key(self.problem))


def is_read(subcommand: str) -> bool:
    """Whether the subcommand is, or is meant to be, of an operation that Tunery reads."""
    return subcommand.lower().startswith(("conv", "bnorm", "cbainfer", "cainfer"))


def read_command(
    words: Sequence[str], *, logged: bool = False, only: str | None = None, tf32: bool = False
) -> list[Pass]:
    """The passes of a subcommand and its flags. Raises InputError.

    `logged` says that MIOpen printed the command, which it does with known faults. `only` is the
    pass that an old log's prefix names. `tf32` says that MIOPEN_TF32_OVERRIDE is on.
    """
    subcommand = words[0].lower()
    arguments = words[1:]
    if subcommand in CONV_TYPES:
        flags = Flags(arguments, CONV_FLAGS)
        dtype = CONV_TYPES[subcommand]
        ops = _conv_ops(flags, dtype, logged=logged, only=only)
        return [_conv_pass(flags, op, dtype, logged=logged, tf32=tf32) for op in ops]
    if subcommand in BNORM_TYPES:
        return [_bnorm_pass(Flags(arguments, BNORM_FLAGS), BNORM_TYPES[subcommand], logged=logged)]
    if subcommand in FUSION_TYPES:
        return [_fusion_pass(Flags(arguments, FUSION_FLAGS), FUSION_TYPES[subcommand], logged=logged)]
    expected = ", ".join([*CONV_TYPES, *BNORM_TYPES, "CBAInfer"])
    raise InputError(f"unknown subcommand {words[0][:40]!r}; expected {expected}")


def parse_command(words: Sequence[str], *, logged: bool = False, only: str | None = None) -> list[Problem]:
    """The problems of a subcommand and its flags, one for each pass."""
    return [one_pass.problem for one_pass in read_command(words, logged=logged, only=only)]


def _conv_ops(flags: Flags, dtype: str, *, logged: bool, only: str | None) -> list[str]:
    """The passes that -F asks for. It is a bit mask, in which 0 means all that there are."""
    mask = flags.number("forw")
    if not 0 <= mask <= 7:
        raise InputError(f"-F must be 0-7 (1 forward, 2 data, 4 weights), got {mask}")
    if logged and not only and "forw" not in flags.given:
        raise InputError("the line is cut off: MIOpen logs -F on every line")
    if mask:
        return [op for op, bit in PASS_BITS.items() if mask & bit]
    if dtype.startswith("int8"):  # it has no backward passes
        return [FPROP]
    if only:
        return [only]
    return list(PASS_BITS)


def _conv_pass(flags: Flags, op: str, dtype: str, *, logged: bool, tf32: bool) -> Pass:
    transposed = flags.choice("mode", ("conv", "trans")) == "trans"
    conv = conv_geometry(flags, op, dtype, transposed=transposed, logged=logged)

    vector_length = flags.number("vector_length") if flags.number("tensor_vect") else 1
    if vector_length > 1:
        return Pass(fusions.with_remark(conv.problem(), f"vectorised by {vector_length}"))
    if is_vectorised(flags):
        return Pass(fusions.with_remark(conv.problem(), "vectorised"))

    if dtype == "int8x4":
        conv = conv._replace(dtypes=(dtype, dtype, "int32"))
    allows_tf32 = _allows_tf32(flags, by_default=tf32)
    variant = _cast_suffixes(flags, conv.op, transposed=transposed)
    if allows_tf32 and dtype == "fp32":
        variant += TF32
    problem = conv._replace(variant=variant).problem()

    doubt = ""
    if logged and transposed and max(conv.stride) > 1:
        doubt = _NO_OUTPUT_PAD
    elif logged and dtype == "int8":
        doubt = _NO_RESULT_TYPE
    elif layouts_depend_on_version(list(problem.tensors.values())):
        doubt = _MIXED_LAYOUTS
    return Pass(problem, conv=keyed_conv(problem), transposed=transposed, logged=logged, doubt=doubt)


def _allows_tf32(flags: Flags, *, by_default: bool) -> bool:
    """-M 0 allows TF32, -M 1 forbids it, and -M -1 leaves it to the environment."""
    math_type = flags.number("math_type")
    if math_type < 0:
        return by_default
    return math_type == 0


def _cast_suffixes(flags: Flags, op: str, *, transposed: bool) -> str:
    """The casts as a key ends with them, such as `_ciFP8_cwFP8`. A key's input is the tensor that its pass reads."""
    input_cast = flags.choice("in_cast_type", _CAST_TYPES)
    filter_cast = flags.choice("wei_cast_type", _CAST_TYPES)
    output_cast = flags.choice("out_cast_type", _CAST_TYPES)
    if transposed:
        input_cast, output_cast = output_cast, input_cast
    if op != FPROP:
        input_cast, output_cast = output_cast, input_cast
    casts = {"_ci": input_cast, "_cw": filter_cast, "_co": output_cast}
    return "".join(tag + cast.upper() for tag, cast in casts.items() if cast != _NO_CAST)


def _fusion_pass(flags: Flags, dtype: str, *, logged: bool) -> Pass:
    mode = int(flags.choice("fusion_mode", _FUSION_MODES))
    steps = fusions.FUSION_STEPS[mode]
    activation = flags.number("activMode")
    # No log has this flag, and frameworks use only spatial batch norm.
    spatial = flags.choice("bnMode", ("0", "1")) == "1" or logged

    if steps.convolution:
        conv = conv_geometry(flags, FPROP, dtype, transposed=False, logged=logged)
        problem = conv.problem()
        if steps.bias:
            problem = fused(problem, "bias")
        if steps.batch_norm:
            problem = fusions.with_batch_norm(problem, conv.layouts[2], spatial=spatial)
    elif logged:
        problem = _logged_fused_norm(flags, dtype).problem()
        activation = fusions.RELU
    else:
        rank = spatial_rank(flags)
        layout = layout_of(flags, "in_layout", rank)
        problem = BatchNorm(batchnorm.INFERENCE, _input_dims(flags, rank), spatial, dtype, layout).problem()

    if not steps.activation:
        return Pass(problem)
    problem = fusions.with_activation(problem, activation, flags.real("alpha"), flags.real("beta"))
    if not logged:
        return Pass(problem)
    is_old_log = flags.given.get("fusion_mode") == "-F"
    return Pass(problem, doubt=_NO_ACTIVATION_OR_TYPE if is_old_log else _NO_ACTIVATION)


def _logged_fused_norm(flags: Flags, dtype: str) -> BatchNorm:
    """MIOpen logs a fusion without a convolution with the letters of `bnorm`, which here belong to other flags."""
    spatial = flags.text("activMode") != "0"  # -m, the mode of `bnorm`
    depth = [flags.number("dot_graph")] if flags.text("dot_graph") else []  # -D, the depth of `bnorm`
    batch_size, channels, height, width = _input_dims(flags, rank=2)
    dims = (batch_size, channels, *depth, height, width)
    return BatchNorm(batchnorm.INFERENCE, dims, spatial, dtype, default_layout(len(dims) - 2))


def _input_dims(flags: Flags, rank: int) -> Dims:
    return (flags.number("batchsize"), flags.number("in_channels"), *flags.axes("in", rank))


def _bnorm_pass(flags: Flags, dtype: str, *, logged: bool) -> Pass:
    rank = 3 if flags.number("in_d") else 2
    dims = _input_dims(flags, rank)
    forward = flags.choice("forw", ("0", "1", "2"))  # none, training or inference
    saved = bool(flags.number("save"))
    running = bool(flags.number("run"))
    if forward == "2":
        op = batchnorm.INFERENCE_INVERSE if flags.number("inverse_variance") else batchnorm.INFERENCE
        saved = False
        running = False
    elif forward == "0" and flags.number("back"):
        op = batchnorm.BACKWARD
        # Until ROCm 7 the logger swaps -s and -r, and backward has no other use for -r.
        saved = saved or running
        running = False
    else:
        op = batchnorm.TRAINING
    if logged and "forw" not in flags.given:
        raise InputError("the line is cut off: MIOpen logs --forw on every line")

    layout = known_layout(layout_of(flags, "layout", rank), dims)
    spatial = flags.choice("mode", ("0", "1")) == "1"
    problem = BatchNorm(op, dims, spatial, dtype, layout, saved=saved, running=running).problem()
    activation = flags.number("activ_mode")
    if activation != fusions.NO_ACTIVATION and op == batchnorm.BACKWARD:
        return Pass(fusions.with_remark(problem, f"gradient of activation mode {activation}"))
    return Pass(fusions.with_activation(problem, activation, flags.real("activ_alpha"), flags.real("activ_beta")))

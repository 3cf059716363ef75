"""The subcommands of MIOpenDriver and their flags, read as the driver reads them."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tunery.errors import InputError
from tunery.problems.conv import DGRAD, FPROP, WGRAD
from tunery.problems.graph import Dims

# The data type of each subcommand. Of two with the same type, commands are written with the first.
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
    "cbainfer": "fp32",
    "cbainferfp16": "fp16",
    "cbainferbfp16": "bf16",
    "cbainferint8": "int8",
    "cainfer": "fp32",
    "cainferfp16": "fp16",
    "cainferbfp16": "bf16",
    "cainferint8": "int8",
}
# The bit of each pass in a convolution's -F.
PASS_BITS = {FPROP: 1, DGRAD: 2, WGRAD: 4}

# `8`, `-1`, or `8.0` as a spreadsheet writes it.
_WHOLE_NUMBER = re.compile(r"(?P<whole>[+-]?[0-9]{1,10})(?:\.0*)?")


class Flag(NamedTuple):
    """One flag of the driver, such as `-n` or `--batchsize`."""

    letter: str
    """Empty if it has only a long name."""
    name: str
    default: str = ""


FlagTable = Mapping[str, Flag]
"""A subcommand's flags, under both their spellings."""


def _table(*flags: Flag) -> FlagTable:
    table = {}
    for flag in flags:
        table[f"--{flag.name}"] = flag
        if flag.letter:
            table[f"-{flag.letter}"] = flag
    return table


# These say how the driver runs a problem, and are no part of it.
_RUN_OPTIONS = (
    Flag("t", "time"),
    Flag("i", "iter"),
    Flag("V", "verify"),
    Flag("w", "wall"),
    Flag("P", "printconv"),
    Flag("&", "tuning_policy"),
    Flag("", "gpubuffer_check"),
    Flag("", "use_hip_graph"),
)
_GEOMETRY = (
    Flag("c", "in_channels", "3"),
    Flag("k", "out_channels", "32"),
    Flag("_", "spatial_dim", "2"),
    Flag("g", "group_count", "1"),
    Flag("H", "in_h", "32"),
    Flag("W", "in_w", "32"),
    Flag("@", "fil_d", "3"),
    Flag("y", "fil_h", "3"),
    Flag("x", "fil_w", "3"),
    Flag("$", "pad_d", "0"),
    Flag("p", "pad_h", "0"),
    Flag("q", "pad_w", "0"),
    Flag("#", "conv_stride_d", "1"),
    Flag("u", "conv_stride_h", "1"),
    Flag("v", "conv_stride_w", "1"),
    Flag("^", "dilation_d", "1"),
    Flag("l", "dilation_h", "1"),
    Flag("j", "dilation_w", "1"),
    Flag("I", "in_layout"),
    Flag("f", "fil_layout"),
    Flag("O", "out_layout"),
    Flag("z", "pad_mode", "default"),
    Flag("r", "pad_val"),
)
CONV_FLAGS = _table(
    *_GEOMETRY,
    Flag("n", "batchsize", "100"),
    Flag("!", "in_d", "32"),
    Flag("F", "forw", "0"),
    Flag("m", "mode", "conv"),
    Flag("%", "trans_output_pad_d", "0"),
    Flag("Y", "trans_output_pad_h", "0"),
    Flag("X", "trans_output_pad_w", "0"),
    Flag("U", "in_cast_type", "-1"),
    Flag("R", "wei_cast_type", "-1"),
    Flag("T", "out_cast_type", "-1"),
    Flag("Z", "tensor_vect", "0"),
    Flag("L", "vector_length", "1"),
    Flag("M", "math_type", "-1"),
    Flag("S", "solution"),
    Flag("s", "search"),
    Flag("b", "bias"),
    Flag("o", "dump_output"),
    Flag("G", "gpualloc"),
    Flag("C", "verification_cache"),
    Flag("d", "in_data"),
    Flag("e", "weights"),
    Flag("a", "in_bias"),
    Flag("D", "dout_data"),
    Flag("N", "init_output_nan"),
    *_RUN_OPTIONS,
)
BNORM_FLAGS = _table(
    Flag("n", "batchsize", "32"),
    Flag("c", "in_channels", "3"),
    Flag("D", "in_d", "0"),
    Flag("H", "in_h", "32"),
    Flag("W", "in_w", "32"),
    Flag("m", "mode", "0"),
    Flag("M", "mode", "0"),
    Flag("F", "forw", "0"),
    Flag("b", "back", "0"),
    Flag("s", "save", "0"),
    Flag("r", "run", "0"),
    Flag("L", "layout"),
    Flag("I", "inverse_variance", "0"),
    Flag("f", "activ_mode", "0"),
    Flag("x", "activ_alpha", "1"),
    Flag("y", "activ_beta", "1"),
    Flag("A", "alpha"),
    Flag("B", "beta"),
    Flag("z", "activ_gamma"),
    Flag("Q", "ping_pong_buffers"),
    *_RUN_OPTIONS,
)
FUSION_FLAGS = _table(
    *_GEOMETRY,
    Flag("n", "batchsize", "32"),
    Flag("!", "in_d", "1"),
    Flag("F", "fusion_mode", "0"),  # its letter in older versions
    Flag("J", "fusion_mode", "0"),
    Flag("m", "activMode", "3"),
    Flag("M", "bnMode", "0"),
    Flag("A", "alpha", "1"),
    Flag("B", "beta", "0"),
    Flag("G", "gamma"),
    Flag("D", "dot_graph"),
    *_RUN_OPTIONS,
)


class Flags:
    """The flags of one command, asked for by their long names. Of a repeated flag, the last counts."""

    def __init__(self, words: Sequence[str], table: FlagTable) -> None:
        self._values = {flag.name: flag.default for flag in table.values()}
        self.given: dict[str, str] = {}
        """How each flag that was given is spelt, by its long name."""
        remaining = iter(words)
        for word in remaining:
            name = _flag_of(word, table).name
            value = next(remaining, None)
            if value is None:
                raise InputError(f"the line is cut off: {word} has no value")
            self._values[name] = value.rstrip(",.")  # the command may end a sentence
            self.given[name] = word

    def text(self, name: str) -> str:
        return self._values[name]

    def number(self, name: str) -> int:
        match = _WHOLE_NUMBER.fullmatch(self._values[name])
        if not match:
            raise InputError(f"{self.given[name]} needs a whole number, got {self._values[name][:40]!r}")
        return int(match["whole"])

    def real(self, name: str) -> float:
        """A finite number, which need not be whole."""
        try:
            value = float(self._values[name])
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{self.given[name]} needs a number, got {self._values[name][:40]!r}")
        return value

    def axes(self, prefix: str, rank: int) -> Dims:
        """The numbers of flags such as `pad_d`, `pad_h` and `pad_w`. Only a 3D problem has the first."""
        axes = "dhw" if rank == 3 else "hw"
        return tuple(self.number(f"{prefix}_{axis}") for axis in axes)

    def choice(self, name: str, choices: Sequence[str]) -> str:
        """The value in lower case, which must be one of `choices`."""
        value = self._values[name].lower()
        if value not in choices:
            raise InputError(f"{self.given[name]} must be one of {', '.join(choices)}, got {value[:40]!r}")
        return value


def _flag_of(word: str, table: FlagTable) -> Flag:
    if not word.startswith("-"):
        raise InputError(f"expected a flag, got {word[:40]!r}; is a dash missing?")
    if f"-{word}" in table:
        raise InputError(f"{word} needs two dashes")
    spelling = word if word.startswith("--") else word[:2]  # after one dash, the driver reads one letter
    if spelling not in table:
        raise InputError(f"unknown flag {word[:40]!r}")
    return table[spelling]

"""The flags of MIOpenDriver's subcommands, read as the driver reads them."""

import math
import re
from collections.abc import Mapping, Sequence

from tunery.errors import InputError
from tunery.problems.graph import Dims

FlagTable = Mapping[str, tuple[str, str]]
"""The long name and the default, by short and by long flag."""


def _table(text: str) -> FlagTable:
    """From words of the form `letter:long name:default`."""
    table = {}
    for word in text.split():
        letter, name, default = word.split(":")
        table[f"--{name}"] = (name, default)
        if letter:
            table[f"-{letter}"] = (name, default)
    return table


_RUN_OPTIONS = "t:time: i:iter: V:verify: w:wall: P:printconv: &:tuning_policy: :gpubuffer_check: :use_hip_graph:"
_GEOMETRY = """
    c:in_channels:3 k:out_channels:32 _:spatial_dim:2 g:group_count:1 H:in_h:32 W:in_w:32
    @:fil_d:3 y:fil_h:3 x:fil_w:3 $:pad_d:0 p:pad_h:0 q:pad_w:0
    #:conv_stride_d:1 u:conv_stride_h:1 v:conv_stride_w:1 ^:dilation_d:1 l:dilation_h:1 j:dilation_w:1
    I:in_layout: f:fil_layout: O:out_layout: z:pad_mode:default r:pad_val:
"""
CONV_FLAGS = _table(f"""
    {_GEOMETRY} n:batchsize:100 !:in_d:32 F:forw:0 m:mode:conv
    %:trans_output_pad_d:0 Y:trans_output_pad_h:0 X:trans_output_pad_w:0
    U:in_cast_type:-1 R:wei_cast_type:-1 T:out_cast_type:-1 Z:tensor_vect:0 L:vector_length:1 M:math_type:-1
    S:solution: s:search: b:bias: o:dump_output: G:gpualloc: C:verification_cache: d:in_data:
    e:weights: a:in_bias: D:dout_data: N:init_output_nan: {_RUN_OPTIONS}
""")
BNORM_FLAGS = _table(f"""
    n:batchsize:32 c:in_channels:3 D:in_d:0 H:in_h:32 W:in_w:32 m:mode:0 M:mode:0 F:forw:0 b:back:0
    s:save:0 r:run:0 L:layout: I:inverse_variance:0 f:activ_mode:0 x:activ_alpha:1 y:activ_beta:1
    A:alpha: B:beta: z:activ_gamma: Q:ping_pong_buffers: {_RUN_OPTIONS}
""")
# The mode was -F, and is now -J.
FUSION_FLAGS = _table(f"""
    {_GEOMETRY} n:batchsize:32 !:in_d:1 F:fusion_mode:0 J:fusion_mode:0 m:activMode:3 M:bnMode:0
    A:alpha:1 B:beta:0 G:gamma: D:dot_graph: {_RUN_OPTIONS}
""")


class Flags:
    """The flags of one command. The last of repeated flags counts."""

    def __init__(self, words: Sequence[str], table: FlagTable) -> None:
        self.values = dict(table.values())
        self.given: dict[str, str] = {}
        """How each flag that was given is spelt, by its long name."""
        rest = iter(words)
        for word in rest:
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
            self.values[name], self.given[name] = value.rstrip(",."), word

    def number(self, name: str) -> int:
        match = re.fullmatch(r"([+-]?[0-9]{1,10})(\.0*)?", self.values[name])
        if not match:
            raise InputError(f"{self.given[name]} needs a whole number, got {self.values[name][:40]!r}")
        return int(match[1])

    def real(self, name: str) -> float:
        try:
            value = float(self.values[name])
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{self.given[name]} needs a number, got {self.values[name][:40]!r}")
        return value

    def axes(self, prefix: str, rank: int) -> Dims:
        return tuple(self.number(f"{prefix}_{axis}") for axis in "dhw"[-rank:])

    def choice(self, name: str, choices: Sequence[str]) -> str:
        value = self.values[name].lower()
        if value not in choices:
            raise InputError(f"{self.given[name]} must be one of {', '.join(choices)}, got {value[:40]!r}")
        return value

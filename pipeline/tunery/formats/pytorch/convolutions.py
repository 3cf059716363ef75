"""PyTorch's convolutions as problems."""

from collections.abc import Sequence

from tunery.formats.pytorch.calls import Call, Operand, layout_of
from tunery.problems.conv import convolution
from tunery.problems.problem import Problem

FORWARD = "convolution"
BACKWARD = "convolution_backward"


def conv_problem(call: Call, direction: str) -> Problem:
    """A 1D convolution is a 2D one of height 1. A bias is no part of the problem, as PyTorch adds it afterwards."""
    image: Operand = call.args["input"]
    weight: Operand = call.args["weight"]
    rank = len(image.shape) - 2
    groups = call.args["groups"]
    is_transposed = call.args["transposed"]

    def for_each_axis(values: Sequence[int], of_height_1: int) -> list[int]:
        sizes = list(values) * rank if len(values) == 1 else list(values)
        return [of_height_1, *sizes] if rank == 1 else sizes

    return convolution(
        n=image.shape[0],
        c=image.shape[1],
        k=weight.shape[1] * groups if is_transposed else weight.shape[0],
        image=for_each_axis(image.shape[2:], 1),
        filter=for_each_axis(weight.shape[2:], 1),
        pad=for_each_axis(call.args["padding"], 0),
        stride=for_each_axis(call.args["stride"], 1),
        dilation=for_each_axis(call.args["dilation"], 1),
        groups=groups,
        transposed=is_transposed,
        output_pad=for_each_axis(call.args["output_padding"], 0),
        direction=direction,
        dtype=call.dtype(image.dtype),
        layout=layout_of(image, weight),
    )


def directions_of(call: Call) -> list[str]:
    if call.op == FORWARD:
        return ["forward"]
    needs_data, needs_weights, _ = call.args["output_mask"]
    return [direction for direction, is_needed in (("data", needs_data), ("weights", needs_weights)) if is_needed]


def conv_problems(call: Call) -> list[Problem]:
    return [conv_problem(call, direction) for direction in directions_of(call)]


TRANSLATIONS = dict.fromkeys((FORWARD, BACKWARD), conv_problems)

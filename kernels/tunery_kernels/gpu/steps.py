"""The steps after a convolution or matmul, as the reference kernel `elementwise` of generate.cu takes them."""

import struct
from collections.abc import Mapping
from math import prod

from tunery.problems.epilogue import ADD_SCALED, Step
from tunery.problems.graph import Tensor
from tunery_kernels.gpu.contractions import GENERATED_TYPES

_MODES = {"mul": 0, "add": 1, ADD_SCALED: 1, "relu_fwd": 2, "swish_fwd": 3, "gelu_approx_tanh_fwd": 4}
_AXES = 6


def fits_the_kernel(step: Step, output: Tensor) -> bool:
    buffered = [operand for operand in step.operands if operand.has_buffer]
    has_known_types = all(operand.dtype in GENERATED_TYPES for operand in buffered)
    return step.mode in _MODES and len(buffered) <= 1 and has_known_types and len(output.dims) <= _AXES


def _padded(numbers: tuple[int, ...], filler: int) -> tuple[int, ...]:
    return (filler,) * (_AXES - len(numbers)) + numbers


def packed_step(step: Step, output: Tensor, out: int, addresses: Mapping[int, int]) -> bytes:
    """`struct Step`, for the sums at the address `out` and the inputs at `addresses` by uid."""
    constant = prod(operand.value for operand in step.operands if operand.value is not None)
    address, type_number = 0, 0
    strides: tuple[int, ...] = ()
    for operand in step.operands:
        if operand.has_buffer:
            address, type_number = addresses[operand.uid], GENERATED_TYPES[operand.dtype]
            strides = tuple(
                stride if size > 1 else 0 for size, stride in zip(operand.dims, operand.strides, strict=True)
            )
    axes = *_padded(output.dims, 1), *_padded(output.strides, 0), *_padded(strides, 0)
    return struct.pack("2P19qd2i", out, address, output.size, *axes, constant, _MODES[step.mode], type_number)

"""The one table of data types. A tensor names its type by a plain string, which is a key of `DTYPES`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tunery.errors import InputError
from tunery.problems.arguments import as_str, nearest

# A graph file may leave a tensor's type out. Such a problem can be stored and listed, but not run.
UNSET = "unset"
# Single precision with a shortened mantissa. Kernels compute in it, but no tensor holds it.
TF32_MATH = "tf32"
# A kernel may round its partial sums to one of these.
SIXTEEN_BIT_FLOATS = ("fp16", "bf16")
# They can be checked as the factors of a matmul, whose values are exact whatever their type.
EIGHT_BIT_FLOATS = ("fp8", "bf8", "fp8_e4m3_fnuz", "fp8_e5m2_fnuz")


@dataclass(frozen=True)
class DataType:
    """What Tunery knows of a type of element."""

    name: str
    bits: int
    """Of one element in memory. Elements of fewer than 8 bits are packed. It is 0 for `unset`."""
    numpy_name: str | None
    """The type in NumPy or in ml_dtypes. None if no array can hold the elements as a device does."""
    tolerance: float | None = None
    """The error that rounding may cause, relative to |expected| + the output's root mean square.

    None if results of this type cannot be checked.
    """
    other_names: tuple[str, ...] = ()
    """What users may know it as. These are only suggested, because one type with two names would have two ids."""
    significant_bits: int | None = None
    """Of the floating-point types that can be checked. One rounding errs by at most 2^-bits of the value."""


# Rounding an output costs one unit in the last place: 2^-24 in FP32, 2^-11 in FP16 and 2^-8 in BF16. The rest of a
# tolerance is room for algorithms that round in between, such as Winograd and split sums. A batch element that is
# dropped among 1,024 still errs by three times BF16's tolerance.
#
# An FP8 output has no tolerance: the same room would come to half of the value or more, which wrong results would pass.
# FP64 has none because expected outputs are kept in single precision, and integers because no reference rounds or
# saturates.
_TABLE = (
    DataType("fp64", 64, "float64", other_names=("float64", "double", "f64")),
    DataType(
        "fp32",
        32,
        "float32",
        tolerance=2.0**-14,
        other_names=("float32", "float", "single", "f32"),
        significant_bits=24,
    ),
    DataType(TF32_MATH, 32, None, tolerance=2.0**-7, significant_bits=11),
    DataType("fp16", 16, "float16", tolerance=2.0**-7, other_names=("float16", "half", "f16"), significant_bits=11),
    DataType("bf16", 16, "bfloat16", tolerance=2.0**-5, other_names=("bfloat16", "bfp16"), significant_bits=8),
    # The two FP8 types of the Open Compute Project, e4m3 and e5m2.
    DataType("fp8", 8, "float8_e4m3fn", other_names=("fp8_e4m3", "fp8_e4m3fn", "float8_e4m3fn", "e4m3", "float8")),
    DataType("bf8", 8, "float8_e5m2", other_names=("fp8_e5m2", "float8_e5m2", "e5m2")),
    # A few builds of MIOpen spell bf8 so in their keys. Those keys must be written back as they were.
    DataType("bfp8", 8, "float8_e5m2"),
    # The FNUZ forms have another bias, no infinity and no negative zero.
    DataType("fp8_e4m3_fnuz", 8, "float8_e4m3fnuz", other_names=("float8_e4m3fnuz",)),
    DataType("fp8_e5m2_fnuz", 8, "float8_e5m2fnuz", other_names=("float8_e5m2fnuz",)),
    DataType("fp8_e8m0", 8, "float8_e8m0fnu", other_names=("float8_e8m0fnu",)),
    DataType("fp6_e2m3", 6, None),
    DataType("fp6_e3m2", 6, None),
    DataType("fp4_e2m1", 4, None, other_names=("fp4",)),
    DataType("int64", 64, "int64", other_names=("long", "i64")),
    DataType("int32", 32, "int32", other_names=("int", "i32")),
    DataType("int16", 16, "int16", other_names=("short", "i16")),
    DataType("int8", 8, "int8", other_names=("i8",)),
    # Channels lie in groups of four, but the dims count single bytes.
    DataType("int8x4", 8, "int8"),
    DataType("uint64", 64, "uint64"),
    DataType("uint32", 32, "uint32"),
    DataType("uint16", 16, "uint16"),
    DataType("uint8", 8, "uint8", other_names=("u8",)),
    DataType("int4", 4, None),
    DataType("boolean", 8, "uint8", tolerance=0.0, other_names=("bool",)),
    DataType(UNSET, 0, None),
)
DTYPES = {entry.name: entry for entry in _TABLE}
# The types that a builder can give to a tensor.
TENSOR_DTYPES = tuple(name for name in DTYPES if name not in (UNSET, TF32_MATH))
# The floating-point types in which a problem can be checked, and therefore published.
CHECKED_FLOATS = tuple(name for name in TENSOR_DTYPES if DTYPES[name].tolerance)


def data_type(dtype: str) -> DataType:
    """Raises InputError for a name that the table lacks."""
    if dtype not in DTYPES:
        raise _unknown(dtype)
    return DTYPES[dtype]


def as_dtype(value: object) -> str:
    """The type that a caller asks a builder for. Raises InputError unless a tensor can hold it."""
    name = as_str(value, "a data type, such as 'fp16',")
    if name not in TENSOR_DTYPES:
        raise _unknown(name)
    return name


def element_bytes(dtype: str) -> float:
    """The size of one element. It is an int, except for the packed types: an `int4` takes 0.5."""
    bits = data_type(dtype).bits
    return bits // 8 if bits % 8 == 0 else bits / 8


def bytes_of(count: int, dtype: str) -> int:
    """The whole bytes that `count` elements take."""
    return (count * data_type(dtype).bits + 7) // 8


def numpy_type(dtype: str) -> Any:
    """The scalar type for arrays of such elements. Raises InputError if there is none."""
    name = data_type(dtype).numpy_name
    if name is None:
        raise InputError(f"NumPy cannot hold {dtype} tensors")
    if hasattr(np, name):
        return getattr(np, name)
    import ml_dtypes  # takes longer than all else that a child process imports

    return getattr(ml_dtypes, name)


def _unknown(name: str) -> InputError:
    known = f"The data types are {', '.join(TENSOR_DTYPES)}"
    meant = _meant_by(name)
    if meant:
        return InputError(f"{name[:40]!r} is not a data type of tensors; did you mean {meant}? {known}")
    return InputError(f"{name[:40]!r} is not a data type of tensors. {known}")


def _meant_by(name: str) -> str | None:
    dtypes_by_spelling = {}
    for dtype in TENSOR_DTYPES:
        for spelling in (dtype, *DTYPES[dtype].other_names):
            dtypes_by_spelling[spelling] = dtype
    spelling_meant = nearest(name.removeprefix("torch."), dtypes_by_spelling)
    return dtypes_by_spelling[spelling_meant] if spelling_meant else None

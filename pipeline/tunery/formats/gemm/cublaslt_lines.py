"""The line that cuBLASLt logs for each call. It leaves defaults out, and has no alpha."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tunery.errors import InputError
from tunery.formats.gemm.fields import NotTuned
from tunery.problems.gemm.call import NONE, ROW, SCALAR, Gemm, gemm_call

# An application calls this function itself. Others, such as `cublasLtTSTMatmul`, are cuBLAS's ways into cuBLASLt.
_OWN_FUNCTION = "cublasLtMatmul"
_GROUP = re.compile(r"(\w+)=\[([^\]]*)\]")
_SETTING = re.compile(r"(\w+)=([^\s\[]+)")
_TYPES = {
    "R_32F": "fp32",
    "R_64F": "fp64",
    "R_16F": "fp16",
    "R_16BF": "bf16",
    "R_8I": "int8",
    "R_32I": "int32",
    "R_8F_E4M3": "fp8",
    "R_8F_E5M2": "bf8",
}
# The type of a bias is logged as its number in `cudaDataType`.
_BIAS_TYPES = {"0": "fp32", "1": "fp64", "2": "fp16", "10": "int32", "14": "bf16"}
_COMPUTE_TYPES = {"16F": "fp16", "32F": "fp32", "32F_FAST_TF32": "tf32", "64F": "fp64", "32I": "int32"}
_EPILOGUE = re.compile(r"EPILOGUE_(?:DEFAULT|(?P<activation>RELU|GELU)?_?(?P<bias>BIAS)?)")
_SCALE_MODES = {"SCALAR_32F": SCALAR, "OUTER_VEC_32F": ROW}
# Settings for what a problem cannot state. The scales of C and D do nothing unless those are FP8.
_UNSTATED = ("order", "batchMode", "planeOffsetBytes", "biasBatchStride", "amaxDPointer", "fillMode", "transc")
_UNKNOWN_BETA = "?"
_VECTOR_POINTER_MODE = "VECTOR"


class _Matrix(NamedTuple):
    dtype: str
    rows: int
    columns: int
    ld: int
    batch: int
    stride: int


def _known(name: str, names: Mapping[str, str]) -> str:
    if name not in names:
        raise NotTuned(f"a GEMM in {name[:40]}")
    return names[name]


def _matrix(settings: Mapping[str, str]) -> _Matrix:
    sizes = [settings["rows"], settings["cols"], settings["ld"]]
    batch = [settings.get("batchCount", "1"), settings.get("stridedBatchOffset", "0")]
    return _Matrix(_known(settings["type"], _TYPES), *map(int, sizes + batch))


def _scale(compute: Mapping[str, str], operand: str) -> str:
    if f"{operand}ScalePointer" not in compute:
        return NONE
    mode = compute.get(f"{operand}ScaleMode", "SCALAR_32F")
    if mode not in _SCALE_MODES:
        raise NotTuned("a GEMM with block scales")
    return _SCALE_MODES[mode]


def _epilogue(compute: Mapping[str, str], d: _Matrix) -> dict[str, Any]:
    name = compute.get("epilogue", "EPILOGUE_DEFAULT")
    epilogue = _EPILOGUE.fullmatch(name)
    if epilogue is None or _VECTOR_POINTER_MODE in compute.get("pointerMode", ""):
        raise NotTuned(f"a GEMM with {name[:40] if epilogue is None else 'a vector of alphas'}")
    bias_type = _known(compute["biasDataType"], _BIAS_TYPES) if "biasDataType" in compute else d.dtype
    return {
        "activation": (epilogue["activation"] or NONE).lower(),
        "bias_type": bias_type if epilogue["bias"] else None,
        "scale_a": _scale(compute, "a"),
        "scale_b": _scale(compute, "b"),
        "fast_sums": compute.get("fastAccumulationFlag", "0") not in ("0", "false"),
    }


def _call(function: str, groups: Mapping[str, Mapping[str, str]], settings: Mapping[str, str]) -> Gemm:
    for name in _UNSTATED:
        if any(name in group for group in groups.values()):
            raise NotTuned(f"a GEMM with {name}")
    a, b, c, d = (_matrix(groups[f"{name}desc"]) for name in "ABCD")
    compute = groups["computeDesc"]
    trans = "".join("N" if compute.get(name, "OP_N") == "OP_N" else "T" for name in ("transa", "transb"))
    k = a.columns if trans[0] == "N" else a.rows
    if 0 in (d.rows, d.columns, k):
        raise NotTuned("an empty GEMM")
    operands: dict[str, Any] = {}
    for name, matrix in zip("abcd", (a, b, c, d), strict=True):
        operands |= {f"{name}_type": matrix.dtype, f"ld{name}": matrix.ld, f"stride_{name}": matrix.stride}
    return gemm_call(
        m=d.rows,
        n=d.columns,
        k=k,
        trans=trans,
        batch=d.batch,
        compute_type=_known(compute["computeType"].removeprefix("COMPUTE_"), _COMPUTE_TYPES),
        beta=1.0 if settings["beta"] == _UNKNOWN_BETA else float(settings["beta"]),
        # cuBLAS passes on only as much as its own choice needs, which is not the application's limit.
        max_workspace=int(settings["workSpaceSizeInBytes"]) if function == _OWN_FUNCTION else None,
        **operands,
        **_epilogue(compute, d),
    )


def traced_call(function: str, text: str) -> Gemm:
    """From what follows `[Trace][FUNCTION]`. Raises InputError or NotTuned."""
    groups = {name: dict(_SETTING.findall(inner)) for name, inner in _GROUP.findall(text)}
    try:
        return _call(function, groups, dict(_SETTING.findall(_GROUP.sub("", text))))
    except KeyError as missing:
        raise InputError(f"the line is cut off or damaged: it has no {missing.args[0]}") from None
    except ValueError as error:
        raise InputError(str(error)) from None

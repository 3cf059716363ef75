"""How PyTorch's TunableOp names a call and a solution."""

import re
from typing import Any, NamedTuple

from tunery.errors import InputError
from tunery.formats.gemm.fields import NotTuned
from tunery.formats.gemm.solutions import DEFAULT, UNNAMED_HIPBLASLT, UNNAMED_ROCBLAS, AlgoConfig
from tunery.problems.dtypes import EIGHT_BIT_FLOATS
from tunery.problems.gemm.call import NONE, ROW, SCALAR, Gemm, gemm_call

_PLAIN = "GemmTunableOp"
_WITH_BIAS = "GemmAndBiasTunableOp"
_BATCHED = "GemmStridedBatchedTunableOp"
SCALED = "ScaledGemmTunableOp"

_TYPE_NAMES = {
    "fp32": "float",
    "tf32": "tf32",
    "fp64": "double",
    "fp16": "Half",
    "bf16": "BFloat16",
    "fp8": "Float8_e4m3fn",
    "bf8": "Float8_e5m2",
    "fp8_e4m3_fnuz": "Float8_e4m3fnuz",
    "fp8_e5m2_fnuz": "Float8_e5m2fnuz",
}
_BIAS_NAMES = {NONE: "None", "fp16": "Half", "bf16": "BFloat16", "fp32": "Float"}
_TYPES = {name.lower(): dtype for dtype, name in (*_TYPE_NAMES.items(), *_BIAS_NAMES.items())}
_OP = re.compile(r"(?P<kind>[a-z]+tunableop)_(?P<types>.+)_(?P<trans>[nt]{2})")
_TYPE = re.compile(r"float[48]_[a-z0-9]+(?:_x2)?|[^_]+")
_PARAMS = re.compile(
    r"[nt]{2}_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_b_(?P<batch>\d+))?(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?"
    r"(?:_rw_(?P<rows>[01]))?(?:_bias_(?P<bias>\w+))?"
)
_DYNAMIC_SIZE = "*"
_INDEXED = re.compile(rf"Gemm_({UNNAMED_HIPBLASLT}|{UNNAMED_ROCBLAS})_(?:[NT]{{2}}_)?(-?\d+)")
_CUBLASLT = "Gemm_Cublaslt_"
_CUBLASLT_NAME = re.compile(_CUBLASLT + "_".join(rf"{name}_(-?\d+)" for name in AlgoConfig._fields))


class Key(NamedTuple):
    """What PyTorch looks up. Alpha, beta, the activation and the batch strides are no part of it."""

    op: str
    params: str

    def __str__(self) -> str:
        return f"{self.op},{self.params}"


def _scaled_key(call: Gemm, sizes: str, lds: str) -> Key | None:
    if call.scale_a == NONE or call.scale_a != call.scale_b or call.batch > 1 or call.bias_type not in _BIAS_NAMES:
        return None
    types = "_".join(_TYPE_NAMES[dtype] for dtype in (call.a_type, call.b_type, call.d_type))
    rest = f"{lds}_rw_{int(call.scale_a == ROW)}_bias_{_BIAS_NAMES[call.bias_type]}" if lds else ""
    return Key(f"{SCALED}_{types}_{call.trans}", sizes + rest)


def tunableop_key(call: Gemm, *, with_lds: bool = True) -> Key | None:
    """None for a call that PyTorch does not make through TunableOp. Before PyTorch 2.7, keys had no `lds`."""
    if not {call.a_type, call.b_type, call.d_type} <= _TYPE_NAMES.keys() or call.compute_type == "fp16":
        return None
    sizes = f"{call.trans.lower()}_{call.m}_{call.n}_{call.k}"
    lds = f"_ld_{call.lda}_{call.ldb}_{call.ldd}" if with_lds else ""
    if call.a_type in EIGHT_BIT_FLOATS:
        return _scaled_key(call, sizes, lds)
    has_bias = call.bias_type != NONE
    is_of_one_type = {call.b_type, call.c_type, call.d_type, call.bias_type} <= {call.a_type, NONE}
    is_scaled = (call.scale_a, call.scale_b) != (NONE, NONE)
    if not is_of_one_type or is_scaled or (call.batch > 1 if has_bias else call.activation != NONE):
        return None
    kind = _WITH_BIAS if has_bias else _BATCHED if call.batch > 1 else _PLAIN
    type_name = _TYPE_NAMES["tf32" if call.compute_type == "tf32" else call.a_type]
    batch = f"_B_{call.batch}" if call.batch > 1 else ""
    return Key(f"{kind}_{type_name}_{call.trans}", sizes + batch + lds)


def _dtype(name: str) -> str:
    if name not in _TYPES:
        raise NotTuned(f"a GEMM in {name[:40]}")
    return _TYPES[name]


def _types(kind: str, text: str, params: re.Match[str]) -> dict[str, Any]:
    dtypes = [_dtype(name) for name in _TYPE.findall(text)]
    if len(dtypes) != (3 if kind == SCALED.lower() else 1):
        raise InputError(f"its operation has the wrong number of types: {text[:60]}")
    if kind == SCALED.lower():
        scale = ROW if params["rows"] == "1" else SCALAR
        bias_type = _dtype(params["bias"] or "none")
        types = dict(zip(("a_type", "b_type", "d_type"), dtypes, strict=True))
        return {**types, "scale_a": scale, "scale_b": scale, "bias_type": None if bias_type == NONE else bias_type}
    dtype = dtypes[0].replace("tf32", "fp32")
    compute_type = "tf32" if dtypes[0] == "tf32" else None
    return {"dtype": dtype, "compute_type": compute_type, "bias_type": dtype if kind == _WITH_BIAS.lower() else None}


def _with_adjusted_lds(sizes: dict[str, int], trans: str) -> dict[str, Any]:
    """A matrix of one column may have any leading dimension in a key. PyTorch raises it as it calls the library."""
    m, n, k = sizes["m"], sizes["n"], sizes["k"]
    shapes = {"lda": (m, k) if trans[0] == "n" else (k, m), "ldb": (k, n) if trans[1] == "n" else (n, k), "ldc": (m, n)}
    adjusted = dict(sizes)
    for name, (rows, columns) in shapes.items():
        if columns == 1 and name in sizes:
            adjusted[name] = max(rows, sizes[name])
    return adjusted


def keyed_call(key: Key) -> Gemm:
    """The plainest call that has the key. Raises InputError or NotTuned."""
    op = _OP.fullmatch(key.op.lower())
    if op is None:
        raise InputError(f"expected an operation such as {_PLAIN}_Half_TN, got {key.op[:60]!r}")
    if op["kind"] not in map(str.lower, (_PLAIN, _WITH_BIAS, _BATCHED, SCALED)):
        raise NotTuned(key.op.partition("_")[0][:40])
    params = _PARAMS.fullmatch(key.params.lower().replace(_DYNAMIC_SIZE, "1"))
    if params is None or not key.params.lower().startswith(op["trans"]):
        example = f"{op['trans']}_4096_16_1024_ld_1024_1024_4096"
        raise InputError(f"expected sizes such as {example}, got {key.params[:80]!r}")
    if _DYNAMIC_SIZE in key.params:
        raise NotTuned("a GEMM with a dynamic size")
    names = ("m", "n", "k", "batch", "lda", "ldb", "ldc")
    sizes = {name: int(params[name]) for name in names if params[name]}
    if 0 in (sizes["m"], sizes["n"], sizes["k"]):
        raise NotTuned("an empty GEMM")
    types = _types(op["kind"], op["types"], params)
    return gemm_call(trans=op["trans"], **_with_adjusted_lds(sizes, op["trans"]), **types)


def hipblaslt_name(index: str, trans: str | None = None) -> str:
    """Before PyTorch 2.7, a name had the call's `trans`."""
    return "_".join(filter(None, ["Gemm", UNNAMED_HIPBLASLT, trans, index]))


def cublaslt_name(config: AlgoConfig) -> str:
    return _CUBLASLT + "_".join(f"{name}_{value}" for name, value in config._asdict().items())


def solver_and_params(solution: str) -> tuple[str, str]:
    """A solution's name, in the terms of `solutions`. One of an unknown form is a solver without parameters."""
    if indexed := _INDEXED.fullmatch(solution):
        return indexed[1], indexed[2]
    if numbers := _CUBLASLT_NAME.fullmatch(solution):
        config = AlgoConfig(*map(int, numbers.groups()))
        return config.solver, config.params
    return DEFAULT if solution.lower() == DEFAULT.lower() else solution, ""

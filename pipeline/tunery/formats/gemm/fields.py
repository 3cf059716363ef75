"""A call from the named fields that AMD's bench commands, profiles and override files have in common."""

from collections.abc import Mapping
from typing import Any

from tunery.errors import InputError
from tunery.problems.gemm.call import ACTIVATIONS, NONE, ROW, SCALAR, Gemm, gemm_call

TYPE_NAMES = {
    "fp32": "f32_r",
    "fp64": "f64_r",
    "fp16": "f16_r",
    "bf16": "bf16_r",
    "int8": "i8_r",
    "int32": "i32_r",
    "fp8": "f8_r",
    "bf8": "bf8_r",
    "fp8_e4m3_fnuz": "f8_fnuz_r",
    "fp8_e5m2_fnuz": "bf8_fnuz_r",
    "tf32": "xf32_r",
}
SCALE_NUMBERS = {NONE: "0", SCALAR: "1", ROW: "2"}

_TYPES = {name: dtype for dtype, name in TYPE_NAMES.items()} | {"h": "fp16", "s": "fp32", "d": "fp64"}
_OTHER_TYPES = ("c", "z", "f16_c", "f32_c", "f64_c", "f4_r", "f6_r", "bf6_r", "e8_r", "f32_f16_r", "f32_bf16_r")
_SCALES = {number: kind for kind, number in SCALE_NUMBERS.items()} | {"true": SCALAR, "false": NONE}
_OFF = ("0", "false")
# Switches for what a problem cannot state.
_UNSTATED = (
    *("grouped_gemm", "gradient", "use_e", "scalec", "scaled", "scalee", "amaxd", "amaxscalea", "amaxscaleb"),
    *("scalealpha_vector", "swizzlea", "swizzleb", "swizzle_a", "swizzle_b", "batch_mode"),
)


class NotTuned(Exception):
    """A valid call that Tunery has no problem for. Its text names the kind, as in `a GEMM with block scales`."""


class Fields:
    """Texts by their names in lower case. The defaults are those of hipblaslt-bench."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts

    def _text(self, name: str, default: str) -> str:
        return self._texts.get(name, default).lower()

    def _is_on(self, name: str) -> bool:
        return self._text(name, "0") not in _OFF

    def _integer(self, name: str, default: int) -> int:
        try:
            return int(self._text(name, str(default)))
        except ValueError:
            raise InputError(f"{name} must be a whole number, got {self._texts[name][:40]!r}") from None

    def _number(self, name: str, default: float) -> float:
        try:
            return float(self._text(name, str(default)))
        except ValueError:
            raise InputError(f"{name} must be a number, got {self._texts[name][:40]!r}") from None

    def _type(self, name: str, default: str) -> str:
        text = self._text(name, "default").removeprefix("c_")
        if text in ("default", "non-supported", "non-supported type"):  # what logs have where none was set
            return default
        if text in _OTHER_TYPES:
            raise NotTuned(f"a GEMM in {text}")
        if text not in _TYPES:
            raise InputError(f"{name} must be a type such as f16_r or bf16_r, got {text[:40]!r}")
        return _TYPES[text]

    def _trans(self, name: str) -> str:
        text = self._text(name, "n")
        if text not in ("n", "t", "c"):
            raise InputError(f"{name} must be N or T, got {text[:40]!r}")
        return "N" if text == "n" else "T"

    def _scale(self, name: str) -> str:
        text = self._text(name, "0")
        if text not in _SCALES:
            self._integer(name, 0)
            raise NotTuned("a GEMM with block scales")
        return _SCALES[text]

    def _activation(self) -> str:
        activation = self._text("activation_type", NONE).replace("silu", "swish")
        if activation not in (NONE, *ACTIVATIONS):
            raise NotTuned(f"a GEMM with the activation {activation[:40]}")
        return activation

    def _types(self) -> dict[str, Any]:
        usual = self._type("precision", "fp16")
        types = {name: self._type(name, usual) for name in ("a_type", "b_type", "c_type", "d_type")}
        has_own_sums = usual == "fp64" or types["a_type"] in ("fp64", "int8")
        compute_type = self._type("compute_type", "" if has_own_sums else "fp32")
        if compute_type == "fp32" == types["a_type"] and self._text("math_mode", "0") == "1":  # rocBLAS's TF32
            compute_type = "tf32"
        bias_type = self._type("bias_type", types["d_type"]) if self._is_on("bias_vector") else None
        return {**types, "compute_type": compute_type or None, "bias_type": bias_type}

    def call(self, *, zero_stride_is_packed: bool = False) -> Gemm:
        """Raises InputError or NotTuned."""
        for name in _UNSTATED:
            if self._is_on(name):
                raise NotTuned(f"a GEMM with {name}")
        sizes: dict[str, Any] = {name: self._integer(name, 128) for name in ("m", "n", "k")}
        sizes["batch"] = self._integer("batch_count", 1)
        if 0 in sizes.values():
            raise NotTuned("an empty GEMM")
        for name in ("lda", "ldb", "ldc", "ldd"):
            ld = self._integer(name, 0)
            sizes[name] = ld if ld > 0 else None
        for name in ("stride_a", "stride_b", "stride_c", "stride_d"):
            stride = self._integer(name, -1)
            is_packed = stride < 0 or (stride == 0 and (zero_stride_is_packed or name == "stride_d"))
            sizes[name] = None if is_packed else stride
        return gemm_call(
            trans=self._trans("transa") + self._trans("transb"),
            alpha=self._number("alpha", 1),
            beta=self._number("beta", 0),
            activation=self._activation(),
            scale_a=self._scale("scalea"),
            scale_b=self._scale("scaleb"),
            **sizes,
            **self._types(),
        )


def fields_of(call: Gemm) -> dict[str, str]:
    """By their names in an override file."""
    numbers = {name: str(getattr(call, name)) for name in ("m", "n", "k", "lda", "ldb", "ldc", "ldd")}
    strides = {name: str(getattr(call, name)) for name in ("stride_a", "stride_b", "stride_c", "stride_d")}
    types = {name: TYPE_NAMES[getattr(call, name)] for name in ("a_type", "b_type", "c_type", "d_type", "compute_type")}
    return {
        "transA": call.trans[0],
        "transB": call.trans[1],
        "batch_count": str(call.batch),
        **numbers,
        **strides,
        "alpha": f"{call.alpha:g}",
        "beta": f"{call.beta:g}",
        **types,
        "scaleA": SCALE_NUMBERS[call.scale_a],
        "scaleB": SCALE_NUMBERS[call.scale_b],
        "activation_type": call.activation,
        "bias_vector": "0" if call.bias_type == NONE else "1",
        "bias_type": TYPE_NAMES.get(call.bias_type, "f32_r"),
    }


def has_named_types(call: Gemm) -> bool:
    """Whether `fields_of` can write it."""
    return {call.a_type, call.b_type, call.c_type, call.d_type, call.bias_type} <= {NONE, *TYPE_NAMES}

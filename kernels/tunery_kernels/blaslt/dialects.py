"""The numbers in which the headers of hipBLASLt and cuBLASLt differ."""

from collections.abc import Mapping
from dataclasses import dataclass

# hipDataType and cudaDataType
_TYPES = {"fp32": 0, "fp64": 1, "fp16": 2, "int8": 3, "int32": 10, "bf16": 14, "fp8": 28, "bf8": 29}
_EPILOGUES = {"relu": 2, "gelu": 32}


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """One library's names and enums."""

    title: str
    prefix: str
    """Of its functions."""
    algo_bytes: int
    refusals: tuple[int, ...]
    """The statuses for an invalid value, another architecture and what is not supported. Nothing has then run."""
    transposes: Mapping[str, int]
    types: Mapping[str, int]
    compute_types: Mapping[str, int]
    activations: Mapping[str, int]
    """The bit of each in an epilogue."""
    attributes: Mapping[str, int]
    """Of a matrix's layout and of a matmul's descriptor."""


HIP = Dialect(
    title="hipBLASLt",
    prefix="hipblasLt",
    algo_bytes=24,
    refusals=(3, 8, 7),
    transposes={"N": 111, "T": 112},
    types={**_TYPES, "fp8_e4m3_fnuz": 1000, "fp8_e5m2_fnuz": 1001},
    compute_types={"fp16": 0, "fp32": 2, "tf32": 6, "fp64": 7, "int32": 9},
    activations={**_EPILOGUES, "swish": 1 << 16},
    attributes={
        "batch_count": 0,
        "batch_stride": 1,
        "trans_a": 0,
        "trans_b": 1,
        "epilogue": 2,
        "bias": 3,
        "bias_type": 4,
        "scale_a": 5,
        "scale_b": 6,
        "scale_a_mode": 31,
        "scale_b_mode": 32,
    },
)
CUDA = Dialect(
    title="cuBLASLt",
    prefix="cublasLt",
    algo_bytes=64,
    refusals=(7, 8, 15),
    transposes={"N": 0, "T": 1},
    types=_TYPES,
    compute_types={"fp16": 64, "fp32": 68, "tf32": 77, "fp64": 70, "int32": 72},
    activations=_EPILOGUES,
    attributes={
        "batch_count": 5,
        "batch_stride": 6,
        "trans_a": 3,
        "trans_b": 4,
        "epilogue": 7,
        "bias": 8,
        "bias_type": 26,
        "scale_a": 17,
        "scale_b": 18,
        "fast_sums": 25,
        "scale_a_mode": 31,
        "scale_b_mode": 32,
    },
)

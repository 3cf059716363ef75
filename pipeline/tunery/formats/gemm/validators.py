"""What TunableOp's validators say of a PyTorch, and of the library and the GPU that it runs on."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tunery.formats.gemm.solutions import CUBLASLT, HIPBLASLT
from tunery.formats.gemm.tunableop_keys import SCALED, Key, tunableop_key
from tunery.problems.gemm.call import Gemm
from tunery.support.names import slug

PYTORCH = "PT_VERSION"

_ARCH = "GCN_ARCH_NAME"
_HIPBLASLT = "HIPBLASLT_VERSION"
_CUBLASLT = "CUBLASLT_VERSION"
_CUDA_DEVICE = "CUDA_DEVICE"
_FIRST_WITH_LDS = (2, 7)


def _hipblaslt_build(text: str) -> tuple[str, str]:
    """The version as the library numbers it, and the revision. Early releases of PyTorch wrote `0.6.0` for 600."""
    version, _, revision = text.partition("-")
    if dotted := re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", version):
        major, minor, patch = map(int, dotted.groups())
        version = str(100_000 * major + 100 * minor + patch)
    return version, revision


class Validators(NamedTuple):
    """Those of one application."""

    values: Mapping[str, str]

    @property
    def pytorch(self) -> str:
        return self.values.get(PYTORCH, "")

    @property
    def provider(self) -> str:
        return HIPBLASLT if _ARCH in self.values else CUBLASLT

    @property
    def device(self) -> str | None:
        """An architecture such as `gfx942`, or the name of an NVIDIA product. None if they do not say."""
        if _ARCH in self.values:
            return self.values[_ARCH].partition(":")[0]
        return slug(self.values.get(_CUDA_DEVICE, "").partition(":")[2]) or None

    @property
    def loads_solutions(self) -> bool:
        """If not, `Default` is all that this PyTorch knows. That is so on CUDA before 2.14."""
        return _HIPBLASLT in self.values or _CUBLASLT in self.values

    @property
    def has_lds(self) -> bool:
        """Whether keys have leading dimensions, and hipBLASLt's solutions have no transposes in their names."""
        return tuple(map(int, re.findall(r"\d+", self.pytorch)[:2])) >= _FIRST_WITH_LDS

    def key_of(self, call: Gemm) -> Key | None:
        """What this PyTorch looks up for a call. On CUDA, FP8 does not go through TunableOp."""
        key = tunableop_key(call, with_lds=self.has_lds)
        return None if key and key.op.startswith(SCALED) and self.provider == CUBLASLT else key

    def difference_from(self, provider: str, facts: Mapping[str, str]) -> str | None:
        """How the application's library or GPU differs from a provider's build, as `... and not ...`. None if not."""
        if provider != self.provider:
            return f"{self.provider} and not {provider}"
        pairs = []
        if _ARCH in self.values:
            pairs.append((self.device, facts["db_name"]))
        if _HIPBLASLT in self.values:
            build = "-".join(_hipblaslt_build(self.values[_HIPBLASLT]))
            pairs.append((f"hipBLASLt {build}", f"hipBLASLt {facts['version']}-{facts['revision']}"))
        if _CUDA_DEVICE in self.values:
            pairs.append((self.values[_CUDA_DEVICE].partition(":")[2], facts["product"]))
        if _CUBLASLT in self.values:
            pairs.append((f"cuBLASLt {self.values[_CUBLASLT]}", f"cuBLASLt {facts['version']}"))
        return next((f"{theirs} and not {ours}" for theirs, ours in pairs if theirs != ours), None)

"""How the solutions of the GEMM libraries are named as candidates.

In hipBLASLt a solver is a solution's name, which outlasts a build, and its parameter is the index in this build. In
cuBLASLt a solver is an algorithm, such as `algo66`, and its parameters are its eight settings.
"""

import re
from typing import NamedTuple

from tunery.errors import InputError

HIPBLASLT = "hipblaslt"
CUBLASLT = "cublaslt"
# Of each of those two providers.
CONSUMERS = {HIPBLASLT: (HIPBLASLT, "tunableop"), CUBLASLT: ("tunableop",)}
# The solver that runs whatever the library or PyTorch picks untuned.
DEFAULT = "Default"
# The solvers of results that know only an index.
UNNAMED_HIPBLASLT = "Hipblaslt"
UNNAMED_ROCBLAS = "Rocblas"
# PyTorch's limits in bytes. On ROCm a solution must need less than 76 MiB.
PYTORCH_HIPBLASLT_WORKSPACE = (76 << 20) - 1
PYTORCH_CUBLASLT_WORKSPACE = 1 << 20

_ALGO = "algo"
_PARAMS = re.compile(
    r"tile=(\d+),stages=(\d+),splitk=(-?\d+),red=(\d+),swizzle=(\d+),custom=(\d+),inner=(\d+),cluster=(\d+)"
)


class AlgoConfig(NamedTuple):
    """The nine numbers from which a cuBLASLt algorithm is built, by TunableOp's names for them."""

    id: int
    tile: int = 0
    stages: int = 0
    splitk: int = 1
    red: int = 0
    """How the parts of a split sum are added up."""
    swizzle: int = 0
    custom: int = 0
    inner: int = 0
    cluster: int = 0

    @property
    def solver(self) -> str:
        return f"{_ALGO}{self.id}"

    @property
    def params(self) -> str:
        return ",".join(f"{name}={value}" for name, value in zip(self._fields[1:], self[1:], strict=True))

    @classmethod
    def parse(cls, solver: str, params: str) -> "AlgoConfig":
        """Raises InputError."""
        number = solver.removeprefix(_ALGO)
        settings = _PARAMS.fullmatch(params)
        if not number.isdecimal() or settings is None:
            raise InputError(f"{solver}({params}) is no algorithm of cuBLASLt")
        return cls(int(number), *map(int, settings.groups()))

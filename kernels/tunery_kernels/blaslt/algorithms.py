"""cuBLASLt's algorithms for one call: reading and building them, and what each can be set to."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint16, c_uint32
from typing import Any, NamedTuple

from tunery.formats.gemm.solutions import AlgoConfig
from tunery_kernels.blaslt.descriptors import Descriptors
from tunery_kernels.blaslt.library import Solution

# cublasLtMatmulAlgoConfigAttributes_t, with each one's type
_SETTINGS: dict[str, tuple[int, Any]] = {
    "id": (0, c_int),
    "tile": (1, c_uint32),
    "stages": (6, c_uint32),
    "splitk": (2, c_int),
    "red": (3, c_uint32),
    "swizzle": (4, c_uint32),
    "custom": (5, c_uint32),
    "inner": (7, c_uint16),
    "cluster": (8, c_uint16),
}
# cublasLtMatmulAlgoCapAttributes_t
_CAN_SPLIT = 0
_CAN_SWIZZLE = 2
_TILES = 6
_MAX_CUSTOM = 7
_STAGES = 13


class Capabilities(NamedTuple):
    """The settings that one algorithm takes. Only some of their combinations run."""

    tiles: list[int]
    stages: list[int]
    max_custom: int
    can_split: bool
    can_swizzle: bool


class Algorithms:
    """They are built from their nine numbers, as PyTorch builds those of a TunableOp file."""

    def __init__(self, descriptors: Descriptors, max_workspace: int) -> None:
        self._descriptors = descriptors
        self._library = descriptors.library
        self._max_workspace = max_workspace
        self._result = self._library.result_type()
        call, dialect = descriptors.call, self._library.dialect
        dtypes = descriptors.scale_type, call.a_type, call.b_type, call.c_type, call.d_type
        self._types = [dialect.compute_types[call.compute_type], *(dialect.types[dtype] for dtype in dtypes)]

    def config_of(self, solution: Solution) -> AlgoConfig:
        values = []
        for attribute, c_type in _SETTINGS.values():
            value = c_type()
            sizes = c_size_t(ctypes.sizeof(value)), byref(c_size_t())
            self._library.call("MatmulAlgoConfigGetAttribute", solution.algo, attribute, byref(value), *sizes)
            values.append(value.value)
        return AlgoConfig(*values)

    def _new_algo(self, algo_id: int) -> Any:
        """None if the algorithm is not for these types."""
        algo = self._library.algo_type()
        status = self._library.function("MatmulAlgoInit")(self._library.handle, *self._types, algo_id, algo)
        return None if status else algo

    def solution(self, config: AlgoConfig) -> Solution | None:
        """None unless it can run the call within the workspace limit."""
        algo = self._new_algo(config.id)
        if algo is None:
            return None
        set_attribute = self._library.function("MatmulAlgoConfigSetAttribute")
        for name, number in zip(config._fields[1:], config[1:], strict=True):
            attribute, c_type = _SETTINGS[name]
            if set_attribute(algo, attribute, byref(c_type(number)), c_size_t(ctypes.sizeof(c_type))):
                return None
        descriptors = self._descriptors
        check = self._library.function("MatmulAlgoCheck")
        status = check(self._library.handle, descriptors.matmul, *descriptors.layouts, algo, byref(self._result))
        if status or self._result.workspace_bytes > self._max_workspace:
            return None
        return Solution(algo, self._result.workspace_bytes)

    def _number(self, algo: Any, attribute: int) -> int:
        value = c_uint32()
        sizes = c_size_t(ctypes.sizeof(value)), byref(c_size_t())
        self._library.call("MatmulAlgoCapGetAttribute", algo, attribute, byref(value), *sizes)
        return value.value

    def _numbers(self, algo: Any, attribute: int) -> list[int]:
        size = c_size_t()
        self._library.call("MatmulAlgoCapGetAttribute", algo, attribute, None, c_size_t(0), byref(size))
        values = (c_uint32 * (size.value // ctypes.sizeof(c_uint32)))()
        if size.value:
            self._library.call("MatmulAlgoCapGetAttribute", algo, attribute, values, size, byref(size))
        return list(values)

    def capabilities(self, algo_id: int) -> Capabilities:
        algo = self._new_algo(algo_id)
        if algo is None:
            return Capabilities([], [], max_custom=0, can_split=False, can_swizzle=False)
        return Capabilities(
            tiles=self._numbers(algo, _TILES),
            stages=self._numbers(algo, _STAGES),
            max_custom=self._number(algo, _MAX_CUSTOM),
            can_split=bool(self._number(algo, _CAN_SPLIT)),
            can_swizzle=bool(self._number(algo, _CAN_SWIZZLE)),
        )

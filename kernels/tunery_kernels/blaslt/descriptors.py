"""One call, as the library's descriptors: asking the heuristic about it, and launching it."""

import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from ctypes import byref, c_int, c_int8, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

from tunery.problems.gemm.call import NONE, ROW, Gemm
from tunery.runtime import Launch, numpy_type
from tunery_kernels.blaslt.dialects import Dialect
from tunery_kernels.blaslt.library import Library, Solution

_NO_EPILOGUE = 1
_BIAS_EPILOGUE = 4
_ROW_SCALE_MODE = 3
_MAX_WORKSPACE_PREFERENCE = 1


def can_state(dialect: Dialect, call: Gemm) -> bool:
    types = {call.a_type, call.b_type, call.c_type, call.d_type, call.bias_type} - {NONE}
    return types <= dialect.types.keys() and call.activation in (NONE, *dialect.activations)


class Descriptors:
    """The library's objects are destroyed when nothing refers to this one any more."""

    def __init__(self, library: Library, call: Gemm, placeholder: int) -> None:
        """`placeholder` is any address on the device. The heuristic looks only at whether a bias or a scale has one."""
        self.library = library
        self.call = call
        self._dialect = library.dialect
        self._objects = ExitStack()
        weakref.finalize(self, self._objects.close).atexit = False
        self.scale_type = "fp32" if call.compute_type == "tf32" else call.compute_type
        self._factors = np.array([call.alpha, call.beta]).astype(numpy_type(self.scale_type))
        kinds = {"bias": call.bias_type, "scale_a": call.scale_a, "scale_b": call.scale_b}
        self._vectors = [name for name, kind in kinds.items() if kind != NONE]
        """The operands whose addresses are attributes, and no arguments of a launch."""
        self.matmul = self._matmul_descriptor()
        self._point_at(dict.fromkeys(self._vectors, placeholder))
        self.layouts = (
            self._layout(call.a_type, call.a_shape, call.lda, call.stride_a),
            self._layout(call.b_type, call.b_shape, call.ldb, call.stride_b),
            self._layout(call.c_type, (call.m, call.n), call.ldc, call.stride_c),
            self._layout(call.d_type, (call.m, call.n), call.ldd, call.stride_d),
        )

    def _make(self, owner: ExitStack, kind: str, *arguments: object) -> c_void_p:
        made = self.library.make(f"{kind}Create", *arguments)
        owner.callback(self.library.call, f"{kind}Destroy", made)
        return made

    def _layout(self, dtype: str, shape: tuple[int, int], ld: int, stride: int) -> c_void_p:
        rows, columns = shape
        sizes = c_uint64(rows), c_uint64(columns), c_int64(ld)
        layout = self._make(self._objects, "MatrixLayout", self._dialect.types[dtype], *sizes)
        if self.call.batch > 1:
            attributes = self._dialect.attributes
            self.library.set("MatrixLayout", layout, attributes["batch_count"], c_int(self.call.batch))
            self.library.set("MatrixLayout", layout, attributes["batch_stride"], c_int64(stride))
        return layout

    def _matmul_descriptor(self) -> c_void_p:
        call, dialect = self.call, self._dialect
        epilogue = dialect.activations.get(call.activation, 0)
        values: dict[str, Any] = {
            "trans_a": c_int(dialect.transposes[call.trans[0]]),
            "trans_b": c_int(dialect.transposes[call.trans[1]]),
        }
        if call.bias_type != NONE:
            epilogue |= _BIAS_EPILOGUE
            values["bias_type"] = c_int(dialect.types[call.bias_type])
        values["epilogue"] = c_int(epilogue or _NO_EPILOGUE)
        for name, kind in (("scale_a_mode", call.scale_a), ("scale_b_mode", call.scale_b)):
            if kind == ROW:
                values[name] = c_int(_ROW_SCALE_MODE)
        if call.fast_sums and "fast_sums" in dialect.attributes:
            values["fast_sums"] = c_int8(1)

        types = dialect.compute_types[call.compute_type], dialect.types[self.scale_type]
        descriptor = self._make(self._objects, "MatmulDesc", *types)
        for name, value in values.items():
            self.library.set("MatmulDesc", descriptor, dialect.attributes[name], value)
        return descriptor

    def _point_at(self, addresses: Mapping[str, int]) -> None:
        for name in self._vectors:
            self.library.set("MatmulDesc", self.matmul, self._dialect.attributes[name], c_void_p(addresses[name]))

    def heuristic(self, count: int, max_workspace: int) -> list[Solution]:
        """At most `count`, the likeliest first. Empty if the library cannot run the call."""
        library = self.library
        results = (library.result_type * count)()
        found = c_int()
        with ExitStack() as owner:
            preference = self._make(owner, "MatmulPreference")
            library.set("MatmulPreference", preference, _MAX_WORKSPACE_PREFERENCE, c_uint64(max_workspace))
            ask = library.function("MatmulAlgoGetHeuristic")
            if ask(library.handle, self.matmul, *self.layouts, preference, count, results, byref(found)):
                return []
        usable = [one for one in results[: found.value] if not one.state and one.workspace_bytes <= max_workspace]
        return [Solution(library.algo_type.from_buffer_copy(one.algo), one.workspace_bytes) for one in usable]

    def _unread_c(self, d: int) -> int:
        """Applications pass D for it. That is allowed only if the two have one layout."""
        call = self.call
        return d if (call.c_type, call.ldc, call.stride_c) == (call.d_type, call.ldd, call.stride_d) else 0

    def launch_of(self, solution: Solution, addresses: Mapping[str, int], workspace: int, stream: int) -> Launch:
        """`addresses` are by the operands' names in BLAS."""
        a, b, c, d = self.layouts
        alpha = self._factors.ctypes.data
        beta = alpha + self._factors.itemsize
        c_address = addresses.get("c") or self._unread_c(addresses["d"])
        arguments = (
            *(self.library.handle, self.matmul),
            *(c_void_p(alpha), c_void_p(addresses["a"]), a, c_void_p(addresses["b"]), b),
            *(c_void_p(beta), c_void_p(c_address), c, c_void_p(addresses["d"]), d),
            *(solution.algo, c_void_p(workspace), c_size_t(solution.workspace_bytes), c_void_p(stream)),
        )

        def launch() -> None:
            self._point_at(addresses)  # all launches of the call share its descriptor
            self.library.call("Matmul", *arguments)

        return launch

"""The logs of all GEMM libraries as an input."""

from collections.abc import Iterator

from tunery.consumers import Diagnostics, Reader, Source
from tunery.formats.gemm.logs import holds_calls, read_log
from tunery.problems.gemm.problems import problem_of
from tunery.problems.problem import Problem


class GemmLogReader(Reader):
    """Reads the bench commands and profiles of hipBLASLt and rocBLAS, and cuBLASLt's log, among any other lines."""

    title = "a log of hipBLASLt, rocBLAS or cuBLASLt"
    is_log = True

    def recognises(self, file: Source, head: bytes) -> bool:
        return holds_calls(file)

    def problems(self, file: Source, diagnostics: Diagnostics) -> Iterator[tuple[Problem, int]]:
        for call, calls in read_log(file, diagnostics):
            yield problem_of(call), calls

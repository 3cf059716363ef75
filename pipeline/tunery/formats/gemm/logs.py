"""Finding the calls of hipBLASLt, rocBLAS and cuBLASLt among any other lines: in a log, a script or a list."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from tunery.errors import InputError
from tunery.formats.gemm.amd_lines import HIPBLASLT_BENCH, ROCBLAS_BENCH, bench_call, profiled_call
from tunery.formats.gemm.cublaslt_lines import traced_call
from tunery.formats.gemm.fields import NotTuned
from tunery.problems.gemm.call import Gemm
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import MAX_LINE_CHARS, Source

_START = re.compile(
    rf"""
      (?P<program>{HIPBLASLT_BENCH}|{ROCBLAS_BENCH})(?:\.exe)?["']?(?=\s+-)
    | \{{\s*(?=function:\s*"?matmul\b|rocblas_function:)
    | \[Trace\]\[(?P<function>cublasLt\w*Matmul)\]
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Every line with a call has one of these. Looking for them is far quicker than the pattern.
_MARKS = ("-bench", "-BENCH", "function:", "[cublasLt")
# What `sort | uniq -c` puts before a line. It is how AMD advises to count calls.
_COUNT = re.compile(r"\s*(\d{1,15}) +(?:\S*/)?")
_ADDRESS = re.compile(r"0[xX][0-9A-Fa-f]+")
_KEPT_CALLS = 1 << 12


class Logged(NamedTuple):
    """A call, and how often one line says that it ran."""

    call: Gemm
    calls: int


def call_texts(line: str) -> list[str]:
    """The text of each call in a line, without addresses. Ranks that share a stream may put several on one."""
    if not any(mark in line for mark in _MARKS):
        return []
    starts = [start.start() for start in _START.finditer(line)]
    texts = (line[start:end].strip() for start, end in zip(starts, [*starts[1:], None], strict=False))
    return [_ADDRESS.sub("0x", text) for text in texts]


@lru_cache(_KEPT_CALLS)
def logged_call(text: str) -> Logged:
    """From one of `call_texts`. Raises InputError or NotTuned."""
    start = _START.match(text)
    if start is None:
        raise InputError("expected a bench command, a profile line or a line of cuBLASLt's log")
    rest = text[start.end() :]
    if start["program"]:
        return Logged(bench_call(start["program"].lower(), rest), 1)
    if start["function"]:
        return Logged(traced_call(start["function"], rest), 1)
    return Logged(*profiled_call(rest))


def _continued(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Commands that go on after a backslash are joined, under the number of their first line."""
    first_number, begun = 0, ""
    for number, line in lines:
        if not begun:
            first_number = number
        if line.rstrip().endswith("\\") and (begun or "-bench" in line) and len(begun) < MAX_LINE_CHARS:
            begun += line.rstrip().removesuffix("\\") + " "
        else:
            yield first_number, begun + line
            begun = ""
    if begun:
        yield first_number, begun


def holds_calls(file: Source) -> bool:
    """It stops at the first, and needs constant memory."""
    unreported = Diagnostics(is_silent=True)
    return any(call_texts(line) for _, line in _continued(file.lines(unreported)))


def read_log(file: Source, diagnostics: Diagnostics) -> Iterator[Logged]:
    for number, line in _continued(file.lines(diagnostics)):
        texts = call_texts(line)
        if not texts:
            continue
        where = f"{file.name}:{number}"
        if line.lstrip().startswith("#"):
            diagnostics.commands_not_run.append(where)
            continue
        counted = _COUNT.fullmatch(line, 0, line.find(texts[0][:8]))
        for text in texts:
            try:
                call, count = logged_call(text)
            except NotTuned as kind:
                diagnostics.other_operations[str(kind)] += 1
            except InputError as error:
                diagnostics.damaged(where, error)
            else:
                yield Logged(call, int(counted[1]) if counted else count)

"""hipBLASLt's override file: a line with the build's revision, and then a header before each row."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tunery.errors import InputError
from tunery.formats.gemm.cells import cells_of
from tunery.formats.gemm.fields import TYPE_NAMES, Fields, fields_of, has_named_types
from tunery.problems.gemm.call import Gemm
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

OVERRIDE_NAME = "hipblaslt_override.txt"
OVERRIDE_VARIABLE = "HIPBLASLT_TUNING_OVERRIDE_FILE"

_VERSION = "Git Version: "
# Early builds take rows of exactly these 37 columns by position. Later ones find them by the header.
_HEADER = (
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,stride_c,ldd,stride_d,"
    "a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,amaxD,activation_type,bias_vector,bias_type,"
    "rotating_buffer,hipblaslt-Gflops,hipblaslt-GB/s,us,solution_index,gcnArchName,CUs"
)
_COLUMNS = _HEADER.split(",")
_KEY_COLUMNS = ("transA", "transB", "batch_count", "m", "n", "k", "a_type", "b_type", "c_type", "compute_type")
_INDEX = "solution_index"
_VERSION_LINE = re.compile(rb"\A\W*Git Version:", re.IGNORECASE)
# The bench also prints headers, but they have no index. Those of rocBLAS's tuner have no `a_type`.
_HEADER_LINE = re.compile(rb"(?:^|\r)\W*transA\W+transB\W[^\r\n]*\ba_type\b[^\r\n]*\bsolution_index\b", re.M | re.I)


def _key(values: Sequence[str]) -> str:
    """The library files TF32 under FP32."""
    return ",".join(values).replace(TYPE_NAMES["tf32"], TYPE_NAMES["fp32"])


def override_key(call: Gemm) -> str | None:
    """All that the library looks at. One row also serves other leading dimensions, betas and epilogues."""
    if not has_named_types(call):
        return None
    fields = fields_of(call)
    return _key([fields[name] for name in _KEY_COLUMNS])


@dataclass(frozen=True)
class OverrideRow:
    """One row, with its header."""

    names: Sequence[str]
    values: Sequence[str]
    indent: str = ""
    where: str = field(default="", compare=False)

    @cached_property
    def _texts(self) -> dict[str, str]:
        return dict(zip(map(str.lower, self.names), self.values, strict=False))

    @property
    def key(self) -> str:
        return _key([self._texts[name.lower()] for name in _KEY_COLUMNS])

    @property
    def index(self) -> int:
        return int(self._texts[_INDEX])

    @property
    def time_ms(self) -> float:
        """NaN if it has none."""
        try:
            return float(self._texts.get("us", "nan")) / 1000
        except ValueError:
            return math.nan

    @property
    def arch(self) -> str:
        """Empty if it does not say."""
        return self._texts.get("gcnarchname", "").partition(":")[0]

    def call(self) -> Gemm:
        """Raises InputError or NotTuned."""
        return Fields({"d_type": self._texts["c_type"], **self._texts}).call()

    def lines(self) -> list[str]:
        return [self.indent + ",".join(self.names), self.indent + ",".join(self.values)]


def new_row(call: Gemm, index: int, time_ms: float, arch: str, compute_units: str) -> OverrideRow:
    """Columns that the library does not read, and that a call does not have, are 0."""
    fields = fields_of(call) | {"us": f"{1000 * time_ms:g}", _INDEX: str(index)}
    fields |= {"gcnArchName": arch, "CUs": compute_units}
    # Not every build can read this name, and all file it so.
    fields["compute_type"] = _key([fields["compute_type"]])
    return OverrideRow(_COLUMNS, [fields.get(name, "0") for name in _COLUMNS])


@dataclass(frozen=True)
class OverrideFile:
    """Of rows with one key, the first counts."""

    revision: str | None
    """None if the file has no such line. The library then ignores it."""
    rows: Sequence[OverrideRow]

    def lines(self) -> Iterator[str]:
        yield _VERSION + (self.revision or "")
        for row in self.rows:
            yield from row.lines()


def is_override_file(head: bytes) -> bool:
    return _VERSION_LINE.match(head) is not None or _HEADER_LINE.search(head) is not None


def _checked_row(names: Sequence[str], cells: Sequence[str], line: str, where: str) -> OverrideRow:
    if len(cells) != len(names):
        raise InputError(f"it has {len(cells)} columns, and its header has {len(names)}")
    missing = [name for name in (*_KEY_COLUMNS, _INDEX) if name.lower() not in map(str.lower, names)]
    if missing:
        raise InputError(f"its header has no {', '.join(missing)}")
    row = OverrideRow(names, cells, indent=" " * (len(line) - len(line.lstrip(" "))), where=where)
    try:
        _ = row.index
    except ValueError:
        raise InputError(f"its {_INDEX} must be a whole number") from None
    return row


def read_override(file: Source, diagnostics: Diagnostics) -> OverrideFile:
    """This is more forgiving than the library. `library_indices` reads as that does."""
    revisions = []
    rows = []
    names: Sequence[str] = _COLUMNS
    for number, line in file.lines(diagnostics):
        where = f"{file.name}:{number}"
        try:
            cells = cells_of(line)
            if len(cells) == 1 and cells[0].lower().startswith(_VERSION.strip().lower()):
                revisions.append(cells[0].partition(":")[2].strip())
            elif "transa" in map(str.lower, cells):
                names = cells
            elif len(cells) > 1:
                rows.append(_checked_row(names, cells, line, where))
        except InputError as error:
            diagnostics.damaged(where, error)
    if len(set(revisions)) > 1:
        raise InputError(f"{file.name}: it joins the files of several builds, whose indices mean different solutions")
    return OverrideFile(revisions[0] if revisions else None, rows)


def library_indices(text: str, revision: str) -> dict[str, int]:
    """The solution for each key, as a library of that revision finds it. Raises InputError if it ignores the file."""
    first_line, *rest = text.split("\n")
    if first_line != _VERSION + revision:
        raise InputError(f"hipBLASLt ignores {OVERRIDE_NAME}, since it begins {first_line[:60]!r}")
    indices: dict[str, int] = {}
    lines = iter(rest)
    for header in lines:
        if _KEY_COLUMNS[0] not in header:
            continue
        wanted = [*_KEY_COLUMNS, _INDEX]
        found = []
        for name, value in zip(header.lstrip().split(","), next(lines, "").lstrip().split(","), strict=False):
            if wanted and name == wanted[0]:
                found.append(value)
                wanted.pop(0)
        if not wanted and found[-1].isdecimal() and int(found[-1]) > 0:
            indices.setdefault(_key(found[:-1]), int(found[-1]))
    return indices

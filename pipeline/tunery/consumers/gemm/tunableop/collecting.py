"""Collecting the calls that TunableOp can answer: those of cuBLASLt and rocBLAS, and those that PyTorch records."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from tunery.consumers import Captured, Collector, Diagnostics, Source
from tunery.consumers.gemm.counting import LogFiles, captured_calls
from tunery.consumers.gemm.importing import row_problem
from tunery.consumers.gemm.notations import TUNABLEOP_KEY
from tunery.consumers.gemm.tunableop.rocblas_filter import RocblasFilter
from tunery.formats.gemm.solutions import HIPBLASLT
from tunery.formats.gemm.tunableop_files import read_tunableop
from tunery.formats.gemm.tunableop_keys import keyed_call

_CUBLASLT_TRACE_MASK = 2
_ROCBLAS_LAYER = "ROCBLAS_LAYER"
_ROCBLAS_BENCH_BIT = 2
_VALIDATORS_NAME = "validators.json"
# It runs as each of the application's Python processes starts. One that has forked its ranks never opens a GPU itself,
# so the files of their calls tell it that there is one.
_ASK_AT_EXIT = """
import atexit, json, os, sys

def write_validators(folder={folder!r}, name={name!r}):
    torch = sys.modules.get("torch")
    try:
        found = os.listdir(folder)
        if torch and name not in found and (found or torch.cuda.is_initialized()):
            staged = os.path.join(folder, "." + str(os.getpid()))
            text = json.dumps(dict(torch.cuda.tunable.get_validators()))
            with open(staged, "w") as file:
                file.write(text)
            os.replace(staged, os.path.join(folder, name))
    except Exception:
        pass  # the application's end is its own

atexit.register(write_validators)
"""


class TunableOpCollector(Collector):
    """Leaves TunableOp alone if the user has switched it on or off."""

    passes_calls_to = (HIPBLASLT,)

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cublaslt = LogFiles(folder, "CUBLASLT", _CUBLASLT_TRACE_MASK)
        given_layer = os.environ.get(_ROCBLAS_LAYER, "")
        self._users_layer = int(given_layer) if given_layer.isdecimal() else 0
        self._stream_filters: list[RocblasFilter] = []
        self._file_filters: list[RocblasFilter] = []

    def variables(self) -> Mapping[str, str]:
        variables = {**self._cublaslt.variables(), _ROCBLAS_LAYER: str(self._users_layer | _ROCBLAS_BENCH_BIT)}
        if "PYTORCH_TUNABLEOP_ENABLED" not in os.environ:
            variables["PYTORCH_TUNABLEOP_ENABLED"] = "1"
            variables["PYTORCH_TUNABLEOP_TUNING"] = "0"
            variables["PYTORCH_TUNABLEOP_RECORD_UNTUNED"] = "1"
            variables["PYTORCH_TUNABLEOP_UNTUNED_FILENAME"] = str(self._folder / "untuned.csv")
        return variables

    def python_code(self) -> str:
        return _ASK_AT_EXIT.format(folder=str(self._folder), name=_VALIDATORS_NAME)

    def application_facts(self) -> Mapping[str, str]:
        path = self._folder / _VALIDATORS_NAME
        return json.loads(path.read_bytes()) if path.exists() else {}

    def new_filter(self, *, is_file: bool) -> RocblasFilter:
        new = RocblasFilter(keep=bool(self._users_layer & _ROCBLAS_BENCH_BIT))
        (self._file_filters if is_file else self._stream_filters).append(new)
        return new

    def poll(self, *, final: bool) -> None:
        self._cublaslt.poll()

    def _rocblas_counts(self) -> Counter[str]:
        """A line that torchrun has copied counts only if the file that it comes from was not seen."""
        in_files: Counter[str] = sum((one.counts.copy() for one in self._file_filters), Counter())
        in_streams: Counter[str] = sum((one.counts.copy() for one in self._stream_filters), Counter())
        copied: Counter[str] = sum((one.copied_counts.copy() for one in self._stream_filters), Counter())
        return in_streams + (in_files | copied)

    def _untuned(self, diagnostics: Diagnostics) -> Iterator[Captured]:
        rows = {}
        for path in sorted(self._folder.glob("untuned*.csv")):
            file = Source(path, f"TunableOp's {path.name}")
            rows.update({row.key: row for row in read_tunableop(file, diagnostics).rows})
        for key, row in rows.items():
            problem = row_problem(partial(keyed_call, key), row.where, diagnostics)
            yield Captured(0, str(key), problem, outline_in=TUNABLEOP_KEY.name)

    def entries(self, diagnostics: Diagnostics | None) -> Sequence[Captured]:
        logged = captured_calls(self._cublaslt.counts + self._rocblas_counts(), diagnostics)
        return [*logged, *self._untuned(diagnostics or Diagnostics(is_silent=True))]

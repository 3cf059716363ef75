"""Collecting an application's calls of PyTorch's own operators, on any device."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from tunery.consumers import Captured, Collector, Diagnostics
from tunery.formats.pytorch import convolutions, norms, products
from tunery.formats.pytorch.calls import Call, Untunable
from tunery.formats.pytorch.translation import TRANSLATIONS, problems_of
from tunery.hooks import counting, describing, importing, intercepting, watching
from tunery.hooks.python_hook import program
from tunery.problems.problem import Problem

TITLE = "PyTorch"

_LOGGED_ON_ROCM = [
    *convolutions.TRANSLATIONS,
    *products.TRANSLATIONS,
    *(name for name in norms.TRANSLATIONS if "batch_norm" in name),
]
# A library's own log tells more of a product, such as its workspace limit. This notation's key leaves all that out.
_PRODUCT_KEY = "tunableop"


def _translated(line: str) -> Sequence[Problem | str]:
    """A call's problems, or else what kind of call it is."""
    try:
        return problems_of(Call.of(json.loads(line)))
    except Untunable as kind:
        return [str(kind)]


class PytorchCollector(Collector):
    """Has each of the application's processes count its calls, once it imports PyTorch."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._translated = cache(_translated)

    def variables(self) -> Mapping[str, str]:
        return {}

    def python_code(self) -> str:
        call = f"watch({str(self._folder)!r}, {list(TRANSLATIONS)!r}, {_LOGGED_ON_ROCM!r})"
        return program(
            [importing, describing, intercepting, counting, watching], f"after_import('torch', lambda: {call})"
        )

    def entries(self, diagnostics: Diagnostics | None) -> Sequence[Captured]:
        calls: Counter[Problem | str] = Counter()
        for line, count in counting.counted_lines(self._folder):
            calls.update(dict.fromkeys(self._translated(line), count))
        entries = []
        for called, count in calls.items():
            if isinstance(called, str):
                entries.append(Captured(count, called, None))
            else:
                is_product = called.op.startswith("matmul")
                entries.append(Captured(count, None, called, outline_in=_PRODUCT_KEY if is_product else None))
        return entries

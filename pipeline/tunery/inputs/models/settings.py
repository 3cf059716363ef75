"""How a model is to be run, and the count of what it then calls."""

import importlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tunery.errors import InputError
from tunery.formats.pytorch.calls import Call, Untunable
from tunery.formats.pytorch.translation import problems_of
from tunery.inputs.variants import CHANNELS_LAST, LAYOUTS, MODES, Point
from tunery.problems.dtypes import CHECKED_FLOATS, DTYPES, SIXTEEN_BIT_FLOATS
from tunery.problems.problem import Problem

CHOICES = {"mode": MODES, "layout": LAYOUTS, "autocast": SIXTEEN_BIT_FLOATS, "dtype": CHECKED_FLOATS}
# The place of the graph in an exported program's archive since PyTorch 2.8, and before.
EXPORTED_GRAPH_NAMES = ("models/model.json", "serialized_exported_program.json")


def import_extra(extra: str, purpose: str) -> Any:
    """The module `torch` or `onnx`. Raises InputError, which names the extra."""
    try:
        return importlib.import_module(extra)
    except ImportError:
        raise InputError(f"{purpose} needs Tunery's `{extra}` extra: pip install 'tunery[{extra}]'") from None


@dataclass(frozen=True)
class ModelSettings:
    """The options of a model. Types have PyTorch's names, such as `bfloat16`."""

    training: bool = False
    channels_last: bool = False
    autocast: str | None = None
    dtype: str | None = None
    """Of all its floating-point weights and inputs. None leaves them as they are."""

    @classmethod
    def of(cls, point: Point) -> "ModelSettings":
        types = {name: DTYPES[point[name]].numpy_name for name in ("autocast", "dtype") if name in point}
        return cls(point.get("mode") == "training", point.get("layout") in CHANNELS_LAST, **types)


@dataclass
class Tally:
    """What a model has called."""

    calls: Counter[Problem] = field(default_factory=Counter)
    untuned_flops: Counter[str] = field(default_factory=Counter)

    def add(self, call: Call, count_flops: Callable[[], int]) -> None:
        """`count_flops` is for a call that is no problem."""
        try:
            self.calls.update(problems_of(call))
        except Untunable as kind:
            self.untuned_flops[str(kind)] += count_flops()

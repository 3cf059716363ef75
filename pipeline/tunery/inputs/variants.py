"""The variants of a data set or a model that the user asks for, as in `resnet50:batch=1+8,dtype=fp16`."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

from tunery.consumers import Reader
from tunery.errors import InputError
from tunery.problems.arguments import as_size
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source
from tunery.support.sweeps import MAX_POINTS, parse_sizes, too_many_points

BATCH = "batch"
LAYOUTS = ("nchw", "nhwc", "ncdhw", "ndhwc")
CHANNELS_LAST = ("nhwc", "ndhwc")
MODES = ("training", "inference")

Point = dict[str, Any]
"""One variant: a value for each option that was given."""


@dataclass
class Dims:
    """The sizes that are given for all inputs together."""

    given: Mapping[str, str] = field(default_factory=dict)
    batch: int | None = None
    """Unlike a dimension, it need not be used."""
    offered: set[str] = field(default_factory=set)
    """The dimensions that the inputs so far have had."""

    def __post_init__(self) -> None:
        if self.batch is not None:
            self.batch = as_size(self.batch, "the batch size")

    def require_all_used(self) -> None:
        if unused := sorted(self.given.keys() - self.offered):
            known = f"they have {', '.join(sorted(self.offered))}" if self.offered else "they have none"
            raise InputError(f"no input has a dimension called {', '.join(unused)}; {known}")


class Request:
    """What is asked of one input, and what its reader has to say besides its problems."""

    def __init__(self, name: str, options_text: str = "", dims: Dims | None = None) -> None:
        """`name` is for messages. `options_text` is what follows the colon, and overrides `dims`."""
        self._name = name
        self._dims = dims or Dims()
        self._words = [word.strip() for word in options_text.split(",") if word.strip()]
        self._texts: dict[str, str] = {}
        self.untuned_flops: Counter[str] = Counter()
        """Of a model's operations that are no problems, by name."""

    @property
    def has_options(self) -> bool:
        return bool(self._words)

    def labelled(self, name: str) -> str:
        """A workload's name, with the options that `points` has used."""
        suffix = ",".join(f"{option}={text}" for option, text in sorted(self._texts.items()))
        return f"{name}:{suffix}" if suffix else name

    def points(self, sizes: Collection[str], choices: Mapping[str, Sequence[str]]) -> list[Point]:
        """The product of all that is given. The input has the dimensions `sizes`, and the options `choices`."""
        self._dims.offered.update(sizes)
        given = dict(self._dims.given)
        if self._dims.batch is not None:
            given.setdefault(BATCH, str(self._dims.batch))
        self._texts = {name: text for name, text in given.items() if name in sizes}
        try:
            self._texts |= self._own_texts(sizes, choices)
            values = {name: _values(name, text, choices) for name, text in self._texts.items()}
            count = prod(map(len, values.values()))
            if count > MAX_POINTS:
                raise too_many_points(count)
        except InputError as error:
            raise InputError(f"{self._name}: {error}") from None
        return [dict(zip(values, point, strict=True)) for point in product(*values.values())]

    def _own_texts(self, sizes: Collection[str], choices: Mapping[str, Sequence[str]]) -> dict[str, str]:
        texts: dict[str, str] = {}
        for word in self._words:
            name, _, text = (part.strip() for part in word.partition("="))
            if name not in sizes:
                name = name.lower()
            if name not in sizes and name not in choices:
                forms = [f"{size}=N" for size in sizes]
                forms += [f"{option}={'|'.join(values)}" for option, values in choices.items()]
                raise InputError(f"{word!r} is none of its options; expected {', '.join(forms)}")
            texts[name] = text.lower()
        return texts


def _values(name: str, text: str, choices: Mapping[str, Sequence[str]]) -> Sequence[object]:
    if name not in choices:
        try:
            return parse_sizes(text)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    words = list(dict.fromkeys(word.strip() for word in text.split("+")))
    if not set(words) <= set(choices[name]):
        raise InputError(f"expected {name}={'|'.join(choices[name])}, got {text!r}")
    return words


class VariedReader(Reader):
    """Reads a kind of file that takes options and dimensions."""

    @abstractmethod
    def variants(self, file: Source, request: Request, diagnostics: Diagnostics) -> Iterable[tuple[Problem, int]]:
        """As `problems`, for each of the request's points."""

    def problems(self, file: Source, diagnostics: Diagnostics) -> Iterable[tuple[Problem, int]]:
        return self.variants(file, Request(file.name), diagnostics)

"""Reading and validating a data set's TOML."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tunery.errors import InputError
from tunery.inputs.dataset_layers import COMMON_KEYS, QUANTISED, SECTIONS, Layer
from tunery.inputs.variants import LAYOUTS, MODES
from tunery.problems.arguments import as_flag, as_int, as_size, as_str, as_tuple, one_of
from tunery.problems.conv import DIRECTIONS
from tunery.problems.dtypes import CHECKED_FLOATS
from tunery.support.diagnostics import MAX_REPORTED_LINES

CHOICES = {"dtype": (*CHECKED_FLOATS, *QUANTISED), "layout": LAYOUTS, "mode": MODES}
TOP_KEYS = ("defaults", "parts", *SECTIONS)

_MAX_CALLS = 10**12
_COMMENT = re.compile(r"#.*")


class PlacedLayer(NamedTuple):
    """A layer, and where it stands."""

    section: str
    keys: Layer
    where: str
    """FILE:LINE"""


@dataclass(frozen=True)
class Dataset:
    """The contents of a data set's file."""

    defaults: Mapping[str, Any]
    layers: Sequence[PlacedLayer]
    parts: Sequence[str]
    """The names of data sets that it includes."""


def _check_image(value: object, what: str) -> None:
    sizes = [as_size(size, f"each of {what}") for size in as_tuple(value, what)]
    if len(sizes) not in (2, 3):
        raise InputError(f"{what} must have two or three sizes, such as [56, 56], got {sizes}")


def _check_calls(value: object, what: str) -> None:
    if not 1 <= as_int(value, what) <= _MAX_CALLS:
        raise InputError(f"{what} must be 1 to 10^12, got {value}")


def _check_directions(value: object, what: str) -> None:
    for direction in as_tuple(value, what):
        one_of(direction, DIRECTIONS, f"each of {what}")


def _check_choice(choices: Sequence[str], value: object, what: str) -> None:
    one_of(value, choices, what)


_Checks = Mapping[str, Callable[[object, str], object]]
# The builders check the other keys.
_LAYER_CHECKS: _Checks = {
    **dict.fromkeys(("c", "tokens", "keys", "inputs", "outputs"), as_size),
    **dict.fromkeys(("first", "quantised"), as_flag),
    "image": _check_image,
    "calls": _check_calls,
    "directions": _check_directions,
    "then": as_tuple,
}
_DEFAULT_CHECKS: _Checks = {
    **dict.fromkeys(("batch", "image"), as_size),
    **{name: partial(_check_choice, choices) for name, choices in CHOICES.items()},
}


def _check_table(table: object, required: Sequence[str], optional: Sequence[str], checks: _Checks) -> None:
    if not isinstance(table, dict):
        raise InputError(f"expected a table in braces, got {repr(table)[:60]}")
    for key, value in table.items():
        one_of(key, (*required, *optional), "each key")
        if key in checks:
            checks[key](value, key)
    if missing := [key for key in required if key not in table]:
        raise InputError(f"it lacks {', '.join(missing)}")


class _Lines:
    """Where keys and layers stand in the text, which tomllib does not say."""

    def __init__(self, name: str, text: str) -> None:
        self._name = name
        self._lines = [_COMMENT.sub("", line) for line in text.split("\n")]

    def _numbers(self, pattern: str) -> list[int]:
        start = re.compile(pattern)
        return [number for number, line in enumerate(self._lines, 1) if start.match(line)]

    def _first_number(self, key: str) -> int:
        return next(iter(self._numbers(rf"[\s\[\"']*{re.escape(key)}\b")), 1)

    def of_key(self, key: str) -> str:
        return f"{self._name}:{self._first_number(key)}"

    def of_layers(self, section: str) -> Iterator[str]:
        """Each has a header or an opening brace. Whatever has neither gets the section's line."""
        first = self._first_number(section)
        numbers = self._numbers(rf"\s*\[\[[\s\"']*{section}\b")
        if not numbers:
            for number, line in enumerate(self._lines[first - 1 :], first):
                numbers += [number] * line.count("{")
        yield from (f"{self._name}:{number}" for number in numbers)
        while True:
            yield f"{self._name}:{first}"


class _Parser:
    """Finds all of a file's faults at once."""

    def __init__(self, name: str, text: str, known_parts: Sequence[str]) -> None:
        self._lines = _Lines(name, text)
        self._known_parts = known_parts
        self.faults: list[str] = []
        self.layers: list[PlacedLayer] = []

    def take(self, key: str, value: object) -> None:
        try:
            one_of(key, TOP_KEYS, "each section")
            if key == "defaults":
                _check_table(value, (), list(_DEFAULT_CHECKS), _DEFAULT_CHECKS)
            elif key == "parts":
                for part in as_tuple(value, key):
                    one_of(as_str(part, "each of parts"), self._known_parts, "each of parts")
            else:
                self._take_layers(key, as_tuple(value, key))
        except InputError as error:
            self.faults.append(f"{self._lines.of_key(key)}: {error}")

    def _take_layers(self, name: str, layers: Sequence[Any]) -> None:
        section = SECTIONS[name]
        for layer, where in zip(layers, self._lines.of_layers(name), strict=False):
            try:
                _check_table(layer, section.required, (*section.optional, *COMMON_KEYS), _LAYER_CHECKS)
            except InputError as error:
                self.faults.append(f"{where}: in {name}, {error}")
            self.layers.append(PlacedLayer(name, layer, where))


def parse_dataset(name: str, text: str, known_parts: Sequence[str]) -> Dataset:
    """Letter case plays no part. Raises InputError, with a line for each fault."""
    text = text.lower()
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError, ValueError) as error:
        line = re.search(r"at line (\d+)", str(error))
        number = line[1] if line else len(text.splitlines())
        raise InputError(f"{name}:{number}: invalid TOML: {error}") from None
    parser = _Parser(name, text, known_parts)
    for key, value in document.items():
        parser.take(key, value)
    if parser.faults:
        raise InputError("\n".join(parser.faults[:MAX_REPORTED_LINES]))
    order = list(SECTIONS)
    layers = sorted(parser.layers, key=lambda layer: order.index(layer.section))
    return Dataset(document.get("defaults", {}), layers, document.get("parts", []))

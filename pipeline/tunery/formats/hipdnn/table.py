"""The engine-override file: loaded as hipDNN loads it, and written in version 2."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

from tunery.errors import InputError
from tunery.formats.hipdnn.engines import signed
from tunery.problems.graph import Dims

VERSION = 2
WILDCARD = -1


class Pattern(NamedTuple):
    """A tensor as a rule states it, or as a node shows it."""

    tensor_id: str
    dim: Dims
    stride: Dims = ()


class Key(NamedTuple):
    """All that a rule sees of a node."""

    op: str
    criteria: tuple[tuple[str, int], ...]
    tensors: tuple[Pattern, ...]


class Rule(NamedTuple):
    key: Key
    engine: str


# What a key must have before its numbers matter: each tensor's id, rank and count of strides.
_Shape = tuple[tuple[str, int, int], ...]
# For one choice of wildcard positions: what picks the other numbers, and the first rule for each pick.
_Lookup = tuple[Callable[[Sequence[int]], object], dict[object, int]]


@dataclass(frozen=True)
class Table:
    rules: Sequence[Rule]
    version: int = VERSION

    @cached_property
    def _index(self) -> dict[tuple[str, object], dict[_Shape, dict[Dims, _Lookup]]]:
        """hipDNN scans the rules one by one. This finds the same rule without, for replaying large tables."""
        index: dict[tuple[str, object], dict[_Shape, dict[Dims, _Lookup]]] = {}
        for number, (key, _) in enumerate(self.rules):
            shape = tuple((p.tensor_id, len(p.dim), len(p.stride)) for p in key.tensors)
            values = [0, *(n for p in key.tensors for n in p.dim + p.stride)]
            fixed = tuple(at for at, n in enumerate(values) if n != WILDCARD)
            lookups = index.setdefault((key.op, key.criteria), {}).setdefault(shape, {})
            pick, firsts = lookups.setdefault(fixed, (itemgetter(*fixed), {}))
            firsts.setdefault(pick(values), number)
        return index

    def _values(self, key: Key, shape: _Shape) -> list[int] | None:
        if len(shape) != len(key.tensors):
            return None
        named = {tensor.tensor_id: tensor for tensor in key.tensors}
        values = [0]
        for positional, (tensor_id, rank, strides) in zip(key.tensors, shape, strict=True):
            tensor = named.get(tensor_id) if self.version >= VERSION else positional
            if tensor is None or len(tensor.dim) != rank or strides not in (0, len(tensor.stride)):
                return None
            values += tensor.dim + tensor.stride[:strides]
        return values

    def first_match(self, key: Key) -> int | None:
        """The index of the first rule that fits the key."""
        hits = []
        for shape, lookups in self._index.get((key.op, key.criteria), {}).items():
            if values := self._values(key, shape):
                hits += [hit for pick, firsts in lookups.values() if (hit := firsts.get(pick(values))) is not None]
        return min(hits, default=None)


def table_lines(rules: Iterable[Rule]) -> Iterator[str]:
    """One rule a line, with no spaces: hipDNN parses the whole file for every query."""
    yield f'{{"version":{VERSION},"engine_overrides":['
    for number, (key, engine) in enumerate(rules):
        tensors = [{name: value for name, value in p._asdict().items() if value or name == "dim"} for p in key.tensors]
        criteria = {"criteria": dict(key.criteria)} if key.criteria else {}
        entry = {"op": key.op, **criteria, "engine_name": engine, "tensors": tensors}
        yield "," * bool(number) + json.dumps(entry, separators=(",", ":"))
    yield "]}"


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a JSON number")
    return number


def parse_table(data: bytes) -> Table:
    """Raises InputError, with the cause, for a file that hipDNN discards. One bad rule is enough."""
    try:
        document = json.loads(data.decode("utf-8-sig"), parse_constant=_finite, parse_float=_finite)
        json.dumps(document, ensure_ascii=False).encode()  # fails on a lone surrogate, as hipDNN does
    except (ValueError, RecursionError) as error:
        raise InputError(f"invalid JSON: {error}") from None
    entries = _items(_member(document, "engine_overrides", "the file"))
    version = _integer(document.get("version", 1), "version")
    return Table([_rule(entry, version, f"rule {number}") for number, entry in enumerate(entries, 1)], version)


def _member(holder: Any, name: str, where: str) -> Any:
    if not isinstance(holder, dict):
        raise InputError(f"{where} is not an object")
    if name not in holder:
        raise InputError(f"{where} has no {name!r}")
    return holder[name]


def _items(value: Any) -> list[Any]:
    """hipDNN's JSON library iterates over anything: null is empty, and an object gives its values."""
    if isinstance(value, dict):
        return [value[name] for name in sorted(value)]
    return value if isinstance(value, list) else [] if value is None else [value]


def _integer(value: Any, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InputError(f"{what} is not an integer")
    return signed(int(value))


def _integers(value: Any, what: str) -> Dims:
    if not isinstance(value, list):
        raise InputError(f"{what} is not a list")
    return tuple(_integer(item, f"{what}: an entry") for item in value)


def _string(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{what} is not a string")
    return value


def _rule(entry: Any, version: int, where: str) -> Rule:
    op, engine = (_string(_member(entry, name, where), f"{where}: {name}") for name in ("op", "engine_name"))
    criteria = entry.get("criteria", {})
    if not isinstance(criteria, dict):
        raise InputError(f"{where}: criteria is not an object")
    patterns = []
    for pattern in _items(_member(entry, "tensors", where)):
        dim = _integers(_member(pattern, "dim", f"{where}: a tensor"), f"{where}: dim")
        name = (
            _member(pattern, "tensor_id", f"{where}: a tensor") if version >= VERSION else pattern.get("tensor_id", "")
        )
        stride = _integers(pattern.get("stride", []), f"{where}: stride")
        patterns.append(Pattern(_string(name, f"{where}: tensor_id"), dim, stride))
    if version >= VERSION and len({pattern.tensor_id for pattern in patterns}) < len(patterns):
        raise InputError(f"{where} has one tensor_id twice")
    values = tuple((name, _integer(criteria[name], f"{where}: criterion {name}")) for name in sorted(criteria))
    return Rule(Key(op, values, tuple(patterns)), engine)

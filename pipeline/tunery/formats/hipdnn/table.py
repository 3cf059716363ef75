"""hipDNN's engine-override table: its rules, how they match, and its file.

A rule names an engine for the nodes that fit it. The first rule that fits decides. Files are loaded as hipDNN loads
them, whatever their version, and written in version 2.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from tunery.errors import InputError
from tunery.formats.hipdnn.engines import signed
from tunery.problems.graph import Dims

# From this version on, a rule's tensors are matched by id. Before it, they were matched by position.
VERSION = 2
# In a rule, a dim or a stride that fits any number.
WILDCARD = -1

Criteria = tuple[tuple[str, int], ...]


class Pattern(NamedTuple):
    """A tensor as a rule states it, or as a node shows it. A rule with no strides accepts any."""

    tensor_id: str
    dim: Dims
    stride: Dims = ()


class Key(NamedTuple):
    """All that a rule sees of a node, or what a rule asks of one."""

    op: str
    criteria: Criteria
    """The few attributes that count, such as a pointwise node's mode: name and value, sorted by name."""
    tensors: tuple[Pattern, ...]


class Rule(NamedTuple):
    """Put `engine` first for the nodes that fit `key`."""

    key: Key
    engine: str


# What a node must have before its numbers matter: each tensor's id, rank and count of strides.
_Signature = tuple[tuple[str, int, int], ...]


class _RuleLookup:
    """Rules of one signature that have their wildcards in the same places, so that one dict finds the first to fit.

    It works on `numbers`: the dims and strides of all the tensors, in one list.
    """

    def __init__(self, fixed_positions: Sequence[int]) -> None:
        self._fixed_numbers: Callable[[Sequence[int]], object] = _no_numbers
        if fixed_positions:
            self._fixed_numbers = itemgetter(*fixed_positions)
        self._first_rule: dict[object, int] = {}

    def add(self, numbers: Sequence[int], rule_index: int) -> None:
        self._first_rule.setdefault(self._fixed_numbers(numbers), rule_index)

    def find(self, numbers: Sequence[int]) -> int | None:
        return self._first_rule.get(self._fixed_numbers(numbers))


def _no_numbers(numbers: Sequence[int]) -> tuple[()]:
    return ()


# The lookups of one operation, by signature and then by the positions that are not wildcards.
_Lookups = dict[_Signature, dict[tuple[int, ...], _RuleLookup]]


@dataclass(frozen=True)
class Table:
    """An override table: rules in the order of their file."""

    rules: Sequence[Rule]
    version: int = VERSION

    def first_match(self, key: Key) -> int | None:
        """The index of the first rule that fits a node's key."""
        matches = []
        for signature, lookups in self._lookups.get((key.op, key.criteria), {}).items():
            numbers = self._numbers_to_compare(key, signature)
            if numbers is None:
                continue
            for lookup in lookups.values():
                rule_index = lookup.find(numbers)
                if rule_index is not None:
                    matches.append(rule_index)
        return min(matches, default=None)

    @cached_property
    def _lookups(self) -> dict[tuple[str, Criteria], _Lookups]:
        """hipDNN scans the rules one by one. That is too slow for replaying large tables, so they are indexed."""
        by_operation: dict[tuple[str, Criteria], _Lookups] = defaultdict(dict)
        for rule_index, (key, _) in enumerate(self.rules):
            signature = tuple((pattern.tensor_id, len(pattern.dim), len(pattern.stride)) for pattern in key.tensors)
            numbers: list[int] = []
            for pattern in key.tensors:
                numbers += pattern.dim + pattern.stride
            fixed_positions = tuple(position for position, number in enumerate(numbers) if number != WILDCARD)

            lookups = by_operation[key.op, key.criteria].setdefault(signature, {})
            if fixed_positions not in lookups:
                lookups[fixed_positions] = _RuleLookup(fixed_positions)
            lookups[fixed_positions].add(numbers, rule_index)
        return by_operation

    def _numbers_to_compare(self, key: Key, signature: _Signature) -> list[int] | None:
        """A node's dims and strides in the order in which rules of this signature have theirs. None if none can fit."""
        if len(signature) != len(key.tensors):
            return None
        by_id = {tensor.tensor_id: tensor for tensor in key.tensors}
        numbers: list[int] = []
        for at_same_position, (tensor_id, rank, stride_count) in zip(key.tensors, signature, strict=True):
            tensor = by_id.get(tensor_id) if self.version >= VERSION else at_same_position
            if tensor is None or len(tensor.dim) != rank:
                return None
            numbers += tensor.dim
            if stride_count:
                if len(tensor.stride) != stride_count:
                    return None
                numbers += tensor.stride
        return numbers


def table_lines(rules: Iterable[Rule]) -> Iterator[str]:
    """The lines of a table's file: one rule a line, with no spaces, since hipDNN parses it all for every query."""
    yield f'{{"version":{VERSION},"engine_overrides":['
    separator = ""
    for rule in rules:
        yield separator + json.dumps(_rule_to_json(rule), separators=(",", ":"))
        separator = ","
    yield "]}"


def _rule_to_json(rule: Rule) -> dict[str, object]:
    entry: dict[str, object] = {"op": rule.key.op}
    if rule.key.criteria:
        entry["criteria"] = dict(rule.key.criteria)
    entry["engine_name"] = rule.engine
    entry["tensors"] = [_pattern_to_json(pattern) for pattern in rule.key.tensors]
    return entry


def _pattern_to_json(pattern: Pattern) -> dict[str, object]:
    entry: dict[str, object] = {}
    if pattern.tensor_id:
        entry["tensor_id"] = pattern.tensor_id
    entry["dim"] = pattern.dim
    if pattern.stride:
        entry["stride"] = pattern.stride
    return entry


def parse_table(data: bytes) -> Table:
    """Load a table's file. Raises InputError, with the cause, if hipDNN discards it. One bad rule is enough."""
    try:
        parsed = json.loads(data.decode("utf-8-sig"), parse_constant=_finite_number, parse_float=_finite_number)
        json.dumps(parsed, ensure_ascii=False).encode()  # fails on a lone surrogate, as hipDNN does
    except (ValueError, RecursionError) as error:
        raise InputError(f"invalid JSON: {error}") from None
    document = _object(parsed, "the file")
    entries = _items(_member(document, "engine_overrides", "the file"))
    version = _integer(document.get("version", 1), "version")
    rules = [_parse_rule(entry, version, f"rule {number}") for number, entry in enumerate(entries, 1)]
    return Table(rules, version)


def _parse_rule(value: object, version: int, where: str) -> Rule:
    entry = _object(value, where)
    op = _string(_member(entry, "op", where), f"{where}: op")
    engine = _string(_member(entry, "engine_name", where), f"{where}: engine_name")
    given_criteria = _object(entry.get("criteria", {}), f"{where}: criteria")

    patterns = tuple(_parse_pattern(item, version, where) for item in _items(_member(entry, "tensors", where)))
    tensor_ids = {pattern.tensor_id for pattern in patterns}
    if version >= VERSION and len(tensor_ids) < len(patterns):
        raise InputError(f"{where} has one tensor_id twice")

    criteria = [(name, _integer(given_criteria[name], f"{where}: criterion {name}")) for name in sorted(given_criteria)]
    return Rule(Key(op, tuple(criteria), patterns), engine)


def _parse_pattern(value: object, version: int, rule_name: str) -> Pattern:
    where = f"{rule_name}: a tensor"
    entry = _object(value, where)
    dim = _integers(_member(entry, "dim", where), f"{rule_name}: dim")
    tensor_id = _member(entry, "tensor_id", where) if version >= VERSION else entry.get("tensor_id", "")
    stride = _integers(entry.get("stride", []), f"{rule_name}: stride")
    return Pattern(_string(tensor_id, f"{rule_name}: tensor_id"), dim, stride)


def _finite_number(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:20]} is not a JSON number")
    return number


def _object(value: object, what: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise InputError(f"{what} is not an object")
    return value


def _member(members: dict[str, object], name: str, where: str) -> object:
    if name not in members:
        raise InputError(f"{where} has no {name!r}")
    return members[name]


def _items(value: object) -> list[object]:
    """hipDNN's JSON library iterates over anything: null is empty, an object gives its values, and a scalar itself."""
    if isinstance(value, list):
        return value
    if isinstance(value, dict):
        return [value[name] for name in sorted(value)]
    if value is None:
        return []
    return [value]


def _integer(value: object, what: str) -> int:
    """Like hipDNN, this cuts a fraction off, and reads a number from 2^63 on as a negative one."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InputError(f"{what} is not an integer")
    return signed(int(value))


def _integers(value: object, what: str) -> Dims:
    if not isinstance(value, list):
        raise InputError(f"{what} is not a list")
    return tuple(_integer(item, f"{what}: an entry") for item in value)


def _string(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{what} is not a string")
    return value

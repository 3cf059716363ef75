"""Typed values out of the objects of a JSON graph, with errors that say where, and the keys that are left over."""

import json
from collections.abc import Container
from typing import Any, NamedTuple, TypeVar

from tunery.errors import InputError
from tunery.formats.hipdnn.values import enum_name, enum_value, our_dtype
from tunery.problems.graph import UnknownField

JsonDict = dict[str, Any]
_Value = TypeVar("_Value")
_Default = TypeVar("_Default")

_NOUNS: dict[type, str] = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "a string",
    list: "a list",
    dict: "an object",
}
_MAX_ENUM_VALUE = 127  # hipDNN's enums are one signed byte


def typed(value: Any, expected: type[_Value], what: str) -> _Value:
    """The value, if it has the expected type. A whole number must fit 64 bits, and may stand for a float."""
    has_type = type(value) is expected  # not isinstance, which takes true and false for numbers
    if type(value) is int:
        has_type = expected in (int, float) and -(2**63) <= value < 2**63
    if not has_type:
        raise InputError(f"{what} must be {_NOUNS[expected]}, got {str(value)[:40]}")
    checked: _Value = value
    return checked


class JsonObject(NamedTuple):
    """One object of a JSON graph, from which values are taken by key. A key that is null counts as absent."""

    members: JsonDict
    where: str
    """What error messages call the object, such as `tensors[2]`."""

    @classmethod
    def of(cls, value: object, where: str) -> "JsonObject":
        return cls(typed(value, dict, where), where)

    def optional(self, key: str, expected: type[_Value], default: _Default) -> _Value | _Default:
        value = self.members.get(key)
        if value is None:
            return default
        return typed(value, expected, f"{self.where}: {key!r}")

    def required(self, key: str, expected: type[_Value]) -> _Value:
        value = self.optional(key, expected, default=None)
        if value is None:
            raise InputError(f"{self.where} has no {key!r}")
        return value

    def items(self, key: str) -> list[object]:
        """A list, which is empty if the key is absent."""
        return self.optional(key, list, default=[])

    def whole_numbers(self, key: str) -> tuple[int, ...]:
        what = f"{self.where}: each of {key!r}"
        return tuple(typed(item, int, what) for item in self.items(key))

    def enum(self, key: str, enum: str) -> int:
        """The number of an enum's value, which may be given by number or by name. An absent key is 0."""
        value = self.members.get(key)
        if value is None:
            return 0
        if type(value) is int and 0 <= value <= _MAX_ENUM_VALUE:
            return value
        try:
            return enum_value(enum, str(value))
        except ValueError:
            # hipDNN would take it as "unset" without a word.
            raise InputError(f"{self.where}: {key!r} is {str(value)[:40]!r}, which is no {enum}") from None

    def dtype(self, key: str) -> str:
        """A data type, under Tunery's name for it."""
        # hipDNN has no such type, but a store keeps old MIOpen problems in hipDNN's JSON.
        if self.members.get(key) == "int8x4":
            return "int8x4"
        return our_dtype(enum_name("DataType", self.enum(key, "DataType")))


def is_uid_key(key: str) -> bool:
    return key.endswith(("_tensor_uid", "_tensor_uids"))


def _looks_unset(key: str, value: object) -> bool:
    """hipDNN writes most fields whether set or not. Null, false, 0 and empty are taken for unset, but 0 is a uid."""
    if is_uid_key(key):
        return value is None or value == []
    return not value


def unknown_fields(
    members: JsonDict, known_keys: Container[str], section: str = "", *, keep_unset: bool = False
) -> tuple[UnknownField, ...]:
    """The members whose keys are not known. Those that look unset are left out, unless `keep_unset`."""
    fields = []
    for key, value in members.items():
        if key in known_keys:
            continue
        if keep_unset or not _looks_unset(key, value):
            fields.append(UnknownField(key, json.dumps(value, sort_keys=True), section))
    return tuple(fields)


def put_back(members: JsonDict, fields: tuple[UnknownField, ...]) -> None:
    """Add unknown fields to `members`, each in the section that it was read from."""
    for field in fields:
        holder = members.setdefault(field.section, {}) if field.section else members
        holder[field.key] = json.loads(field.text)

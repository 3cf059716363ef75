"""Typed values out of the objects of a JSON graph, with errors that say where, and the keys that are left over."""

import json
from collections.abc import Container, Mapping
from typing import Any

from tunery.errors import InputError
from tunery.formats.hipdnn import values
from tunery.problems.graph import UnknownField

_NOUNS = {int: "a whole number", float: "a number", bool: "true or false", str: "a string", list: "a list"}
REQUIRED: Any = object()


def typed(value: Any, kind: type, what: str) -> Any:
    wrong = type(value) is not kind and (kind, type(value)) != (float, int)
    if wrong or (type(value) is int and not -(2**63) <= value < 2**63):
        raise InputError(f"{what} must be {_NOUNS.get(kind, 'an object')}, got {str(value)[:40]}")
    return value


def get(holder: Mapping[str, Any], key: str, kind: type, where: str, default: Any = REQUIRED) -> Any:
    if holder.get(key) is not None:
        return typed(holder[key], kind, f"{where}: {key!r}")
    if default is REQUIRED:
        raise InputError(f"{where} has no {key!r}")
    return default


def get_longs(holder: Mapping[str, Any], key: str, where: str) -> tuple[int, ...]:
    return tuple(typed(n, int, f"{where}: each of {key!r}") for n in get(holder, key, list, where, []))


def get_enum(holder: Mapping[str, Any], key: str, enum: str, where: str) -> int:
    value = holder.get(key)
    if value is None or (type(value) is int and 0 <= value < 128):
        return value or 0
    try:
        return values.enum_value(enum, str(value))
    except ValueError:
        # hipDNN would take it as "unset" without a word.
        raise InputError(f"{where}: {key!r} is {str(value)[:40]!r}, which is no {enum}") from None


def get_dtype(holder: Mapping[str, Any], key: str, where: str) -> str:
    if holder.get(key) == "int8x4":  # hipDNN has no such type, but a store keeps old MIOpen problems in its JSON
        return "int8x4"
    return values.our_dtype(values.enum_name("DataType", get_enum(holder, key, "DataType", where)))


def is_uid_key(key: str) -> bool:
    return key.endswith(("_tensor_uid", "_tensor_uids"))


def _is_default(key: str, value: Any) -> bool:
    """hipDNN writes most fields whether set or not. Null, false, 0 and empty are taken for unset, but 0 is a uid."""
    if is_uid_key(key):
        return value is None or value == []
    return not value


def unknown_fields(
    holder: Mapping[str, Any], known: Container[str], section: str = "", *, with_defaults: bool = False
) -> tuple[UnknownField, ...]:
    """The keys that are not `known`. Those that look unset are left out, unless `with_defaults`."""
    return tuple(
        UnknownField(key, json.dumps(value, sort_keys=True), section)
        for key, value in holder.items()
        if key not in known and (with_defaults or not _is_default(key, value))
    )


def put_back(entry: dict[str, Any], fields: tuple[UnknownField, ...]) -> None:
    for field in fields:
        holder = entry.setdefault(field.section, {}) if field.section else entry
        holder[field.key] = json.loads(field.text)

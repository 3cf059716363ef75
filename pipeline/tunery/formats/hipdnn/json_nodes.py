"""The nodes of hipDNN's JSON graphs, of known and of unknown kinds."""

import json
import re
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from tunery.errors import InputError
from tunery.formats.hipdnn import schema
from tunery.formats.hipdnn.fields import LIST_KINDS, Field, NodeType
from tunery.formats.hipdnn.json_values import (
    REQUIRED,
    get,
    get_dtype,
    get_enum,
    get_longs,
    is_uid_key,
    put_back,
    typed,
    unknown_fields,
)
from tunery.ops import operation
from tunery.ops.custom import CUSTOM
from tunery.problems.graph import Attribute, Node, UnknownField

_SECTIONS = ("inputs", "outputs", "parameters", "attributes")
_COMMON_KEYS = ("name", "type", "compute_data_type", *_SECTIONS)
_TYPE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:]{0,127}")
# These two are ours alone, for the store and the plans table. hipDNN ignores keys that it does not know.
_CUSTOM_TYPE = "TuneryCustomKernel"
_VARIANT = "miopen_variant"


def node_from_json(entry: Any, where: str, declared_uids: Container[int]) -> Node:
    typed(entry, dict, where)
    sections = {section: get(entry, section, dict, where, {}) for section in _SECTIONS}
    table = get(entry, "type", str, where)
    name = get(entry, "name", str, where, "")
    compute_type = get_dtype(entry, "compute_data_type", where)
    if table == _CUSTOM_TYPE:
        return _own_kernel_node(entry, where, compute_type, name)
    if kind := schema.BY_TABLE.get(table):
        node = _known_node(kind, entry, sections, where, compute_type, name)
        keys = {field.key for field in kind.all_fields}
        unknown = unknown_fields(entry, {*_COMMON_KEYS, _VARIANT, *keys})
        for section, holder in sections.items():
            unknown += unknown_fields(holder, keys, section)
    else:
        _check_type_name(table, where)
        node = Node(table, {}, {}, {}, compute_type, name, is_of_unknown_kind=True)
        # Nothing says which values are this kind's defaults, so all are kept.
        unknown = unknown_fields(entry, _COMMON_KEYS, with_defaults=True)
        for section, holder in sections.items():
            unknown += unknown_fields(holder, (), section, with_defaults=True)
    return _with_unknown_fields(node, unknown, declared_uids)


def _check_type_name(table: str, where: str) -> None:
    if table in schema.BY_OP:
        raise InputError(f"{where}: 'type' is {table!r}, which hipDNN calls {schema.BY_OP[table].table}")
    if not _TYPE_NAME.fullmatch(table) or operation(table):
        raise InputError(f"{where}: 'type' is {table[:40]!a}, which is no name of a hipDNN node type")


def _own_kernel_node(entry: Mapping[str, Any], where: str, compute_type: str, name: str) -> Node:
    inputs, outputs, attributes = (get(entry, part, dict, where) for part in ("inputs", "outputs", "attributes"))
    for uid in (inputs | outputs).values():
        typed(uid, int, f"{where}: a uid")
    return Node(CUSTOM, inputs, outputs, attributes, compute_type, name, unknown_fields(entry, _COMMON_KEYS))


def _known_node(
    kind: NodeType, entry: Mapping[str, Any], sections: Mapping[str, Any], where: str, compute_type: str, name: str
) -> Node:
    # Hand-written graphs put a field in any section.
    flat = dict(entry)
    for holder in sections.values():
        flat.update(holder)
    values = {field.name: value for field in kind.all_fields if (value := _value(flat, field, where)) is not None}
    node = kind.node(values, compute_type, name)
    if variant := get(entry, _VARIANT, str, where, ""):
        return replace(node, attributes={**node.attributes, _VARIANT: variant})
    return node


def _value(flat: Mapping[str, Any], field: Field, where: str) -> Attribute | None:
    if field.kind in schema.ENUMS:
        return get_enum(flat, field.key, field.kind, where)
    if field.kind in LIST_KINDS:
        numbers = get_longs(flat, field.key, where)
        if field.kind == "bytes" and not all(0 <= number <= 255 for number in numbers):
            raise InputError(f"{where}: each of {field.key!r} must be 0 to 255")
        return numbers
    required = field.kind in ("input", "output") and not field.optional
    kind = {"float": float, "bool": bool, "string": str}.get(field.kind, int)
    value = get(flat, field.key, kind, where, REQUIRED if required else None)
    return schema.as_float32(value) if kind is float and value is not None else value


def _named_tensors(field: UnknownField, declared_uids: Container[int]) -> dict[str, int]:
    """Uid by role. Empty unless the field is named like a uid and holds those of declared tensors."""
    if not is_uid_key(field.key):
        return {}
    value = json.loads(field.text)
    if isinstance(value, list):
        uids = {f"{field.path}[{index}]": uid for index, uid in enumerate(value)}
    else:
        uids = {field.path: value}
    if all(type(uid) is int and uid in declared_uids for uid in uids.values()):
        return uids
    return {}


def _with_unknown_fields(node: Node, unknown: tuple[UnknownField, ...], declared_uids: Container[int]) -> Node:
    """The tensors that they name join the node's. One that is not said to be an output counts as an input."""
    if not unknown:
        return node
    inputs, outputs, fields = dict(node.inputs), dict(node.outputs), []
    for field in unknown:
        uids = _named_tensors(field, declared_uids)
        if field.section == "outputs" or field.key.startswith(("out_", "output_")):
            outputs.update(uids)
        else:
            inputs.update(uids)
        fields.append(field._replace(names_tensors=bool(uids)))
    return replace(node, inputs=inputs, outputs=outputs, unknown=tuple(fields))


def node_to_json(node: Node) -> dict[str, Any]:
    if node.is_of_unknown_kind:
        entry = _common_entry(node, node.op)
    elif node.op == CUSTOM:
        entry = _own_kernel_entry(node)
    else:
        entry = _known_entry(node, schema.node_type(node))
    put_back(entry, node.unknown)
    return entry


def _common_entry(node: Node, table: str) -> dict[str, Any]:
    return {"name": node.name, "type": table, "compute_data_type": schema.their_dtype(node.compute_type)}


def _own_kernel_entry(node: Node) -> dict[str, Any]:
    parts = {"inputs": dict(node.inputs), "outputs": dict(node.outputs), "attributes": dict(node.attributes)}
    return _common_entry(node, _CUSTOM_TYPE) | parts


def _known_entry(node: Node, kind: NodeType) -> dict[str, Any]:
    entry = _common_entry(node, kind.table)
    for field, value in kind.values_to_write(node):
        if value is None and (field in kind.later_fields or not kind.writes_nulls):
            continue
        # Alone among the enums, layer norm's phase is written as a number.
        if field.kind in schema.ENUMS and isinstance(value, int) and kind.op != "layernorm":
            value = schema.enum_name(field.kind, value)
        section = {"input": "inputs", "output": "outputs"}.get(field.kind, kind.section)
        holder = entry if kind.section == "flat" or section == "node" else entry.setdefault(section, {})
        holder[field.key] = list(value) if isinstance(value, tuple) else value
    if _VARIANT in node.attributes:
        entry[_VARIANT] = node.attributes[_VARIANT]
    return entry

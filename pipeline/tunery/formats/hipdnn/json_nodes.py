"""The nodes of hipDNN's JSON graphs, of known and of unknown kinds.

A node is an object with a name, a type and a compute type. Its other fields lie on the node itself or in its
sections, which are the objects `inputs`, `outputs`, `parameters` and `attributes`.
"""

import json
import re
from collections.abc import Container, Mapping
from dataclasses import replace

from tunery.errors import InputError
from tunery.formats.hipdnn import schema
from tunery.formats.hipdnn.fields import LIST_KINDS, TENSOR_KINDS, Field, NodeType
from tunery.formats.hipdnn.json_values import JsonDict, JsonObject, is_uid_key, put_back, typed, unknown_fields
from tunery.formats.hipdnn.values import ENUMS, as_float32, enum_name, their_dtype
from tunery.ops import operation
from tunery.problems.graph import Attribute, Node, UnknownField
from tunery.problems.operations import CUSTOM

_SECTIONS = ("inputs", "outputs", "parameters", "attributes")
_COMMON_KEYS = ("name", "type", "compute_data_type", *_SECTIONS)
_TYPE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:]{0,127}")
# These two are ours alone, for the store and the plans table. hipDNN ignores keys that it does not know.
_CUSTOM_KERNEL_TYPE = "TuneryCustomKernel"
_VARIANT_KEY = "miopen_variant"


def node_from_json(value: object, where: str, declared_uids: Container[int]) -> Node:
    """A node from parsed JSON. `where` names it in errors, and `declared_uids` are those of the graph's tensors."""
    entry = JsonObject.of(value, where)
    sections: dict[str, JsonDict] = {section: entry.optional(section, dict, default={}) for section in _SECTIONS}
    type_name = entry.required("type", str)
    name = entry.optional("name", str, default="")
    compute_type = entry.dtype("compute_data_type")
    if type_name == _CUSTOM_KERNEL_TYPE:
        return _custom_kernel_node(entry, compute_type, name)

    if kind := schema.BY_TABLE.get(type_name):
        node = _known_node(kind, entry, sections, compute_type, name)
        field_keys = {field.key for field in kind.all_fields}
        unknown = unknown_fields(entry.members, {*_COMMON_KEYS, _VARIANT_KEY, *field_keys})
        for section, members in sections.items():
            unknown += unknown_fields(members, field_keys, section)
    else:
        _check_unknown_type_name(type_name, where)
        node = Node(type_name, {}, {}, {}, compute_type, name, is_of_unknown_kind=True)
        # Nothing says which values are this kind's defaults, so all are kept.
        unknown = unknown_fields(entry.members, _COMMON_KEYS, keep_unset=True)
        for section, members in sections.items():
            unknown += unknown_fields(members, known_keys=(), section=section, keep_unset=True)
    return _with_unknown_fields(node, unknown, declared_uids)


def _check_unknown_type_name(type_name: str, where: str) -> None:
    """The name becomes the node's operation, so it must not be that of an operation which Tunery knows."""
    if type_name in schema.BY_OP:
        raise InputError(f"{where}: 'type' is {type_name!r}, which hipDNN calls {schema.BY_OP[type_name].table}")
    if not _TYPE_NAME.fullmatch(type_name) or operation(type_name):
        raise InputError(f"{where}: 'type' is {type_name[:40]!a}, which is no name of a hipDNN node type")


def _custom_kernel_node(entry: JsonObject, compute_type: str, name: str) -> Node:
    inputs = entry.required("inputs", dict)
    outputs = entry.required("outputs", dict)
    attributes = entry.required("attributes", dict)
    for uid in (inputs | outputs).values():
        typed(uid, int, f"{entry.where}: a uid")
    unknown = unknown_fields(entry.members, _COMMON_KEYS)
    return Node(CUSTOM, inputs, outputs, attributes, compute_type, name, unknown)


def _known_node(
    kind: NodeType, entry: JsonObject, sections: Mapping[str, JsonDict], compute_type: str, name: str
) -> Node:
    # Hand-written graphs put a field in any section.
    all_members = dict(entry.members)
    for members in sections.values():
        all_members.update(members)
    flattened = JsonObject(all_members, entry.where)

    values = {}
    for field in kind.all_fields:
        value = _field_value(flattened, field)
        if value is not None:
            values[field.name] = value
    node = kind.node(values, compute_type, name)

    if variant := entry.optional(_VARIANT_KEY, str, default=""):
        return replace(node, attributes={**node.attributes, _VARIANT_KEY: variant})
    return node


def _field_value(entry: JsonObject, field: Field) -> Attribute | None:
    """Only a tensor can be required. Any other field that is absent takes its default."""
    if field.kind in TENSOR_KINDS and not field.optional:
        return entry.required(field.key, int)
    if field.kind in ENUMS:
        return entry.enum(field.key, field.kind)
    if field.kind in LIST_KINDS:
        numbers = entry.whole_numbers(field.key)
        if field.kind == "bytes" and not all(0 <= number <= 255 for number in numbers):
            raise InputError(f"{entry.where}: each of {field.key!r} must be 0 to 255")
        return numbers
    if field.kind == "float":
        number = entry.optional(field.key, float, default=None)
        return None if number is None else as_float32(number)
    if field.kind == "bool":
        return entry.optional(field.key, bool, default=None)
    if field.kind == "string":
        return entry.optional(field.key, str, default=None)
    return entry.optional(field.key, int, default=None)


def _named_tensors(field: UnknownField, declared_uids: Container[int]) -> dict[str, int]:
    """The uids that an unknown field holds, by role. Empty unless it is named like a uid and all are declared."""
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
    """The node with these fields, and with the tensors that they name among its own.

    A tensor counts as an input, unless the field's section or key says that it is an output.
    """
    if not unknown:
        return node
    inputs = dict(node.inputs)
    outputs = dict(node.outputs)
    fields = []
    for field in unknown:
        uids = _named_tensors(field, declared_uids)
        if field.section == "outputs" or field.key.startswith(("out_", "output_")):
            outputs.update(uids)
        else:
            inputs.update(uids)
        fields.append(field._replace(names_tensors=bool(uids)))
    return replace(node, inputs=inputs, outputs=outputs, unknown=tuple(fields))


def node_to_json(node: Node) -> JsonDict:
    """The JSON form of a node, with its unknown fields where they were read from."""
    if node.is_of_unknown_kind:
        entry = _common_entry(node, node.op)
    elif node.op == CUSTOM:
        entry = _custom_kernel_entry(node)
    else:
        entry = _known_entry(node, schema.node_type(node))
    put_back(entry, node.unknown)
    return entry


def _common_entry(node: Node, type_name: str) -> JsonDict:
    return {"name": node.name, "type": type_name, "compute_data_type": their_dtype(node.compute_type)}


def _custom_kernel_entry(node: Node) -> JsonDict:
    entry = _common_entry(node, _CUSTOM_KERNEL_TYPE)
    entry["inputs"] = dict(node.inputs)
    entry["outputs"] = dict(node.outputs)
    entry["attributes"] = dict(node.attributes)
    return entry


def _known_entry(node: Node, kind: NodeType) -> JsonDict:
    entry = _common_entry(node, kind.table)
    for field, value in kind.values_to_write(node):
        if value is None and not _is_null_when_unset(kind, field):
            continue
        section = _section_of(kind, field)
        holder = entry if section is None else entry.setdefault(section, {})
        holder[field.key] = _json_value(kind, field, value)
    if _VARIANT_KEY in node.attributes:
        entry[_VARIANT_KEY] = node.attributes[_VARIANT_KEY]
    return entry


def _is_null_when_unset(kind: NodeType, field: Field) -> bool:
    return kind.writes_nulls and field not in kind.later_fields


def _section_of(kind: NodeType, field: Field) -> str | None:
    """The section in which hipDNN looks for a field, or None for the node itself."""
    if kind.section == "flat":
        return None
    if field.kind == "input":
        return "inputs"
    if field.kind == "output":
        return "outputs"
    if kind.section == "node":
        return None
    return kind.section


def _json_value(kind: NodeType, field: Field, value: Attribute | None) -> object:
    if isinstance(value, tuple):
        return list(value)
    # Alone among the enums, layer norm's phase is written as a number.
    if field.kind in ENUMS and isinstance(value, int) and kind.op != "layernorm":
        return enum_name(field.kind, value)
    return value

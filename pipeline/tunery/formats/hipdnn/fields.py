"""The fields of a kind of hipDNN node, and how their values in a file map to a `Node`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tunery.formats.hipdnn.values import ENUMS, enum_name, enum_value
from tunery.problems.graph import Attribute, Node

Section = Literal["parameters", "attributes", "inputs", "node", "flat"]

# The priority of a kind of node that no override rule can match.
NO_KEY = 0

TENSOR_KINDS = ("input", "output")
TENSOR_LIST_KINDS = ("inputs", "outputs")
LIST_KINDS = ("longs", "ints", "bytes", *TENSOR_LIST_KINDS)

_FIELD_NOTATION = re.compile(
    r"""
    (?P<output> > )?
    (?P<name> \w+ )
    (?: : (?P<kind> \w+ ) )?
    (?P<named_like_uid> @ )?
    (?: = (?P<default> [0-9.]+ ) )?
    (?P<optional> \? )?
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Field:
    """One field of a node's table in hipDNN's schema."""

    name: str
    """A tensor's role, or an attribute's name."""
    kind: str
    """`input` or `output` for a tensor, `inputs` or `outputs` for a list of them. For an attribute `long`, `int`,
    `float`, `bool`, `string`, a list of `longs`, `ints` or `bytes`, or an enum's name."""
    optional: bool
    is_named_like_uid: bool = False
    """Set for an attribute whose key ends in `_tensor_uid`, though Tunery takes it for no tensor."""
    default_number: float = 0

    @property
    def key(self) -> str:
        """Its name in hipDNN's schema and JSON."""
        if self.kind in TENSOR_LIST_KINDS:
            return f"{self.name}_tensor_uids"
        if self.kind in TENSOR_KINDS or self.is_named_like_uid:
            return f"{self.name}_tensor_uid"
        return self.name

    @property
    def default(self) -> Attribute | None:
        """The value of a field that a file leaves out."""
        if self.optional:
            return None
        if self.kind in LIST_KINDS:
            return ()
        if self.kind == "string":
            return ""
        if self.kind == "bool":
            return False
        return self.default_number


def parse_fields(text: str) -> tuple[Field, ...]:
    """Fields from a short notation, which has one word for each, in the order of their FlatBuffer slots.

    x                an input tensor with the role x
    >y               an output tensor
    stride:longs     an attribute, with its kind
    axis:long@       an attribute whose key is `axis_tensor_uid`
    scale:float=1.0  an attribute whose default is not 0
    bias?            an optional field; any word may end in `?`
    """
    return tuple(_parse_field(word) for word in text.split())


def _parse_field(word: str) -> Field:
    match = _FIELD_NOTATION.fullmatch(word)
    if not match:
        raise ValueError(f"{word!r} does not describe a field")
    if match["kind"]:
        kind = match["kind"]
    elif match["output"]:
        kind = "output"
    else:
        kind = "input"
    return Field(
        name=match["name"],
        kind=kind,
        optional=bool(match["optional"]),
        is_named_like_uid=bool(match["named_like_uid"]),
        default_number=float(match["default"]) if match["default"] else 0,
    )


@dataclass(frozen=True)
class NodeType:
    """A kind of node, such as a forward convolution: a member of hipDNN's NodeAttributes union."""

    tag: int
    """Its number in the union, which is how a FlatBuffer names it."""
    table: str
    """The name of its table in the schema, which is how JSON names it."""
    op: str
    """Its name in override rules and in Tunery."""
    priority: int
    """Of a graph's nodes, only those of the highest priority are matched against override rules."""
    fields: tuple[Field, ...]
    key_roles: tuple[str, ...]
    """The tensors that an override rule sees, in its order."""
    criteria: Mapping[str, str]
    """The attributes that an override rule sees: the field's name for each criterion's name."""
    section: Section
    """The object of a JSON node that holds the attributes. With `node` they are on the node itself, and with `flat`
    the tensors are too."""
    later_fields: tuple[Field, ...] = ()
    """What newer revisions append. They are written only when set."""
    writes_nulls: bool = True
    """Whether hipDNN's JSON reader wants an unset optional field as null, and not left out."""

    @property
    def has_key(self) -> bool:
        """Whether an override rule can match such a node."""
        return self.priority != NO_KEY

    @cached_property
    def all_fields(self) -> tuple[Field, ...]:
        return self.fields + self.later_fields

    def node(self, values: Mapping[str, Attribute], compute_type: str, name: str) -> Node:
        """A node from the values that a file sets, by field name. An attribute at its default is left out."""
        inputs: dict[str, int] = {}
        outputs: dict[str, int] = {}
        attributes: dict[str, Attribute] = {}
        for field in self.all_fields:
            value = values.get(field.name)
            if value is None:
                continue
            if field.kind in ("input", "inputs"):
                inputs.update(_uids_by_role(field, value))
            elif field.kind in ("output", "outputs"):
                outputs.update(_uids_by_role(field, value))
            elif value != field.default and value is not False:  # an optional flag that is false is as good as unset
                attributes[field.name] = _as_attribute(field, value)
        return Node(self.op, inputs, outputs, attributes, compute_type, name)

    def value(self, node: Node, field: Field) -> Attribute | None:
        """A field as a FlatBuffer has it: enums are numbers, and None is an optional field that is unset."""
        if field.kind in TENSOR_KINDS:
            return node.uids.get(field.name, field.default)
        if field.kind in TENSOR_LIST_KINDS:
            roles = (f"{field.name}_{index}" for index in range(len(node.uids)))
            return tuple(node.uids[role] for role in roles if role in node.uids)
        value = node.attributes.get(field.name, field.default)
        if field.kind in ENUMS and isinstance(value, str):
            return enum_value(field.kind, value)
        if field.kind == "bytes" and isinstance(value, str):
            return tuple(bytes.fromhex(value))
        return value

    def values_to_write(self, node: Node) -> list[tuple[Field, Attribute | None]]:
        """Every field with its value, in slot order. A later field at its default has None."""
        values = [(field, self.value(node, field)) for field in self.fields]
        for field in self.later_fields:
            value = self.value(node, field)
            values.append((field, None if value == field.default else value))
        return values


def _uids_by_role(field: Field, value: Attribute) -> dict[str, int]:
    """The tensors of a list have numbered roles."""
    if isinstance(value, tuple):
        return {f"{field.name}_{index}": uid for index, uid in enumerate(value)}
    return {field.name: int(value)}


def _as_attribute(field: Field, value: Attribute) -> Attribute:
    """A `Node` has enums by name, and bytes in hexadecimal."""
    if field.kind in ENUMS and isinstance(value, int):
        return enum_name(field.kind, value)
    if field.kind == "bytes" and isinstance(value, tuple):
        return bytes(value).hex()
    return value

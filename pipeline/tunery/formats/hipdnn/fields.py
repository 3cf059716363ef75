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

LIST_KINDS = ("longs", "ints", "bytes", "inputs", "outputs")
_WORD = re.compile(r"(?P<out>>)?(?P<name>\w+)(?::(?P<kind>\w+))?(?P<uid>@)?(?:=(?P<default>[0-9.]+))?(?P<optional>\?)?")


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
    """An attribute whose key ends like a tensor's."""
    default_number: float = 0

    @property
    def key(self) -> str:
        """Its name in hipDNN's schema and JSON."""
        if self.kind in ("inputs", "outputs"):
            return f"{self.name}_tensor_uids"
        if self.kind in ("input", "output") or self.is_named_like_uid:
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
    """Words in slot order: `role` is an input, `>role` an output, and `name:kind` any other field.

    A word may go on with `@` if it is named like a uid, `=number` for a default other than 0, and `?` if optional.
    """
    fields = []
    for word in text.split():
        match = _WORD.fullmatch(word)
        if not match:
            raise ValueError(f"{word!r} does not describe a field")
        kind = match["kind"] or ("output" if match["out"] else "input")
        default = float(match["default"]) if match["default"] else 0
        fields.append(Field(match["name"], kind, bool(match["optional"]), bool(match["uid"]), default))
    return tuple(fields)


@dataclass(frozen=True)
class NodeType:
    """A member of hipDNN's NodeAttributes union."""

    tag: int
    table: str
    op: str
    priority: int
    fields: tuple[Field, ...]
    key_roles: tuple[str, ...]
    """The tensors that an override rule sees, in its order."""
    criteria: Mapping[str, str]
    """Attribute by criterion name."""
    section: Section
    """Where JSON has the attributes. `flat` puts the tensors on the node as well."""
    later_fields: tuple[Field, ...] = ()
    """What newer revisions append. They are written only when set."""
    writes_nulls: bool = True
    """hipDNN's JSON reader wants an unset optional field as null, and not left out."""

    @property
    def has_key(self) -> bool:
        return self.priority != NO_KEY

    @cached_property
    def all_fields(self) -> tuple[Field, ...]:
        return self.fields + self.later_fields

    def node(self, values: Mapping[str, Attribute], compute_type: str, name: str) -> Node:
        """From the fields that a file sets. An attribute at its default is left out."""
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
        """A field as the wire has it: enums are numbers, and None is an optional field that is unset."""
        if field.kind in ("input", "output"):
            return node.uids.get(field.name, field.default)
        if field.kind in ("inputs", "outputs"):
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
    if field.kind in ENUMS and isinstance(value, int):
        return enum_name(field.kind, value)
    if field.kind == "bytes" and isinstance(value, tuple):
        return bytes(value).hex()
    return value

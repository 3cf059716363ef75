"""The roles and attributes that an operation's reference models."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tunery.errors import InputError
from tunery.problems.arguments import one_of
from tunery.problems.graph import VARIANT, Node

# What a reader of graph files calls a value of an enum that is newer than itself.
_NEWER_MODE = re.compile(r"unknown_-?[0-9]+")


class AttributeType(NamedTuple):
    """Which values an attribute may have."""

    description: str
    accepts: Callable[[object], bool]


# Nodes hold plain values only, so types can be compared exactly. That keeps True from passing as an int.
FLAG = AttributeType("True or False", lambda value: value in (True, False))
INT = AttributeType("a whole number", lambda value: type(value) is int)
NUMBER = AttributeType("a number", lambda value: type(value) in (int, float))
TEXT = AttributeType("a string", lambda value: type(value) is str)
INTS = AttributeType("a list of whole numbers", lambda value: type(value) is tuple and all(map(INT.accepts, value)))


@dataclass(frozen=True, kw_only=True)
class Signature:
    """What a node must have, and what else it may have.

    A node with more than that is still a problem, which some library may run. But it cannot be checked, because the
    reference would ignore the rest and so expect the result of other work.
    """

    inputs: Collection[str]
    outputs: Collection[str]
    optional_inputs: Collection[str] = ()
    optional_outputs: Collection[str] = ()
    attributes: Mapping[str, AttributeType] = field(default_factory=dict)
    modes: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The attributes that name one of a few choices, and those choices."""

    def validate(self, node: Node) -> None:
        """Raises InputError for a missing role, and for a known attribute with a bad value."""
        for role in self.inputs:
            if role not in node.inputs:
                raise InputError(f"it has no input {role}; it needs {', '.join(self.inputs)}")
        for role in self.outputs:
            if role not in node.outputs:
                raise InputError(f"it has no output {role}; it needs {', '.join(self.outputs)}")
        for name, value in node.attributes.items():
            if name in self.attributes and not self.attributes[name].accepts(value):
                raise InputError(f"its {name} must be {self.attributes[name].description}, got {value!r}")
            if name in self.modes and not _NEWER_MODE.fullmatch(str(value)):
                one_of(value, self.modes[name], f"its {name}")

    def extras(self, node: Node) -> list[str]:
        """The roles, attributes and modes that the node has beyond the signature."""
        found = [role for role in node.inputs if role not in (*self.inputs, *self.optional_inputs)]
        found += [role for role in node.outputs if role not in (*self.outputs, *self.optional_outputs)]
        for name, value in node.attributes.items():
            if name in self.attributes:
                continue
            if name == VARIANT:
                found.append(f"the variant {value}")
            elif name not in self.modes:
                found.append(name)
            elif value not in self.modes[name]:
                found.append(f"the {name} {value}")
        return found

    def why_uncheckable(self, node: Node) -> str | None:
        """Such as "matmul with scale_a, beta". None if the node keeps to the signature."""
        extras = self.extras(node)
        return f"{node.op} with {', '.join(extras)}" if extras else None

"""Describing a function or a class as its callers depend on it."""

import dataclasses
import enum
import inspect
import pkgutil
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import PurePath

import pydantic

PACKAGES = ("tunery", "tunery_flows", "tunery_kernels")
PROTOCOL_METHODS = ("__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__")
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def resolve(path):
    """What `from module import name` gives."""
    module, _, name = path.rpartition(".")
    return pkgutil.resolve_name(f"{module}:{name}")


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] in PACKAGES


def field_names(cls):
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if issubclass(cls, pydantic.BaseModel):
        return list(cls.model_fields)
    return list(getattr(cls, "_fields", ()))


def plain(value):
    """A value as JSON, without the differences that a caller would not mind, as between a list and a tuple."""
    if isinstance(value, enum.Enum):
        return value.value
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if names := field_names(type(value)):
        return {name: plain(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    return "<function>" if callable(value) else "<object>"


def _default_factories(owner):
    if dataclasses.is_dataclass(owner):
        fields = {field.name: field for field in dataclasses.fields(owner)}
    else:
        fields = getattr(owner, "model_fields", {})
    return {name: field.default_factory for name, field in fields.items() if callable(field.default_factory)}


def parameters(function):
    """Each parameter's name and kind, and its default if it has one."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # an exception with the built-in constructor
        return [{"name": "args", "kind": "VAR_POSITIONAL"}]
    factories = _default_factories(function)
    described = []
    for name, parameter in signature.parameters.items():
        entry = {"name": name, "kind": parameter.kind.name}
        if name in factories:
            entry["default"] = plain(factories[name]())
        elif parameter.default is not parameter.empty:
            entry["default"] = plain(parameter.default)
        described.append(entry)
    return described


def our_bases(cls):
    return [base for base in cls.__mro__ if is_ours(base)]


def public_members(cls):
    """What the class and its bases in Tunery define, by name."""
    members = {}
    for base in reversed(our_bases(cls)):
        for name, member in vars(base).items():
            if name in PROTOCOL_METHODS or not name.startswith(("_", "model_")):
                members[name] = member
    return members


def _assigned_attributes(cls):
    """Those that instances get in a method, which the class itself does not show."""
    names = set()
    for base in our_bases(cls):
        names.update(inspect.get_annotations(base))
        with suppress(OSError, TypeError):
            names.update(re.findall(r"\bself\.([a-z]\w*)", inspect.getsource(base)))
    return {name for name in names if not name.startswith("_")}


def _describe_class(cls):
    if issubclass(cls, enum.Enum):
        return {"kind": "enum", "values": {member.name: member.value for member in cls}, "is_str": issubclass(cls, str)}
    fields = field_names(cls)
    methods = {}
    constants = {}
    attributes = _assigned_attributes(cls) | set(fields)
    for name, member in public_members(cls).items():
        if name in fields or isinstance(member, property | cached_property) or inspect.ismemberdescriptor(member):
            attributes.add(name)
        elif inspect.isfunction(member):
            methods[name] = parameters(member)[1:]
        elif callable(getattr(cls, name)):
            methods[name] = parameters(getattr(cls, name))
        else:
            constants[name] = plain(member)
    return {
        "kind": "class",
        "parameters": parameters(cls),
        "fields": fields,
        "attributes": sorted(attributes - set(methods) | set(constants)),
        "constants": constants,
        "methods": methods,
        "abstract": sorted(getattr(cls, "__abstractmethods__", ())),
        "is_dataclass": dataclasses.is_dataclass(cls),
    }


def describe(thing):
    if not is_ours(thing):
        return {"kind": "value"}
    if inspect.isclass(thing):
        return _describe_class(thing)
    return {"kind": "function", "parameters": parameters(thing)}

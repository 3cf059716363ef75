"""Tunery's own JSON form of a problem, from which whatever can be built reads back unchanged.

    {"tunery":1,"id":"...","tensors":[{"uid":1,"name":"a",...}],"nodes":[{"op":"matmul",...}]}

The keys are the fields of Problem, Tensor and Node, and a field at its default is left out. A tuple is a list. JSON
has no infinity or NaN, so those are `{"float":"inf"}`, `{"float":"-inf"}` and `{"float":"nan"}`.

Reading does not validate the problem again, so stricter rules or a missing plug-in cannot make a store unreadable.
Damage shows in the id instead, which is computed anew and compared.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

from tunery.errors import InputError
from tunery.problems.graph import BASELINE_ENGINE_API, DEFAULT_ALIGNMENT, Node, Tensor
from tunery.problems.problem import Problem

VERSION = 1
_VERSION_KEY = "tunery"
_NOT_FINITE = ("inf", "-inf", "nan")

# These tables are the file format. They are spelled out so that a change to a class cannot alter it unnoticed.
_TENSOR_FIELDS = ("uid", "name", "dtype", "dims", "strides")
_TENSOR_DEFAULTS = {
    "virtual": False,
    "value": None,
    "alignment": DEFAULT_ALIGNMENT,
    "is_runtime_pass_by_value": False,
    "ragged_offset_uid": None,
    "ragged_offset_multiplier": 1,
    "unknown": (),
}
_NODE_FIELDS = ("op", "inputs", "outputs")
_NODE_DEFAULTS = {"attributes": {}, "compute_type": "fp32", "name": "", "unknown": (), "is_of_unknown_kind": False}
_PROBLEM_FIELDS = (_VERSION_KEY, "id", "tensors", "nodes")
_PROBLEM_DEFAULTS = {
    "name": "",
    "is_override_shape_enabled": False,
    "min_engine_api": BASELINE_ENGINE_API,
    "unknown": (),
}


def is_own_text(text: str) -> bool:
    """Whether the text begins as this form does, in this version or another."""
    return text.startswith(f'{{"{_VERSION_KEY}":')


def problem_to_text(problem: Problem) -> str:
    """One line of ASCII."""
    return json.dumps(problem_to_json(problem), separators=(",", ":"), allow_nan=False)


def problem_from_text(text: str) -> Problem:
    """Raises InputError, with the cause, for text that is damaged or of a newer version."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"a saved problem is damaged: it is not JSON ({error})") from None
    return problem_from_json(document)


def problem_to_json(problem: Problem) -> dict[str, Any]:
    return {
        _VERSION_KEY: VERSION,
        "id": problem.id,
        "tensors": [_written(tensor, _TENSOR_FIELDS, _TENSOR_DEFAULTS) for tensor in problem.tensors.values()],
        "nodes": [_written(node, _NODE_FIELDS, _NODE_DEFAULTS) for node in problem.nodes],
        **_written(problem, (), _PROBLEM_DEFAULTS),
    }


def problem_from_json(document: object) -> Problem:
    """Raises InputError, with the cause, for a document that is damaged or of a newer version."""
    version = document.get(_VERSION_KEY) if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f'a saved problem is damaged: it must be an object with a version, "{_VERSION_KEY}":{VERSION}')
    if version > VERSION:
        raise InputError(
            f"a saved problem has format version {version}, and this Tunery reads up to {VERSION}; upgrade Tunery"
        )
    try:
        return _read_problem(document)
    except (InputError, RecursionError) as error:
        raise InputError(f"a saved problem is damaged: {error}") from None


def _written(source: object, required: tuple[str, ...], defaults: Mapping[str, object]) -> dict[str, Any]:
    entry = {name: _encoded(getattr(source, name)) for name in required}
    for name, default in defaults.items():
        value = getattr(source, name)
        if value != default:
            entry[name] = _encoded(value)
    return entry


def _encoded(value: object) -> object:
    if isinstance(value, tuple):
        return [_encoded(item) for item in value]
    if isinstance(value, dict):
        return {key: _encoded(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    return value


def _decoded(value: object) -> object:
    """A scalar's or an attribute's value. What is no such value is left for the constructors to refuse."""
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    if isinstance(value, dict) and len(value) == 1 and value.get("float") in _NOT_FINITE:
        return float(value["float"])
    return value


def _read_fields(entry: object, required: tuple[str, ...], defaults: Mapping[str, object], what: str) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise InputError(f"{what} must be an object")
    for name in required:
        if name not in entry:
            raise InputError(f"{what} has no {name!r}")
    for name in entry:
        if name not in required and name not in defaults:
            raise InputError(f"{what} has the unknown key {name!r}")
    return {**defaults, **entry}


def _read_tensor(entry: object) -> Tensor:
    fields = _read_fields(entry, _TENSOR_FIELDS, _TENSOR_DEFAULTS, "a tensor")
    fields["value"] = _decoded(fields["value"])
    return Tensor(**fields)


def _read_node(entry: object) -> Node:
    fields = _read_fields(entry, _NODE_FIELDS, _NODE_DEFAULTS, "a node")
    if isinstance(fields["attributes"], dict):
        fields["attributes"] = {name: _decoded(value) for name, value in fields["attributes"].items()}
    return Node(**fields)


def _read_problem(document: object) -> Problem:
    fields = _read_fields(document, _PROBLEM_FIELDS, _PROBLEM_DEFAULTS, "it")
    for name in ("tensors", "nodes"):
        if not isinstance(fields[name], list):
            raise InputError(f"its {name} must be a list")
    problem = Problem(
        tensors=[_read_tensor(entry) for entry in fields["tensors"]],
        nodes=[_read_node(entry) for entry in fields["nodes"]],
        **{name: fields[name] for name in _PROBLEM_DEFAULTS},
    )
    if problem.id != fields["id"]:
        raise InputError(f"it was saved with the id {str(fields['id'])[:40]}, but its contents give {problem.id}")
    return problem

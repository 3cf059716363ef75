"""hipDNN's JSON graphs: read leniently, written as strictly as hipDNN's own reader demands."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tunery.errors import InputError
from tunery.formats.hipdnn import schema
from tunery.formats.hipdnn.schema import ENUMS, Field
from tunery.ops.custom import CUSTOM
from tunery.problems.graph import Attribute, Graph, Node, Tensor

_SECTIONS = ("inputs", "outputs", "parameters", "attributes")
_NOUNS = {int: "a whole number", float: "a number", bool: "true or false", str: "a string", list: "a list"}
# hipDNN's reader wants these nodes' unset fields left out, and all others' written as null.
_NO_NULLS = ("rmsnorm", "rmsnorm_backward", "reduction", "resample_fwd")
_CUSTOM_TYPE = "TuneryCustomKernel"
_REQUIRED: Any = object()


def _typed(value: Any, kind: type, what: str) -> Any:
    wrong = type(value) is not kind and (kind, type(value)) != (float, int)
    if wrong or (type(value) is int and not -(2**63) <= value < 2**63):
        raise InputError(f"{what} must be {_NOUNS.get(kind, 'an object')}, got {str(value)[:40]}")
    return value


def _get(holder: Mapping[str, Any], key: str, kind: type, where: str, default: Any = _REQUIRED) -> Any:
    if holder.get(key) is not None:
        return _typed(holder[key], kind, f"{where}: {key!r}")
    if default is _REQUIRED:
        raise InputError(f"{where} has no {key!r}")
    return default


def _longs(holder: Mapping[str, Any], key: str, where: str) -> tuple[int, ...]:
    return tuple(_typed(n, int, f"{where}: each of {key!r}") for n in _get(holder, key, list, where, []))


def _enum(holder: Mapping[str, Any], key: str, enum: str, where: str) -> int:
    value = holder.get(key)
    if value is None or (type(value) is int and 0 <= value < 128):
        return value or 0
    try:
        return schema.enum_value(enum, str(value))
    except ValueError:
        # hipDNN would take it as "unset" without a word.
        raise InputError(f"{where}: {key!r} is {str(value)[:40]!r}, which is no {enum}") from None


def _dtype(holder: Mapping[str, Any], key: str, where: str) -> str:
    return schema.our_dtype(schema.enum_name("DataType", _enum(holder, key, "DataType", where)))


def graph_from_json(document: Any) -> Graph:
    where = "the graph"
    _typed(document, dict, where)
    tensors, nodes = (_get(document, key, list, where, []) for key in ("tensors", "nodes"))
    graph = Graph(
        tuple(_tensor(tensor, f"tensors[{i}]") for i, tensor in enumerate(tensors)),
        tuple(_node(node, f"nodes[{i}]") for i, node in enumerate(nodes)),
        name=_get(document, "name", str, where, ""),
        compute_type=_dtype(document, "compute_data_type", where),
        intermediate_type=_dtype(document, "intermediate_data_type", where),
        io_type=_dtype(document, "io_data_type", where),
        preferred_engine_id=_get(document, "preferred_engine_id", int, where, None),
    )
    return schema.with_inherited_types(graph)


def _tensor(entry: Any, where: str) -> Tensor:
    _typed(entry, dict, where)
    value = entry.get("value")
    return Tensor(
        _get(entry, "uid", int, where),
        _get(entry, "name", str, where, ""),
        _dtype(entry, "data_type", where),
        _longs(entry, "dims", where),
        _longs(entry, "strides", where),
        _get(entry, "virtual", bool, where, False),
        value if isinstance(value, bool) else _get(entry, "value", float, where, None),
    )


def _node(entry: Any, where: str) -> Node:
    flat = dict(_typed(entry, dict, where))
    for section in _SECTIONS:
        flat |= _get(entry, section, dict, where, {})
    table, name = _get(entry, "type", str, where), _get(entry, "name", str, where, "")
    compute_type = _dtype(entry, "compute_data_type", where)
    kind = schema.BY_TABLE.get(table)
    if table == _CUSTOM_TYPE:
        inputs, outputs, attributes = (_get(entry, part, dict, where) for part in ("inputs", "outputs", "attributes"))
        for uid in (inputs | outputs).values():
            _typed(uid, int, f"{where}: a uid")
        return Node(CUSTOM, inputs, outputs, attributes, compute_type, name)
    if kind is None:
        return Node(table, {}, {}, {}, compute_type, name)
    values = {f.name: value for f in kind.fields if (value := _value(flat, f, where)) is not None}
    node = kind.node(values, compute_type, name)
    if variant := _get(entry, "miopen_variant", str, where, ""):
        return replace(node, attributes={**node.attributes, "miopen_variant": variant})
    return node


def _value(flat: Mapping[str, Any], field: Field, where: str) -> Attribute | None:
    if field.kind in ENUMS:
        return _enum(flat, field.key, field.kind, where)
    if field.kind == "longs":
        return _longs(flat, field.key, where)
    required = field.kind in ("input", "output") and not field.optional
    kind = {"float": float, "bool": bool}.get(field.kind, int)
    value = _get(flat, field.key, kind, where, _REQUIRED if required else None)
    return schema.as_float32(value) if kind is float and value is not None else value


def graph_to_json(graph: Graph) -> dict[str, Any]:
    document: dict[str, Any] = {
        "name": graph.name,
        "compute_data_type": schema.their_dtype(graph.compute_type),
        "io_data_type": schema.their_dtype(graph.io_type),
        "intermediate_data_type": schema.their_dtype(graph.intermediate_type),
        "tensors": [_tensor_json(tensor) for tensor in graph.tensors],
        "nodes": [_custom_json(node) if node.op == CUSTOM else _node_json(node) for node in graph.nodes],
    }
    if graph.preferred_engine_id is not None:
        document["preferred_engine_id"] = graph.preferred_engine_id
    return document


def _tensor_json(tensor: Tensor) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "uid": tensor.uid,
        "name": tensor.name,
        "data_type": schema.their_dtype(tensor.dtype),
        "dims": list(tensor.dims),
        "strides": list(tensor.strides),
        "virtual": tensor.virtual,
    }
    if tensor.value is not None:
        entry |= {"value_type": schema.value_type(tensor.dtype), "value": tensor.value}
    return entry


def _custom_json(node: Node) -> dict[str, Any]:
    """Ours alone, for the store and the plans table."""
    parts = {"inputs": dict(node.inputs), "outputs": dict(node.outputs), "attributes": dict(node.attributes)}
    return {
        "name": node.name,
        "type": _CUSTOM_TYPE,
        "compute_data_type": schema.their_dtype(node.compute_type),
        **parts,
    }


def _node_json(node: Node) -> dict[str, Any]:
    kind = schema.node_type(node)
    entry: dict[str, Any] = {
        "name": node.name,
        "type": kind.table,
        "compute_data_type": schema.their_dtype(node.compute_type),
    }
    for field in kind.fields:
        value = kind.value(node, field)
        if value is None and kind.op in _NO_NULLS:
            continue
        # Alone among the enums, layer norm's phase is written as a number.
        if field.kind in ENUMS and isinstance(value, int) and kind.op != "layernorm":
            value = schema.enum_name(field.kind, value)
        section = {"input": "inputs", "output": "outputs"}.get(field.kind, kind.section)
        holder = entry if kind.section == "flat" or section == "node" else entry.setdefault(section, {})
        holder[field.key] = list(value) if isinstance(value, tuple) else value
    if "miopen_variant" in node.attributes:  # ours; hipDNN ignores keys that it does not know
        entry["miopen_variant"] = node.attributes["miopen_variant"]
    return entry

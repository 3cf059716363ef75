"""hipDNN's JSON graphs: read leniently, written as strictly as hipDNN's own reader demands."""

from collections.abc import Mapping
from typing import Any

from tunery.errors import InputError
from tunery.formats.hipdnn import schema
from tunery.formats.hipdnn.json_nodes import node_from_json, node_to_json
from tunery.formats.hipdnn.json_values import get, get_dtype, get_longs, put_back, typed, unknown_fields
from tunery.problems.graph import BASELINE_ENGINE_API, DEFAULT_ALIGNMENT, Graph, Tensor

_ENGINE_API = "min_required_engine_api_version"
_VERSION_PARTS = ("major", "minor", "patch")
_GRAPH_KEYS = {
    *("name", "compute_data_type", "io_data_type", "intermediate_data_type", "tensors", "nodes"),
    *("preferred_engine_id", "is_override_shape_enabled", _ENGINE_API, "id"),
}
_TENSOR_KEYS = {
    *("uid", "name", "data_type", "dims", "strides", "virtual", "value_type", "value"),
    *("alignment", "is_runtime_pass_by_value", "ragged_offset_tensor_uid", "ragged_offset_multiplier"),
}


def graph_from_json(document: Any) -> Graph:
    """What Tunery does not know is kept in the `unknown` of the graph, its tensors and its nodes."""
    where = "the graph"
    typed(document, dict, where)
    tensor_entries = get(document, "tensors", list, where, [])
    node_entries = get(document, "nodes", list, where, [])
    tensors = tuple(_tensor(entry, f"tensors[{i}]") for i, entry in enumerate(tensor_entries))
    uids = {tensor.uid for tensor in tensors}
    uuid = document.get("id")
    graph = Graph(
        tensors,
        tuple(node_from_json(entry, f"nodes[{i}]", uids) for i, entry in enumerate(node_entries)),
        name=get(document, "name", str, where, ""),
        compute_type=get_dtype(document, "compute_data_type", where),
        intermediate_type=get_dtype(document, "intermediate_data_type", where),
        io_type=get_dtype(document, "io_data_type", where),
        preferred_engine_id=get(document, "preferred_engine_id", int, where, None),
        is_override_shape_enabled=get(document, "is_override_shape_enabled", bool, where, False),
        min_engine_api=_engine_api(document, where),
        uuid=None if uuid is None else str(uuid),
        unknown=unknown_fields(document, _GRAPH_KEYS),
    )
    return schema.with_inherited_types(graph)


def _engine_api(document: Mapping[str, Any], where: str) -> tuple[int, int, int]:
    version = get(document, _ENGINE_API, dict, where, None)
    if version is None:
        return BASELINE_ENGINE_API
    major, minor, patch = (get(version, part, int, f"{where}: {_ENGINE_API!r}") for part in _VERSION_PARTS)
    if not all(0 <= number < 2**32 for number in (major, minor, patch)):
        raise InputError(f"{where}: {_ENGINE_API!r} is {major}.{minor}.{patch}, which is no version")
    return major, minor, patch


def _tensor(entry: Any, where: str) -> Tensor:
    typed(entry, dict, where)
    value = entry.get("value")
    return Tensor(
        get(entry, "uid", int, where),
        get(entry, "name", str, where, ""),
        get_dtype(entry, "data_type", where),
        get_longs(entry, "dims", where),
        get_longs(entry, "strides", where),
        get(entry, "virtual", bool, where, False),
        value if isinstance(value, bool) else get(entry, "value", float, where, None),
        alignment=get(entry, "alignment", int, where, DEFAULT_ALIGNMENT),
        is_runtime_pass_by_value=get(entry, "is_runtime_pass_by_value", bool, where, False),
        ragged_offset_uid=get(entry, "ragged_offset_tensor_uid", int, where, None),
        ragged_offset_multiplier=get(entry, "ragged_offset_multiplier", int, where, 1),
        unknown=unknown_fields(entry, _TENSOR_KEYS),
    )


def graph_to_json(graph: Graph) -> dict[str, Any]:
    """A field that older revisions of hipDNN lack is written only when it is set."""
    document: dict[str, Any] = {
        "name": graph.name,
        "compute_data_type": schema.their_dtype(graph.compute_type),
        "io_data_type": schema.their_dtype(graph.io_type),
        "intermediate_data_type": schema.their_dtype(graph.intermediate_type),
        "tensors": [_tensor_json(tensor) for tensor in graph.tensors],
        "nodes": [node_to_json(node) for node in graph.nodes],
    }
    if graph.preferred_engine_id is not None:
        document["preferred_engine_id"] = graph.preferred_engine_id
    if graph.is_override_shape_enabled:
        document["is_override_shape_enabled"] = True
    if graph.min_engine_api != BASELINE_ENGINE_API:
        document[_ENGINE_API] = dict(zip(_VERSION_PARTS, graph.min_engine_api, strict=True))
    if graph.uuid is not None:
        document["id"] = graph.uuid
    put_back(document, graph.unknown)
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
    if tensor.alignment != DEFAULT_ALIGNMENT:
        entry["alignment"] = tensor.alignment
    if tensor.is_runtime_pass_by_value:
        entry["is_runtime_pass_by_value"] = True
    if tensor.ragged_offset_uid is not None:
        entry["ragged_offset_tensor_uid"] = tensor.ragged_offset_uid
    if tensor.ragged_offset_multiplier != 1:
        entry["ragged_offset_multiplier"] = tensor.ragged_offset_multiplier
    put_back(entry, tensor.unknown)
    return entry

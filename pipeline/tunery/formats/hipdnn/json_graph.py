"""hipDNN's JSON graphs: read leniently, written as strictly as hipDNN's own reader demands."""

from tunery.errors import InputError
from tunery.formats.hipdnn.json_nodes import node_from_json, node_to_json
from tunery.formats.hipdnn.json_values import JsonDict, JsonObject, put_back, unknown_fields
from tunery.formats.hipdnn.schema import with_inherited_types
from tunery.formats.hipdnn.values import their_dtype, value_type
from tunery.problems.graph import BASELINE_ENGINE_API, DEFAULT_ALIGNMENT, Graph, Tensor

_ENGINE_API_KEY = "min_required_engine_api_version"
_VERSION_PARTS = ("major", "minor", "patch")
_GRAPH_KEYS = {
    "name",
    "compute_data_type",
    "io_data_type",
    "intermediate_data_type",
    "tensors",
    "nodes",
    "preferred_engine_id",
    "is_override_shape_enabled",
    _ENGINE_API_KEY,
    "id",
}
_TENSOR_KEYS = {
    "uid",
    "name",
    "data_type",
    "dims",
    "strides",
    "virtual",
    "value_type",
    "value",
    "alignment",
    "is_runtime_pass_by_value",
    "ragged_offset_tensor_uid",
    "ragged_offset_multiplier",
}


def graph_from_json(document: object) -> Graph:
    """A graph from parsed JSON. What Tunery does not know is kept in `unknown`, of the graph, a tensor or a node."""
    root = JsonObject.of(document, "the graph")
    tensor_entries = root.items("tensors")
    node_entries = root.items("nodes")
    tensors = [_tensor_from_json(entry, f"tensors[{index}]") for index, entry in enumerate(tensor_entries)]
    declared_uids = {tensor.uid for tensor in tensors}
    nodes = [node_from_json(entry, f"nodes[{index}]", declared_uids) for index, entry in enumerate(node_entries)]
    uuid = root.members.get("id")
    graph = Graph(
        tensors=tuple(tensors),
        nodes=tuple(nodes),
        name=root.optional("name", str, default=""),
        compute_type=root.dtype("compute_data_type"),
        intermediate_type=root.dtype("intermediate_data_type"),
        io_type=root.dtype("io_data_type"),
        preferred_engine_id=root.optional("preferred_engine_id", int, default=None),
        is_override_shape_enabled=root.optional("is_override_shape_enabled", bool, default=False),
        min_engine_api=_min_engine_api(root),
        uuid=None if uuid is None else str(uuid),
        unknown=unknown_fields(root.members, _GRAPH_KEYS),
    )
    return with_inherited_types(graph)


def _min_engine_api(root: JsonObject) -> tuple[int, int, int]:
    members = root.optional(_ENGINE_API_KEY, dict, default=None)
    if members is None:
        return BASELINE_ENGINE_API
    version = JsonObject(members, f"{root.where}: {_ENGINE_API_KEY!r}")
    major, minor, patch = (version.required(part, int) for part in _VERSION_PARTS)
    if not all(0 <= number < 2**32 for number in (major, minor, patch)):
        raise InputError(f"{version.where} is {major}.{minor}.{patch}, which is no version")
    return major, minor, patch


def _tensor_from_json(entry: object, where: str) -> Tensor:
    tensor = JsonObject.of(entry, where)
    return Tensor(
        uid=tensor.required("uid", int),
        name=tensor.optional("name", str, default=""),
        dtype=tensor.dtype("data_type"),
        dims=tensor.whole_numbers("dims"),
        strides=tensor.whole_numbers("strides"),
        virtual=tensor.optional("virtual", bool, default=False),
        value=_scalar_value(tensor),
        alignment=tensor.optional("alignment", int, default=DEFAULT_ALIGNMENT),
        is_runtime_pass_by_value=tensor.optional("is_runtime_pass_by_value", bool, default=False),
        ragged_offset_uid=tensor.optional("ragged_offset_tensor_uid", int, default=None),
        ragged_offset_multiplier=tensor.optional("ragged_offset_multiplier", int, default=1),
        unknown=unknown_fields(tensor.members, _TENSOR_KEYS),
    )


def _scalar_value(tensor: JsonObject) -> float | None:
    """The number or the truth value of a tensor that is passed by value."""
    value = tensor.members.get("value")
    if isinstance(value, bool):
        return value
    return tensor.optional("value", float, default=None)


def graph_to_json(graph: Graph) -> JsonDict:
    """The JSON form of a graph. A field that older revisions of hipDNN lack is written only when it is set."""
    document: JsonDict = {
        "name": graph.name,
        "compute_data_type": their_dtype(graph.compute_type),
        "io_data_type": their_dtype(graph.io_type),
        "intermediate_data_type": their_dtype(graph.intermediate_type),
        "tensors": [_tensor_to_json(tensor) for tensor in graph.tensors],
        "nodes": [node_to_json(node) for node in graph.nodes],
    }
    if graph.preferred_engine_id is not None:
        document["preferred_engine_id"] = graph.preferred_engine_id
    if graph.is_override_shape_enabled:
        document["is_override_shape_enabled"] = True
    if graph.min_engine_api != BASELINE_ENGINE_API:
        document[_ENGINE_API_KEY] = dict(zip(_VERSION_PARTS, graph.min_engine_api, strict=True))
    if graph.uuid is not None:
        document["id"] = graph.uuid
    put_back(document, graph.unknown)
    return document


def _tensor_to_json(tensor: Tensor) -> JsonDict:
    entry: JsonDict = {
        "uid": tensor.uid,
        "name": tensor.name,
        "data_type": their_dtype(tensor.dtype),
        "dims": list(tensor.dims),
        "strides": list(tensor.strides),
        "virtual": tensor.virtual,
    }
    if tensor.value is not None:
        entry["value_type"] = value_type(tensor.dtype)
        entry["value"] = tensor.value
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

"""The rules that any graph must meet to be a problem, whatever its operations are."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from tunery.errors import InputError
from tunery.problems.arguments import MAX_EXTENT
from tunery.problems.dtypes import UNSET, as_dtype, data_type
from tunery.problems.graph import Graph, Node, Tensor

MAX_NODES = 256
MAX_RANK = 8


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def node_label(node: Node) -> str:
    return f"node {node.name!r}" if node.name else f"node {node.op}"


def tensor_label(tensor: Tensor) -> str:
    return f"tensor {tensor.uid} ({tensor.name!r})"


def used_tensors(graph: Graph) -> dict[int, Tensor]:
    """The tensors that the nodes name, and their ragged offsets. Raises InputError for an unsound node or tensor."""
    if not graph.nodes:
        raise InputError("the graph has no node")
    if len(graph.nodes) > MAX_NODES:
        raise InputError(f"the graph has {len(graph.nodes)} nodes, and the limit is {MAX_NODES}")
    for uid, count in Counter(tensor.uid for tensor in graph.tensors).items():
        if count > 1:
            raise InputError(f"tensor uid {uid} is repeated")

    declared = {tensor.uid: tensor for tensor in graph.tensors}
    used = {}
    for node in graph.nodes:
        _check_node(node, declared)
        for uid in node.uids.values():
            check_tensor(declared[uid])
            used[uid] = declared[uid]
    if not declared:
        raise InputError("the graph has no tensor")

    offset_uids = [tensor.ragged_offset_uid for tensor in used.values()]
    for offset_uid in offset_uids:
        if offset_uid in declared:
            check_tensor(declared[offset_uid])
            used[offset_uid] = declared[offset_uid]
    return used


def _check_node(node: Node, declared: Mapping[int, Tensor]) -> None:
    label = node_label(node)
    if not node.outputs and not node.is_of_unknown_kind:
        raise InputError(f"{label} has no output")
    for role, uid in node.uids.items():
        if role in node.inputs and role in node.outputs:
            raise InputError(f"{label} has {role} both as an input and as an output")
        if uid not in declared:
            raise InputError(f"{label} has a dangling tensor: its {role}, uid {uid}, is not declared")
    try:
        data_type(node.compute_type)
    except InputError as error:
        raise InputError(f"the compute type of {label}: {error}") from None


def check_tensor(tensor: Tensor) -> None:
    label = tensor_label(tensor)
    if not 1 <= len(tensor.dims) <= MAX_RANK or not all(1 <= size <= MAX_EXTENT for size in tensor.dims):
        raise InputError(f"{label} needs 1 to {MAX_RANK} dims from 1 to {MAX_EXTENT}, got {list(tensor.dims)}")
    if len(tensor.strides) != len(tensor.dims) or min(tensor.strides) < 0:
        raise InputError(f"{label} needs a stride of 0 or more for each dim, got {list(tensor.strides)}")
    if tensor.alignment < 1:
        raise InputError(f"{label} needs an alignment of 1 or more, got {tensor.alignment}")
    if tensor.dtype != UNSET:
        try:
            as_dtype(tensor.dtype)
        except InputError as error:
            raise InputError(f"{label}: {error}") from None


def check_ragged_offsets(tensors: Mapping[int, Tensor]) -> None:
    for tensor in tensors.values():
        uid = tensor.ragged_offset_uid
        if uid is None:
            continue
        if uid not in tensors:
            raise InputError(f"{tensor_label(tensor)} has a dangling ragged offset: uid {uid} is not declared")
        if tensors[uid].ragged_offset_uid is not None:
            raise InputError(f"{tensor_label(tensor)} has a ragged offset, uid {uid}, that is ragged itself")


def in_canonical_order(nodes: Sequence[Node], tensors: Mapping[int, Tensor]) -> list[Node]:
    """An order of execution that does not depend on the order in the file.

    Nodes are sorted by their depth in the graph, and then by a hash of themselves and of all that feeds them.
    """
    writers = _writers(nodes, tensors)
    feeders = {}
    for index, node in enumerate(nodes):
        feeders[index] = [writers[uid] for uid in node.inputs.values() if uid in writers]
    try:
        order = list(TopologicalSorter(feeders).static_order())
    except CycleError as error:
        cycle = error.args[1]
        raise InputError(f"the graph has a cycle through {node_label(nodes[cycle[0]])}") from None

    sort_keys: dict[int, tuple[int, str]] = {}
    for index in order:
        node = nodes[index]
        feeder_keys = sorted(sort_keys[feeder] for feeder in feeders[index])
        depth = max((feeder_depth + 1 for feeder_depth, _ in feeder_keys), default=0)
        tensor_meanings = [tensors[uid].meaning for uid in node.uids.values()]
        sort_keys[index] = (depth, digest(f"{node.meaning}{tensor_meanings}{feeder_keys}"))
    order.sort(key=lambda index: sort_keys[index])
    return [nodes[index] for index in order]


def _writers(nodes: Sequence[Node], tensors: Mapping[int, Tensor]) -> dict[int, int]:
    """For the uid of each tensor that is written, the index of the one node that writes it."""
    writers: dict[int, int] = {}
    for index, node in enumerate(nodes):
        for uid in node.outputs.values():
            if uid in writers:
                raise InputError(f"{node_label(node)} is repeated, or writes tensor {uid} as another node does")
            writers[uid] = index
    for uid, tensor in tensors.items():
        if tensor.virtual and uid not in writers:
            raise InputError(f"virtual {tensor_label(tensor)} is dangling: no node writes it")
    if all(tensors[uid].virtual for uid in writers):
        raise InputError("the graph has no output: every tensor that it writes is virtual")
    return writers

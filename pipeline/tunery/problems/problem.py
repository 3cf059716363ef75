"""A problem: a graph that has been found sound, with an id that hashes its meaning."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from tunery.errors import InputError
from tunery.problems.graph import BASELINE_ENGINE_API, Graph, Node, Tensor, UnknownField, not_understood

MAX_EXTENT = 2**31 - 1
MAX_NODES = 256
MAX_RANK = 8
# A field that Tunery does not know may change what a node does. In a problem such a node's `op` gets this prefix,
# so that nothing validates, keys or runs it as the plain operation.
EXTENDED = "extended_"
# Test buffers on a GPU start at multiples of 256 bytes. They would hide a kernel's fault on an address that is less
# aligned than usual, and break a promise of more.
_TESTED_ALIGNMENTS = (16, 32, 64, 128, 256)
# Inputs that say how long each sequence or group is. Random ones would stand for no real work.
_OFFSET_ROLES = ("cu_seq_len_q", "cu_seq_len_kv", "cu_seqlens", "first_token_offset")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Problem:
    """One operation, or a fused graph. Nodes are in an order in which they can run.

    The constructor trusts its arguments; `Problem.of` checks a graph from outside.
    """

    __slots__ = ("id", "is_override_shape_enabled", "min_engine_api", "name", "nodes", "tensors", "unknown")

    def __init__(
        self,
        tensors: Iterable[Tensor],
        nodes: Iterable[Node],
        name: str = "",
        *,
        is_override_shape_enabled: bool = False,
        min_engine_api: tuple[int, int, int] = BASELINE_ENGINE_API,
        unknown: tuple[UnknownField, ...] = (),
    ) -> None:
        """The keywords are the graph's fields of those names. Only the first is part of the id."""
        self.tensors: Mapping[int, Tensor] = {tensor.uid: tensor for tensor in tensors}
        self.nodes = tuple(nodes)
        self.name = name
        self.is_override_shape_enabled = is_override_shape_enabled
        self.min_engine_api = min_engine_api
        self.unknown = unknown
        self.id = _digest(self._meaning())

    def _meaning(self) -> str:
        # Tensors are numbered by first use, so uids play no part but sharing does.
        numbers: dict[int, str] = {}
        parts = []
        for node in self.nodes:
            parts.append(node.meaning)
            for uid in node.uids.values():
                parts.append(numbers.get(uid) or self.tensors[uid].meaning)
                numbers.setdefault(uid, f"#{len(numbers)}")
        for uid in self._indirect_uids(numbers):
            parts.append(numbers.get(uid) or self.tensors[uid].meaning)
            numbers.setdefault(uid, f"#{len(numbers)}")
        if self.is_override_shape_enabled:
            parts.append("override_shapes")
        return "|".join(parts)

    def _indirect_uids(self, operand_uids: Collection[int]) -> list[int]:
        """Tensors that count though no node names them: those that an unknown field may name, and ragged offsets."""
        uids = []
        if len(operand_uids) < len(self.tensors) and self.not_understood:
            uids = sorted(self.tensors.keys() - operand_uids)
        for uid in (*operand_uids, *uids):
            if (offset_uid := self.tensors[uid].ragged_offset_uid) is not None:
                uids.append(offset_uid)
        return uids

    @classmethod
    def of(cls, graph: Graph) -> "Problem":
        """Raises InputError, with the reason, for a graph that is no problem."""
        from tunery.ops import operation

        tensors = _used_tensors(graph)
        if not_understood(graph.tensors, graph.nodes):
            # Which node reads or writes which tensor is not fully known, so the file's tensors and order stay.
            tensors = {tensor.uid: _sound(tensor) for tensor in graph.tensors}
            nodes = [_marked_if_extended(node, tensors) for node in graph.nodes]
        else:
            nodes = _in_canonical_order(graph.nodes, tensors)
        _check_ragged_offsets(tensors)
        problem = cls(
            tensors.values(),
            nodes,
            graph.name,
            is_override_shape_enabled=graph.is_override_shape_enabled,
            min_engine_api=graph.min_engine_api,
            unknown=graph.unknown,
        )
        for node in problem.nodes:
            if known := operation(node.op):
                try:
                    known.validate(node, problem.operands(node))
                except InputError as error:
                    raise InputError(f"{_label(node)}: {error}") from None
        return problem

    @property
    def op(self) -> str:
        """The operation, or for a fused graph all of them joined by `+`."""
        return "+".join(node.op for node in self.nodes)

    @property
    def graph(self) -> Graph:
        tensors = tuple(self.tensors.values())
        return Graph(
            tensors,
            tuple(map(_unmarked, self.nodes)),
            self.name,
            self.nodes[0].compute_type,
            io_type=(self.outputs or tensors)[0].dtype,
            is_override_shape_enabled=self.is_override_shape_enabled,
            min_engine_api=self.min_engine_api,
            unknown=self.unknown,
        )

    @property
    def not_understood(self) -> list[str]:
        """The kinds of node, and the fields of nodes and tensors, that Tunery does not know."""
        return not_understood(self.tensors.values(), self.nodes)

    @property
    def inputs(self) -> list[Tensor]:
        """The tensors that the caller fills, in order of first use, and then the offsets of ragged tensors."""
        written = {uid for node in self.nodes for uid in node.outputs.values()}
        read = dict.fromkeys(uid for node in self.nodes for uid in node.uids.values())
        for tensor in self.tensors.values():
            if tensor.ragged_offset_uid is not None:
                read.setdefault(tensor.ragged_offset_uid)
        return [self.tensors[uid] for uid in read if uid not in written]

    @property
    def outputs(self) -> list[Tensor]:
        written = (self.tensors[uid] for node in self.nodes for _, uid in sorted(node.outputs.items()))
        return [tensor for tensor in written if not tensor.virtual]

    def operands(self, node: Node) -> dict[str, Tensor]:
        """A node's tensors by role."""
        return {role: self.tensors[uid] for role, uid in node.uids.items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Problem) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Problem {self.id} {self.op}>"


def why_unmeasurable(problem: Problem) -> str | None:
    """Why any time that Tunery could measure would be that of other work, whether results are checked or not."""
    from tunery.ops.custom import CUSTOM

    if unknown := problem.not_understood:
        return f"Tunery cannot read {', '.join(unknown)}"
    for tensor in problem.tensors.values():
        if tensor.ragged_offset_uid is not None:
            return f"{_tensor_label(tensor)} is ragged (ragged_offset_tensor_uid), and a graph holds no offsets"
        if tensor.is_runtime_pass_by_value and tensor.value is None:
            return f"{_tensor_label(tensor)} has no value before the launch (is_runtime_pass_by_value)"
        if tensor.has_buffer and tensor.alignment not in _TESTED_ALIGNMENTS:
            return f"{_tensor_label(tensor)} has an alignment of {tensor.alignment}, and only 16 to 256 can be tested"
    for node in problem.nodes:
        for role in node.inputs:
            if role in _OFFSET_ROLES and node.op != CUSTOM:
                return f"its work depends on the contents of {role}, which a graph does not hold"
    return None


def _label(node: Node) -> str:
    return f"node {node.name!r}" if node.name else f"node {node.op}"


def _unmarked(node: Node) -> Node:
    if node.is_of_unknown_kind or not node.op.startswith(EXTENDED):
        return node
    return replace(node, op=node.op.removeprefix(EXTENDED))


def _marked_if_extended(node: Node, tensors: Mapping[int, Tensor]) -> Node:
    if node.is_of_unknown_kind:
        return node
    if node.unknown or any(tensors[uid].unknown for uid in node.uids.values()):
        return replace(node, op=EXTENDED + _unmarked(node).op)
    return node


def _used_tensors(graph: Graph) -> dict[int, Tensor]:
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
        if not node.outputs and not node.is_of_unknown_kind:
            raise InputError(f"{_label(node)} has no output")
        for role, uid in node.uids.items():
            if uid not in declared:
                raise InputError(f"{_label(node)} has a dangling tensor: its {role}, uid {uid}, is not declared")
            used[uid] = _sound(declared[uid])
    if not declared:
        raise InputError("the graph has no tensor")
    offset_uids = [tensor.ragged_offset_uid for tensor in used.values()]
    for offset_uid in offset_uids:
        if offset_uid in declared:
            used[offset_uid] = _sound(declared[offset_uid])
    return used


def _check_ragged_offsets(tensors: Mapping[int, Tensor]) -> None:
    for tensor in tensors.values():
        uid = tensor.ragged_offset_uid
        if uid is None:
            continue
        if uid not in tensors:
            raise InputError(f"{_tensor_label(tensor)} has a dangling ragged offset: uid {uid} is not declared")
        if tensors[uid].ragged_offset_uid is not None:
            raise InputError(f"{_tensor_label(tensor)} has a ragged offset, uid {uid}, that is ragged itself")


def _tensor_label(tensor: Tensor) -> str:
    return f"tensor {tensor.uid} ({tensor.name!r})"


def _sound(tensor: Tensor) -> Tensor:
    label = _tensor_label(tensor)
    if not 1 <= len(tensor.dims) <= MAX_RANK or not all(1 <= n <= MAX_EXTENT for n in tensor.dims):
        raise InputError(f"{label} needs 1 to {MAX_RANK} dims from 1 to {MAX_EXTENT}, got {list(tensor.dims)}")
    if len(tensor.strides) != len(tensor.dims) or min(tensor.strides) < 0:
        raise InputError(f"{label} needs a stride of 0 or more for each dim, got {list(tensor.strides)}")
    if tensor.alignment < 1:
        raise InputError(f"{label} needs an alignment of 1 or more, got {tensor.alignment}")
    return tensor


def _in_canonical_order(nodes: tuple[Node, ...], tensors: Mapping[int, Tensor]) -> list[Node]:
    """An order of execution that does not depend on the order in the file."""
    writers: dict[int, int] = {}
    for index, node in enumerate(nodes):
        for uid in node.outputs.values():
            if uid in writers:
                raise InputError(f"{_label(node)} is repeated, or writes tensor {uid} as another node does")
            writers[uid] = index
    for uid, tensor in tensors.items():
        if tensor.virtual and uid not in writers:
            raise InputError(f"virtual tensor {uid} ({tensor.name!r}) is dangling: no node writes it")
    if all(tensors[uid].virtual for uid in writers):
        raise InputError("the graph has no output: every tensor that it writes is virtual")

    needs = {i: [writers[uid] for uid in node.inputs.values() if uid in writers] for i, node in enumerate(nodes)}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise InputError(f"the graph has a cycle through {_label(nodes[error.args[1][0]])}") from None
    keys: dict[int, tuple[int, str]] = {}
    for index in order:
        before = sorted(keys[other] for other in needs[index])
        own = [tensors[uid].meaning for uid in nodes[index].uids.values()]
        keys[index] = (1 + before[-1][0] if before else 0, _digest(f"{nodes[index].meaning}{own}{before}"))
    return [nodes[index] for index in sorted(order, key=keys.__getitem__)]

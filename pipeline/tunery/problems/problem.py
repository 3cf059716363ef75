"""A problem: a graph that has been found sound, with an id that hashes its meaning."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from tunery.errors import InputError
from tunery.problems.graph import Graph, Node, Tensor

MAX_EXTENT = 2**31 - 1
MAX_NODES = 256
MAX_RANK = 8


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Problem:
    """One operation, or a fused graph. Nodes are in an order in which they can run.

    The constructor trusts its arguments; `Problem.of` checks a graph from outside.
    """

    __slots__ = ("id", "name", "nodes", "tensors")

    def __init__(self, tensors: Iterable[Tensor], nodes: Iterable[Node], name: str = "") -> None:
        self.tensors: Mapping[int, Tensor] = {tensor.uid: tensor for tensor in tensors}
        self.nodes = tuple(nodes)
        self.name = name
        # Tensors are numbered by first use, so uids play no part but sharing does.
        numbers: dict[int, str] = {}
        parts = []
        for node in self.nodes:
            parts.append(node.meaning)
            for uid in node.uids.values():
                parts.append(numbers.get(uid) or self.tensors[uid].meaning)
                numbers.setdefault(uid, f"#{len(numbers)}")
        self.id = _digest("|".join(parts))

    @classmethod
    def of(cls, graph: Graph) -> "Problem":
        """Raises InputError, with the reason, for a graph that is no problem."""
        from tunery.ops import operation

        tensors = _used_tensors(graph)
        problem = cls(tensors.values(), _in_canonical_order(graph.nodes, tensors), graph.name)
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
        return Graph(tensors, self.nodes, self.name, self.nodes[0].compute_type, io_type=self.outputs[0].dtype)

    @property
    def inputs(self) -> list[Tensor]:
        """The tensors that the caller fills, in order of first use."""
        written = {uid for node in self.nodes for uid in node.outputs.values()}
        read = dict.fromkeys(uid for node in self.nodes for uid in node.uids.values())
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


def _label(node: Node) -> str:
    return f"node {node.name!r}" if node.name else f"node {node.op}"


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
        if not node.outputs:
            raise InputError(f"{_label(node)} has no output, or is of a kind that Tunery cannot read")
        for role, uid in node.uids.items():
            if uid not in declared:
                raise InputError(f"{_label(node)} has a dangling tensor: its {role}, uid {uid}, is not declared")
            used[uid] = _sound(declared[uid])
    return used


def _sound(tensor: Tensor) -> Tensor:
    label = f"tensor {tensor.uid} ({tensor.name!r})"
    if not 1 <= len(tensor.dims) <= MAX_RANK or not all(1 <= n <= MAX_EXTENT for n in tensor.dims):
        raise InputError(f"{label} needs 1 to {MAX_RANK} dims from 1 to {MAX_EXTENT}, got {list(tensor.dims)}")
    if len(tensor.strides) != len(tensor.dims) or min(tensor.strides) < 0:
        raise InputError(f"{label} needs a stride of 0 or more for each dim, got {list(tensor.strides)}")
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

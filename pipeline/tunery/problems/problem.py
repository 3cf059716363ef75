"""A problem: a graph that has been found sound, with an id that hashes its meaning."""

from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import replace

from tunery.errors import InputError
from tunery.problems import soundness
from tunery.problems.arguments import as_flag, as_ints, as_str
from tunery.problems.dtypes import DTYPES, UNSET
from tunery.problems.graph import (
    BASELINE_ENGINE_API,
    Graph,
    Node,
    Tensor,
    UnknownField,
    as_unknown_fields,
    not_understood,
)
from tunery.problems.operations import CUSTOM, operation
from tunery.problems.soundness import digest, node_label, tensor_label

# A field that Tunery does not know may change what a node does. In a problem such a node's `op` gets this prefix,
# so that nothing validates, keys or runs it as the plain operation.
EXTENDED = "extended_"
# Test buffers on a GPU start at multiples of 256 bytes. They would hide a kernel's fault on an address that is less
# aligned than usual, and break a promise of more.
_TESTED_ALIGNMENTS = (16, 32, 64, 128, 256)
# Inputs that say how long each sequence or group is. Random ones would stand for no real work.
_OFFSET_ROLES = ("cu_seq_len_q", "cu_seq_len_kv", "cu_seqlens", "first_token_offset")


class Problem:
    """One operation, or a fused graph. Nodes are in an order in which they can run.

    The constructor trusts its arguments; `Problem.of` checks a graph from outside.
    """

    __slots__ = (
        "attachment",
        "id",
        "is_override_shape_enabled",
        "min_engine_api",
        "name",
        "nodes",
        "tensors",
        "unknown",
    )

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
        self.name = as_str(name, "a problem's name")
        self.is_override_shape_enabled = as_flag(is_override_shape_enabled, "is_override_shape_enabled")
        self.min_engine_api = _as_version(min_engine_api)
        self.unknown = () if unknown == () else as_unknown_fields(unknown, "a problem's unknown fields")
        self.attachment = b""
        """What a provider needs besides the graph, such as a captured kernel's code. It is no part of the id."""
        try:
            self.id = digest(self._meaning())
        except KeyError as error:
            raise InputError(f"the problem has a dangling tensor: uid {error} is not declared") from None

    def _meaning(self) -> str:
        """The text that the id hashes.

        A tensor is spelled out at its first use, and is a number after that. So uids play no part, but sharing does.
        """
        numbers: dict[int, int] = {}

        def mention(uid: int) -> str:
            if uid in numbers:
                return f"#{numbers[uid]}"
            numbers[uid] = len(numbers)
            return self.tensors[uid].meaning

        parts = []
        for node in self.nodes:
            parts.append(node.meaning)
            for uid in node.uids.values():
                parts.append(mention(uid))
        for uid in self._indirect_uids(numbers):
            parts.append(mention(uid))
        if self.is_override_shape_enabled:
            parts.append("override_shapes")
        return "|".join(parts)

    def _indirect_uids(self, operand_uids: Collection[int]) -> list[int]:
        """Tensors that count though no node names them: those that an unknown field may name, and ragged offsets."""
        uids = []
        if len(operand_uids) < len(self.tensors) and self.not_understood:
            uids = sorted(self.tensors.keys() - operand_uids)
        for uid in (*operand_uids, *uids):
            offset_uid = self.tensors[uid].ragged_offset_uid
            if offset_uid is not None:
                uids.append(offset_uid)
        return uids

    @classmethod
    def of(cls, graph: Graph) -> "Problem":
        """Raises InputError, with the reason, for a graph that is no problem."""
        tensors = soundness.used_tensors(graph)
        if not_understood(graph.tensors, graph.nodes):
            # Which node reads or writes which tensor is not fully known, so the file's tensors and order stay.
            for tensor in graph.tensors:
                soundness.check_tensor(tensor)
            tensors = {tensor.uid: tensor for tensor in graph.tensors}
            nodes = [_marked_if_extended(node, tensors) for node in graph.nodes]
        else:
            nodes = soundness.in_canonical_order(graph.nodes, tensors)
        soundness.check_ragged_offsets(tensors)
        problem = cls(
            tensors.values(),
            nodes,
            graph.name,
            is_override_shape_enabled=graph.is_override_shape_enabled,
            min_engine_api=graph.min_engine_api,
            unknown=graph.unknown,
        )
        for node in problem.nodes:
            _validate(node, problem.operands(node))
        return problem

    @property
    def op(self) -> str:
        """The operation, or for a fused graph all of them joined by `+`."""
        return "+".join(node.op for node in self.nodes)

    @property
    def graph(self) -> Graph:
        """The problem as a graph file would state it."""
        tensors = tuple(self.tensors.values())
        outputs = self.outputs
        return Graph(
            tensors=tensors,
            nodes=tuple(map(_unmarked, self.nodes)),
            name=self.name,
            compute_type=self.nodes[0].compute_type,
            io_type=outputs[0].dtype if outputs else tensors[0].dtype,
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
        used: list[int] = []
        written: set[int] = set()
        for node in self.nodes:
            used.extend(node.uids.values())
            written.update(node.outputs.values())
        for tensor in self.tensors.values():
            if tensor.ragged_offset_uid is not None:
                used.append(tensor.ragged_offset_uid)
        return [self.tensors[uid] for uid in dict.fromkeys(used) if uid not in written]

    @property
    def outputs(self) -> list[Tensor]:
        """The tensors that the caller gets back: those that a node writes and that are not virtual."""
        written = []
        for node in self.nodes:
            written += [self.tensors[node.outputs[role]] for role in sorted(node.outputs)]
        return [tensor for tensor in written if not tensor.virtual]

    def with_attachment(self, attachment: bytes) -> "Problem":
        """An equal problem that has this `attachment`."""
        problem = copy(self)
        problem.attachment = attachment
        return problem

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
    if unknown := problem.not_understood:
        return f"Tunery cannot read {', '.join(unknown)}"
    for tensor in problem.tensors.values():
        if reason := _why_no_test_data(tensor):
            return f"{tensor_label(tensor)} {reason}"
    for node in problem.nodes:
        for role in node.inputs:
            if role in _OFFSET_ROLES and node.op != CUSTOM:
                return f"its work depends on the contents of {role}, which a graph does not hold"
    return None


def _why_no_test_data(tensor: Tensor) -> str | None:
    if tensor.ragged_offset_uid is not None:
        return "is ragged (ragged_offset_tensor_uid), and a graph holds no offsets"
    if tensor.is_runtime_pass_by_value and tensor.value is None:
        return "has no value before the launch (is_runtime_pass_by_value)"
    if not tensor.has_buffer:
        return None
    if tensor.alignment not in _TESTED_ALIGNMENTS:
        return f"has an alignment of {tensor.alignment}, and only 16 to 256 can be tested"
    if tensor.dtype == UNSET:
        return "has no data type"
    if tensor.dtype not in DTYPES or DTYPES[tensor.dtype].numpy_name is None:
        return f"is of type {tensor.dtype}, which NumPy cannot hold, so there is no test data for it"
    return None


def _as_version(value: object) -> tuple[int, int, int]:
    if value is BASELINE_ENGINE_API:
        return BASELINE_ENGINE_API
    numbers = as_ints(value, "min_engine_api")
    if len(numbers) != 3:
        raise InputError(f"min_engine_api must be a major, a minor and a patch number, got {list(numbers)}")
    return numbers


def _validate(node: Node, operands: Mapping[str, Tensor]) -> None:
    """A node whose operation is not known passes. It can be stored and timed, but not checked."""
    known = operation(node.op)
    if known is None:
        return
    try:
        known.validate(node, operands)
    except InputError as error:
        raise InputError(f"{node_label(node)}: {error}") from None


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

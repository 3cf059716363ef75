"""A model of hipDNN's `SelectionHeuristic::Config` policy, which applies an override table to a graph.

hipDNN asks a chain of policies to order the engines that accept a graph. This one puts the engine of the first rule
that matches in front, or else it declines and the next policy is asked.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tunery.errors import InputError
from tunery.formats.hipdnn import schema
from tunery.formats.hipdnn.engines import engine_id
from tunery.formats.hipdnn.fields import NodeType
from tunery.formats.hipdnn.flatbuffer import graph_from_flatbuffer
from tunery.formats.hipdnn.graph_files import read_one_graph
from tunery.formats.hipdnn.table import Criteria, Key, Pattern, Table, parse_table
from tunery.problems.graph import Graph, Node, Tensor
from tunery.support.files import StrPath

CONFIG_VARIABLE = "HIPDNN_HEUR_CONFIG_PATH"
# Unless this is set, a ranking in the cache of hipDNN's own autotuning beats both the rules and the static order.
NO_EXACT_CACHE_VARIABLE = "HIPDNN_DISABLE_EXACT_ENGINE_CACHE"


@dataclass(frozen=True)
class Decision:
    """What hipDNN's Config policy does with one graph, and why.

    Attributes:
        order: The candidate engines in their new order, with the matching rule's engine first. None when the policy
            declines, which is no error: hipDNN then asks its next policy.
        reason: Why, in a sentence for people.
        rule: The rule that matched, counted from 1, or None if none did. A rule may match and the policy still
            decline, because the rule's engine is not a candidate.
    """

    order: list[str] | None
    reason: str
    rule: int | None = None


def graph_keys(graph: Graph) -> list[Key]:
    """The keys that the policy tries: those of the nodes with the highest priority, in node order."""
    tensors: dict[int, Tensor] = {}
    for tensor in graph.tensors:
        tensors.setdefault(tensor.uid, tensor)  # of a repeated uid, the first tensor counts

    keys = []
    for node in graph.nodes:
        key = _node_key(node, tensors)
        if key is not None:
            keys.append(key)
    top_priority = max((schema.BY_OP[key.op].priority for key in keys), default=0)
    return [key for key in keys if schema.BY_OP[key.op].priority == top_priority]


def _node_key(node: Node, tensors: Mapping[int, Tensor]) -> Key | None:
    """None for a node that hipDNN skips: no rule can match its kind, or the graph lacks a tensor of its key."""
    kind = schema.BY_OP.get(node.op)
    if kind is None or not kind.has_key:
        return None
    patterns = []
    for role in kind.key_roles:
        if role not in node.inputs:
            continue
        tensor = tensors.get(node.inputs[role])
        if tensor is None:
            return None
        patterns.append(Pattern(f"{role}_tensor_uid", tensor.dims, tensor.strides))
    return Key(node.op, _node_criteria(node, kind), tuple(patterns))


def _node_criteria(node: Node, kind: NodeType) -> Criteria:
    criteria = []
    for criterion, field_name in sorted(kind.criteria.items()):
        field = next(field for field in kind.fields if field.name == field_name)
        value = kind.value(node, field)
        if isinstance(value, int):
            criteria.append((criterion, value))
    return tuple(criteria)


def _describe(key: Key) -> str:
    criteria = [f"{name}={value}" for name, value in key.criteria]
    tensors = [f"{tensor_id} dim {list(dim)} stride {list(stride)}" for tensor_id, dim, stride in key.tensors]
    return f"{key.op} ({'; '.join(criteria + tensors)})"


def decide(table: Table, keys: Sequence[Key], candidates: Sequence[str]) -> Decision:
    """The policy's answer, given a loaded table, a graph's keys and the engines that accept the graph."""
    if not candidates:
        return Decision(None, "there is no candidate engine")
    if not keys:
        return Decision(None, "no node of the graph is of a kind that rules match, with all its tensors")
    for key in keys:
        rule_index = table.first_match(key)
        if rule_index is not None:
            return _apply_rule(rule_index + 1, table.rules[rule_index].engine, key.op, candidates)
    described_keys = " or ".join(map(_describe, keys))
    return Decision(None, f"none of the {len(table.rules)} rules matches {described_keys}")


def _apply_rule(rule_number: int, engine: str, op: str, candidates: Sequence[str]) -> Decision:
    reason = f"rule {rule_number} matches the {op} node and names {engine}"
    # An engine may be given by name or by id, so several candidates can be the same engine.
    spellings = [name for name in candidates if engine_id(name) == engine_id(engine)]
    if not spellings:
        return Decision(None, f"{reason}, which is not a candidate; no later rule is tried", rule_number)
    others = [name for name in candidates if name not in spellings]
    return Decision([spellings[0], *others], reason, rule_number)


class ConfigPolicy:
    """Answers queries as hipDNN's Config policy would, with no need for hipDNN or a GPU.

    Like hipDNN, it looks up the variable and reads the table's file again for every query.

    Args:
        path: The engine-override file. Without one, the variable HIPDNN_HEUR_CONFIG_PATH names it.
    """

    def __init__(self, path: StrPath | None = None) -> None:
        self._path = path

    def query(self, graph: Graph | bytes, candidates: Sequence[str]) -> Decision:
        """Order the engines for one graph.

        Args:
            graph: A graph, such as `problem.graph`, or the bytes of its FlatBuffer.
            candidates: The engines that accept the graph, by name or id, in their present order. A lone string is
                one engine.

        Returns:
            The decision. A missing or malformed table, or a damaged FlatBuffer, raises nothing: the policy declines,
            and the decision's reason says why.
        """
        if isinstance(candidates, str):
            candidates = [candidates]
        path = self._path
        if path is None:
            path = os.environ.get(CONFIG_VARIABLE, "").strip()
        if not path:
            return Decision(None, f"{CONFIG_VARIABLE} is not set")

        try:
            table = parse_table(Path(path).read_bytes())
        except OSError as error:
            return Decision(None, f"{path} cannot be read: {error.strerror}")
        except InputError as error:
            return Decision(None, f"hipDNN discards all of {path}: {error}")

        if isinstance(graph, bytes):
            try:
                graph = graph_from_flatbuffer(graph)
            except InputError as error:
                return Decision(None, f"the graph is {error}")
        return decide(table, graph_keys(graph), candidates)


def explain(table: StrPath, graph: StrPath, engines: str | Sequence[str]) -> Decision:
    """Say what hipDNN does with an override table and a graph, and why. It needs neither hipDNN nor a GPU.

    Args:
        table: The engine-override file, such as a release's `engine_overrides.json`.
        graph: A file that holds one graph, as JSON or as a FlatBuffer, or `-` for standard input.
        engines: The engines that accept the graph, by name or id, in the order that hipDNN has them before the
            table applies. A lone string is one engine.

    Returns:
        The engines' new order, or that the policy declines, with the reason. As in hipDNN, a missing or malformed
        table and a damaged FlatBuffer make it decline.

    Raises:
        InputError: The graph's file cannot be read, or its JSON is not a graph.
    """
    return ConfigPolicy(table).query(read_one_graph(graph), engines)

"""A model of hipDNN's `SelectionHeuristic::Config` policy."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tunery.errors import InputError
from tunery.formats.hipdnn import schema
from tunery.formats.hipdnn.engines import engine_id
from tunery.formats.hipdnn.flatbuffer import graph_from_flatbuffer
from tunery.formats.hipdnn.graph_files import read_one_graph
from tunery.formats.hipdnn.table import Key, Pattern, Table, parse_table
from tunery.problems.graph import Graph
from tunery.support.files import StrPath

CONFIG_VARIABLE = "HIPDNN_HEUR_CONFIG_PATH"
# Unless this is set, a ranking in the cache of hipDNN's own autotuning beats both the rules and the static order.
NO_EXACT_CACHE_VARIABLE = "HIPDNN_DISABLE_EXACT_ENGINE_CACHE"


@dataclass(frozen=True)
class Decision:
    order: list[str] | None
    """The candidates in their new order, or None when the policy declines and the next one runs."""
    reason: str
    rule: int | None = None
    """The rule that matched, counted from 1."""


def graph_keys(graph: Graph) -> list[Key]:
    """The keys that the policy tries: those of the highest priority, in node order."""
    tensors = {tensor.uid: tensor for tensor in reversed(graph.tensors)}  # of a repeated uid, the first
    keys = []
    for node in graph.nodes:
        kind = schema.BY_OP.get(node.op)
        if kind is None or not kind.has_key:
            continue
        uids = {role: node.inputs[role] for role in kind.key_roles if role in node.inputs}
        if not all(uid in tensors for uid in uids.values()):
            continue
        values = {field.name: kind.value(node, field) for field in kind.fields} if kind.criteria else {}
        criteria = ((name, values[field]) for name, field in sorted(kind.criteria.items()))
        patterns = (Pattern(f"{role}_tensor_uid", tensors[u].dims, tensors[u].strides) for role, u in uids.items())
        keys.append(Key(node.op, tuple((n, v) for n, v in criteria if isinstance(v, int)), tuple(patterns)))
    top = max((schema.BY_OP[key.op].priority for key in keys), default=0)
    return [key for key in keys if schema.BY_OP[key.op].priority == top]


def _describe(key: Key) -> str:
    criteria = [f"{name}={value}" for name, value in key.criteria]
    tensors = [f"{p.tensor_id} dim {list(p.dim)} stride {list(p.stride)}" for p in key.tensors]
    return f"{key.op} ({'; '.join(criteria + tensors)})"


def decide(table: Table, keys: Sequence[Key], candidates: Sequence[str]) -> Decision:
    """The policy's answer for a table that is loaded and a graph's keys."""
    if not candidates:
        return Decision(None, "there is no candidate engine")
    if not keys:
        return Decision(None, "no node of the graph is of a kind that rules match, with all its tensors")
    for key in keys:
        index = table.first_match(key)
        if index is None:
            continue
        engine = table.rules[index].engine
        matched = f"rule {index + 1} matches the {key.op} node and names {engine}"
        first = [name for name in candidates if engine_id(name) == engine_id(engine)]
        if not first:
            return Decision(None, f"{matched}, which is not a candidate; no later rule is tried", index + 1)
        return Decision([first[0], *(name for name in candidates if name not in first)], matched, index + 1)
    return Decision(None, f"none of the {len(table.rules)} rules matches {' or '.join(map(_describe, keys))}")


class ConfigPolicy:
    """Like hipDNN, it looks up the variable and reads the file again for every query."""

    def __init__(self, path: StrPath | None = None) -> None:
        """Without a path, HIPDNN_HEUR_CONFIG_PATH names the table."""
        self._path = path

    def query(self, graph: Graph | bytes, candidates: Sequence[str]) -> Decision:
        path = os.environ.get(CONFIG_VARIABLE, "").strip() if self._path is None else self._path
        if not path:
            return Decision(None, f"{CONFIG_VARIABLE} is not set")
        try:
            table = parse_table(Path(path).read_bytes())
        except OSError as error:
            return Decision(None, f"{path} cannot be read: {error.strerror}")
        except InputError as error:
            return Decision(None, f"hipDNN discards all of {path}: {error}")
        try:
            parsed = graph_from_flatbuffer(graph) if isinstance(graph, bytes) else graph
        except InputError as error:
            return Decision(None, f"the graph is {error}")
        return decide(table, graph_keys(parsed), candidates)


def explain(table: StrPath, graph: StrPath, engines: Sequence[str]) -> Decision:
    """What hipDNN does with a table, a graph file (JSON or FlatBuffer) and these candidates, and why."""
    return ConfigPolicy(table).query(read_one_graph(graph), engines)

"""Problems as people and programs read them."""

import json

from tunery.formats.hipdnn.json_graph import graph_to_json
from tunery.problems.conv import Conv
from tunery.problems.graph import Dims
from tunery.problems.problem import Problem


def _by(dims: Dims) -> str:
    return "x".join(map(str, dims))


def describe(problem: Problem) -> str:
    """The problem's shape in a few words."""
    conv = Conv.of(problem)
    if conv is None:
        largest = sorted(problem.inputs or problem.tensors.values(), key=lambda tensor: -tensor.size)[:2]
        shapes = ", ".join(_by(tensor.dims) for tensor in largest if tensor.value is None)
        is_ragged = any(tensor.ragged_offset_uid is not None for tensor in problem.tensors.values())
        return f"{largest[0].dtype} {shapes}{' ragged' if is_ragged else ''}"
    words = [conv.dtypes[0], "/".join(dict.fromkeys(conv.layouts)) or "strided"]
    words += [f"n{conv.n} {conv.c}>{conv.k} {_by(conv.image)} f{_by(conv.filter)}"]
    for letter, values, plain in (("p", conv.pad, 0), ("s", conv.stride, 1), ("d", conv.dilation, 1)):
        if set(values) != {plain}:
            words.append(letter + _by(values if len(set(values)) > 1 else values[:1]))
    return " ".join(words + [f"g{conv.groups}"] * (conv.groups > 1)) + conv.variant


def graph_text(problem: Problem) -> str:
    return json.dumps(graph_to_json(problem.graph), separators=(",", ":"))

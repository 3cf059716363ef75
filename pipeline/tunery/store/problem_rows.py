"""Problems as rows of the store."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tunery.consumers.registry import other_keys, perf_key
from tunery.inputs.workload import Entry
from tunery.problems.conv import Conv
from tunery.problems.costs import flops, moved_bytes
from tunery.problems.dtypes import element_bytes
from tunery.problems.graph import Dims
from tunery.problems.problem import Problem
from tunery.runtime import Array
from tunery.store.problem_texts import stored_text
from tunery.store.schema import KeyRow, ProblemRow, table_of, table_of_columns

TextOf = Callable[[Problem], str]


def _three_axes(values: Sequence[Dims], absent: int) -> Array:
    """An array of depths, heights and widths. A 2D convolution has `absent` as its depth."""
    numbers: dict[Dims, int] = {}  # few are distinct, so each is converted once
    index = [numbers.setdefault(value, len(numbers)) for value in values]
    distinct = np.array([(absent, *value)[-3:] for value in numbers], dtype=np.int32)
    return distinct[index].T


def conv_columns(convs: Sequence[Conv]) -> dict[str, Any]:
    """The shape columns of many convolutions at once, since a database has millions."""
    fields = dict(zip(Conv._fields, zip(*convs, strict=True), strict=True))
    columns: dict[str, Any] = {
        "op": fields["op"],
        "dtype": [dtypes[0] for dtypes in fields["dtypes"]],
        "layout": [layouts[0] if layouts else None for layouts in fields["layouts"]],
    }
    for name in ("n", "c", "k", "groups"):
        columns[name] = np.array(fields[name], dtype=np.int32)
    axes = {
        "in": _three_axes(fields["image"], absent=1),
        "fil": _three_axes(fields["filter"], absent=1),
        "out": _three_axes(fields["out"], absent=1),
        "pad": _three_axes(fields["pad"], absent=0),
        "stride": _three_axes(fields["stride"], absent=1),
        "dilation": _three_axes(fields["dilation"], absent=1),
    }
    for prefix, (depths, heights, widths) in axes.items():
        columns |= {f"{prefix}_d": depths, f"{prefix}_h": heights, f"{prefix}_w": widths}

    n, c, k, groups = (columns[name].astype(np.float64) for name in ("n", "c", "k", "groups"))
    pixels_in, taps, pixels_out = (axes[prefix].prod(axis=0, dtype=np.float64) for prefix in ("in", "fil", "out"))
    sizes = {dtypes: tuple(map(element_bytes, dtypes)) for dtypes in set(fields["dtypes"])}
    x_bytes, w_bytes, y_bytes = np.array([sizes[dtypes] for dtypes in fields["dtypes"]]).T
    columns["flops"] = 2 * n * k * c / groups * pixels_out * taps
    columns["bytes"] = x_bytes * n * c * pixels_in + w_bytes * k * c / groups * taps + y_bytes * n * k * pixels_out
    return columns


def _conv_table(entries: Sequence[Entry], convs: Sequence[Conv], text_of: TextOf) -> pa.Table:
    identities = {
        "problem_id": [entry.problem.id for entry in entries],
        "find_key": [entry.find_key for entry in entries],
        "perf_key": [perf_key(entry.problem) for entry in entries],
        "graph": [text_of(entry.problem) for entry in entries],
    }
    return table_of_columns("problems", identities | conv_columns(convs), {})


def _other_row(entry: Entry, text_of: TextOf) -> ProblemRow:
    problem = entry.problem
    largest = max(problem.inputs or problem.tensors.values(), key=lambda tensor: tensor.size)
    flop_count = flops(problem)
    return ProblemRow(
        problem_id=problem.id,
        op=problem.op,
        find_key=entry.find_key,
        perf_key=perf_key(problem),
        dtype=largest.dtype,
        flops=None if flop_count is None else float(flop_count),
        bytes=float(moved_bytes(problem)),
        graph=text_of(problem),
    )


def problem_table(entries: Iterable[Entry], text_of: TextOf = stored_text) -> pa.Table:
    """Rows for the table `problems`. `text_of` makes the column `graph`."""
    conv_entries = []
    convs = []
    others = []
    for entry in entries:
        conv = Conv.of(entry.problem)
        if conv:
            conv_entries.append(entry)
            convs.append(conv)
        else:
            others.append(_other_row(entry, text_of))
    other_table = table_of("problems", others)
    if not convs:
        return other_table
    return pa.concat_tables([_conv_table(conv_entries, convs, text_of), other_table])


def key_rows(problems: Iterable[Problem]) -> list[KeyRow]:
    """Rows for the table `keys`."""
    rows = []
    for problem in problems:
        for consumer, notation, key in other_keys(problem):
            rows.append(KeyRow(problem_id=problem.id, consumer=consumer, notation=notation, key=key))
    return rows

"""Blocky's key for a problem: its shape, written MxNxK."""

import re

import tunery
from tunery.consumers import Notation

_SHAPE = re.compile(r"(?P<m>[0-9]+)x(?P<n>[0-9]+)x(?P<k>[0-9]+)")


def is_shape(text: str) -> bool:
    return _SHAPE.fullmatch(text) is not None


def problem_of(shape: str) -> tunery.Problem:
    sizes = _SHAPE.fullmatch(shape)
    if sizes is None:
        raise tunery.InputError(f"expected a shape such as 64x32x16, got {shape!r}")
    return tunery.matmul(m=int(sizes["m"]), n=int(sizes["n"]), k=int(sizes["k"]))


def shape_of(problem: tunery.Problem) -> str | None:
    """None for a problem that Blocky cannot run."""
    if problem.op != "matmul":
        return None
    a, b = problem.inputs[:2]
    shape = f"{a.dims[-2]}x{b.dims[-1]}x{a.dims[-1]}"
    # The shape leaves out types, batches and strides. If it gives the problem back, those are the plain ones.
    return shape if problem_of(shape) == problem else None


SHAPE_NOTATION = Notation("blocky-shape", write=shape_of, read=problem_of, recognises=is_shape, is_key=True)

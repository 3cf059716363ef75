"""From a call to its problem, and back.

Libraries tell some calls apart that are the same arithmetic, such as two leading dimensions of a single column. Where a
field of a call differs from what its tensors imply, the matmul has it as an attribute.
"""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ParamSpec

from tunery.problems.gemm.building import built
from tunery.problems.gemm.call import ATTRIBUTE_PREFIX, NONE, Gemm, gemm_call
from tunery.problems.gemm.recognition import Recognised, implied_gemm
from tunery.problems.graph import Attribute
from tunery.problems.problem import Problem

# A log has the same few calls many times, and each consumer asks about each problem.
_KEPT = 1 << 12

Arguments = ParamSpec("Arguments")


@lru_cache(_KEPT)
def problem_of(call: Gemm) -> Problem:
    plain = built(call, attributes={})
    implied = implied_gemm(plain)
    assert implied is not None, "`gemm_call` makes only calls that can be recognised"
    attributes: dict[str, Attribute] = {}
    for name, implied_value in implied.call._asdict().items():
        if getattr(call, name) != implied_value:
            attributes[ATTRIBUTE_PREFIX + name] = getattr(call, name)
    return built(call, attributes) if attributes else plain


def stated_gemm(problem: Problem) -> Recognised | None:
    """With what the attributes say. None also if they contradict the tensors, as they may in a typed file."""
    implied = implied_gemm(problem)
    attributes = problem.nodes[0].attributes
    if implied is None or not attributes:
        return implied
    stated: dict[str, Any] = {}
    for name, value in attributes.items():
        field = name.removeprefix(ATTRIBUTE_PREFIX)
        if field == name or field not in Gemm._fields or type(value) is not type(getattr(implied.call, field)):
            return None
        stated[field] = value
    call = implied.call._replace(**stated)
    try:
        if problem_of(call) != problem:
            return None
    except (ValueError, LookupError, AssertionError):
        return None
    tensors = dict(implied.tensors)
    if call.bias_type == NONE and "bias" in tensors:
        tensors["c"] = tensors.pop("bias")
    return Recognised(call, tensors, implied.scales)


@lru_cache(_KEPT)
def _call_of(problem: Problem) -> Gemm | None:
    recognised = stated_gemm(problem)
    return None if recognised is None else recognised.call


def gemm_of(problem: Problem) -> Gemm | None:
    """The call that a problem is, or None."""
    return _call_of(problem) if problem.nodes[0].op == "matmul" else None


def _giving_problems(make_call: Callable[Arguments, Gemm]) -> Callable[Arguments, Problem]:
    def gemm(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Problem:
        return problem_of(make_call(*arguments, **keywords))

    gemm.__doc__ = make_call.__doc__
    vars(gemm)["__signature__"] = inspect.signature(make_call).replace(return_annotation=Problem)
    return gemm


gemm = _giving_problems(gemm_call)

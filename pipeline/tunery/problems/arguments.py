"""Turning what a caller passes into plain Python values, or refusing it.

A problem's id hashes the `repr` of its parts. A list, a NumPy integer or an enum member prints unlike the plain value
that it equals, so one problem would get several ids. In each function, `what` names the value for the error message.
"""

import difflib
from collections.abc import Collection, Sequence

import numpy as np

from tunery.errors import InputError

# Libraries hold sizes in 32-bit integers.
MAX_EXTENT = 2**31 - 1
_MAX_SHOWN_CHARACTERS = 60


def _refusal(what: str, expected: str, value: object) -> InputError:
    return InputError(f"{what} must be {expected}, got {repr(value)[:_MAX_SHOWN_CHARACTERS]}")


def as_int(value: object, what: str) -> int:
    if type(value) is int:
        return value
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise _refusal(what, "a whole number", value)
    return int(value)


def as_size(value: object, what: str) -> int:
    """A whole number that can be the length of an axis."""
    size = as_int(value, what)
    if not 1 <= size <= MAX_EXTENT:
        raise _refusal(what, f"1 to {MAX_EXTENT}", size)
    return size


def as_number(value: object, what: str) -> float:
    """A bool, an int or a float, which stays the kind of number that it is."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, float | np.floating):
        return float(value)
    raise _refusal(what, "a number", value)


def as_flag(value: object, what: str) -> bool:
    """Also takes None, 0 and 1. A string is refused, since "false" would count as true."""
    if type(value) is bool:
        return value
    if value is None:
        return False
    if isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
        return bool(value)
    raise _refusal(what, "True or False", value)


def as_str(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise _refusal(what, "a string", value)
    return str.__str__(value)  # `str(value)` would give the name of an enum member, and not its value


def is_list(value: object) -> bool:
    """Whether the value is a list, a tuple, a range, an array or the like. A string is not."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def as_tuple(value: object, what: str) -> tuple[object, ...]:
    if type(value) is tuple:
        return value
    if not is_list(value):
        raise _refusal(what, "a list or a tuple", value)
    return tuple(value)  # type: ignore[arg-type]


def as_ints(value: object, what: str) -> tuple[int, ...]:
    if type(value) is tuple and set(map(type, value)) == {int}:  # a shortcut for the tensors of a large database
        return value
    return tuple(as_int(item, f"each of {what}") for item in as_tuple(value, what))


def as_attribute(value: object, what: str) -> object:
    """A bool, a number, a string, or a tuple of those."""
    if isinstance(value, str):
        return as_str(value, what)
    if isinstance(value, int | float | np.bool_ | np.integer | np.floating):
        return as_number(value, what)
    if is_list(value):
        return tuple(as_attribute(item, f"each of {what}") for item in as_tuple(value, what))
    raise _refusal(what, "a bool, a number, a string or a tuple of those", value)


def one_of(value: object, choices: Collection[str], what: str) -> str:
    """The value, if it is among the choices. Otherwise the error lists them, and suggests the nearest."""
    text = as_str(value, what)
    if text in choices:
        return text
    message = f"{what} must be one of {', '.join(choices)}, got {text[:_MAX_SHOWN_CHARACTERS]!r}"
    suggestion = nearest(text, choices)
    if suggestion:
        message += f"; did you mean {suggestion}?"
    raise InputError(message)


def nearest(text: str, choices: Collection[str]) -> str | None:
    """The choice that a mistyped or shortened word most likely stands for."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    word = text.lower()
    for lower_case, choice in by_lower_case.items():
        if lower_case == f"{word}_fwd":  # `relu` is as near to `relu_bwd`, which is seldom meant
            return choice
    matches = difflib.get_close_matches(word, by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None

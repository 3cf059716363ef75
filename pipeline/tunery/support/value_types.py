"""The kinds of value that an option can take, and how each is checked."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from tunery.errors import InputError
from tunery.support.quantities import format_share, parse_bytes, parse_count, parse_seconds, parse_share


class ValueType(ABC):
    """What an option accepts."""

    placeholder = ""
    """Stands for the value in a command's help, as TIME does in `--timeout TIME`."""

    @abstractmethod
    def checked(self, value: Any) -> Any:
        """The value in the form in which it is kept. Raises InputError, which says what was expected."""


def _wrong(expected: str, value: object) -> InputError:
    return InputError(f"expected {expected}, got {value!r}")


class Switch(ValueType):
    """True or False. Its flag takes no value, and gives the opposite of the default."""

    def checked(self, value: Any) -> bool:
        if not isinstance(value, bool):
            raise _wrong("True or False", value)
        return value


class Text(ValueType):
    """A string. `check` may refuse it, by raising InputError."""

    def __init__(self, placeholder: str, check: Callable[[str], None] | None = None) -> None:
        self.placeholder = placeholder
        self._check = check

    def checked(self, value: Any) -> str:
        if not isinstance(value, str):
            raise _wrong("a string", value)
        if self._check is not None:
            self._check(value)
        return value


class Place(ValueType):
    """The path of a file or a folder. In a campaign file, it counts from that file's folder."""

    def __init__(self, placeholder: str) -> None:
        self.placeholder = placeholder

    def checked(self, value: Any) -> str | os.PathLike[str]:
        if not isinstance(value, str | os.PathLike):
            raise _wrong("a path", value)
        return value


@dataclass(frozen=True, kw_only=True)
class Quantity(ValueType):
    """A number that is never negative. Python takes the number; flags and campaigns take text such as `10m`."""

    description: str
    placeholder: str = "NUMBER"
    parse: Callable[[str], float] = float
    write: Callable[[float], str] = "{:g}".format
    """How the help shows a default."""
    is_whole: bool = False
    may_be_zero: bool = True
    most: float = math.inf

    def checked(self, value: Any) -> float:
        if not self._accepts(value):
            bound = "0 or more" if self.may_be_zero else "more than 0"
            if self.most < math.inf:
                bound += f" and at most {self.write(self.most)}"
            raise _wrong(f"{self.description}, {bound}", value)
        number: float = int(value) if self.is_whole else value
        return number

    def _accepts(self, value: object) -> bool:
        if isinstance(value, bool) or not isinstance(value, Real):
            return False
        number = float(value)
        if number > self.most or (self.is_whole and not number.is_integer()):
            return False
        # NaN fails both comparisons.
        return number >= 0 if self.may_be_zero else number > 0


class ListOf(ValueType):
    """Any number of strings or paths, kept as a tuple. A lone one means one item. Its flag may be repeated."""

    def __init__(self, item: Text | Place) -> None:
        self.item = item
        self.placeholder = item.placeholder

    def checked(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, str | os.PathLike):
            value = [value]
        if not isinstance(value, Iterable) or isinstance(value, Mapping | bytes):
            raise _wrong("one item or a list of them", value)
        return tuple(self.item.checked(item) for item in value)


class NamedValues(ValueType):
    """Strings by name, which only a plug-in understands. Its flag may be repeated."""

    placeholder = "NAME=VALUE"

    def checked(self, value: Any) -> dict[str, str]:
        if not isinstance(value, Mapping):
            raise _wrong("a dict of strings", value)
        for name, item in value.items():
            if not isinstance(name, str):
                raise _wrong("a string as each name", name)
            if not isinstance(item, str | Real | os.PathLike):
                raise _wrong(f"a string for {name}", item)
        return {name: str(item) for name, item in value.items()}


class Group(ValueType):
    """Another dataclass of options. If its default is None, its own flag or any of its options turns it on."""

    def __init__(self, options_class: type) -> None:
        self.options_class = options_class

    def checked(self, value: Any) -> Any:
        if not isinstance(value, self.options_class):
            raise _wrong(f"a {self.options_class.__name__}", value)
        return value


SWITCH = Switch()
NAMED_VALUES = NamedValues()
NAMES = ListOf(Text("NAME"))

NUMBER = Quantity(description="a number")
COUNT = Quantity(description="a whole number", placeholder="N", parse=parse_count, is_whole=True)
POSITIVE_COUNT = replace(COUNT, may_be_zero=False)
SECONDS = Quantity(description="a number of seconds", placeholder="TIME", parse=parse_seconds, write="{:g}s".format)
POSITIVE_SECONDS = replace(SECONDS, may_be_zero=False)
BYTES = Quantity(description="a number of bytes", placeholder="SIZE", parse=parse_bytes, is_whole=True)
SHARE = Quantity(description="a share such as 0.01", placeholder="SHARE", parse=parse_share, write=format_share)
PART = replace(SHARE, description="a share such as 90% or 0.9", may_be_zero=False, most=1)


def checked_as(name: str, value_type: ValueType, value: object) -> Any:
    """`value_type.checked(value)`, with the name of the option or parameter in the error."""
    try:
        return value_type.checked(value)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def one_or_more(name: str, value: str | Iterable[str]) -> tuple[str, ...]:
    """The items of a function's parameter that takes a list of strings, or a lone string for one item."""
    items: tuple[str, ...] = checked_as(name, NAMES, value)
    return items

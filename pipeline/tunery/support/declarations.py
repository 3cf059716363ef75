"""Declaring an option once, as a field of a dataclass:

    timeout_s: Annotated[float, Option("The time limit.", SECONDS, flag="--timeout", key="timeout")] = 120.0

Its check, its flag, its key in a campaign file and its documentation all follow from that.
"""

import inspect
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, MISSING, dataclass, fields, replace
from typing import Any, TypeVar, get_args

from tunery.support.value_types import Group, Switch, ValueType, checked_as

Options = TypeVar("Options")


@dataclass(frozen=True, eq=False, repr=False)
class Option:
    """What the type and the default of a field do not say about an option."""

    help: str
    """One text for all who read it. For a switch, it says what departing from the default does."""
    value_type: ValueType
    _: KW_ONLY
    flag: str | None = None
    """None if the command line does not have it."""
    key: str | None = None
    """Its key in a campaign file, after its table if it has one, as in `gate.threshold`. None if campaigns lack it."""
    implies: str | None = None
    """A switch of the same dataclass, which is turned on when this option is given as a flag or in a campaign."""

    def __repr__(self) -> str:
        """Short, because `help()` shows it in the signature of the dataclass."""
        return f"Option({self.flag or '...'})"


@dataclass(frozen=True)
class OptionField:
    """A field of a dataclass, with the option that it declares."""

    name: str
    annotation: object
    default: Any
    option: Option
    turns_group_on: bool = False
    """It belongs to a group that is off by default, so giving it differs from leaving it at its default."""

    @property
    def default_when_not_given(self) -> Any:
        """The default of its flag and of its key, from which `build_options` makes the dataclass's default."""
        if isinstance(self.option.value_type, Group):
            return False
        return None if self.turns_group_on else self.default


def option_fields(options_class: type) -> tuple[OptionField, ...]:
    """The options that a dataclass declares itself."""
    found = []
    for field in fields(options_class):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        match get_args(field.type):
            case (annotation, Option() as option):
                found.append(OptionField(field.name, annotation, default, option))
    return tuple(found)


def nested_option_fields(options_class: type) -> Iterator[OptionField]:
    """The options of a dataclass, each group followed by those that it holds."""
    for field in option_fields(options_class):
        yield field
        if isinstance(field.option.value_type, Group):
            for inner in nested_option_fields(field.option.value_type.options_class):
                yield replace(inner, turns_group_on=True) if field.default is None else inner


def check_options(options: object) -> None:
    """For `__post_init__`: check each field, and put it into its usual form, as a lone string into a tuple."""
    for field in option_fields(type(options)):
        value = getattr(options, field.name)
        if value is None and field.default is None:
            continue
        checked = checked_as(field.name, field.option.value_type, value)
        object.__setattr__(options, field.name, checked)  # the dataclass is frozen


def build_options(options_class: type[Options], given: Mapping[Option, object]) -> Options:
    """Make a dataclass, and its groups, from the values of flags or keys. None counts as not given."""
    values = {}
    implied = {}
    for field in option_fields(options_class):
        value = given.get(field.option)
        if isinstance(field.option.value_type, Group):
            value = _build_group(field, field.option.value_type.options_class, given)
        if value is not None:
            values[field.name] = value
        if value and field.option.implies:
            implied[field.option.implies] = True
    return options_class(**(values | implied))


def _build_group(field: OptionField, options_class: type, given: Mapping[Option, object]) -> object:
    is_on_by_default = field.default is not None
    has_values = any(given.get(inner.option) is not None for inner in nested_option_fields(options_class))
    if is_on_by_default or has_values or given.get(field.option):
        return build_options(options_class, given)
    return None


def with_option_docs(docstring: str | None, options_class: type) -> str:
    """A docstring, followed by a paragraph that describes each option of a dataclass."""
    lines = [inspect.cleandoc(docstring or ""), "", "Options:"]
    for field in option_fields(options_class):
        text = field.option.help
        if isinstance(field.option.value_type, Switch):
            text = f"If {not field.default}: {text}"
        lines += textwrap.wrap(f"{field.name}: {text}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
    return "\n".join(lines)


def documented(options_class: type[Options]) -> type[Options]:
    """A class decorator that makes `help()` describe the options."""
    options_class.__doc__ = with_option_docs(options_class.__doc__, options_class)
    return options_class

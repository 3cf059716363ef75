"""The flags that follow from the options' declarations."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from functools import partial, wraps
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

from tunery.errors import InputError
from tunery.support.declarations import OptionField, build_options, nested_option_fields
from tunery.support.sweeps import Dimensions
from tunery.support.value_types import Group, ListOf, NamedValues, Place, Quantity, Switch


class Only:
    """In `Annotated[MeasureSettings, Only("verify")]`, it gives a command the flags of just these fields."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def allows(self, name: str) -> bool:
        return name in self.names


class AllBut(Only):
    """It gives a command the flags of all other fields."""

    def allows(self, name: str) -> bool:
        return name not in self.names


def with_option_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command, so that each parameter that is a dataclass of options stands for the flags of its fields.

    Typer sees the flags, and the command gets the dataclass.
    """
    signature = inspect.signature(command)
    typer_parameters = []
    dataclasses = {}
    for parameter in signature.parameters.values():
        options_class, fields = _flagged_fields(parameter.annotation)
        if fields:
            dataclasses[parameter.name] = (options_class, fields)
            typer_parameters += [_typer_parameter(field) for field in fields]
        else:
            typer_parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))

    @wraps(command)
    def run(**arguments: Any) -> None:
        for name, (options_class, fields) in dataclasses.items():
            given = {}
            for field in fields:
                given[field.option] = _option_value(field, arguments.pop(_parameter_name(field)))
            arguments[name] = build_options(options_class, given)
        command(**arguments)

    vars(run)["__signature__"] = signature.replace(parameters=typer_parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in typer_parameters}
    return run


def flag_of(options_class: type, name: str) -> Any:
    """Typer's description of one option's flag, for a command that takes it as an ordinary parameter."""
    (field,) = [field for field in nested_option_fields(options_class) if field.name == name]
    return _typer_option(field)


def _flagged_fields(annotation: Any) -> tuple[type, list[OptionField]]:
    """A parameter's class, and those of its fields that become flags. There are none for an ordinary parameter."""
    only = None
    if get_origin(annotation) is Annotated:
        annotation, only = get_args(annotation)
    if not (isinstance(annotation, type) and is_dataclass(annotation)):
        return annotation, []
    fields = [field for field in nested_option_fields(annotation) if field.option.flag]
    if only is not None:
        fields = [field for field in fields if only.allows(field.name)]
    return annotation, fields


def _parameter_name(field: OptionField) -> str:
    return str(field.option.flag).removeprefix("--").replace("-", "_")


def _typer_parameter(field: OptionField) -> Parameter:
    python_type: Any
    default = field.default_when_not_given
    match field.option.value_type:
        case Switch() | Group():
            python_type = bool
            default = False
        case ListOf(item=Place()):
            python_type = list[Path] | None
            default = None
        case ListOf() | NamedValues():
            python_type = list[str] | None
            default = None
        case Place():
            python_type = Path | None
        case Quantity():
            python_type = float | None
        case _:
            python_type = str | None
    annotation = Annotated[python_type, _typer_option(field)]
    return Parameter(_parameter_name(field), Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _typer_option(field: OptionField) -> Any:
    flag = str(field.option.flag)
    text = field.option.help
    value_type = field.option.value_type
    match value_type:
        case Switch() | Group():
            return typer.Option(flag, help=text)
        case ListOf() | NamedValues():
            return typer.Option(flag, metavar=value_type.placeholder, help=f"{text} May be repeated.")
        case Quantity():
            if field.default is not None:
                text += f"  [default: {value_type.write(field.default)}]"
            parser = partial(_parse_quantity, value_type)
            return typer.Option(flag, metavar=value_type.placeholder, help=text, parser=parser, show_default=False)
        case _:
            return typer.Option(flag, metavar=value_type.placeholder, help=text)


def _parse_quantity(quantity: Quantity, given: str | float) -> float:
    """Typer passes the default through this too, as a number."""
    try:
        number = quantity.parse(given) if isinstance(given, str) else given
        return quantity.checked(number)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None


def _option_value(field: OptionField, given: Any) -> object:
    """What Typer's value for a flag means for its option. None leaves the option at its default."""
    if given is None or given is False:
        return None
    match field.option.value_type:
        case Switch():
            return not field.default
        case Dimensions():
            return _named_values(str(field.option.flag), given, joiner="+")
        case NamedValues():
            return _named_values(str(field.option.flag), given)
        case _:
            return given


def _named_values(flag: str, words: Sequence[str], joiner: str = "") -> dict[str, str]:
    """Of a name that is given twice the last value counts, unless there is a `joiner`."""
    values: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            raise typer.BadParameter(f"{flag} needs NAME=VALUE, got {word!r}")
        values[name] = values[name] + joiner + value if joiner and name in values else value
    return values

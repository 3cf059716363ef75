"""The keys of a campaign file that follow from the options' declarations."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, create_model

from tunery.options.tuning import TuneOptions
from tunery.support.declarations import Option, OptionField, nested_option_fields
from tunery.support.sweeps import Dimensions
from tunery.support.value_types import Group, ListOf, NamedValues, Place, Quantity, Switch, ValueType

TOP_LEVEL = ""

DECLARED: Any = None
"""Stands for the default of a key that a table names itself. `with_option_keys` puts the real one in its place."""


class Table(BaseModel):
    """A table of a campaign file."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


SomeTable = TypeVar("SomeTable", bound=Table)


def beside_campaign(path: str, info: ValidationInfo) -> str:
    """An absolute path. A relative one counts from the campaign's folder, which is the context of the validation."""
    folder = Path(info.context or "")
    return str((folder / Path(path).expanduser()).absolute())


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


ONE_OR_MORE = BeforeValidator(_as_list)


def _pydantic_type(value_type: ValueType) -> Any:
    match value_type:
        case Switch() | Group():
            return bool
        case Place():
            return Annotated[str, AfterValidator(beside_campaign)]
        case Quantity(parse=parse):
            number = int if value_type.is_whole else float
            parsed = BeforeValidator(lambda written: parse(str(written)))
            return Annotated[number, parsed, AfterValidator(value_type.checked)]
        case ListOf():
            item: Any = _pydantic_type(value_type.item)
            return Annotated[list[item], ONE_OR_MORE]
        case Dimensions():
            return Annotated[dict[str, Any], AfterValidator(value_type.checked)]
        case NamedValues():
            return dict[str, str]
        case _:
            return Annotated[str, AfterValidator(value_type.checked)]


def _pydantic_field(field: OptionField) -> tuple[Any, Any]:
    """The type and the default of an option's key."""
    value_type = field.option.value_type
    annotation = _pydantic_type(value_type)
    default = field.default_when_not_given
    if isinstance(value_type, ListOf):
        default = list(default)
    if default is None:
        annotation = annotation | None
    # A default path counts from the campaign's folder too.
    is_path = isinstance(value_type, Place)
    return annotation, Field(default, description=field.option.help, validate_default=is_path)


def _keys_of(table_name: str) -> dict[str, OptionField]:
    keys = {}
    for field in nested_option_fields(TuneOptions):
        if field.option.key is None:
            continue
        its_table, _, key = field.option.key.rpartition(".")
        if its_table == table_name:
            keys[key] = field
    return keys


def with_option_keys(table_name: str) -> Callable[[type[SomeTable]], type[SomeTable]]:
    """A class decorator that gives a table a field for each option whose key is in it."""

    def extend(table: type[SomeTable]) -> type[SomeTable]:
        fields: dict[str, Any] = {key: _pydantic_field(field) for key, field in _keys_of(table_name).items()}
        return create_model(
            table.__name__, __base__=table, __module__=table.__module__, __doc__=table.__doc__, **fields
        )

    return extend


def option_values(document: Mapping[str, Any]) -> dict[Option, object]:
    """What a campaign, or a part of one, says of each option. Its tables are nested dicts, as in the file."""
    values = {}
    for field in nested_option_fields(TuneOptions):
        if field.option.key is None:
            continue
        table_name, _, key = field.option.key.rpartition(".")
        table = document if table_name == TOP_LEVEL else document[table_name]
        values[field.option] = table.get(key)
    return values

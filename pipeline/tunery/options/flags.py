"""From settings back to the command line."""

from tunery.options.measuring import MeasureSettings
from tunery.support.declarations import option_fields
from tunery.support.value_types import ListOf, NamedValues, Switch


def flags_for(settings: MeasureSettings) -> list[str]:
    """The words for `tunery tune` that give whatever differs from the defaults. The race rules have no flags."""
    words = []
    for field in option_fields(MeasureSettings):
        flag = field.option.flag
        value = getattr(settings, field.name)
        if flag is None or value == field.default:
            continue
        match field.option.value_type:
            case Switch():
                words.append(flag)
            case ListOf():
                words += [f"{flag}={item}" for item in value]
            case NamedValues():
                words += [f"{flag}={name}={item}" for name, item in value.items()]
            case _:
                words.append(f"{flag}={value}")
    return words

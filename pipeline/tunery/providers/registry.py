"""Finding the installed providers."""

from importlib.metadata import entry_points

from tunery.errors import InputError, Unavailable
from tunery.providers.interface import Provider

ENTRY_POINT_GROUP = "tunery.providers"


def provider_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def provider_class(name: str) -> type[Provider]:
    found = entry_points(group=ENTRY_POINT_GROUP, name=name)
    if not found:
        raise InputError(f"no provider is called {name!r}; installed are {', '.join(provider_names())}")
    try:
        loaded: type[Provider] = found[name].load()
    except Exception as error:  # somebody's plug-in must not take the others down
        raise Unavailable(f"the plug-in {found[name].value} cannot be loaded: {error!r}") from error
    return loaded

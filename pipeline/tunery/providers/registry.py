"""Finding the installed providers."""

from tunery.providers.interface import Provider
from tunery.support.plugins import PluginGroup

ENTRY_POINT_GROUP = "tunery.providers"
_PROVIDERS = PluginGroup[Provider](ENTRY_POINT_GROUP, Provider)


def provider_names() -> list[str]:
    return _PROVIDERS.names()


def provider_class(name: str) -> type[Provider]:
    """Raises InputError if no provider has that name, and Unavailable if it cannot be imported."""
    return _PROVIDERS.load(name)

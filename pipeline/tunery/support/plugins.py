"""Finding plug-ins through entry points."""

from importlib.metadata import entry_points
from typing import Generic, TypeVar

from tunery.errors import InputError, Unavailable, log

Plugin = TypeVar("Plugin")


class PluginGroup(Generic[Plugin]):
    """The installed plug-ins of one kind. Each entry point of the group names a class."""

    def __init__(self, group: str, noun: str) -> None:
        """`noun` is what messages call one of them, such as `provider`."""
        self._group = group
        self._noun = noun

    def names(self) -> list[str]:
        return sorted(entry_points(group=self._group).names)

    def load(self, name: str) -> type[Plugin]:
        """Raises InputError if no plug-in has that name, and Unavailable if it cannot be imported."""
        found = entry_points(group=self._group, name=name)
        if not found:
            raise InputError(f"no {self._noun} is called {name!r}; installed are {', '.join(self.names())}")
        try:
            loaded: type[Plugin] = found[name].load()
        except Exception as error:  # somebody's plug-in must not take the others down
            raise Unavailable(f"the plug-in {found[name].value} cannot be loaded: {error!r}") from error
        return loaded

    def one_of_each(self) -> dict[str, Plugin]:
        """An instance of each plug-in, in the order of their names. One that fails is named and left out."""
        instances = {}
        for entry_point in sorted(entry_points(group=self._group), key=lambda entry_point: entry_point.name):
            try:
                instances[entry_point.name] = entry_point.load()()
            except Exception as error:
                log.warning("The %s %s cannot be loaded, and is left out: %r", self._noun, entry_point.name, error)
        return instances

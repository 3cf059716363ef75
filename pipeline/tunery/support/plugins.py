"""Finding plug-ins through entry points, and naming the one that fails."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from pathlib import Path
from typing import Generic, TypeVar, cast

from tunery.errors import InputError, TuneryError, Unavailable, log

Plugin = TypeVar("Plugin")


def _failure(plugin: str, error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{plugin} failed: {error!r} at {Path(frame.filename).name}:{frame.lineno}"


@contextmanager
def blamed_on(plugin: str) -> Iterator[None]:
    """For a step that cannot do without a plug-in, such as `the consumer miopen`. Its bug becomes a TuneryError."""
    try:
        yield
    except (TuneryError, OSError, MemoryError):
        raise
    except Exception as error:
        raise TuneryError(_failure(plugin, error)) from error


@contextmanager
def passed_over_if_broken(plugin: str) -> Iterator[None]:
    """For a step that can do without a plug-in. Its bug becomes a warning."""
    try:
        yield
    except (TuneryError, OSError, MemoryError):
        raise
    except Exception as error:
        log.warning("%s. It is passed over", _failure(plugin, error))


class PluginGroup(Generic[Plugin]):
    """The installed plug-ins of one kind. Each entry point of the group names a class."""

    def __init__(self, group: str, base: type) -> None:
        """`base` is the class that they all derive from."""
        self._group = group
        self._base = base
        self._noun = base.__name__.lower()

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
                instance = entry_point.load()()
            except Exception as error:
                log.warning("The %s %s cannot be loaded, and is left out: %r", self._noun, entry_point.name, error)
                continue
            if isinstance(instance, self._base):
                instances[entry_point.name] = cast(Plugin, instance)
            else:
                log.warning("%s is no %s, and is left out", entry_point.value, self._base.__name__)
        return instances

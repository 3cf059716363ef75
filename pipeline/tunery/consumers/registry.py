"""Finding the installed consumers, and their notations."""

from collections.abc import Mapping
from functools import cache

from tunery.consumers.interface import Consumer
from tunery.consumers.notation import FIND_KEY, PERF_KEY, Notation
from tunery.errors import Unavailable, log, one_of
from tunery.problems.problem import Problem
from tunery.support.plugins import PluginGroup, passed_over_if_broken

ENTRY_POINT_GROUP = "tunery.consumers"

# Before providers named their consumers, every folder of a release held the files of these two. A provider that names
# none still gets them. The values are the keys under which a manifest of format 1 has their reports.
DEFAULT_CONSUMERS = {"hipdnn": "overrides", "miopen": "databases"}


@cache
def installed_consumers() -> Mapping[str, Consumer]:
    """By name, in the order of the names."""
    return PluginGroup[Consumer](ENTRY_POINT_GROUP, Consumer).one_of_each()


def consumer_named(name: str) -> Consumer:
    """Raises Unavailable if it is not installed."""
    installed = installed_consumers()
    if name not in installed:
        raise Unavailable(
            f"the consumer {name!r} is not installed, or failed to load; there are {', '.join(installed)}"
        )
    return installed[name]


def any_library() -> str:
    """For messages, such as `hipDNN or MIOpen`."""
    return one_of([consumer.title for consumer in installed_consumers().values()])


@cache
def notations() -> Mapping[str, tuple[str, Notation]]:
    """Every notation by its name, with the name of its consumer."""
    # The default consumers come first, so that no plug-in can change the keys that stores already hold.
    names = sorted(installed_consumers(), key=lambda name: name not in DEFAULT_CONSUMERS)
    found: dict[str, tuple[str, Notation]] = {}
    for name in names:
        for offered in consumer_named(name).notations:
            if offered.name in found:
                log.warning("The notation %s of %s is left out: %s has one", offered.name, name, found[offered.name][0])
            else:
                found[offered.name] = (name, offered)
    return found


@cache
def notation(name: str) -> Notation:
    """Raises Unavailable if no installed consumer has it."""
    if name not in notations():
        raise Unavailable(f"no installed consumer has the notation {name}; install Tunery again")
    return notations()[name][1]


def find_key(problem: Problem) -> str | None:
    return notation(FIND_KEY).write(problem)


def perf_key(problem: Problem) -> str | None:
    return notation(PERF_KEY).write(problem)


def other_keys(problem: Problem) -> list[tuple[str, str, str]]:
    """Consumer, notation and text of each of the problem's keys, apart from the two that have their own columns."""
    keys = []
    for name, (consumer, key_notation) in notations().items():
        if not key_notation.is_key or name in (FIND_KEY, PERF_KEY):
            continue
        with passed_over_if_broken(f"the consumer {consumer}"):
            key = key_notation.write(problem)
            if key is not None:
                keys.append((consumer, name, key))
    return keys

"""Telling from their paths which of a folder's databases are those of a fleet's nodes, and of which node."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from tunery.consumers.result_sets import Node
from tunery.formats.miopen.names import user_version_in
from tunery.formats.miopen.renamed import Renamed, taken_apart
from tunery.formats.miopen.system_folder import is_backup
from tunery.runtime.machine import Machine
from tunery.support.files import Source, StrPath

_NUMBERED_CARD = r"(?:gpu|card|device|rank)[-_]?[0-9]+"
_CARD = re.compile(rf"{_NUMBERED_CARD}|[0-9]{{1,2}}|[0-9a-f]{{4}}:[0-9a-f]{{2}}:[0-9a-f]{{2}}\.[0-7]", re.IGNORECASE)
_HOST_AND_CARD = re.compile(rf"(.+)[-_.]({_NUMBERED_CARD})", re.IGNORECASE)
_NO_HOST = re.compile(r"\.config|miopen|gfx[0-9a-f_]+", re.IGNORECASE)
_COPY = re.compile(r"(?:^|[\W_])(?:bak|backups?|copy|old|orig|prev|saved?|te?mp)[0-9]*(?:$|[\W_])|~$", re.IGNORECASE)


class Database(NamedTuple):
    """A find-db or a perf-db that is to be imported."""

    file: Source
    kind: str
    device: str


class NodeDatabase(NamedTuple):
    """One that a fleet's node has written."""

    database: Database
    node: Node
    version: str | None
    """That of the node's MIOpen."""


class _Place(NamedTuple):
    """Where a database lies within the imported folder."""

    database: Database
    folders: tuple[str, ...]
    name: Renamed

    @property
    def words(self) -> list[str]:
        """Those that may name its node. A path need not be UTF-8, which the store's text must be."""
        words = [word for word in (*self.folders, self.name.label) if word and not _NO_HOST.fullmatch(word)]
        return [word.encode(errors="replace").decode() for word in words]


def _without_label(place: _Place, labels: set[str]) -> _Place:
    """In a node's own folder, with no other label beside it, what seems a label may be the end of a build tag."""
    file_name = place.database.file.plain_name
    version = user_version_in(file_name)
    is_in_own_folder = bool(place.folders) and len(labels) == 1
    if not is_in_own_folder or is_backup(file_name) or version is None or place.name.label in place.folders:
        return place
    return place._replace(name=place.name._replace(original=file_name, label="", version=version))


def _user_databases(databases: Sequence[Database], folder: StrPath) -> list[_Place]:
    places = []
    for database in databases:
        folders = PurePath(database.file.name).relative_to(folder).parts[:-1]
        places.append(_Place(database, folders, taken_apart(database.file.plain_name)))
    return [place for place in places if not place.name.is_system]


def _without_copies(places: Sequence[_Place]) -> Iterator[_Place]:
    """A word such as `old` or `tmp` marks a copy, unless every path has it. So does a suffix beside the original."""
    places_by_word = Counter(word for place in places for word in set(place.words))
    paths = {(place.folders, place.database.file.plain_name) for place in places}
    for place in places:
        is_marked = any(_COPY.search(word) and places_by_word[word] < len(places) for word in place.words)
        has_suffix = is_backup(place.database.file.plain_name)
        is_beside_original = (place.folders, place.name.original) in paths
        is_backup_file = has_suffix and (is_beside_original or _COPY.search(place.name.label))
        if not is_marked and not is_backup_file:
            yield place


def _places_of_nodes(databases: Sequence[Database], folder: StrPath) -> list[_Place]:
    """Those that may be a node's. System databases, copies, and the one that MIOpen reads in the folder are not."""
    places = list(_without_copies(_user_databases(databases, folder)))
    labels_by_folder = defaultdict(set)
    for place in places:
        labels_by_folder[place.folders].add(place.name.label)
    places = [_without_label(place, labels_by_folder[place.folders]) for place in places]
    return [place for place in places if place.words]


def _split_at_card(words: Sequence[str]) -> tuple[list[str], str | None]:
    """The words that may name the host, and the card. A first word such as `gpu01` is a host's name."""
    for index, word in reversed(list(enumerate(words))):
        if index > 0 and _CARD.fullmatch(word):
            return list(words[:index]), word
        if match := _HOST_AND_CARD.fullmatch(word):
            return [*words[:index], match[1]], match[2]
    return list(words), None


def _machines(places: Sequence[_Place]) -> list[Machine]:
    """A word that all paths have, such as `userdb`, tells no hosts apart."""
    split = [_split_at_card(place.words) for place in places]
    common = set.intersection(*(set(words) for words, _ in split))
    machines = []
    for words, card in split:
        own_words = dict.fromkeys(word for word in words if word not in common)
        machines.append(Machine("/".join(own_words) or words[-1], card))
    return machines


def _with_versions(found: Sequence[NodeDatabase]) -> Iterator[NodeDatabase]:
    """The name of an SQLite perf-db has no version, so it takes that of its node's find-db."""
    versions = defaultdict(set)
    for one in found:
        if one.version is not None:
            versions[one.node.machine, one.database.device].add(one.version)
    for one in found:
        of_node = versions[one.node.machine, one.database.device]
        yield one._replace(version=min(of_node)) if len(of_node) == 1 else one


def node_databases(databases: Sequence[Database], folder: StrPath) -> list[NodeDatabase]:
    """Those of the folder's databases that are nodes'. None is, unless two nodes have the same kind for one device."""
    places = _places_of_nodes(databases, folder)
    if not places:
        return []
    found = []
    machines_by_kind = defaultdict(set)
    for place, machine in zip(places, _machines(places), strict=True):
        found.append(NodeDatabase(place.database, Node(machine, place.name.original), place.name.version))
        machines_by_kind[place.database.device, place.database.kind].add(machine)
    if all(len(machines) == 1 for machines in machines_by_kind.values()):
        return []
    return list(_with_versions(found))

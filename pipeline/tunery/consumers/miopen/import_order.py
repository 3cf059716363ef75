"""The order in which databases are imported, and which of them are pooled. A later record replaces an earlier one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import PurePath
from typing import NamedTuple

from tunery.consumers.miopen.node_files import Database, NodeDatabase, node_databases
from tunery.consumers.result_sets import Node, Pool
from tunery.errors import log, some_of
from tunery.formats.miopen.renamed import taken_apart
from tunery.formats.miopen.system_folder import is_backup
from tunery.support.files import Source, StrPath, sha256


class Step(NamedTuple):
    """One database of an import. Without a node, its pool is only for the keys that it repeats."""

    database: Database
    pool: Pool
    node: Node | None = None


def warn_of_unread(file: Source) -> None:
    cause = "a backup or the OpenCL backend's, which would replace records that MIOpen reads"
    log.warning("%s: %s; it is not imported", file.name, cause)


def _without_backups(databases: Sequence[Database]) -> Iterator[Database]:
    for database in databases:
        if is_backup(database.file.plain_name):
            warn_of_unread(database.file)
        else:
            yield database


def _is_folders_own(database: Database, folder: StrPath) -> bool:
    """Whether it is a user database that MIOpen reads, when it is pointed at the folder."""
    name = taken_apart(database.file.plain_name)
    return PurePath(database.file.name).parent == PurePath(folder) and not name.is_system and not name.label


def _node_count(members: Sequence[NodeDatabase]) -> int:
    return len({member.node.machine for member in members})


def _precedence(members: Sequence[NodeDatabase]) -> tuple[int, list[int], str]:
    """Of one device's pools, that with the most nodes decides, and then that of the newest MIOpen."""
    version = members[0].version or ""
    return _node_count(members), [int(number) for number in re.findall(r"[0-9]+", version)[:3]], version


def _pools(nodes: Sequence[NodeDatabase]) -> Iterator[list[NodeDatabase]]:
    """One for each device and version. Its files are in the order of their contents, so that no name matters."""
    by_device: dict[str, dict[str | None, list[NodeDatabase]]] = defaultdict(lambda: defaultdict(list))
    for member in sorted(nodes, key=lambda member: sha256(member.database.file.path)):
        by_device[member.database.device][member.version].append(member)
    for device in sorted(by_device):
        pools = sorted(by_device[device].values(), key=_precedence)
        if len(pools) > 1:
            versions = [f"{pool[0].version or 'an unknown one'} on {_node_count(pool)}" for pool in reversed(pools)]
            log.warning(
                "The nodes of %s have different versions of MIOpen, whose times are not pooled: %s. "
                "Of those that have a key, the first decides it",
                device,
                some_of(versions),
            )
        yield from pools


class ImportOrder:
    """Collects an import's databases as steps."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._pool_numbers = count(1)

    def add_alone(self, databases: Sequence[Database]) -> None:
        """Each replaces the records of those before it."""
        for database in databases:
            version = taken_apart(database.file.plain_name).version
            self.steps.append(Step(database, Pool(next(self._pool_numbers), version)))

    def add_folder(self, databases: Sequence[Database], folder: StrPath) -> None:
        """The nodes' pooled records replace those of all other files, except the folder's own user databases.

        `databases` are in MIOpen's order of precedence.
        """
        nodes = node_databases(databases, folder)
        of_nodes = {member.database for member in nodes}
        others = list(_without_backups([database for database in databases if database not in of_nodes]))
        pooled_devices = {member.database.device for member in nodes}
        own = [one for one in others if one.device in pooled_devices and _is_folders_own(one, folder)]
        self.add_alone([database for database in others if database not in own])
        for members in _pools(nodes):
            pool = Pool(next(self._pool_numbers), members[0].version)
            self.steps += [Step(member.database, pool, member.node) for member in members]
        for database in own:
            log.warning("%s is no node's, so its records replace the nodes' pooled ones", database.file.name)
        self.add_alone(own)

    def mention_unpooled(self) -> None:
        """Files that MIOpen gave one name may be nodes' all the same, as when a shell has listed them."""
        by_name = defaultdict(list)
        for step in self.steps:
            if step.node is None and step.database.kind == "find-db":
                file = step.database.file
                by_name[step.database.device, taken_apart(file.plain_name).original].append(file.name)
        for names in by_name.values():
            if len(set(names)) > 1:
                log.info(
                    "Of %s, the last that has a key decides it. To pool nodes' user databases, import their folder",
                    some_of(names),
                )

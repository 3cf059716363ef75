"""Choosing the build that each folder of a release is written from, and each selector learned from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import duckdb

from tunery.consumers.registry import DEFAULT_CONSUMERS
from tunery.errors import InputError
from tunery.providers.info import ProviderInfo, Target
from tunery.store.schema import MEASURED
from tunery.store.store import records

# The newest build is the one that was last seen on a worker, of those that have results.
_NEWEST_FIRST = f"""
    SELECT * FROM builds JOIN devices USING (device)
    SEMI JOIN (SELECT DISTINCT device, provider, build, method FROM stored_results)
        USING (device, provider, build, method)
    ORDER BY device, provider, source = '{MEASURED}' DESC, last_seen DESC"""


@dataclass(frozen=True, kw_only=True)
class ChosenBuild:
    """A device and a provider, with the one build that the release takes. It makes one folder."""

    device: str
    provider: str
    db_name: str
    synthetic: bool
    build: str
    method: str
    facts: Mapping[str, Any]
    files: Mapping[str, str]
    """The digests of the workers' installed files, by name."""
    consumers: Sequence[str]

    @classmethod
    def of(cls, info: ProviderInfo) -> Self:
        """A worker's own build, for reading its races. It has no files and no consumers."""
        return cls(
            device=info.device.name,
            provider=info.provider,
            db_name=info.device.db_name,
            synthetic=info.device.synthetic,
            build=info.build,
            method=info.method,
            facts=info.facts,
            files={},
            consumers=(),
        )

    @property
    def target(self) -> Target:
        return Target(self.device, self.provider, self.build, self.method)

    @property
    def import_names(self) -> list[str]:
        """The devices whose imported results serve this one.

        Libraries name their files for a kind of GPU, and a build may have a name of its own for it.
        """
        return [self.device, self.db_name, self.facts.get("db_name", self.db_name)]


def _chosen_build(row: Mapping[str, Any]) -> ChosenBuild:
    return ChosenBuild(
        device=row["device"],
        provider=row["provider"],
        db_name=row["db_name"],
        synthetic=row["synthetic"],
        build=row["build"],
        method=row["method"],
        facts=json.loads(row["facts"]) if row["source"] == MEASURED else {},
        files=json.loads(row["files"] or "{}") if row["source"] == MEASURED else {},
        consumers=list(DEFAULT_CONSUMERS) if row["consumers"] is None else row["consumers"],
    )


def choose_builds(db: duckdb.DuckDBPyConnection, wanted: Sequence[str]) -> list[ChosenBuild]:
    """For each device and provider, a build whose id begins as one of `wanted` does, or else the newest."""
    rows = records(db, _NEWEST_FIRST)
    for prefix in wanted:
        if not any(row["build"].startswith(prefix) for row in rows):
            raise InputError(f"the store has no build {prefix}; `tunery sql 'FROM builds'` lists them")
    wanted_rows = [row for row in rows if row["build"].startswith(tuple(wanted))]
    chosen: dict[tuple[str, str], Mapping[str, Any]] = {}
    for row in wanted_rows + rows:
        chosen.setdefault((row["device"], row["provider"]), row)
    return [_chosen_build(chosen[key]) for key in sorted(chosen)]


def named_builds(builds: Sequence[ChosenBuild], device: str | None, provider: str | None) -> list[ChosenBuild]:
    """Those of one device or one provider, if any is named. Raises InputError if that leaves none."""
    named = [one for one in builds if device in (None, one.device, one.db_name) and provider in (None, one.provider)]
    if builds and not named:
        held = ", ".join(f"{one.provider} on {one.device}" for one in builds)
        raise InputError(
            f"the store has no results of {provider or 'a provider'} on {device or 'a device'}, only of {held}"
        )
    return named

"""Telling whether an import would only repeat the last one."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tunery import __version__
from tunery.consumers import ResultSet
from tunery.store.catalog import Catalog
from tunery.store.healing import heal
from tunery.store.imported_rows import import_facts
from tunery.store.schema import IMPORTED
from tunery.store.store import Store, reading
from tunery.support.files import Source

Facts = Mapping[str, Any]

# Times and parameters do not replace each other, so each has its own latest import.
_LATEST_IMPORTS = f"""
    SELECT device, provider, list(facts ORDER BY recorded_at) FROM (
        FROM stored_builds JOIN (SELECT run_id, tunery_version FROM runs WHERE status = 'finished') USING (run_id)
        WHERE source = '{IMPORTED}' AND recorded_at > ?::TIMESTAMP
        QUALIFY run_id = arg_max(run_id, recorded_at) OVER (PARTITION BY device, provider, facts ->> 'timed')
    ) WHERE tunery_version = ? GROUP BY device, provider, facts ->> 'timed'"""


def _repeats(new: Sequence[Facts], old: Sequence[Facts]) -> bool:
    """Each has the facts of an import's sets, in order. A pool with one node more or less is another pool."""
    if not old or any("node" in facts for facts in (*new, old[-1])):
        return new == old
    new_digests = {digest for facts in new for digest in facts["files"].values()}
    return new == old or new_digests <= set(old[-1]["files"].values())


def were_imported_last(store: Store, sets: Sequence[ResultSet], digests: Mapping[Source, str]) -> bool:
    """Only this version's imports count, since a newer one may read more of the same files.

    Nor do those from before a loss of rows, which importing again may make good.
    """
    heal(store)
    damaged_at = Catalog.read(store.path).damaged_at or "-infinity"
    with reading(store.path) as db:
        rows = db.execute(_LATEST_IMPORTS, [damaged_at, __version__]).fetchall()
    latest = {}
    for device, provider, texts in rows:
        old = [json.loads(text) for text in texts]
        latest[device, provider, old[0].get("timed")] = old
    given = defaultdict(list)
    for results in sets:
        facts = import_facts(results, digests)
        given[results.device.name, results.provider, facts["timed"]].append(facts)
    return all(_repeats(new, latest.get(group, [])) for group, new in given.items())

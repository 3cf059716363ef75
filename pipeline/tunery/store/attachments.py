"""The attachments of a store's problems. They are blobs, and each run's settings say which problem has which."""

import json
from collections.abc import Iterable

from tunery.problems.problem import Problem
from tunery.store.store import Store, reading

_SETTING = "attachments"
_OLDEST_FIRST = (
    f"SELECT settings -> '{_SETTING}' FROM runs WHERE json_exists(settings, '{_SETTING}') ORDER BY started_at"
)


def keep_attachments(store: Store, problems: Iterable[Problem]) -> dict[str, object]:
    """Returns what is to be added to the run's settings."""
    digests = {problem.id: store.add_blob(problem.attachment) for problem in problems if problem.attachment}
    return {_SETTING: digests} if digests else {}


def with_attachments(store: Store, problems: Iterable[Problem]) -> list[Problem]:
    """Each that has none gets its latest, if the store has that intact."""
    digests: dict[str, str] = {}
    with reading(store.path) as db:
        for (text,) in db.execute(_OLDEST_FIRST).fetchall():
            digests.update(json.loads(text))
    attached = []
    for problem in problems:
        digest = digests.get(problem.id)
        if not problem.attachment and digest and not store.blob_damage(digest):
            problem = problem.with_attachment(store.blob_path(digest).read_bytes())
        attached.append(problem)
    return attached

"""Writing an entry for each tuning key, under each name by which the application may look for it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from tunery.consumers import Draft, Notation, Race, Result, Written
from tunery.consumers.sharing import best_for_all
from tunery.consumers.triton.origins import Origin, origins_in
from tunery.formats.triton.cache import EntryName, entry_text
from tunery.formats.triton.calls import Identity
from tunery.formats.triton.configs import config_of
from tunery.hooks.triton_calls import text_digest
from tunery.problems.problem import Problem
from tunery.support.files import write_lines

CACHE_FOLDER = "cache"


def entry_key(problem: Problem) -> str | None:
    """Problems that have the same get the same entry."""
    call = Identity.of(problem)
    if call is None or call.uncached:
        return None
    return f"{call.kernel} {call.key} {call.source} {text_digest(call.listed)}"


ENTRY_KEY = Notation("triton-key", write=entry_key, is_key=True, is_shared=True)


def entry_path(call: Identity, origin: Origin, facts: Mapping[str, str]) -> str:
    """`facts` are the provider's, so a capture serves for any GPU."""
    name = EntryName(facts["triton_key"], facts["backend"], origin.cache_key, origin.variables, call.key, call.listed)
    return name.path(call.kernel)


def _origins_for(draft: Draft) -> Iterator[Origin]:
    """Those with the Triton and the compiler's variables that were measured with."""
    for origin in origins_in(draft.applications):
        is_same_triton = origin.triton_key == text_digest(draft.facts["triton_key"])
        if is_same_triton and origin.variables == draft.facts["variables"]:
            yield origin._replace(backend=draft.facts["backend"])


class _Writer:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._origins = list(_origins_for(draft))
        self._sharers = draft.sharers(ENTRY_KEY.name)
        self._used_origins: dict[str, Origin] = {}
        self._listed: list[Result] = []
        self._out_of_reach: list[Result] = []
        self._entries: list[dict[str, str]] = []

    def add(self, races: Sequence[Race]) -> None:
        """`races` are those of one key."""
        call = Identity.of(races[0].problem)
        assert call is not None
        entry = {"kernel": call.kernel, "key": call.key, "source": call.source, "configs": text_digest(call.listed)}
        why_not = f"Triton does not cache it, since {call.uncached}" if call.uncached else self._write(call, races)
        self._entries.append(entry | {"why_not": why_not} if why_not else entry)

    def _write(self, call: Identity, races: Sequence[Race]) -> str | None:
        """Returns why there is no entry, if there is none."""
        facts = self._draft.facts
        origins = [origin for origin in self._origins if origin.source == call.source]
        if not origins:
            return f"no capture of it ran on a GPU with this Triton {facts['version']} and its variables"
        are_raced = {race.problem_id for race in races} >= set(self._sharers.get(entry_key(races[0].problem) or "", ()))
        winner = best_for_all(races, can_name=lambda candidate: True) if are_raced else None
        if winner is None:
            return "no config has passed the check on all calls with this key"
        chosen = [result for race in races for result in race.ranked if result.candidate == winner]
        self._listed += chosen
        for race in races:
            self._out_of_reach += takewhile(lambda result: result.candidate != winner, race.ranked)
        text = entry_text(call.key, config_of(winner.params), chosen[0].time_ms)
        for origin in origins:
            write_lines(self._draft.path / CACHE_FOLDER / entry_path(call, origin, facts), [text])
            self._used_origins[origin.fact[0]] = origin
        return None

    def written(self) -> Written:
        origins = [origin._asdict() for origin in self._used_origins.values()]
        report: dict[str, Any] = {"entries": self._entries, "origins": origins}
        return Written(self._listed, report, out_of_reach=self._out_of_reach)


def write_cache(draft: Draft) -> Written:
    groups: dict[str, list[Race]] = defaultdict(list)
    for race in draft.races:
        if Identity.of(race.problem):
            groups[entry_key(race.problem) or race.problem_id].append(race)
    writer = _Writer(draft)
    for key in sorted(groups):
        writer.add(groups[key])
    return writer.written()

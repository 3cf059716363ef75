"""A folder's cache entries, as Triton would find them."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tunery.consumers import Captured, Loading, Lookup, Pick, ReleaseFiles
from tunery.consumers.triton.origins import Origin
from tunery.consumers.triton.writing import CACHE_FOLDER, entry_path
from tunery.errors import InputError, some_of
from tunery.formats.triton.cache import SUFFIX, winner_in
from tunery.formats.triton.calls import Identity
from tunery.formats.triton.configs import params_of
from tunery.hooks.triton_calls import text_digest
from tunery.problems.problem import Problem
from tunery.providers import ProviderInfo
from tunery.support.files import replacing


class CacheFiles(ReleaseFiles):
    """The entries for one GPU model. Triton's names for them say only the architecture."""

    keeps_writable_folder = True

    @cached_property
    def _origins(self) -> list[Origin]:
        """The latest first."""
        return [Origin(**fields) for fields in self.folder.report["origins"]]

    def _origins_of(self, source: str) -> list[Origin]:
        return [origin for origin in self._origins if origin.source == source]

    @property
    def _cache(self) -> Path:
        return self.folder.path / CACHE_FOLDER

    def look_up(self, problem: Problem) -> Pick | None:
        call = Identity.of(problem)
        if call is None or call.uncached:
            return None
        names = [entry_path(call, origin, self.folder.facts) for origin in self._origins_of(call.source)]
        paths = [self._cache / name for name in names if (self._cache / name).exists()]
        winners = {params_of(winner_in(path.read_bytes(), str(path))) for path in paths}
        if len(winners) > 1:
            raise InputError(f"the entries of {call.kernel} {call.key} differ between captures")
        return Pick(call.kernel, winners.pop()) if winners else None

    def variables(self, writable_folder: Callable[[], Path]) -> Mapping[str, str]:
        """Triton compiles into the same folder, so it gets a copy."""
        if not self._origins:
            return {}
        folder = writable_folder() / "triton"
        for path in self._cache.glob(f"*/*{SUFFIX}"):
            with replacing(folder / path.relative_to(self._cache)) as staged:
                shutil.copyfile(path, staged)
        return {"TRITON_CACHE_DIR": str(folder), "TRITON_CACHE_AUTOTUNING": "1"}

    def _why_not_found(self, source: str, installed: ProviderInfo) -> str:
        """Empty if the entries of any one capture would be."""
        facts = {**installed.facts, "triton_key": text_digest(installed.facts["triton_key"])}
        reasons = [[*origin.triton_differences(facts), *origin.edits()] for origin in self._origins_of(source)]
        fewest = min(reasons, key=len)
        return "; ".join(fewest)

    def misses(self, installed: ProviderInfo) -> Iterator[str]:
        entries = [entry for entry in self.folder.report["entries"] if "why_not" not in entry]
        reasons = {source: self._why_not_found(source, installed) for source in {entry["source"] for entry in entries}}
        # The entries of a kernel from before an edit are no loss once it has been tuned again.
        found = {(entry["kernel"], entry["key"]) for entry in entries if not reasons[entry["source"]]}
        for entry in entries:
            if (entry["kernel"], entry["key"]) not in found:
                yield f"Triton would not find the entry of {entry['kernel']} {entry['key']}: {reasons[entry['source']]}"

    def warnings(self, loading: Loading) -> Iterator[str]:
        yield from super().warnings(loading)
        if loading.installed and (misses := list(self.misses(loading.installed))):
            yield misses[0] + (f", nor {len(misses) - 1} more, which `verify --live` lists" if misses[1:] else "")
        if lacking := {entry["kernel"] for entry in self.folder.report["entries"] if "why_not" in entry}:
            yield f"Triton will tune some calls of {some_of(sorted(lacking))} itself; the manifest says why"
        if os.environ.get("TRITON_CACHE_MANAGER"):
            yield "TRITON_CACHE_MANAGER is set, so Triton may not read its cache folder"

    def _why_missed(self, call: Identity, origin: Origin | None) -> str:
        """The first thing in which the call differs from the release's entries."""
        if call.uncached or origin is None:
            return f"Triton does not cache it, since {call.uncached or 'it runs in the interpreter'}"
        entries = self.folder.report["entries"]
        narrowings = [
            ("kernel", call.kernel, "the release has no kernel of this name"),
            ("source", call.source, "the kernel, or a function or constant that it uses, has been edited"),
            ("key", call.key, f"the tuning key {call.key} was not tuned"),
            ("configs", text_digest(call.listed), "its list of configs has changed"),
        ]
        for name, value, reason in narrowings:
            entries = [entry for entry in entries if entry[name] == value]
            if not entries:
                return reason
        if "why_not" in entries[0]:
            return str(entries[0]["why_not"])
        known = self._origins_of(call.source)
        if differences := list(known[0].triton_differences(origin._asdict())):
            return "; ".join(differences)
        if all(one.cache_key != origin.cache_key for one in known):
            return "the kernel has moved to another line; tuning this capture mends that, and measures nothing"
        return "the application has changed TRITON_CACHE_DIR or TRITON_CACHE_AUTOTUNING, or has its own cache manager"

    def with_lookups(self, entries: Sequence[Captured], loading: Loading) -> list[Captured]:
        """Triton itself has said whether it found an entry."""
        marked = []
        for entry in entries:
            call = Identity.of(entry.problem) if entry.problem else None
            if call and entry.details["was_cached"]:
                entry = replace(entry, lookup=Lookup.HIT)
            elif call:
                entry = replace(entry, lookup=Lookup.MISS, why_missed=self._why_missed(call, entry.details["origin"]))
            marked.append(entry)
        return marked

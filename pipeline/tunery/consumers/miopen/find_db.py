"""Writing a folder's find-db: our records, the imported ones, and beneath them the base's, byte for byte."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from tunery.consumers import Imported
from tunery.consumers.miopen.parameter_choice import Choice
from tunery.errors import log
from tunery.formats.miopen import records
from tunery.formats.miopen.keys import LETTERS, find_key_op
from tunery.formats.miopen.names import MiopenTarget
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source, write_lines

# A record's key, and its items as the file has them after the `=`.
Record = tuple[str, str]

_FETCHED_ROWS = 10_000
_PREFIX_CASES = " ".join(f"WHEN '{LETTERS[op]}' THEN '{prefix}'" for op, prefix in records.ALGORITHM_PREFIXES.items())
# `records.find_item` in SQL, which is several times faster. A key's pass is the last letter before its suffixes.
# In a key that is not understood, a type's name may have an underscore too.
_PASS_SQL = """if(
    problem_id IS NULL, regexp_extract(find_key, '-([FBW])(_|$)', 1), right(split_part(find_key, '_', 1), 1)
)"""
_ITEM_SQL = f"""coalesce(
    message,
    solver || ':' || time_ms || ',' || workspace_bytes || ','
        || CASE {_PASS_SQL} {_PREFIX_CASES} END || algorithm
)"""


def _imported_items(imported: Imported) -> Iterator[tuple[str, str]]:
    """Each item with its key. DuckDB's sort spills to disk and its `string_agg` does not, so Python joins them."""
    items = imported.rankings.order("find_key, place").project(f"find_key, {_ITEM_SQL}")
    for batch in items.to_arrow_reader(_FETCHED_ROWS):
        yield from zip(batch[0].to_pylist(), batch[1].to_pylist(), strict=True)


def _imported_records(imported: Imported) -> Iterator[Record]:
    for key, items in groupby(_imported_items(imported), key=itemgetter(0)):
        yield key, ";".join(item for _, item in items)


def _chosen_records(choice: Choice) -> Iterator[Record]:
    for key in sorted(choice.records):
        yield key, choice.find_line(key).partition("=")[2]


def _in_legacy_form(current: Iterable[Record]) -> Iterator[Record]:
    left_out = 0
    for key, items in current:
        op = find_key_op(key)
        entries = [records.parse_find_item(item, op) for item in items.split(";")]
        kept = records.one_for_each_algorithm(entries)
        left_out += len(entries) - len(kept)
        yield key, ";".join(records.legacy_find_item(entry, op) for entry in kept)
    if left_out:
        log.warning("%d find-db entries are left out: up to ROCm 5.5 a record has one for each algorithm", left_out)


def _in_current_form(mixed: Iterable[Record]) -> Iterator[Record]:
    for key, items in mixed:
        yield key, ";".join(map(records.in_current_form, items.split(";")))


def our_records(choice: Choice, imported: Imported, target: MiopenTarget, *, convert: bool) -> Iterator[Record]:
    """In the order of their keys. `convert` rewrites imported legacy entries in the current form."""
    merged = heapq.merge(_chosen_records(choice), _imported_records(imported))
    if target.legacy_find_db:
        return _in_legacy_form(merged)
    if convert:
        return _in_current_form(merged)
    return iter(merged)


def base_records(files: Sequence[Source], diagnostics: Diagnostics) -> dict[str, str]:
    """Items by key, with whatever faults they have: what was not retuned must behave as it does installed."""
    found = {}
    for file in files:
        for _, key, items in records.split_lines(file, diagnostics):
            found[key] = items
    return found


def write_find_db(path: Path, ours: Iterable[Record], base: Mapping[str, str]) -> dict[str, str]:
    """Returns the records of the base that none of ours replaced. An empty file is not left."""
    kept = {}

    def lines() -> Iterator[str]:
        our_lines = ((key, items, False) for key, items in ours)
        base_lines = ((key, base[key], True) for key in sorted(base))
        previous_key = None
        # The merge is stable, so of two records with one key ours comes first.
        for key, items, is_from_base in heapq.merge(our_lines, base_lines, key=itemgetter(0)):
            if key == previous_key:
                continue
            previous_key = key
            if is_from_base:
                kept[key] = items
            yield f"{key}={items}"

    write_lines(path, lines())
    if not path.stat().st_size:
        path.unlink()
    return kept


def warn_of_unread_form(kept: Mapping[str, str], target: MiopenTarget) -> None:
    """The base's records are never converted, so an old MIOpen may be unable to read them."""
    if not target.legacy_find_db:
        return
    unread = [key for key, items in kept.items() if not records.is_legacy(items.partition(";")[0])]
    if unread:
        message = "%d records of the base are in the current form, which ROCm %s does not read"
        log.warning(message, len(unread), target.rocm)

"""Writing a folder's override file."""

from collections.abc import Iterator, Mapping, Sequence

from tunery.consumers import Diagnostics, Draft, Result, Written, write_lines
from tunery.consumers.gemm.choosing import Choice, choices, predicted_choices
from tunery.consumers.gemm.laying import laid_over
from tunery.consumers.gemm.notations import OVERRIDE_KEY
from tunery.formats.gemm.override import (
    OVERRIDE_NAME,
    OverrideFile,
    OverrideRow,
    is_override_file,
    library_indices,
    new_row,
    override_key,
    read_override,
)
from tunery.formats.gemm.solutions import UNNAMED_HIPBLASLT
from tunery.providers import Candidate


def _has_usable_index(candidate: Candidate) -> bool:
    return candidate.params.isdecimal() and int(candidate.params) > 0


def _imported_files(draft: Draft) -> list[tuple[str, OverrideFile]]:
    """With their names, the oldest first."""
    files = [file for file in draft.imported.files() if is_override_file(file.head())]
    return [(file.name, read_override(file, Diagnostics(is_silent=True))) for file in files]


def _measured_rows(chosen: Sequence[Choice[str]], facts: Mapping[str, str]) -> Iterator[OverrideRow]:
    for choice in chosen:
        if choice.candidate:
            index = int(choice.candidate.params)
            yield new_row(choice.call, index, choice.results[0].time_ms, facts["db_name"], facts["compute_units"])


def _imported_in_force(draft: Draft, indices: Mapping[str, int]) -> Iterator[Result]:
    for race in draft.races:
        index = indices.get(OVERRIDE_KEY.write(race.problem) or "")
        if not race.is_measured and index is not None:
            in_force = UNNAMED_HIPBLASLT, str(index)
            yield from (one for one in race.ranked if (one.candidate.solver, one.candidate.params) == in_force)


def write_overrides(draft: Draft) -> Written:
    """The measured rows, over those of the imported files of the same build."""
    imported = _imported_files(draft)
    if not draft.facts and not imported:
        return Written(listed=(), out_of_reach=())
    revision = draft.facts["revision"] if draft.facts else imported[-1][1].revision or ""
    chosen = choices(draft, OVERRIDE_KEY, override_key, _has_usable_index)
    by_key = {choice.key: choice for choice in chosen}

    carried = laid_over(file.rows for _, file in imported if file.revision == revision)
    carried = [row for row in carried if not (row.key in by_key and by_key[row.key].overrules(str(row.index)))]
    taken = {*by_key, *(row.key for row in carried)}
    predicted = predicted_choices(draft, override_key, _has_usable_index, taken) if draft.facts else []
    chosen += predicted
    rows = [*carried, *_measured_rows(chosen, draft.facts)]
    path = draft.path / OVERRIDE_NAME
    write_lines(path, OverrideFile(revision, rows).lines())

    without_row = [choice for choice in chosen if choice.candidate is None]
    report = {
        "revision": revision,
        "rows": len(rows),
        "carried_rows": len(carried),
        "shared_keys": sum(len(choice.races) > 1 for choice in chosen),
        "keys_without_row": [choice.key for choice in without_row],
        "left_to_default": [race.problem_id for choice in without_row for race in choice.races if race.ranked],
        "files_of_other_builds": [name for name, file in imported if file.revision != revision],
    }
    if predicted:
        report["predicted_keys"] = [choice.key for choice in predicted]
    indices = library_indices(path.read_text(encoding="utf-8"), revision)
    listed = [*(result for choice in chosen for result in choice.results), *_imported_in_force(draft, indices)]
    return Written(listed, report, out_of_reach=[result for choice in chosen for result in choice.out_of_reach])

"""Writing a folder's results files."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from tunery.consumers import Diagnostics, Draft, Result, Written, write_lines
from tunery.consumers.gemm.choosing import Choice, choices, predicted_choices
from tunery.consumers.gemm.laying import laid_over
from tunery.consumers.gemm.notations import TUNABLEOP_KEY
from tunery.consumers.gemm.tunableop.applications import application_validators
from tunery.errors import InputError
from tunery.formats.gemm.solutions import CUBLASLT, DEFAULT, AlgoConfig
from tunery.formats.gemm.tunableop_files import RESULTS_NAME, Row, TunableOpFile, is_tunableop_file, read_tunableop
from tunery.formats.gemm.tunableop_keys import Key, cublaslt_name, hipblaslt_name, solver_and_params
from tunery.formats.gemm.validators import Validators
from tunery.problems.gemm.problems import gemm_of
from tunery.providers import Candidate

DEVICES_OPTION = "tunableop_devices"

_USUAL_DEVICES = 8
_MAX_DEVICES = 256


def _device_count(draft: Draft) -> int:
    given = draft.options.consumer_options.get(DEVICES_OPTION, str(_USUAL_DEVICES))
    if not given.isdecimal() or not 1 <= int(given) <= _MAX_DEVICES:
        raise InputError(f"{DEVICES_OPTION} must be 1 to {_MAX_DEVICES}, got {given!r}")
    return int(given)


def _imported_files(draft: Draft) -> list[tuple[str, TunableOpFile]]:
    """With their names, the oldest first."""
    files = [file for file in draft.imported.files() if is_tunableop_file(file.head())]
    return [(file.name, read_tunableop(file, Diagnostics(is_silent=True))) for file in files]


def _can_load(validators: Validators, candidate: Candidate) -> bool:
    return validators.loads_solutions or candidate.solver == DEFAULT


def _solution(choice: Choice[Key], validators: Validators) -> str:
    """PyTorch's own default need not be the library's, so a default that wins is not pinned."""
    candidate = choice.candidate
    if candidate is None or choice.is_default:
        return DEFAULT
    if validators.provider == CUBLASLT:
        return cublaslt_name(AlgoConfig.parse(candidate.solver, candidate.params))
    return hipblaslt_name(candidate.params, None if validators.has_lds else choice.call.trans)


def _measured_rows(chosen: Sequence[Choice[Key]], validators: Validators) -> Iterator[Row]:
    for choice in chosen:
        if choice.results:
            yield Row(choice.key, _solution(choice, validators), f",{choice.results[0].time_ms:g}")


def _imported_in_force(draft: Draft, validators: Validators, rows: Sequence[Row]) -> Iterator[Result]:
    solutions = {row.key: solver_and_params(row.solution or "") for row in reversed(rows)}
    for race in draft.races:
        call = None if race.is_measured else gemm_of(race.problem)
        key = validators.key_of(call) if call else None
        if key in solutions:
            yield from (one for one in race.ranked if (one.candidate.solver, one.candidate.params) == solutions[key])


def _is_overruled(row: Row, by_key: Mapping[Key, Choice[Key]]) -> bool:
    return row.key in by_key and by_key[row.key].overrules(solver_and_params(row.solution or "")[1])


def write_results(draft: Draft) -> Written:
    """The measured rows, over those of the imported files with the same validators. Each ordinal gets a copy."""
    imported = _imported_files(draft)
    validators, why_not = application_validators(draft, [file for _, file in imported])
    if validators is None:
        return Written(listed=(), report={"why_not": why_not} if why_not else {}, out_of_reach=())
    chosen = choices(draft, TUNABLEOP_KEY, validators.key_of, partial(_can_load, validators))
    by_key = {choice.key: choice for choice in chosen}

    carried = laid_over(file.rows for _, file in imported if file.validators == validators.values)
    carried = [row for row in carried if row.solution and not _is_overruled(row, by_key)]
    taken = {*by_key, *(row.key for row in carried)}
    predicted = predicted_choices(draft, validators.key_of, partial(_can_load, validators), taken)
    chosen += predicted
    rows = [*carried, *_measured_rows(chosen, validators)]
    device_count = _device_count(draft)
    for ordinal in range(device_count):
        write_lines(draft.path / (RESULTS_NAME % ordinal), TunableOpFile(validators.values, rows).lines())

    named = [choice for choice in chosen if not choice.is_default]
    report = {
        "validators": dict(validators.values),
        "devices": device_count,
        "rows": len(rows),
        "carried_rows": len(carried),
        "workspace_bytes": max((result.workspace_bytes for choice in named for result in choice.results), default=0),
        "left_to_default": [race.problem_id for one in chosen if one.is_default for race in one.races if race.ranked],
        "files_of_other_builds": [name for name, file in imported if file.validators != validators.values],
    }
    if predicted:
        report["predicted_keys"] = [str(choice.key) for choice in predicted]
    if not validators.loads_solutions:  # the plans still have the winners, for programs that launch them themselves
        return Written(listed=(), report=report, out_of_reach=())
    listed = [*(result for choice in chosen for result in choice.results), *_imported_in_force(draft, validators, rows)]
    return Written(listed, report, out_of_reach=[result for choice in chosen for result in choice.out_of_reach])

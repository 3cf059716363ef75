"""`tunery cover`: a release with predicted entries for problems that nobody has measured."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from tunery.cluster.workers import Wanted, Worker
from tunery.errors import InputError, Unavailable, log
from tunery.inputs.reading import Input, read_problems
from tunery.inputs.workload import Entry, Workload
from tunery.measure.jobs import Job
from tunery.measure.supervisor import Supervisor
from tunery.options.tuning import TuneKeywords, TuneOptions
from tunery.providers import Candidate, ProviderInfo
from tunery.publishing.publisher import publish_with
from tunery.selecting.predicting import Adviser, Prediction, advisers
from tunery.selecting.selector import Guess
from tunery.store.chosen_builds import ChosenBuild
from tunery.store.deciding import IMPORTED_KEY, IMPORTED_ROWS, MEASURED_ROWS
from tunery.store.problem_texts import stored_text
from tunery.store.rows import job_perf_key
from tunery.store.runs import recorded_run
from tunery.store.schema import IMPORTED, table_of
from tunery.store.store import Store, reading
from tunery.tuning.devices import Devices
from tunery.tuning.foreseeing import import_names
from tunery.tuning.planning import filed_key

# A library takes the first entry that applies and fits, so a record has some in reserve.
_ENTRIES = 4
# Without a worker, a solver must be this likely to apply and to be fast.
_LEAST_PRESENCE = 0.5
# An application allocates what a record asks for, so a bound beyond this many times the tensors' size is of no use.
_MOST_WORKSPACE = 8
_SMALL_WORKSPACE_BYTES = 64 << 20
_HELD = f"SELECT {IMPORTED_KEY} FROM ({MEASURED_ROWS}) UNION SELECT {IMPORTED_KEY} FROM ({IMPORTED_ROWS})"


@dataclass
class Covered:
    """What `cover` has done for one device and provider. The numbers count problems."""

    device: str
    provider: str
    confirmed: bool
    """A worker was at hand."""
    predicted: int = 0
    already_held: int = 0
    left_out: list[str] = field(default_factory=list)
    """A sentence for each problem that has no entry."""


@dataclass(frozen=True)
class CoverSummary:
    """What `cover` returns."""

    folders: Sequence[Covered]
    release: Path


class _Witness(NamedTuple):
    worker: Worker
    info: ProviderInfo


def _serves(info: ProviderInfo, build: ChosenBuild) -> bool:
    is_imported = (build.provider, build.build) == (info.provider, IMPORTED)
    return info.target == build.target or (is_imported and build.device in import_names(info))


def _witness(build: ChosenBuild, options: TuneOptions, cleanup: ExitStack) -> _Witness | None:
    try:
        workers = Devices(Wanted.of([build.provider]), replace(options, dry_run=True, use_ray=True), cleanup).ready
    except (Unavailable, InputError):
        return None
    found = (_Witness(worker, info) for worker in workers for info in worker.profiles.values() if _serves(info, build))
    return next(found, None)


def _unconfirmed(prediction: Prediction) -> Iterator[tuple[Candidate, int]]:
    problem = prediction.problem
    limit = max(_SMALL_WORKSPACE_BYTES, _MOST_WORKSPACE * sum(one.nbytes for one in problem.inputs + problem.outputs))
    firsts = {guess.solver: guess for guess in reversed(prediction.ranking)}
    for guess in prediction.ranking:
        if firsts[guess.solver] is guess and guess.presence >= _LEAST_PRESENCE and guess.workspace_bytes <= limit:
            yield Candidate(guess.engine, guess.solver, guess.params or "", guess.algorithm), guess.workspace_bytes


def _guess_for(candidate: Candidate, ranking: Sequence[Guess]) -> Guess:
    of_solver = [guess for guess in ranking if guess.solver == candidate.solver]
    return next((guess for guess in of_solver if guess.params == candidate.params), of_solver[0])


def _rows(entry: Entry, prediction: Prediction, witness: _Witness | None) -> Iterator[dict[str, Any]]:
    predicted = tuple((guess.solver, guess.params) for guess in prediction.ranking)
    job = Job(prediction.provider, entry.problem, entry.find_key, predicted=predicted)
    if witness is None:
        chosen = list(_unconfirmed(prediction))[:_ENTRIES]
    else:
        chosen = witness.worker.call(Supervisor.confirm, job, _ENTRIES).result()
    timed = sorted((_guess_for(candidate, prediction.ranking).time_ms, candidate, size) for candidate, size in chosen)
    for rank, (time_ms, candidate, workspace_bytes) in enumerate(timed, 1):
        yield {
            "problem_id": entry.problem.id,
            "find_key": entry.find_key,
            "perf_key": job_perf_key(job),
            "graph": stored_text(entry.problem) if rank == 1 else None,
            "calls": entry.calls,
            "rank": rank,
            "engine": candidate.engine,
            "solver": candidate.solver,
            "algorithm": candidate.algorithm,
            "params": candidate.params,
            "time_ms": time_ms,
            "workspace_bytes": workspace_bytes,
            "confirmed": witness is not None,
            "confidence": prediction.confidence,
        }


def _cover_one(
    store: Store, workload: Workload, adviser: Adviser, witness: _Witness | None
) -> tuple[Covered, list[dict[str, Any]]]:
    build = adviser.build
    target = build.target.parameters
    with reading(store.path) as db:
        held = {key for (key,) in db.execute(_HELD, target | {"devices": build.import_names}).fetchall()}
    covered = Covered(build.device, build.provider, confirmed=witness is not None)
    rows = []
    for given in workload:
        entry = replace(given, find_key=filed_key(given, witness.info)) if witness else given
        name = entry.find_key or entry.problem.id
        if name in held:
            covered.already_held += 1
            continue
        prediction = adviser.prediction(entry)
        if prediction.ranking and (own := [target | row for row in _rows(entry, prediction, witness)]):
            rows += own
            covered.predicted += 1
        else:
            no_entry = "no predicted solver applies" if witness else "no solver is sure enough without a worker"
            covered.left_out.append(f"{name}: {prediction.abstained or no_entry}")
    return covered, rows


def cover(*inputs: Input, confirm: bool = True, **options: Unpack[TuneKeywords]) -> CoverSummary:
    """Predict entries for the inputs' problems that the store lacks, keep them in it, and publish a release with them.

    Nothing is launched. With `confirm`, a worker that has the device and the build is asked which solvers apply, if
    there is one. It takes the keywords of `tune`. Raises InputError if the store has no selector.
    """
    settings = TuneOptions(**options)
    store = Store(settings.store)
    sizes: dict[str, Any] = {"batch": settings.batch, "dims": settings.dims, "share": settings.share}
    workload = read_problems(*inputs, strict=settings.strict, **sizes)
    folders = []
    rows = []
    reasons = []
    providers: Sequence[str | None] = settings.providers
    for provider in providers or [None]:
        for adviser in advisers(store, None, provider, settings.publish.builds):
            if isinstance(adviser.selector, str):
                reasons.append(adviser.selector)
                continue
            with ExitStack() as cleanup:
                witness = _witness(adviser.build, settings, cleanup) if confirm else None
                covered, own_rows = _cover_one(store, workload, adviser, witness)
            folders.append(covered)
            rows += own_rows
    if not folders:
        raise InputError(f"nothing is covered: {reasons[0]}")
    for reason in reasons:
        log.warning("Not covered: %s", reason)
    names = [given.name if isinstance(given, Workload) else str(given) for given in inputs]
    with recorded_run(store, "cover", names, {}) as run:
        of_run = {"run_id": run.id, "recorded_at": run.clock.now()}
        store.append(predicted=table_of("predicted", (row | of_run for row in rows)))
    return CoverSummary(folders, publish_with(store, settings.out, replace(settings.publish, predicted=True)))

"""`tunery recheck`: giving a store's published candidates the thorough check, without racing them again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tunery.comparing.wrong_holdings import warn_of_wrong_holdings
from tunery.errors import InputError, Unavailable
from tunery.inputs.reading import Input
from tunery.inputs.workload import Workload
from tunery.measure.jobs import Job
from tunery.options.measuring import MeasureSettings
from tunery.options.places import DEFAULT_OUT, DEFAULT_STORE
from tunery.options.tuning import TuneOptions
from tunery.providers import ProviderInfo
from tunery.publishing.selection import selected
from tunery.release.layout import CURRENT
from tunery.store.chosen_builds import ChosenBuild, choose_builds
from tunery.store.schema import IMPORTED
from tunery.store.store import Store
from tunery.support.files import StrPath
from tunery.tuning.run import Progress, Tuning
from tunery.tuning.staleness import ANY_RELEASE

_FAILURES = """
    SELECT status = 'wrong_result', concat_ws(' ', device || '/' || provider, problem_id, solver, nullif(params, ''))
        || ': ' || message
    FROM results WHERE run_id = ? AND status <> 'ok' ORDER BY ALL"""


@dataclass(frozen=True)
class RecheckSummary:
    """What `recheck` found."""

    run_id: str
    passed: int
    """The number of candidates that are right."""
    wrong: Sequence[str]
    """A sentence for each that is not. No later release will hold these."""
    unchecked: Sequence[str]
    """A sentence for each candidate that failed to run, and for each build of the store that is not here."""


def _is_measured_by(build: ChosenBuild, info: ProviderInfo) -> bool:
    return (build.device, build.provider, build.build) == (info.device.name, info.provider, info.build)


class _Rechecking(Tuning):
    """A run that has no inputs and publishes nothing. Its jobs come from the store."""

    kind = "recheck"

    def __init__(self, options: TuneOptions, progress: Progress | None) -> None:
        super().__init__([], options, progress)
        self.store = Store(options.store)
        with self.store.connect() as db:
            self.builds = [build for build in choose_builds(db, ()) if build.build != IMPORTED]

    def _read_workloads(self, inputs: Sequence[Input]) -> list[Workload]:
        return []

    def _plan_jobs(self, info: ProviderInfo) -> list[Job]:
        jobs = []
        for build in self.builds:
            if _is_measured_by(build, info):
                with self.store.connect() as db, selected(db, build, ANY_RELEASE) as selection:
                    races = [race for race in selection.races if race.is_measured and race.ranked]
                for race in races:
                    candidates = tuple(result.candidate for result in race.ranked)
                    job = Job(info.provider, race.problem, race.find_key, candidates=candidates)
                    jobs.append(replace(job, is_final=True, is_timed=False))
        return jobs

    def absent_builds(self) -> list[str]:
        """A sentence for each build that would be published, and that no worker has."""
        absent = []
        for build in self.builds:
            if not any(_is_measured_by(build, work.profile) for work in self.summary.work):
                absent.append(f"{build.device}/{build.provider}: no worker has this device with build {build.build}")
        return absent

    def measure(self) -> None:
        if not self.summary.remaining:
            raise Unavailable(
                f"nothing can be rechecked here: {'; '.join(self.absent_builds()) or 'it has no winners'}"
            )
        super().measure()

    def publish(self) -> None:
        warn_of_wrong_holdings(Path(self.options.out, CURRENT), self.store, remedy="`tunery publish` replaces it")


def recheck(
    *,
    store: StrPath = DEFAULT_STORE,
    out: StrPath = DEFAULT_OUT,
    providers: str | Sequence[str] = (),
    address: str | None = None,
    use_ray: bool = True,
    settings: MeasureSettings | None = None,
    progress: Progress | None = None,
) -> RecheckSummary:
    """Give the thorough check to every candidate that the store would publish. Nothing is timed or published.

    It needs the devices and builds that the candidates were measured with. Raises Unavailable if none is here.

    Args:
        store: The store's folder. What is found goes into it.
        out: The folder of releases. A warning says if its current one holds a wrong candidate.
        providers: As for `tune`.
        address: As for `tune`.
        use_ray: As for `tune`.
        settings: Its `options` can name the libraries.
        progress: As for `tune`.
    """
    settings = settings or MeasureSettings()
    if not settings.verify:
        raise InputError("a recheck contradicts verify=False")
    options = TuneOptions(store=store, out=out, providers=providers, address=address, use_ray=use_ray, measure=settings)
    rechecking = _Rechecking(options, progress)
    summary = rechecking.run()
    assert summary.run_id
    with rechecking.store.connect() as db:
        failures = db.execute(_FAILURES, [summary.run_id]).fetchall()
    return RecheckSummary(
        run_id=summary.run_id,
        passed=summary.statuses["ok"],
        wrong=[text for is_wrong, text in failures if is_wrong],
        unchecked=[*(text for is_wrong, text in failures if not is_wrong), *rechecking.absent_builds()],
    )

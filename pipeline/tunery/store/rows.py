"""Providers and their races as rows of the store."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime

import pyarrow as pa

from tunery.consumers.notation import FIND_KEY
from tunery.consumers.registry import find_key, perf_key
from tunery.measure.jobs import Failed, Job, RaceResult, Timed
from tunery.providers import ProviderInfo, Status
from tunery.runtime import Device
from tunery.store.problem_texts import read_as
from tunery.store.runs import Run
from tunery.store.schema import MEASURED, BuildRow, ConsumersRow, ResultRow, table_of

# The scope of rows whose candidates were only checked.
RECHECK = "recheck"


def device_row(run: Run, device: Device, provider: str, source: str, build: str, method: str) -> BuildRow:
    """A row of `builds`, as yet without facts and files."""
    return BuildRow(
        run_id=run.id,
        device=device.name,
        product=device.product,
        vendor=device.vendor,
        arch=device.arch or None,
        db_name=device.db_name,
        compute_units=device.compute_units or None,
        synthetic=device.synthetic,
        provider=provider,
        source=source,
        build=build,
        method=method,
        facts="{}",
        files=None,
        recorded_at=run.clock.now(),
    )


def build_row(run: Run, info: ProviderInfo, files: Mapping[str, str]) -> BuildRow:
    """`files` are the digests of the library's installed files, by name."""
    row = device_row(run, info.device, info.provider, MEASURED, info.build, info.method)
    row["facts"] = json.dumps(info.facts, sort_keys=True)
    row["files"] = json.dumps(files, sort_keys=True)
    return row


def build_tables(build: BuildRow, consumers: Sequence[str] | None) -> dict[str, pa.Table]:
    """The row of `builds`, and that of `consumers` which goes with it, by table."""
    tables = {"builds": table_of("builds", [build])}
    if consumers is not None:
        row = ConsumersRow(
            run_id=build["run_id"],
            device=build["device"],
            provider=build["provider"],
            build=build["build"],
            consumers=sorted(set(consumers)),
            recorded_at=build["recorded_at"],
        )
        tables["consumers"] = table_of("consumers", [row])
    return tables


def provider_tables(run: Run, info: ProviderInfo, files: Mapping[str, str]) -> dict[str, pa.Table]:
    """What the store records of a provider that a run has found, by table."""
    return build_tables(build_row(run, info, files), info.consumers)


def job_perf_key(job: Job) -> str | None:
    """The perf key that goes with the job's find key, which on some devices is not the problem's own."""
    if job.find_key is None or job.find_key == find_key(job.problem):
        return perf_key(job.problem)
    return perf_key(read_as(FIND_KEY, job.find_key))


def _outcome_columns(outcome: Timed | Failed) -> ResultRow:
    if isinstance(outcome, Failed):
        return ResultRow(
            status=outcome.status.value,
            message=outcome.message,
            error=outcome.error,
            checked=False,
            check_level=outcome.check_level,
            failed_check=outcome.failed_check,
            rejected_ms=outcome.rejected_ms,
            skip_reason=outcome.skip_reason,
            workspace_bytes=outcome.workspace_bytes,
            checked_against=outcome.checked_against,
        )
    return ResultRow(
        status=Status.OK.value,
        time_ms=outcome.time_ms if outcome.samples_ms else None,
        workspace_bytes=outcome.workspace_bytes,
        samples_ms=list(outcome.samples_ms),
        error=outcome.error,
        tolerance=outcome.tolerance,
        checked=outcome.tolerance is not None,
        tied=outcome.tied,
        math=outcome.math,
        check_level=outcome.check_level,
        checked_against=outcome.checked_against,
    )


def race_rows(
    run_id: str,
    info: ProviderInfo,
    job: Job,
    result: RaceResult,
    scope: str,
    finished_at: datetime,
) -> list[ResultRow]:
    """One row for each candidate of a race. `finished_at` is a reading of the run's clock."""
    race_columns = ResultRow(
        run_id=run_id,
        device=info.device.name,
        provider=info.provider,
        source=MEASURED,
        build=info.build,
        method=info.method,
        scope=scope if job.is_timed else RECHECK,
        finished_at=finished_at,
        complete=result.complete and job.is_timed,
        problem_id=job.problem.id,
        find_key=job.find_key,
        perf_key=job_perf_key(job),
        clock_mhz=result.conditions.clock_mhz,
        throttling=result.conditions.throttling,
        noise=result.noise,
    )
    outcomes: list[Timed | Failed] = [*result.timed, *result.failed]
    rows = []
    for place, outcome in enumerate(outcomes, 1):
        candidate = outcome.candidate
        machine = result.elsewhere.get(candidate, result.machine)
        candidate_columns = ResultRow(
            place=place if job.is_timed else None,
            engine=candidate.engine,
            solver=candidate.solver,
            algorithm=candidate.algorithm,
            params=candidate.params,
            is_default=candidate == result.default,
            host=machine.host,
            gpu=machine.gpu,
        )
        rows.append(race_columns | candidate_columns | _outcome_columns(outcome))
    return rows

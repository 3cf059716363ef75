"""The MIOpen records that a release would hold, for timing hipDNN's engines on top of them."""

from collections.abc import Sequence
from dataclasses import replace

from tunery.consumers.miopen.parameter_choice import choose_parameters
from tunery.formats.miopen.names import MiopenTarget
from tunery.formats.miopen.records import perf_lines, write_user_db
from tunery.measure.jobs import Job
from tunery.options.publishing import PublishOptions
from tunery.providers.info import ProviderInfo
from tunery.publishing.selection import Selection, folders
from tunery.store.rows import job_perf_key
from tunery.store.store import Store


def with_databases(jobs: Sequence[Job], profile: ProviderInfo, store: Store, options: PublishOptions) -> list[Job]:
    """Each job with its problem's records from the provider that this one follows, named as user databases."""
    with store.connect() as db:
        found = [f for f in folders(db, options) if (f.device, f.provider) == (profile.device.name, profile.follows)]
        if not found or "user_version" not in found[0].facts:
            return list(jobs)
        choice = choose_parameters(Selection(db, found[0], options).races)
    target = MiopenTarget(user=True).completed(found[0].facts)
    db_name = target.db_name or found[0].db_name

    def databases(job: Job) -> dict[str, list[str]]:
        key = job_perf_key(job) or ""
        params = {solver: values for solver, values in choice.params.get(key, {}).items() if values}
        return {
            target.find_db(db_name): [choice.find_line(job.find_key)] if job.find_key in choice.records else [],
            (target.perf_db if job.find_key else target.batchnorm_db)(db_name): list(perf_lines({key: params})),
        }

    return [replace(job, databases=databases(job), write_database=write_user_db) for job in jobs]

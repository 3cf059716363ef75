"""Handing one provider's winners to another that follows it. See `Provider.follows`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tunery.consumers import Preview
from tunery.consumers.registry import consumer_named
from tunery.measure.jobs import Job
from tunery.options.publishing import PublishOptions
from tunery.providers import ProviderInfo
from tunery.publishing.selection import selected
from tunery.store.chosen_builds import choose_builds
from tunery.store.rows import job_perf_key
from tunery.store.store import Store, reading


def _preview(follower: ProviderInfo, store: Store, options: PublishOptions) -> Preview | None:
    """Of the first consumer of the followed provider that has one."""
    with reading(store.path) as db:
        builds = {(build.device, build.provider): build for build in choose_builds(db, options.builds)}
        followed = builds.get((follower.device.name, follower.follows or ""))
        if followed is None:
            return None
        with selected(db, followed, options) as selection:
            draft = selection.draft(Path(), store, options)
            previews = [consumer_named(name).preview(draft) for name in followed.consumers]
    return next((preview for preview in previews if preview), None)


def with_databases(jobs: Sequence[Job], follower: ProviderInfo, store: Store, options: PublishOptions) -> list[Job]:
    """Each job with the files that hold its problem's winners, as a release would have them now."""
    preview = _preview(follower, store, options)
    if preview is None:
        return list(jobs)
    return [
        replace(job, databases=preview.files(job.find_key, job_perf_key(job)), write_database=preview.write_file)
        for job in jobs
    ]

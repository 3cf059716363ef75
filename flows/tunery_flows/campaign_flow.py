"""One run of a campaign, as the flow of a Prefect deployment. Importing this imports Prefect."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from prefect import State, flow, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.states import Cancelled, Completed, Failed

from tunery.errors import TuneryError, log
from tunery.release.layout import read_manifest
from tunery.support.names import slug
from tunery.tuning.run import Tuning
from tunery.tuning.summary import TuneSummary
from tunery_flows.campaign import Campaign, read_campaign
from tunery_flows.flow import run_as_tasks


def _plain(value: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|#&!~]", r"\\\g<0>", str(value))


def summary_markdown(name: str, summary: TuneSummary) -> str:
    folders = read_manifest(summary.release)["folders"] if summary.release else []
    gains = {(own["device"], own["provider"]): f"{own['gain']['weighted']:.2f}x" for own in folders if own["gain"]}
    lines = [
        f"# {_plain(name)}",
        "",
        f"Run {summary.run_id} measured {summary.measured} problems, and {summary.remaining} are unfinished.",
        "",
        "| Device | Provider | New or stale | In the store | Gain over the defaults |",
        "|---|---|---|---|---|",
    ]
    for work in summary.work:
        target = work.profile.target[:2]
        cells = *target, len(work.jobs), work.already_done, gains.get(target, "")
        lines.append(f"| {' | '.join(map(_plain, cells))} |")
    statuses = ", ".join(f"{count} {status}" for status, count in summary.statuses.most_common())
    outcome = f"Release: {summary.release}" if summary.release else summary.refusal or "It ended before publishing."
    return "\n".join(
        [*lines, "", f"Candidates: {_plain(statuses or 'none')}", "", _plain(outcome).replace("\n", "\n\n")]
    )


@contextmanager
def _logged_to_prefect() -> Iterator[None]:
    logger = get_run_logger()

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            logger.log(record.levelno, record.getMessage())

    log.setLevel(logging.INFO)
    log.propagate = False
    log.addHandler(handler := Forward())
    try:
        yield
    finally:
        log.removeHandler(handler)


def _tune(campaign: Campaign) -> State[Any]:
    tuning = Tuning(campaign.inputs, campaign.tune_options())
    try:
        summary = run_as_tasks(tuning)
    finally:
        key = f"tunery-{slug(campaign.name.replace('_', '-'))}"
        create_markdown_artifact(summary_markdown(campaign.name, tuning.summary), key=key)
    if summary.refusal:
        return Failed(message=summary.refusal)
    return Completed(message=f"Measured {summary.measured} problems; the release is {summary.release}")


@flow(name="tunery-campaign", persist_result=False)
def run_campaign(path: str) -> State[Any]:
    """Tune what is new or stale, and publish. The campaign file is read anew for each run."""
    try:
        campaign = read_campaign(path)
        # Unlike a slot of Prefect's, a lock does not outlive a process that is killed.
        with _logged_to_prefect(), FileLock(Path(campaign.store, f".campaign-{campaign.name}"), timeout=0):
            return _tune(campaign)
    except SystemExit:
        return Cancelled(message="It was stopped; the next run goes on from here")
    except Timeout:
        return Completed(name="Skipped", message="The run before is still going")
    except TuneryError as error:
        return Failed(message=str(error))

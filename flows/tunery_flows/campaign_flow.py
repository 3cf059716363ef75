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
from tunery.release.manifest import read_manifest
from tunery.support.names import slug
from tunery.tuning.run import Tuning
from tunery.tuning.summary import TuneSummary
from tunery_flows.campaign import Campaign, read_campaign
from tunery_flows.flow import run_as_tasks


def _escaped(value: object) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|#&!~]", r"\\\g<0>", str(value))


def _gains(summary: TuneSummary) -> dict[tuple[str, str], str]:
    """The release's gain over the defaults, by device and provider."""
    if summary.release is None:
        return {}
    gains = {}
    for folder in read_manifest(summary.release)["folders"]:
        gain = folder["gain"]
        if gain:
            gains[folder["device"], folder["provider"]] = f"{gain['weighted']:.2f}x"
    return gains


def _outcome(summary: TuneSummary) -> str:
    if summary.release:
        return f"Release: {summary.release}"
    return summary.refusal or "It ended before publishing."


def summary_markdown(name: str, summary: TuneSummary) -> str:
    """What Prefect's UI shows about a run of the campaign `name`."""
    lines = [
        f"# {_escaped(name)}",
        "",
        f"Run {summary.run_id} measured {summary.measured} problems, and {summary.remaining} are unfinished.",
        "",
        "| Device | Provider | New or stale | In the store | Gain over the defaults |",
        "|---|---|---|---|---|",
    ]
    gains = _gains(summary)
    for work in summary.work:
        device = work.profile.device.name
        provider = work.profile.provider
        cells = [device, provider, len(work.jobs), work.already_done, gains.get((device, provider), "")]
        lines.append(f"| {' | '.join(map(_escaped, cells))} |")

    statuses = ", ".join(f"{count} {status}" for status, count in summary.statuses.most_common())
    lines += ["", f"Candidates: {_escaped(statuses or 'none')}"]
    for line in _outcome(summary).splitlines():
        lines += ["", _escaped(line)]
    return "\n".join(lines)


class _RunLogHandler(logging.Handler):
    """Passes messages on to the log of the flow run in which it was made."""

    def __init__(self) -> None:
        super().__init__()
        self._run_logger = get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self._run_logger.log(record.levelno, record.getMessage())


@contextmanager
def _logged_to_prefect() -> Iterator[None]:
    """Send Tunery's messages to the flow run's log while the run lasts. Afterwards the logger is as it was."""
    handler = _RunLogHandler()
    level_before = log.level
    propagated_before = log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # Prefect prints the run's log, so each message would appear twice
    try:
        yield
    finally:
        log.propagate = propagated_before
        log.setLevel(level_before)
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
        # Runs must not overlap. Unlike Prefect's concurrency limit, a file lock is freed when its process is killed.
        lock = FileLock(Path(campaign.store, f".campaign-{campaign.name}"), timeout=0)
        with _logged_to_prefect(), lock:
            return _tune(campaign)
    except SystemExit:
        return Cancelled(message="It was stopped; the next run goes on from here")
    except Timeout:
        return Completed(name="Skipped", message="The run before is still going")
    except TuneryError as error:
        return Failed(message=str(error))

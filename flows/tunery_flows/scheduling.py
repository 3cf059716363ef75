"""Serving a campaign as a Prefect deployment."""

import os
from pathlib import Path
from unittest.mock import patch

from tunery.errors import Unavailable, log
from tunery.support.files import StrPath
from tunery_flows.campaign import read_campaign
from tunery_flows.prefect_session import PASSWORD_FILE, prefect_session

STATE_FOLDER = ".schedule"
# One run works; another finds it at work and is skipped, where it would else wait and start late.
_RUNS_AT_ONCE = 2


def _serve(path: Path, now: bool) -> None:
    from prefect import serve
    from prefect.client.orchestration import get_client
    from prefect.deployments.runner import RunnerDeployment
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    from tunery_flows.campaign_flow import run_campaign

    campaign = read_campaign(path)
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise Unavailable(f"Prefect's server at {client.api_url} does not answer: {error}")
        deployment = RunnerDeployment.from_flow(
            run_campaign,
            name=campaign.name,
            schedule=Cron(campaign.cron, timezone=campaign.timezone) if campaign.cron else None,
            parameters={"path": str(path)},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        if now:
            client.create_flow_run_from_deployment(deployment.apply())  # type: ignore[arg-type]
    log.info("Serving %s/%s until stopped", run_campaign.name, campaign.name)
    serve(deployment, limit=_RUNS_AT_ONCE, print_starting_message=False)


def schedule(path: StrPath, *, port: int = 4200, now: bool = False) -> None:
    """Serve a campaign until stopped, on the server that PREFECT_API_URL names, or else on a local one with its UI."""
    home = Path(read_campaign(path).store, STATE_FOLDER)
    local, level = not os.environ.get("PREFECT_API_URL"), os.environ.get("PREFECT_LOGGING_LEVEL", "INFO")
    with patch.dict(os.environ, PREFECT_LOGGING_LEVEL=level), prefect_session(home, port=port, ui=True) as url:
        if local:
            log.info("Prefect's UI is at %s; its password is in %s", url.removesuffix("/api"), home / PASSWORD_FILE)
        _serve(Path(path).absolute(), now)

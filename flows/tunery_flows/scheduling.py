"""Serving a campaign as a Prefect deployment."""

from pathlib import Path

from tunery.errors import Unavailable, log
from tunery.options.places import DEFAULT_PORT
from tunery.support.files import StrPath
from tunery_flows.campaign import read_campaign
from tunery_flows.prefect_session import PASSWORD_FILE, prefect_session, uses_embedded_server

# In the store, for the local server's database, log and password.
STATE_FOLDER = ".schedule"
# A second run must be able to start, to see that the first is still going and skip itself. With a limit of one it
# would wait, and start late.
_RUNS_AT_ONCE = 2


def _serve(path: Path, now: bool) -> None:
    # Imported only inside the session, because Prefect reads its settings on import.
    from prefect import serve
    from prefect.client.orchestration import get_client
    from prefect.deployments.runner import RunnerDeployment
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    from tunery_flows.campaign_flow import run_campaign

    campaign = read_campaign(path)
    with get_client(sync_client=True) as client:
        error = client.api_healthcheck()
        if error is not None:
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


def schedule(path: StrPath, *, port: int = DEFAULT_PORT, now: bool = False) -> None:
    """Serve a campaign file until stopped. With `now`, a run also starts at once.

    It is served on the server that PREFECT_API_URL names, or else on a local one that has its UI at `port`.
    """
    home = Path(read_campaign(path).store, STATE_FOLDER)
    is_local = uses_embedded_server()
    with prefect_session(home, port=port, ui=True, log_level="INFO") as url:
        if is_local:
            log.info("Prefect's UI is at %s; its password is in %s", url.removesuffix("/api"), home / PASSWORD_FILE)
        _serve(Path(path).absolute(), now)

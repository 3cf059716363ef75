"""Prefect's server: the user's, or an embedded one that stays on loopback and calls nobody."""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from tunery.cluster.ray_session import without_proxy
from tunery.errors import TuneryError
from tunery.support.locks import locked
from tunery.support.processes import die_with_parent

_QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
_START_S = 300.0
PASSWORD_FILE = "password"


def _free_port(wanted: int | None) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", wanted or 0))
        except OSError as error:
            raise TuneryError(f"port {wanted} cannot be used ({error.strerror}); choose another with --port") from None
        return int(probe.getsockname()[1])


def _password(home: Path, kept: bool) -> str:
    """Without one any web page could reach the API, as Prefect allows all origins. People need it for the UI."""
    password, path = f"tunery:{secrets.token_hex(16)}", home / PASSWORD_FILE
    if kept:
        path.touch(0o600)
        password = path.read_text(encoding="utf-8").strip() or password
        path.write_text(password, encoding="utf-8")
    return password


def _embedded_settings(home: Path, port: int, ui: bool) -> dict[str, str]:
    password = _password(home, kept=ui)
    return {
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_HOME": str(home),
        "PREFECT_PROFILES_PATH": str(home / "profiles.toml"),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_API_AUTH_STRING": password,
        "PREFECT_SERVER_API_AUTH_STRING": password,
    }


@contextmanager
def _server(home: Path, port: int, ui: bool) -> Iterator["subprocess.Popen[bytes]"]:
    command = [sys.executable, "-P", "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    with (home / "server.log").open("wb") as log:
        # In a session of its own, or Ctrl-C would stop it before the run's end is recorded.
        process = subprocess.Popen(
            [*command, "--ui" if ui else "--no-ui"],
            cwd=home,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=die_with_parent,
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def _client(settings: Mapping[str, str]) -> Iterator[None]:
    """Prefect reads its environment on import, which may have happened before."""
    from prefect import settings as known
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    with known.temporary_settings(
        {getattr(known, name): settings[name] for name in settings if name.startswith("PREFECT_")}
    ):
        try:
            yield
        finally:  # while the server is still there
            APILogWorker.drain_all(timeout=20)
            EventsWorker.drain_all(timeout=20)


def _wait_until_healthy(server: "subprocess.Popen[bytes]", home: Path) -> None:
    from prefect.client.orchestration import get_client

    deadline = time.monotonic() + _START_S
    with get_client(sync_client=True) as client:
        while client.api_healthcheck():
            if server.poll() is not None or time.monotonic() > deadline:
                raise TuneryError(f"Prefect's server did not start; see {home / 'server.log'}, or use --no-prefect")
            time.sleep(0.1)


@contextmanager
def prefect_session(home: Path, *, port: int | None = None, ui: bool = False) -> Iterator[str]:
    """Gives the API's URL: PREFECT_API_URL if the environment sets it, or else a server's whose state is in `home`."""
    settings = _QUIET | without_proxy(os.environ)
    embedded = not os.environ.get("PREFECT_API_URL")
    with ExitStack() as stack:
        if embedded:
            home, port = home.resolve(), _free_port(port)
            home.mkdir(parents=True, exist_ok=True)
            settings |= _embedded_settings(home, port, ui)
        # Tunery reports progress itself.
        level = {"PREFECT_LOGGING_LEVEL": os.environ.get("PREFECT_LOGGING_LEVEL", "CRITICAL")}
        stack.enter_context(patch.dict(os.environ, settings | level))
        if embedded and port:
            with locked(home):  # two servers must not set the database up at once
                server = stack.enter_context(_server(home, port, ui))
                stack.enter_context(_client(settings))
                _wait_until_healthy(server, home)
        else:
            stack.enter_context(_client(settings))
        yield os.environ["PREFECT_API_URL"]

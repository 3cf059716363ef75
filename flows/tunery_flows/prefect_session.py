"""Prefect's server: the user's, or an embedded one that stays on loopback and calls nobody."""

import os
import secrets
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path

from tunery.cluster.ray_session import without_proxy
from tunery.errors import TuneryError
from tunery.support.locks import locked
from tunery.support.processes import die_with_parent

_QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
_START_TIMEOUT_S = 300.0
_STOP_TIMEOUT_S = 10.0
_DRAIN_TIMEOUT_S = 20.0
PASSWORD_FILE = "password"


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables for Prefect and the processes that it starts. Afterwards the whole environment is as it was."""
    before = dict(os.environ)
    try:
        os.environ.update(variables)
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _free_port(wanted: int | None) -> int:
    """The port `wanted`, or any free one for None. Raises TuneryError if it is taken."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", wanted or 0))
        except OSError as error:
            raise TuneryError(f"port {wanted} cannot be used ({error.strerror}); choose another with --port") from None
        return int(probe.getsockname()[1])


def _new_password() -> str:
    return f"tunery:{secrets.token_hex(16)}"


def _kept_password(path: Path) -> str:
    """The password in a file that only its owner can read. A new one is put there if it has none."""
    path.touch(0o600)
    password = path.read_text(encoding="utf-8").strip()
    if not password:
        password = _new_password()
    path.write_text(password, encoding="utf-8")
    return password


def _embedded_settings(home: Path, port: int, ui: bool) -> dict[str, str]:
    # Without a password any web page could reach the API, as Prefect allows all origins. People need it for the UI,
    # so only then is it written down.
    password = _kept_password(home / PASSWORD_FILE) if ui else _new_password()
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
    command.append("--ui" if ui else "--no-ui")
    with (home / "server.log").open("wb") as log:
        # In a session of its own, or Ctrl-C would stop it before the run's end is recorded.
        process = subprocess.Popen(
            command,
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
            process.wait(_STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def _client(settings: Mapping[str, str]) -> Iterator[None]:
    """Give Prefect's client these settings. It reads the environment only on import, which may have happened before."""
    import prefect.settings
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    updates = {}
    for name, value in settings.items():
        if name.startswith("PREFECT_"):
            updates[getattr(prefect.settings, name)] = value
    with prefect.settings.temporary_settings(updates):
        try:
            yield
        finally:
            # Send the last logs and events while the server is still there.
            APILogWorker.drain_all(timeout=_DRAIN_TIMEOUT_S)
            EventsWorker.drain_all(timeout=_DRAIN_TIMEOUT_S)


def _wait_until_healthy(server: "subprocess.Popen[bytes]", home: Path) -> None:
    from prefect.client.orchestration import get_client

    deadline = time.monotonic() + _START_TIMEOUT_S
    with get_client(sync_client=True) as client:
        while client.api_healthcheck() is not None:  # it returns the error
            if server.poll() is not None or time.monotonic() > deadline:
                raise TuneryError(f"Prefect's server did not start; see {home / 'server.log'}, or use --no-prefect")
            time.sleep(0.1)


def _require_named_certificates() -> None:
    """Prefect loads them on import, also for plain HTTP. A container often inherits the variable without the file."""
    path = os.environ.get("SSL_CERT_FILE")
    if not path:
        return
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        raise TuneryError(
            f"Prefect cannot start, as SSL_CERT_FILE names {path} ({error.strerror}); correct or unset that variable"
        ) from None


def uses_embedded_server() -> bool:
    """Whether a session would start a server, because PREFECT_API_URL names none."""
    return not os.environ.get("PREFECT_API_URL")


@contextmanager
def prefect_session(
    home: Path,
    *,
    port: int | None = None,
    ui: bool = False,
    log_level: str = "CRITICAL",
    meanwhile: AbstractContextManager[None] | None = None,
) -> Iterator[str]:
    """Connect to the server that PREFECT_API_URL names, or else start one whose state is in `home`. Gives its URL.

    `log_level` is Prefect's, unless PREFECT_LOGGING_LEVEL sets it. The default keeps Prefect silent, because Tunery
    reports progress itself. `meanwhile` is entered while the server starts, and lasts as long as the session.
    """
    _require_named_certificates()
    meanwhile = meanwhile or nullcontext()
    settings = _QUIET | without_proxy(os.environ)
    logging = {"PREFECT_LOGGING_LEVEL": os.environ.get("PREFECT_LOGGING_LEVEL", log_level)}
    if not uses_embedded_server():
        with _environment(settings | logging), meanwhile, _client(settings):
            yield os.environ["PREFECT_API_URL"]
        return

    home = home.resolve()
    port = _free_port(port)
    home.mkdir(parents=True, exist_ok=True)
    settings |= _embedded_settings(home, port, ui)
    with _environment(settings | logging), ExitStack() as stack:
        with locked(home):  # two servers must not set the database up at once
            server = stack.enter_context(_server(home, port, ui))
            stack.enter_context(meanwhile)
            stack.enter_context(_client(settings))
            _wait_until_healthy(server, home)
        yield settings["PREFECT_API_URL"]

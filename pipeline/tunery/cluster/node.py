"""One node of a Ray cluster: `ray start`, with a token, and without its calls to the outside."""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from tunery.cluster.ray_session import NODE_HOME, QUIET, amd_mask, has_token, private_home
from tunery.errors import InputError
from tunery.support.janitor import Janitor

_STOP_S = 20


def _node_environment(janitor: Janitor) -> dict[str, str]:
    environment = os.environ | QUIET
    environment |= amd_mask(os.environ)
    environment |= janitor.mark
    environment |= private_home(janitor.folder)
    environment[NODE_HOME] = str(Path.home())
    environment["RAY_AUTH_MODE"] = "token"
    # A node need not wait for its jobs when it is stopped, because the driver retries them.
    environment.setdefault("RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S", "5")
    return environment


def run_node(address: str | None = None, ray_flags: Sequence[str] = ()) -> int:
    """Run a head, or a node that joins the head at `address`, until it is stopped. Returns Ray's exit status."""
    if not has_token():
        raise InputError(
            "anyone who reaches a Ray cluster without a token can run code on it. Set RAY_AUTH_TOKEN, or "
            "RAY_AUTH_TOKEN_PATH, to the same secret for every node and the driver; `openssl rand -hex 32` makes one"
        )
    role = [f"--address={address}"] if address else ["--head", "--include-dashboard=false"]
    with closing(Janitor()) as janitor:
        environment = _node_environment(janitor)
        command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block", *role, *ray_flags]
        ray = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True)
        try:
            return ray.wait()
        except (KeyboardInterrupt, SystemExit):
            ray.terminate()
            with suppress(subprocess.TimeoutExpired):
                ray.wait(_STOP_S)
            raise

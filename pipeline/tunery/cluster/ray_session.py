"""Starting or joining Ray. An embedded Ray stays on loopback, calls nobody and leaves nothing behind."""

import logging
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest.mock import patch

from tunery.errors import Unavailable
from tunery.support.janitor import Janitor
from tunery.support.signals import exit_on_sigterm

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # A head from `ray start` would still report that its statistics are off. Nothing can be sent to this.
    "RAY_USAGE_STATS_REPORT_URL": "nowhere:",
    # At Ray's usual niceness of 15, a busy machine adds milliseconds to every request to a child.
    "RAY_worker_niceness": "0",
    # Under `uv run` Ray would upload the working directory, stores included.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "DO_NOT_TRACK": "1",
}
_EMBEDDED = {
    # Despite its name, this selects loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    # One for the life of the process, because Ray's client keeps the first that it sees.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
# Holds the real home folder on a node whose Ray has a private one.
NODE_HOME = "TUNERY_NODE_HOME"
# Ray adds up to 64 bytes to this folder's name to make a socket's, and those are limited to 107.
_SHORT_FOLDER = "/tmp"
# Jobs and results are small. Ray's default, a third of the memory, is more than many containers allow.
_OBJECT_STORE_BYTES = 512 << 20


def without_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """Settings that keep loopback traffic away from a proxy."""
    names = ("NO_PROXY", "no_proxy")
    return {name: ",".join(filter(None, [environment.get(name), "127.0.0.1,localhost"])) for name in names}


def has_token() -> bool:
    return bool(os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"))


def amd_mask(environment: Mapping[str, str]) -> dict[str, str]:
    """Slurm may export ROCR_VISIBLE_DEVICES alone, which Ray refuses. HIP's mask counts within ROCr's."""
    devices = environment.get("ROCR_VISIBLE_DEVICES")
    if not devices or "HIP_VISIBLE_DEVICES" in environment:
        return {}
    return {"HIP_VISIBLE_DEVICES": ",".join(map(str, range(len(devices.split(",")))))}


def private_home(folder: Path) -> dict[str, str]:
    """Unless its home folder holds this file, a head asks cloud metadata services where it runs.

    Ray has no setting for that, which is why its version is pinned.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": str(folder)}


def _start_embedded(stack: ExitStack, gpus: int) -> None:
    import ray
    from ray._private import ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise Unavailable(
            "Ray was imported before Tunery could keep it on loopback. Import it later, "
            "set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0, or give the address of a cluster"
        )
    # After the driver's SIGKILL, two of Ray's agents would stay for a minute.
    janitor = stack.enter_context(closing(Janitor(_SHORT_FOLDER)))
    home = str(Path.home())
    stack.callback(ray.shutdown)
    with patch.dict(os.environ, private_home(janitor.folder) | janitor.mark):
        ray.init(
            address="local",
            num_gpus=gpus,
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            runtime_env={"env_vars": {"HOME": home}},
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=str(janitor.folder),
        )


def _join(stack: ExitStack, address: str) -> None:
    import ray

    if ray.is_initialized():  # the caller's connection is the caller's to end
        return
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Ray has a different type for each way to fail
        raise Unavailable(f"cannot join the Ray cluster at {address}: {error}") from error
    stack.callback(ray.shutdown)


@contextmanager
def ray_session(address: str | None, gpus: int = 0) -> Iterator[None]:
    """Join the cluster at `address`, or start one here that has `gpus` GPUs."""
    embedded = address in (None, "local")
    settings = QUIET | without_proxy(os.environ) | amd_mask(os.environ) | (_EMBEDDED if embedded else {})
    if has_token():
        settings.setdefault("RAY_AUTH_MODE", os.environ.get("RAY_AUTH_MODE", "token"))
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, settings))
        stack.enter_context(exit_on_sigterm())  # to restore the caller's handler
        if address is None or embedded:
            _start_embedded(stack, gpus)
        else:
            _join(stack, address)
        stack.enter_context(exit_on_sigterm())  # to replace Ray's
        yield

"""Starting or joining Ray. An embedded Ray stays on loopback, calls nobody and leaves nothing behind."""

import logging
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tunery.errors import Unavailable
from tunery.support.janitor import Janitor
from tunery.support.signals import exit_on_sigterm

# For every Ray that Tunery starts or joins.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # A head from `ray start` would still report that its statistics are off. This address leads nowhere.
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
# The variable that holds the real home folder, on a node whose Ray has a private one (see `private_home`).
NODE_HOME = "TUNERY_NODE_HOME"
# A socket's path is limited to 107 bytes, and Ray adds up to 64 to that of its folder. TMPDIR may be too long.
_SHORT_FOLDER = "/tmp"
# Jobs and results are small. Ray's default, a third of the memory, is more than many containers allow.
_OBJECT_STORE_BYTES = 512 << 20
_LOOPBACK = "127.0.0.1,localhost"


@contextmanager
def _temporary_environment(settings: Mapping[str, str]) -> Iterator[None]:
    """Ray takes many settings only from this process's environment. Afterwards all of that is as it was before."""
    before = dict(os.environ)
    try:
        os.environ.update(settings)
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def without_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """Settings that keep loopback traffic away from a proxy."""
    settings = {}
    for name in ("NO_PROXY", "no_proxy"):
        exempt = environment.get(name)
        settings[name] = f"{exempt},{_LOOPBACK}" if exempt else _LOOPBACK
    return settings


def has_token() -> bool:
    """Whether the user has given Ray a secret, without which anyone who reaches a cluster can run code on it."""
    return bool(os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"))


def amd_mask(environment: Mapping[str, str]) -> dict[str, str]:
    """Slurm may export ROCR_VISIBLE_DEVICES alone, which Ray refuses. This is the HIP mask for the same cards."""
    devices = environment.get("ROCR_VISIBLE_DEVICES")
    if not devices or "HIP_VISIBLE_DEVICES" in environment:
        return {}
    count = len(devices.split(","))  # HIP numbers the cards that ROCr shows from 0
    return {"HIP_VISIBLE_DEVICES": ",".join(str(number) for number in range(count))}


def without_first_gpu(environment: Mapping[str, str], vendor: str, others: int) -> dict[str, str]:
    """The masks that hide the first of the visible GPUs, and show the `others`. HIP heeds CUDA's mask too."""
    names = ["CUDA_VISIBLE_DEVICES"] if vendor == "nvidia" else ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]
    unmasked = ",".join(str(number) for number in range(1 + others))
    visible = next((environment[name] for name in names if environment.get(name)), unmasked)
    return {name: (environment.get(name) or visible).partition(",")[2] for name in names}


def private_home(folder: Path) -> dict[str, str]:
    """Make `folder` a home folder for Ray, and return the variable that selects it.

    Unless its home folder holds the file that is written here, a head asks cloud metadata services where it runs.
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
    # Without a janitor, two of Ray's agents would outlive a killed driver by a minute.
    janitor = stack.enter_context(closing(Janitor(_SHORT_FOLDER)))
    home = str(Path.home())
    stack.callback(ray.shutdown)
    with _temporary_environment(private_home(janitor.folder) | janitor.mark):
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
def ray_session(address: str | None, gpus: int = 0, after_first_of: str | None = None) -> Iterator[None]:
    """Join the cluster at `address`, or start one here that has `gpus` GPUs.

    With `after_first_of`, which names their vendor, those are the GPUs after this machine's first.
    """
    embedded = address in (None, "local")
    settings = QUIET | without_proxy(os.environ) | amd_mask(os.environ)
    if embedded:
        settings |= _EMBEDDED
    if after_first_of is not None:
        settings |= without_first_gpu({**os.environ, **settings}, after_first_of, gpus)
    if has_token():
        settings.setdefault("RAY_AUTH_MODE", os.environ.get("RAY_AUTH_MODE", "token"))
    with ExitStack() as stack:
        stack.enter_context(_temporary_environment(settings))
        stack.enter_context(exit_on_sigterm())  # on the way out, this restores the caller's handler
        if address is None or embedded:
            _start_embedded(stack, gpus)
        else:
            _join(stack, address)
        stack.enter_context(exit_on_sigterm())  # Ray has installed a handler too, which this replaces
        yield

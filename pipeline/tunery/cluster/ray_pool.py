"""One supervisor actor for each device of a Ray cluster, as nodes come and go."""

import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import psutil
import ray

from tunery import __version__
from tunery.cluster.ray_session import NODE_HOME
from tunery.cluster.workers import Pool, Tiers, Wanted, Worker, available, reasons
from tunery.errors import log
from tunery.measure.supervisor import Supervisor
from tunery.options.measuring import MeasureSettings
from tunery.providers.info import ProviderInfo

_LOOK_EVERY_S = 1.0
# Ray takes a minute to notice a frozen node.
SILENCE_S = 30.0
# For a GPU that another job holds, or a slow file system.
_START_S = 600.0
# A run that has nothing left to do waits this long to learn what such a GPU is.
_BUSY_S = 60.0
_MAX_STARTS = 6

# A node, and the number of one of its GPUs; or None for its CPU.
Slot = tuple[str, int | None]


def own_device_mask(
    environment: Mapping[str, str], gpu_ids: Sequence[int | str], node_has_cuda_mask: bool, cuda_mask: str = ""
) -> dict[str, str]:
    """Ray narrows one variable only, and takes an AMD host for NVIDIA's if it finds no AMD SMI."""
    shown = environment.get("HIP_VISIBLE_DEVICES", "").split(",")
    if len(shown) < 2 or not gpu_ids:
        return {}
    assigned = str(gpu_ids[0])
    # Ray's id is an entry of CUDA's mask where the node has one, and else a count from 0.
    if not node_has_cuda_mask:
        return dict.fromkeys(("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), shown[int(assigned)])
    # HIP's mask counts within ROCr's, so it may name the same cards by other numbers than CUDA's does.
    own = dict(zip(cuda_mask.split(","), shown, strict=False)).get(assigned, assigned)
    return {"HIP_VISIBLE_DEVICES": own, "CUDA_VISIBLE_DEVICES": assigned}


class SupervisorActor:
    def version(self) -> str:
        from tunery import __version__ as installed  # the worker's, and not a value sent by the driver

        return installed

    def create(self, settings: MeasureSettings, tiers: Tiers, neighbours: int) -> dict[str, ProviderInfo | str]:
        if home := os.environ.get(NODE_HOME):
            os.environ["HOME"] = home
        inherited = psutil.Process(os.getppid()).environ()  # the node's, which Ray has not narrowed
        cuda_mask = inherited.get("CUDA_VISIBLE_DEVICES", "")
        mask = own_device_mask(os.environ, ray.get_gpu_ids(), bool(cuda_mask), cuda_mask)
        self._supervisor, self._device_thread = Supervisor(settings, mask, neighbours), ThreadPoolExecutor(1)
        found: dict[str, ProviderInfo | str] = self.call("start_first", tiers)
        return found

    def call(self, method: str, *arguments: object) -> Any:
        if method in ("give_away", "close"):
            return self._supervisor.answer(method, *arguments)
        return self._device_thread.submit(self._supervisor.answer, method, *arguments).result()


class RayWorker(Worker):
    actor_class: type = SupervisorActor

    def __init__(self, slot: Slot, label: str) -> None:
        self.slot, self.label, self.profiles = slot, label, {}
        # One thread runs a job and one holds the next. The others answer heartbeats and give parts away.
        options = {"num_cpus": 0, "num_gpus": int(slot[1] is not None), "max_concurrency": 4}
        self.actor: Any = (
            ray.remote(self.actor_class).options(**options, label_selector={"ray.io/node-id": slot[0]}).remote()
        )
        self.creating: Future[Any] | None = None
        self.started_at = time.monotonic()
        self.beat()

    def beat(self) -> None:
        self.heartbeat: Future[str] = self.actor.version.remote().future()
        self.asked_at = time.monotonic()

    def call(self, method: str, *arguments: object) -> "Future[Any]":
        future: Future[Any] = self.actor.call.remote(method, *arguments).future()
        return future


class RayPool(Pool):
    def __init__(self, wanted: Wanted, settings: MeasureSettings, silence_s: float = SILENCE_S) -> None:
        self._wanted, self._settings, self._silence_s = wanted, settings, silence_s
        self._workers: dict[Slot, RayWorker] = {}
        self._starts: Counter[Slot] = Counter()
        self._slots_on: Counter[str] = Counter()
        self._looked_at = 0.0

    def _slots(self) -> dict[Slot, str]:
        nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        slots: dict[Slot, str] = {}
        for node in nodes if self._wanted.gpu else ():
            gpus = range(int(node["Resources"].get("GPU", 0)))
            slots |= {(node["NodeID"], gpu): f"{node['NodeName']} GPU {gpu}" for gpu in gpus}
        if self._wanted.cpu and not (self._wanted.automatic and (slots or any(g is not None for _, g in self._starts))):
            slots |= {(node["NodeID"], None): node["NodeName"] for node in nodes if node["Resources"].get("CPU")}
        return slots

    def arrivals(self) -> list[Worker]:
        if time.monotonic() - self._looked_at > _LOOK_EVERY_S:
            self._looked_at = time.monotonic()
            slots = self._slots()
            self._slots_on = Counter(node for node, _ in slots)
            for worker in list(self._workers.values()):
                self._watch(worker)
            for slot, label in slots.items():
                if slot not in self._workers and self._starts[slot] < _MAX_STARTS:
                    self._starts[slot] += 1
                    self._workers[slot] = RayWorker(slot, label)
        return [worker for worker in list(self._workers.values()) if not worker.profiles and self._is_ready(worker)]

    def _watch(self, worker: RayWorker) -> None:
        if worker.slot[0] not in self._slots_on:
            self._give_up(worker, "its node has left")
        elif not worker.heartbeat.done():
            limit_s = self._silence_s if worker.creating else _START_S
            if time.monotonic() - worker.asked_at > limit_s:
                self._give_up(worker, f"it has not answered for {limit_s:.0f} s")
        elif worker.profiles and worker.heartbeat.exception():
            self._give_up(worker, "its process has ended")
        elif worker.creating:
            worker.beat()

    def _give_up(self, worker: RayWorker, reason: str) -> None:
        log.warning("%s is lost: %s", worker.label, reason)
        worker.lost = reason
        self.discard(worker)

    def _is_ready(self, worker: RayWorker) -> bool:
        pending: Future[Any] = worker.creating or worker.heartbeat
        if not pending.done():
            return False
        if error := pending.exception():
            log.warning("%s did not start (is Tunery %s installed there?): %s", worker.label, __version__, error)
            self.discard(worker)
        elif not worker.creating and pending.result() != __version__:
            self._refuse(worker, f"it has Tunery {pending.result()}, and the driver has {__version__}")
        elif not worker.creating:
            node, gpu = worker.slot
            tiers = self._wanted.cpu if gpu is None else self._wanted.gpu
            worker.creating = worker.actor.create.remote(self._settings, tiers, self._slots_on[node] or 1).future()
        elif profiles := available(pending.result()):
            worker.profiles = profiles
            if not self._wanted.automatic and (missing := reasons(pending.result())):
                log.warning("%s lacks %s", worker.label, missing)
        else:
            self._refuse(worker, reasons(pending.result()))
        return bool(worker.profiles)

    def _refuse(self, worker: RayWorker, reason: str) -> None:
        log.warning("%s is not used: %s", worker.label, reason)
        self._starts[worker.slot] = _MAX_STARTS
        self.discard(worker)

    @property
    def expecting(self) -> bool:
        return not self._looked_at or any(not worker.profiles for worker in self._workers.values())

    @property
    def discovering(self) -> bool:
        starting = (w for w in self._workers.values() if not w.profiles and self._starts[w.slot] == 1)
        return any(w.creating or time.monotonic() - w.started_at < _BUSY_S for w in starting)

    @property
    def is_empty(self) -> bool:
        return not self._starts

    def discard(self, worker: Worker) -> None:
        assert isinstance(worker, RayWorker)
        if worker.profiles and time.monotonic() - worker.started_at > _START_S:
            self._starts[worker.slot] = 1  # only failures in quick succession rule a device out
        ray.kill(worker.actor)
        if self._workers.get(worker.slot) is worker:
            del self._workers[worker.slot]
            self._looked_at = 0.0

    def close(self) -> None:
        wait([worker.call("close") for worker in self._workers.values() if worker.creating], timeout=10)
        for worker in self._workers.values():
            ray.kill(worker.actor)

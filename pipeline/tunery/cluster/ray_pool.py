"""One supervisor actor for each device of a Ray cluster, as nodes come and go."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import psutil
import ray

from tunery import __version__
from tunery.cluster.ray_session import NODE_HOME
from tunery.cluster.workers import Pool, Wanted, Worker, reasons
from tunery.errors import log
from tunery.measure.child import Arguments, Reply
from tunery.measure.jobs import Job, JobKey
from tunery.measure.supervisor import Startup, Supervisor, Tiers
from tunery.options.measuring import MeasureSettings

_LOOK_EVERY_S = 1.0
# A worker that misses its heartbeat for this long is lost. Ray itself takes a minute to notice a frozen node.
SILENCE_S = 30.0
# An actor may take this long to start, because another job may hold its GPU, or the file system may be slow.
_START_S = 600.0
# A run that has nothing left to do waits this long for such an actor, to learn whether its GPU is of a new model.
_BUSY_S = 60.0
# A device is given up after this many starts.
_MAX_STARTS = 6
_CLOSE_S = 10
# One of an actor's threads runs a job, and one holds the next. The others answer heartbeats and give parts away.
_ACTOR_THREADS = 4


class Slot(NamedTuple):
    """The place of one worker in the cluster."""

    node_id: str
    gpu: int | None
    """The number of one of the node's GPUs, or None for its CPU."""


def device_mask(environment: Mapping[str, str], gpu_ids: Sequence[int | str], node_cuda_mask: str) -> dict[str, str]:
    """The variables that hide from an actor's children all GPUs but the one that Ray has assigned to it.

    Ray narrows one variable only, and takes an AMD host for NVIDIA's if it finds no AMD SMI. HIP's mask then still
    shows several cards. `node_cuda_mask` is CUDA_VISIBLE_DEVICES as it was before Ray narrowed it.
    """
    hip_ids = environment.get("HIP_VISIBLE_DEVICES", "").split(",")
    if len(hip_ids) < 2 or not gpu_ids:
        return {}
    assigned = str(gpu_ids[0])
    # Ray's id is an entry of CUDA's mask where the node has one, and else a count from 0.
    if not node_cuda_mask:
        hip_id = hip_ids[int(assigned)]
        return {"HIP_VISIBLE_DEVICES": hip_id, "CUDA_VISIBLE_DEVICES": hip_id}
    # HIP's mask counts within ROCr's, so it may name the same cards by other numbers than CUDA's does.
    hip_id_of = dict(zip(node_cuda_mask.split(","), hip_ids, strict=False))
    return {"HIP_VISIBLE_DEVICES": hip_id_of.get(assigned, assigned), "CUDA_VISIBLE_DEVICES": assigned}


class SupervisorActor:
    """The Ray actor that holds a supervisor on a node. `RayWorker` is the driver's handle on it."""

    def __init__(self) -> None:
        self._supervisor: Supervisor | None = None
        # Ray calls an actor on any of several threads, and a supervisor needs one.
        self._device_thread = ThreadPoolExecutor(1)

    def version(self) -> str:
        """This is also the heartbeat."""
        from tunery import __version__ as installed  # the worker's, and not a value sent by the driver

        return installed

    def create(self, settings: MeasureSettings, tiers: Tiers, neighbours: int) -> Startup:
        """Make the supervisor, and start its providers."""
        if home := os.environ.get(NODE_HOME):
            os.environ["HOME"] = home  # this process is the actor's alone
        node_environment = psutil.Process(os.getppid()).environ()  # which Ray has not narrowed
        mask = device_mask(os.environ, ray.get_gpu_ids(), node_environment.get("CUDA_VISIBLE_DEVICES", ""))
        self._supervisor = Supervisor(settings, mask, neighbours)
        return self.call(Supervisor.start_first, tiers)

    def call(self, method: Callable[[Supervisor, *Arguments], Reply], *arguments: *Arguments) -> Reply:
        """Run a method of the supervisor when it is its turn on the device."""
        supervisor = self._supervisor
        assert supervisor is not None, "`create` comes first"
        return self._device_thread.submit(lambda: method(supervisor, *arguments)).result()

    def give_away(self, key: JobKey) -> Job | None:
        """It does not wait for its turn, because it is about the job that is running."""
        assert self._supervisor is not None, "`create` comes first"
        return self._supervisor.give_away(key)

    def close(self) -> None:
        """It does not wait for its turn, so that it can end a job that is running."""
        if self._supervisor is not None:
            self._supervisor.close()


class RayWorker(Worker):
    """A worker whose supervisor is in a Ray actor.

    It starts in two steps. Its first heartbeat gives the node's version of Tunery, and if that is the driver's,
    `create_supervisor` starts the providers.
    """

    def __init__(self, slot: Slot, label: str, actor_class: type) -> None:
        super().__init__(label)
        self.slot = slot
        placed_class: Any = ray.remote(actor_class).options(
            num_cpus=0,
            num_gpus=0 if slot.gpu is None else 1,
            max_concurrency=_ACTOR_THREADS,
            label_selector={"ray.io/node-id": slot.node_id},
        )
        self._actor: Any = placed_class.remote()  # Ray's handles have no types, so only this class touches it
        self.startup: Future[Startup] | None = None
        """None until `create_supervisor` is called."""
        self.started_at = time.monotonic()
        self.heartbeat: Future[str] = self._actor.version.remote().future()
        self.heartbeat_sent_at = time.monotonic()

    def send_heartbeat(self) -> None:
        self.heartbeat = self._actor.version.remote().future()
        self.heartbeat_sent_at = time.monotonic()

    def create_supervisor(self, settings: MeasureSettings, tiers: Tiers, neighbours: int) -> None:
        self.startup = self._actor.create.remote(settings, tiers, neighbours).future()

    def call(self, method: Callable[[Supervisor, *Arguments], Reply], *arguments: *Arguments) -> Future[Reply]:
        reply: Future[Reply] = self._actor.call.remote(method, *arguments).future()
        return reply

    def give_away(self, key: JobKey) -> Future[Job | None]:
        reply: Future[Job | None] = self._actor.give_away.remote(key).future()
        return reply

    def close_supervisor(self) -> Future[None]:
        reply: Future[None] = self._actor.close.remote().future()
        return reply

    def kill(self) -> None:
        ray.kill(self._actor)


class RayPool(Pool):
    """Keeps a worker on each wanted device of the cluster that this process has joined, and replaces lost ones."""

    def __init__(
        self,
        wanted: Wanted,
        settings: MeasureSettings,
        silence_s: float = SILENCE_S,
        actor_class: type = SupervisorActor,
        other_workers: int = 0,
    ) -> None:
        """With another `actor_class`, a benchmark can simulate devices. `other_workers` share a node's cores too."""
        self._other_workers = other_workers
        self._wanted = wanted
        self._settings = settings
        self._silence_s = silence_s
        self._actor_class = actor_class
        self._workers: dict[Slot, RayWorker] = {}
        self._start_counts: Counter[Slot] = Counter()
        self._slots_per_node: Counter[str] = Counter()
        self._looked_at: float | None = None
        """When the cluster's nodes were last listed. None if they must be listed at once."""

    def arrivals(self) -> list[Worker]:
        if self._looked_at is None or time.monotonic() - self._looked_at > _LOOK_EVERY_S:
            self._looked_at = time.monotonic()
            self._follow_cluster()
        arrived: list[Worker] = []
        for worker in self._starting_workers():
            self._advance_start(worker)
            if worker.profiles:
                arrived.append(worker)
        return arrived

    def _starting_workers(self) -> list[RayWorker]:
        return [worker for worker in self._workers.values() if not worker.profiles]

    def _follow_cluster(self) -> None:
        """Give up on workers that are gone, and start one in each free slot."""
        labels = self._wanted_slots()
        self._slots_per_node = Counter(slot.node_id for slot in labels)
        for worker in list(self._workers.values()):
            self._watch(worker)
        for slot, label in labels.items():
            if slot not in self._workers and self._start_counts[slot] < _MAX_STARTS:
                self._start_counts[slot] += 1
                self._workers[slot] = RayWorker(slot, label, self._actor_class)

    def _wanted_slots(self) -> dict[Slot, str]:
        """The slots of the live nodes, each with a label for messages."""
        nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        labels: dict[Slot, str] = {}
        if self._wanted.gpu:
            for node in nodes:
                for gpu in range(int(node["Resources"].get("GPU", 0))):
                    labels[Slot(node["NodeID"], gpu)] = f"{node['NodeName']} GPU {gpu}"
        # A cluster that has had GPUs does not fall back on its CPUs when they leave.
        has_seen_gpu = bool(labels) or any(slot.gpu is not None for slot in self._start_counts)
        gpu_replaces_cpu = self._wanted.automatic and has_seen_gpu
        if self._wanted.cpu and not gpu_replaces_cpu:
            for node in nodes:
                if node["Resources"].get("CPU"):
                    labels[Slot(node["NodeID"], gpu=None)] = node["NodeName"]
        return labels

    def _watch(self, worker: RayWorker) -> None:
        """Give up on a worker that is dead or silent, or else send its next heartbeat."""
        has_answered_before = worker.startup is not None
        if worker.slot.node_id not in self._slots_per_node:
            self._give_up(worker, "its node has left")
        elif not worker.heartbeat.done():
            limit_s = self._silence_s if has_answered_before else _START_S
            if time.monotonic() - worker.heartbeat_sent_at > limit_s:
                self._give_up(worker, f"it has not answered for {limit_s:.0f} s")
        elif worker.profiles and worker.heartbeat.exception():
            self._give_up(worker, "its process has ended")
        elif has_answered_before:
            worker.send_heartbeat()

    def _give_up(self, worker: RayWorker, reason: str) -> None:
        log.warning("%s is lost: %s", worker.label, reason)
        worker.lost = reason
        self.discard(worker)

    def _advance_start(self, worker: RayWorker) -> None:
        """Take a starting worker one step on, if it has answered the last one."""
        last_step = worker.heartbeat if worker.startup is None else worker.startup
        if not last_step.done():
            return
        if error := last_step.exception():
            log.warning("%s did not start (is Tunery %s installed there?): %s", worker.label, __version__, error)
            self.discard(worker)
        elif worker.startup is None:
            self._on_version(worker, worker.heartbeat.result())
        else:
            self._on_startup(worker, worker.startup.result())

    def _on_version(self, worker: RayWorker, version: str) -> None:
        if version != __version__:
            self._refuse(worker, f"it has Tunery {version}, and the driver has {__version__}")
            return
        tiers = self._wanted.cpu if worker.slot.gpu is None else self._wanted.gpu
        neighbours = max(1, self._slots_per_node[worker.slot.node_id] + self._other_workers)
        worker.create_supervisor(self._settings, tiers, neighbours)

    def _on_startup(self, worker: RayWorker, startup: Startup) -> None:
        missing = reasons(startup.why_unavailable)
        if not startup.available:
            self._refuse(worker, missing)
            return
        worker.profiles = startup.available
        if missing and not self._wanted.automatic:
            log.warning("%s lacks %s", worker.label, missing)

    def _refuse(self, worker: RayWorker, reason: str) -> None:
        """Stop a worker, and start no other in its slot."""
        log.warning("%s is not used: %s", worker.label, reason)
        self._start_counts[worker.slot] = _MAX_STARTS
        self.discard(worker)

    @property
    def expecting(self) -> bool:
        return self._looked_at is None or bool(self._starting_workers())

    @property
    def discovering(self) -> bool:
        for worker in self._starting_workers():
            if self._start_counts[worker.slot] != 1:  # a replacement brings no new device
                continue
            if worker.startup is not None or time.monotonic() - worker.started_at < _BUSY_S:
                return True
        return False

    @property
    def is_empty(self) -> bool:
        return not self._start_counts

    def discard(self, worker: Worker) -> None:
        assert isinstance(worker, RayWorker)
        if worker.profiles and time.monotonic() - worker.started_at > _START_S:
            self._start_counts[worker.slot] = 1  # only failures in quick succession rule a device out
        worker.kill()
        if self._workers.get(worker.slot) is worker:
            del self._workers[worker.slot]
            self._looked_at = None

    def close(self) -> None:
        closings = [worker.close_supervisor() for worker in self._workers.values() if worker.startup is not None]
        wait(closings, timeout=_CLOSE_S)
        for worker in self._workers.values():
            worker.kill()

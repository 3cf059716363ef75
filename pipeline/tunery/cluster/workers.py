"""Workers and pools as the scheduler sees them, and the pool that needs no Ray."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain

from tunery.errors import Unavailable
from tunery.measure.child import Arguments, Reply
from tunery.measure.jobs import Job, JobKey
from tunery.measure.supervisor import Supervisor, Tiers
from tunery.options.measuring import MeasureSettings
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, provider_class, provider_names
from tunery.providers.info import ProviderInfo, Target


@dataclass(frozen=True)
class Wanted:
    """The providers to try on each GPU, and on each host's CPU."""

    gpu: Tiers
    cpu: Tiers
    automatic: bool
    """Nobody named them, so the CPU is used only where there is no GPU."""

    @classmethod
    def of(cls, names: Sequence[str], problems: Sequence[Problem] = ()) -> "Wanted":
        """The named providers, all in one tier. Without names, those that run unasked and are for some problem."""
        if not names:
            return cls._automatic(problems)
        gpu: list[str] = []
        cpu: list[str] = []
        for name in dict.fromkeys(names):
            if provider_class(name).needs_gpu:
                gpu.append(name)
            else:
                cpu.append(name)
        return cls(gpu=[gpu] if gpu else [], cpu=[cpu] if cpu else [], automatic=False)

    @classmethod
    def _automatic(cls, problems: Sequence[Problem]) -> "Wanted":
        """A tier for each value of `Provider.automatic`, the lowest first."""
        gpu: dict[int, list[str]] = defaultdict(list)
        cpu: dict[int, list[str]] = defaultdict(list)
        for name in provider_names():
            try:
                provider = provider_class(name)
            except Unavailable:  # a broken plug-in matters only to those who name it
                continue
            if provider.automatic is not None and (not problems or any(map(provider.is_for, problems))):
                tiers = gpu if provider.needs_gpu else cpu
                tiers[provider.automatic].append(name)
        return cls(gpu=[gpu[rank] for rank in sorted(gpu)], cpu=[cpu[rank] for rank in sorted(cpu)], automatic=True)


def available(found: Mapping[str, ProviderInfo | str]) -> dict[str, ProviderInfo]:
    """The providers of `LocalWorker.found` that can be used."""
    return {name: info for name, info in found.items() if isinstance(info, ProviderInfo)}


def reasons(found: Mapping[str, ProviderInfo | str]) -> str:
    """One line that says why each unavailable provider is so. Empty if there is none."""
    return "; ".join(f"{name}: {why}" for name, why in found.items() if isinstance(why, str))


class Worker(ABC):
    """The driver's handle on one device's `Supervisor`, wherever that runs."""

    def __init__(self, label: str) -> None:
        self.label = label
        """What messages call it."""
        self.profiles: Mapping[str, ProviderInfo] = {}
        """Its available providers, by name. Empty until it is ready."""
        self.lost: str | None = None
        """Why its pool has given up on it. Its calls may never end."""

    @property
    def targets(self) -> list[Target]:
        return [info.target for info in self.profiles.values()]

    @abstractmethod
    def call(self, method: Callable[[Supervisor, *Arguments], Reply], *arguments: *Arguments) -> Future[Reply]:
        """Run a method of the supervisor after the calls before it, as in `worker.call(Supervisor.try_probe)`."""

    @abstractmethod
    def give_away(self, key: JobKey) -> Future[Job | None]:
        """Ask for a part of the job that is running, for another device to do."""


class Pool(ABC):
    """The source of a run's workers, which may come and go."""

    @abstractmethod
    def arrivals(self) -> list[Worker]:
        """Workers that have become ready since the last call. It is called often, and does not wait."""

    @property
    @abstractmethod
    def expecting(self) -> bool:
        """Whether some workers are still starting."""

    @property
    def discovering(self) -> bool:
        """Whether a worker that is still starting may have a target that has not been seen, and so bring new work."""
        return self.expecting

    @property
    def is_empty(self) -> bool:
        """Whether it has yet to see a device, as a cluster whose nodes are still to join."""
        return False

    @abstractmethod
    def discard(self, worker: Worker) -> None:
        """Stop a worker that has failed. Another may take its place."""

    @abstractmethod
    def close(self) -> None:
        """Stop all workers."""


class LocalWorker(Worker):
    """A supervisor on a thread of this process."""

    def __init__(self, settings: MeasureSettings, tiers: Tiers) -> None:
        super().__init__("this machine")
        self._supervisor = Supervisor(settings)
        self._thread = ThreadPoolExecutor(1)
        try:
            startup = self.call(Supervisor.start_first, tiers).result()
        except BaseException:
            self.close()
            raise
        self.profiles = startup.available
        self.found: dict[str, ProviderInfo | str] = {}
        """Each provider that was tried, or why it is unavailable. This is what `tunery.doctor` returns."""
        for name in chain.from_iterable(tiers):
            if name in startup.available:
                self.found[name] = startup.available[name]
            elif name in startup.why_unavailable:
                self.found[name] = startup.why_unavailable[name]

    def call(self, method: Callable[[Supervisor, *Arguments], Reply], *arguments: *Arguments) -> Future[Reply]:
        return self._thread.submit(lambda: method(self._supervisor, *arguments))

    def give_away(self, key: JobKey) -> Future[Job | None]:
        reply: Future[Job | None] = Future()
        reply.set_result(self._supervisor.give_away(key))
        return reply

    def default_candidate(self, provider: str, problem: Problem) -> Candidate | str | None:
        """What the provider's library picks for the problem, or why it could not be asked."""
        try:
            return self.call(Supervisor.default, provider, problem).result()
        except CandidateError as error:
            return str(error)

    def close(self) -> None:
        self._supervisor.close()
        self._thread.shutdown(wait=False, cancel_futures=True)


class LocalPool(Pool):
    """This machine's first GPU, its CPU, or both."""

    def __init__(self, wanted: Wanted, settings: MeasureSettings) -> None:
        """Raises Unavailable if a named provider cannot run here, or if none at all can."""
        self._workers: list[LocalWorker] = []
        self.gpu_count = 0
        """How many GPUs the machine has, although this pool uses only one."""
        try:
            self._start_workers(wanted, settings)
            self._require_providers(wanted)
        except BaseException:
            self.close()
            raise
        self._arrived: list[Worker] = [worker for worker in self._workers if worker.profiles]

    def _start_workers(self, wanted: Wanted, settings: MeasureSettings) -> None:
        if wanted.gpu:
            gpu_worker = LocalWorker(settings, wanted.gpu)
            self._workers.append(gpu_worker)
            self.gpu_count = max((info.device_count for info in gpu_worker.profiles.values()), default=0)
        gpu_replaces_cpu = wanted.automatic and self.gpu_count > 0
        if wanted.cpu and not gpu_replaces_cpu:
            self._workers.append(LocalWorker(settings, wanted.cpu))

    def _require_providers(self, wanted: Wanted) -> None:
        found: dict[str, ProviderInfo | str] = {}
        for worker in self._workers:
            found |= worker.found
        missing = reasons(found)
        if missing and not wanted.automatic:
            raise Unavailable(f"unavailable here: {missing}")
        if not available(found):
            raise Unavailable(f"unavailable here: {missing or 'no provider is installed'}")

    def share_cores(self, neighbours: int) -> None:
        """As `Supervisor.share_cores`."""
        for worker in self._workers:
            worker.call(Supervisor.share_cores, neighbours).result()

    def arrivals(self) -> list[Worker]:
        arrived = self._arrived
        self._arrived = []
        return arrived

    @property
    def expecting(self) -> bool:
        return False

    def discard(self, worker: Worker) -> None:
        """The same worker arrives again, because its supervisor replaces dead children as it needs them."""
        self._arrived.append(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

"""Workers and pools as the scheduler sees them, and the pool that needs no Ray."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from tunery.errors import Unavailable
from tunery.measure.supervisor import Supervisor
from tunery.options.measuring import MeasureSettings
from tunery.problems.problem import Problem
from tunery.providers import Candidate, provider_class, provider_names
from tunery.providers.info import ProviderInfo

Tiers = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Wanted:
    """The providers to try on each GPU and on each host's CPU. Of its tiers, the first available one runs."""

    gpu: Tiers
    cpu: Tiers
    automatic: bool
    """Nobody named them, so the CPU is used only where there is no GPU."""

    @classmethod
    def of(cls, names: Sequence[str]) -> "Wanted":
        ranks: dict[bool, dict[int, list[str]]] = {True: {}, False: {}}
        for name in dict.fromkeys(names) or provider_names():
            try:
                provider = provider_class(name)
            except Unavailable:
                if names:
                    raise
                continue
            if (rank := 0 if names else provider.automatic) is not None:
                ranks[provider.needs_gpu].setdefault(rank, []).append(name)
        gpu, cpu = ([tier for _, tier in sorted(ranks[kind].items())] for kind in (True, False))
        return cls(gpu, cpu, not names)


def available(found: Mapping[str, ProviderInfo | str]) -> dict[str, ProviderInfo]:
    return {name: profile for name, profile in found.items() if isinstance(profile, ProviderInfo)}


def reasons(found: Mapping[str, ProviderInfo | str]) -> str:
    return "; ".join(f"{name}: {why}" for name, why in found.items() if isinstance(why, str))


class Worker(ABC):
    """A supervisor, wherever it runs."""

    label: str
    profiles: Mapping[str, ProviderInfo]
    lost: str | None = None
    """Why its pool has given up on it. Its calls may never end."""

    @abstractmethod
    def call(self, method: str, *arguments: object) -> "Future[Any]":
        """Call a method of the Supervisor. An exception is a fault of the machine, never of a candidate."""


class Pool(ABC):
    @abstractmethod
    def arrivals(self) -> list[Worker]:
        """Workers that have become ready since the last call. It is called often, and does not wait."""

    @property
    @abstractmethod
    def expecting(self) -> bool:
        """Whether some workers are still starting."""

    @property
    def discovering(self) -> bool:
        """Whether one of those may be a kind of device that has not been seen."""
        return self.expecting

    @property
    def is_empty(self) -> bool:
        """Whether it has yet to see a device, as a cluster whose nodes are still to join."""
        return False

    @abstractmethod
    def discard(self, worker: Worker) -> None:
        """Stop a worker that has failed. Another may take its place."""

    @abstractmethod
    def close(self) -> None: ...


class LocalWorker(Worker):
    def __init__(self, settings: MeasureSettings, tiers: Tiers) -> None:
        self.label = "this machine"
        self._supervisor = Supervisor(settings)
        self._thread = ThreadPoolExecutor(1)
        try:
            self.found: dict[str, ProviderInfo | str] = self.call("start_first", tiers).result()
        except BaseException:
            self.close()
            raise
        self.profiles = available(self.found)

    def call(self, method: str, *arguments: object) -> "Future[Any]":
        return self._thread.submit(self._supervisor.answer, method, *arguments)

    def default_candidate(self, provider: str, problem: Problem) -> Candidate | str | None:
        """What the provider's library picks for the problem, or why it could not be asked."""
        picked: Candidate | str | None = self.call("default", provider, problem).result()
        return picked

    def close(self) -> None:
        self._supervisor.close()
        self._thread.shutdown(wait=False, cancel_futures=True)


class LocalPool(Pool):
    """This machine's first GPU, its CPU, or both."""

    def __init__(self, wanted: Wanted, settings: MeasureSettings) -> None:
        self.workers: list[LocalWorker] = []
        self.gpu_count = 0
        try:
            self._start(wanted, settings)
        except BaseException:
            self.close()
            raise
        self._new: list[Worker] = [worker for worker in self.workers if worker.profiles]

    def _start(self, wanted: Wanted, settings: MeasureSettings) -> None:
        if wanted.gpu:
            self.workers.append(gpu := LocalWorker(settings, wanted.gpu))
            self.gpu_count = max((profile.device_count for profile in gpu.profiles.values()), default=0)
        if wanted.cpu and not (wanted.automatic and self.gpu_count):
            self.workers.append(LocalWorker(settings, wanted.cpu))
        missing = "; ".join(filter(None, (reasons(worker.found) for worker in self.workers)))
        if (missing and not wanted.automatic) or not self.profiles:
            raise Unavailable(f"unavailable here: {missing or 'no provider is installed'}")

    @property
    def profiles(self) -> list[ProviderInfo]:
        return [profile for worker in self.workers for profile in worker.profiles.values()]

    def arrivals(self) -> list[Worker]:
        new, self._new = self._new, []
        return new

    @property
    def expecting(self) -> bool:
        return False

    def discard(self, worker: Worker) -> None:
        self._new.append(worker)  # its children are replaced as they are needed

    def close(self) -> None:
        for worker in self.workers:
            worker.close()

"""The child processes of one provider on one device."""

import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from weakref import WeakSet

from tunery.measure.child import START_S, Child, sparing
from tunery.providers import LOOK_AHEAD, Setup
from tunery.providers.info import ProviderInfo

Environment = Mapping[str, str]
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Children:
    def __init__(self, provider: str, setup: Setup, base: Environment, cores: int, on_host: bool) -> None:
        self.provider, self.setup, self._base = provider, setup, dict(base)
        self._by_environment: dict[object, Child] = {}
        self._all: WeakSet[Child] = WeakSet()
        self._closed, self._lock = False, threading.Lock()
        # A child dies with the thread that started it, so each of these threads keeps its own.
        self.compilers = max(1, cores - 1)  # one core feeds the device
        self._spare = ThreadPoolExecutor(self.compilers)
        # A host that is itself the device works on one reference at a time, between races.
        references = 1 if on_host else min(LOOK_AHEAD, max(1, cores // 3))
        self._reference, self._reference_threads = ThreadPoolExecutor(references), max(1, cores // references)
        self._own = threading.local()

    def start(self) -> ProviderInfo:
        if listing := self.shared({}).call("environments", "list", [None], timeout_s=START_S)[0]:
            self.shared({}).kill()
            self._base |= listing
        profile: ProviderInfo = self.shared({}).call("profile", timeout_s=START_S)
        return profile

    def fresh(self, environment: Environment) -> Child:
        with self._lock:
            if self._closed:
                raise RuntimeError("the supervisor has been closed")
            child = Child(self.provider, self.setup, {**self._base, **environment})
            self._all.add(child)
        return child

    def shared(self, environment: Environment) -> Child:
        key = frozenset(environment.items())
        if key not in self._by_environment or not self._by_environment[key].alive:
            self._by_environment[key] = self.fresh(environment)
        return self._by_environment[key]

    def keep_only(self, environments: Iterable[Environment]) -> None:
        wanted = {frozenset(environment.items()) for environment in [{}, *environments]}
        for key in self._by_environment.keys() - wanted:
            self._by_environment.pop(key).kill()

    def ahead(self, request: str, *arguments: object, timeout_s: float) -> "Future[Any]":
        """Work that needs no device, done on spare cores meanwhile."""
        pool = self._reference if request == "write_problem_data" else self._spare

        def work() -> Any:
            if not getattr(self._own, "child", None) or not self._own.child.alive:
                threads = self._reference_threads if pool is self._reference else 1
                self._own.child = self.fresh(dict.fromkeys(THREAD_VARIABLES, str(threads)))
            return self._own.child.call(request, *arguments, timeout_s=timeout_s)

        return pool.submit(sparing, work)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for pool in (self._spare, self._reference):
            pool.shutdown(wait=False, cancel_futures=True)
        for child in list(self._all):
            child.kill()

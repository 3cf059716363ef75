"""The child processes of one provider on one device."""

import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from weakref import WeakSet

from tunery.measure.child import START_S, Child
from tunery.measure.jobs import Profile
from tunery.providers import Setup

Environment = Mapping[str, str]
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Children:
    def __init__(self, provider: str, setup: Setup, base: Environment, spare_cores: int) -> None:
        self.provider, self.setup, self._base = provider, setup, dict(base)
        self._by_environment: dict[object, Child] = {}
        self._all: WeakSet[Child] = WeakSet()
        self._closed = False
        # A child dies with the thread that started it, so each of these threads keeps its own.
        self._spare = ThreadPoolExecutor(spare_cores)
        self._reference = ThreadPoolExecutor(1)
        self._own = threading.local()

    def start(self) -> Profile:
        if listing := self.shared({}).call("environments", "list", [None], timeout_s=START_S)[0]:
            self.shared({}).kill()
            self._base |= listing
        profile: Profile = self.shared({}).call("profile", timeout_s=START_S)
        return profile

    def fresh(self, environment: Environment) -> Child:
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
        pool = self._reference if request == "write_case" else self._spare

        def work() -> Any:
            if not getattr(self._own, "child", None) or not self._own.child.alive:
                self._own.child = self.fresh({} if pool is self._reference else dict.fromkeys(THREAD_VARIABLES, "1"))
            return self._own.child.call(request, *arguments, timeout_s=timeout_s)

        return pool.submit(work)

    def close(self) -> None:
        self._closed = True
        for pool in (self._spare, self._reference):
            pool.shutdown(wait=False, cancel_futures=True)
        for child in list(self._all):
            child.kill()

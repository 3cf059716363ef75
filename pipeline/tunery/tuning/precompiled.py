"""Bringing the compiled kernels of a release's candidates from the workers into the store, once the races are over.

Kernels are a convenience, so whatever goes wrong here is a warning. The next run asks again for what is missing.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from typing import NamedTuple

from tunery.cluster.workers import Worker
from tunery.consumers.draft import KERNELS_OPTION
from tunery.errors import TuneryError, log
from tunery.measure.child import START_S
from tunery.measure.compiled_kernels import Collected
from tunery.measure.supervisor import Supervisor
from tunery.options.tuning import TuneOptions
from tunery.providers import ProviderInfo
from tunery.store.compiled import KernelKeeper
from tunery.store.runs import Run
from tunery.store.store import Store
from tunery.tuning.needed_kernels import Order, open_orders

_POLL_S = 0.1
# A worker that has not answered after this many times its children's deadlines is taken for lost.
_SILENCE_FACTOR = 4


class _Call(NamedTuple):
    order: Order
    reply: Future[list[Collected]]
    give_up_at: float
    """On the monotonic clock."""


class _Collection:
    """Keeps one target's workers busy with orders. Each order waits for a worker on its own host, if there is one."""

    def __init__(
        self, info: ProviderInfo, workers: Sequence[Worker], orders: Sequence[Order], timeout_s: float
    ) -> None:
        self._provider = info.provider
        self._timeout_s = timeout_s
        self._hosts = {worker: worker.profiles[info.provider].machine.host for worker in workers}
        """Of the workers that have not been lost."""
        self._waiting: dict[str | None, deque[Order]] = defaultdict(deque)
        for order in orders:
            self._waiting[order.host].append(order)
        self._calls: dict[Worker, _Call] = {}

    def answers(self, deadline: float, stop: threading.Event) -> Iterator[tuple[Order, list[Collected]]]:
        """No order is begun after `deadline`, on the monotonic clock. One that is not reached gets an answer too."""
        while True:
            if stop.is_set():
                raise KeyboardInterrupt
            if time.monotonic() < deadline:
                self._send()
            if not self._calls:
                break
            wait([call.reply for call in self._calls.values()], _POLL_S, FIRST_COMPLETED)
            yield from self._receive()
        reason = "the budget is spent" if self._hosts else "no worker is left"
        for orders in self._waiting.values():
            for order in orders:
                yield order, [reason] * len(order.candidates)

    def _next_order(self, host: str | None) -> Order | None:
        hosts_without_worker = [other for other in self._waiting if other not in self._hosts.values()]
        for source in [host, *hosts_without_worker]:
            if self._waiting[source]:
                return self._waiting[source].popleft()
        return None

    def _send(self) -> None:
        for worker, host in self._hosts.items():
            order = None if worker in self._calls else self._next_order(host)
            if order is not None:
                reply = worker.call(Supervisor.compiled_kernels, self._provider, order.problem, order.candidates)
                allowed_s = _SILENCE_FACTOR * len(order.candidates) * (START_S + self._timeout_s)
                self._calls[worker] = _Call(order, reply, time.monotonic() + allowed_s)

    def _receive(self) -> Iterator[tuple[Order, list[Collected]]]:
        for worker, call in list(self._calls.items()):
            if not call.reply.done():
                if time.monotonic() > call.give_up_at:
                    self._lose(worker, "it does not answer")
            elif fault := call.reply.exception():
                self._lose(worker, repr(fault))
            else:
                del self._calls[worker]
                yield call.order, call.reply.result()

    def _lose(self, worker: Worker, cause: str) -> None:
        """Its order is left to the others."""
        log.warning("%s was lost while it collected compiled kernels: %s", worker.label, cause)
        order = self._calls.pop(worker).order
        self._waiting[order.host].appendleft(order)
        del self._hosts[worker]


def _keep(answers: Iterator[tuple[Order, list[Collected]]], keeper: KernelKeeper) -> list[str]:
    """Returns a sentence for each candidate that has given no kernels."""
    failures = []
    for order, collected in answers:
        for candidate, kernels in zip(order.candidates, collected, strict=True):
            if isinstance(kernels, str):
                failures.append(f"{candidate.solver} on problem {order.problem.id}: {kernels}")
            else:
                keeper.add(order.problem.id, candidate, kernels)
    return failures


def collect_compiled_kernels(
    info: ProviderInfo,
    workers: Sequence[Worker],
    store: Store,
    run: Run,
    *,
    options: TuneOptions,
    deadline: float,
    stop: threading.Event,
) -> None:
    """Collect what the store lacks for one target, from those of the idle `workers` that have that target.

    No problem is begun after `deadline`, on the monotonic clock. By `stop`, another thread can interrupt it.
    """
    if not info.gives_kernels or options.publish.consumer_options.get(KERNELS_OPTION) == "no":
        return
    orders = open_orders(store, info, options.publish)
    if not orders:
        return
    log.info("Collecting the compiled kernels of %d problems of %s", len(orders), info.provider)
    able = [worker for worker in workers if info.target in worker.targets and not worker.lost]
    collection = _Collection(info, able, orders, options.measure.timeout_s)
    try:
        with closing(KernelKeeper(store, run, info)) as keeper:
            failures = _keep(collection.answers(deadline, stop), keeper)
    except (OSError, TuneryError) as error:
        log.warning("The compiled kernels of %s could not all be stored: %s", info.provider, error)
        return
    if failures:
        message = "The compiled kernels of %d candidates of %s were not collected, and the next run tries again. %s"
        log.warning(message, len(failures), info.provider, failures[0])

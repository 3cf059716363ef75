"""The child processes of one provider on one device."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from weakref import WeakSet

from tunery.measure.agent import Agent
from tunery.measure.child import START_S, Arguments, Child, Reply, Variables, retry_if_killed
from tunery.measure.problem_data import InputSet, ProblemData
from tunery.problems.problem import Problem
from tunery.providers import Candidate, Setup, provider_class
from tunery.providers.info import ProviderInfo
from tunery.support.files import replacing

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# A reference is no candidate, so a candidate's time limit does not apply.
REFERENCE_S = 3600.0
_CORES_PER_REFERENCE = 3
# At a time, since each holds its tensors in memory.
_MAX_REFERENCES = 5
# On an H100, one process has cuDNN ready in 1.7 s. Sixteen that start together all take 6.8 s.
_DEVICE_STARTS = 3
# A compiler frees all its memory after each kernel. With these, glibc keeps it for the next, and saves the page faults.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(256 << 20), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}


def thread_limit(threads: int) -> dict[str, str]:
    """The variables that hold a child's numerical libraries to this many threads."""
    return dict.fromkeys(_THREAD_VARIABLES, str(threads))


class _BackgroundPool:
    """Children for work that needs no device, and so can run while the device is timing."""

    def __init__(self, size: int, start_child: Callable[[], Child], max_starting: int) -> None:
        """At most `max_starting` children are on their first step at a time."""
        self._start_child = start_child
        # A child dies with the thread that started it. These threads last as long as the pool.
        self._threads = ThreadPoolExecutor(size)
        self._idle: list[Child] = []
        self._free_starts = max_starting
        self._changed = threading.Condition()

    def submit(
        self, method: Callable[[Agent, *Arguments], Reply], *arguments: *Arguments, timeout_s: float
    ) -> Future[Reply]:
        return self.submit_step(lambda child: child.ask(method, *arguments, timeout_s=timeout_s))

    def submit_step(self, step: Callable[[Child], Reply]) -> Future[Reply]:
        """Steps start in the order in which they are submitted, so one may wait for an earlier one."""
        return self._threads.submit(retry_if_killed, lambda: self._take_step(step))

    def _take_step(self, step: Callable[[Child], Reply]) -> Reply:
        """In an idle child, or else in a new one."""
        with self._changed:
            self._changed.wait_for(lambda: self._idle or self._free_starts)
            child = self._idle.pop() if self._idle else None
            starts = 1 if child is None else 0
            self._free_starts -= starts
        try:
            child = child or self._start_child()
            return step(child)
        finally:
            with self._changed:
                self._free_starts += starts
                if child is not None and child.alive:
                    self._idle.append(child)
                self._changed.notify_all()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class Children:
    """Starts a provider's child processes as they are needed, replaces dead ones, and ends them all.

    Libraries read some environment variables only once, so steps share a child only if they need the same variables.
    Compilers and references have children apart, on the spare cores.
    """

    def __init__(
        self, provider: str, setup: Setup, base: Variables, cores: int, on_host: bool, transcript: Path | None = None
    ) -> None:
        """Every child gets the variables in `base`. `on_host` says that the device is the CPU itself."""
        self.provider = provider
        self.setup = setup
        self._transcript = transcript
        # It is read once, because another thread may change it for a while, as when Ray starts.
        self._base = {**os.environ, **base}
        self._shared: dict[frozenset[tuple[str, str]], Child] = {}
        self._all: WeakSet[Child] = WeakSet()
        self._closed = False
        self._lock = threading.Lock()
        self._on_host = on_host
        self.use_cores(cores)

    def use_cores(self, cores: int) -> None:
        """Size the pools of background work. None of that may have begun."""
        self.compiler_count = max(1, cores - 1) if self._on_host else cores  # feeding a GPU takes a part of one
        max_starting = _DEVICE_STARTS if provider_class(self.provider).compiles_on_device else self.compiler_count
        variables = thread_limit(1) | _KEEP_MEMORY
        self._compilers = _BackgroundPool(self.compiler_count, lambda: self.fresh(variables), max_starting)

        # A host that is itself the device works on one reference at a time, between races.
        reference_count = 1 if self._on_host else min(_MAX_REFERENCES, max(1, cores // _CORES_PER_REFERENCE))
        reference_threads = max(1, cores // reference_count)
        self._references = _BackgroundPool(
            reference_count, lambda: self.fresh(thread_limit(reference_threads)), max_starting=reference_count
        )

    def start(self) -> ProviderInfo:
        """Load the provider's library in a first child, and have it describe itself."""
        first = self.shared({})
        variables = first.ask(Agent.environment, "list", timeout_s=START_S)
        if variables:  # every child needs them, so the first is replaced too
            first.kill()
            self._base |= variables
        return self.shared({}).ask(Agent.describe, timeout_s=START_S)

    def fresh(self, variables: Variables) -> Child:
        """A new child that no other step uses."""
        with self._lock:
            if self._closed:
                raise RuntimeError("the supervisor has been closed")
            child = Child(self.provider, self.setup, {**self._base, **variables}, self._transcript)
            self._all.add(child)
        return child

    def shared(self, variables: Variables) -> Child:
        """The live child that has these variables. With none, that is the child which answers general questions."""
        key = frozenset(variables.items())
        child = self._shared.get(key)
        if child is None or not child.alive:
            child = self.fresh(variables)
            self._shared[key] = child
        return child

    def keep_only(self, needed: Iterable[Variables]) -> None:
        """End the shared children that have other variables than these. The general one always stays."""
        kept = {frozenset(variables.items()) for variables in [{}, *needed]}
        for key in self._shared.keys() - kept:
            self._shared.pop(key).kill()

    def unloaded(self, problem: Problem) -> Problem:
        """The problem without its attachment, which is put where the provider reads it."""
        if not problem.attachment:
            return problem
        path = self.setup.attachment_path(problem)
        if not path.exists():
            with replacing(path) as staged:
                staged.write_bytes(problem.attachment)
        return problem.with_attachment(b"")

    def compile_ahead(self, problem: Problem, candidate: Candidate, arch: str, *, timeout_s: float) -> Future[bytes]:
        """Compile a candidate on a spare core."""
        return self._compilers.submit(Agent.compile, problem, candidate, arch, timeout_s=timeout_s)

    def write_data_ahead(self, problem: Problem, folder: Path, verify: bool) -> Future[ProblemData]:
        """Compute a problem's inputs and expected outputs on spare cores."""
        return self._references.submit(Agent.write_problem_data, problem, folder, verify, timeout_s=REFERENCE_S)

    def write_sets_ahead(self, problem: Problem, first: Future[ProblemData]) -> Future[list[InputSet]]:
        """Compute the further inputs of the thorough check on spare cores, once the first are there."""
        return self._references.submit_step(
            lambda child: child.ask(Agent.write_input_sets, problem, first.result(), timeout_s=REFERENCE_S)
        )

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._compilers.close()
        self._references.close()
        children = list(self._all)
        for child in children:
            child.send_kill()  # a GPU's driver takes a while to let each go
        for child in children:
            child.kill()

"""What one driver can feed: real Ray actors, the scheduler and a store, beside a bare loop over the same actors.

    python benchmarks/driver_load.py

The devices are simulated. Each job sleeps, and returns 50 made-up candidates of 10 samples; the store is thrown away.
"""

import random
import tempfile
import threading
import time
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import closing

import psutil

import tunery
from tunery.cluster.ray_session import ray_session
from tunery.cluster.workers import Wanted
from tunery.inputs.workload import Workload
from tunery.measure.jobs import Job, RaceResult, Timed
from tunery.measure.supervisor import Startup, Supervisor
from tunery.options.tuning import TuneOptions
from tunery.providers import Candidate
from tunery.providers.info import ProviderInfo
from tunery.runtime import Device
from tunery.store.runs import recorded_run
from tunery.store.store import Store
from tunery.tuning.dispatch import Dispatcher
from tunery.tuning.summary import TuneSummary, Work

DEVICES = 16
CANDIDATES = 50
SAMPLES = 10
DEVICE = Device("simulated", "simulated", "amd", "none", 1, "none_1", synthetic=True)
INFO = ProviderInfo("simulated", DEVICE, device_count=1, facts={}, method="synthetic", solvers=())


def made_up_result():
    timed = []
    for number in range(CANDIDATES):
        candidate = Candidate("E", f"Solver{number % 7}", f"{number},16,4")
        samples_ms = tuple(random.random() for _ in range(SAMPLES))
        timed.append(Timed(candidate, samples_ms, error=1e-7, tolerance=1e-4))
    return RaceResult(tuple(timed))


class SimulatedSupervisor:
    """Has the methods of `Supervisor` that a scheduler calls, and two for the benchmark."""

    def __init__(self):
        self._job_s = 0.0
        self._busy_s = 0.0
        self._result = made_up_result()

    def try_run(self, job, upcoming):
        time.sleep(self._job_s)
        self._busy_s += self._job_s
        return self._result

    def try_probe(self):
        return None

    def reset(self, job_s):
        self._job_s = job_s
        self._busy_s = 0.0

    def busy_s(self):
        return self._busy_s


class SimulatedActor:
    """Stands in for `SupervisorActor`."""

    def __init__(self):
        self._supervisor = SimulatedSupervisor()
        self._device = threading.Lock()

    def version(self):
        return tunery.__version__

    def create(self, settings, tiers, neighbours):
        return Startup(available={"simulated": INFO})

    def call(self, method, *arguments):
        with self._device:
            return getattr(self._supervisor, method.__name__)(*arguments)

    def give_away(self, key):
        return None

    def close(self):
        pass


def bare_loop(pool, workers, jobs):
    """The least that a driver could do: send each worker its next job, and ignore the results."""
    waiting = list(jobs)
    running = {}

    def send_next(worker):
        running[worker.call(Supervisor.try_run, waiting.pop(), [])] = worker

    for worker in workers:
        send_next(worker)
    while running:
        for reply in wait(running, return_when=FIRST_COMPLETED).done:
            worker = running.pop(reply)
            if waiting:
                send_next(worker)


def driver(pool, workers, jobs):
    """Tunery's own loop, with a store."""
    work = Work(INFO, jobs, already_done=0)
    memory_mib = {}

    def progress(done, total):
        tenth = 10 * done // total
        if tenth not in memory_mib:
            memory_mib[tenth] = psutil.Process().memory_info().rss >> 20

    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder, create=True)
        with recorded_run(store, "tune", [], {}) as run:
            dispatcher = Dispatcher(
                pool,
                store,
                run,
                options=TuneOptions(),
                summary=TuneSummary(Workload("simulated"), [work], run.id),
                work_for=lambda info: work,
                started=time.monotonic(),
            )
            dispatcher.run(workers, progress)
            stored = store.query("SELECT count(*) FROM results")[0][0].as_py()
            assert stored == CANDIDATES * len(jobs)
    print(f"  the driver's memory in MiB after each tenth: {list(memory_mib.values())}")


def compare_loops(pool, workers, job_s, count):
    problems = (tunery.convolution(n=number + 1, c=8, k=8, image=(8, 8), filter=3) for number in range(count))
    jobs = [Job("simulated", problem, None) for problem in problems]
    print(f"{count} jobs of {job_s} s")
    for loop in (bare_loop, driver):
        wait([worker.call(SimulatedSupervisor.reset, job_s) for worker in workers])
        wall_began = time.perf_counter()
        cpu_began = time.process_time()
        loop(pool, workers, jobs)
        wall_s = time.perf_counter() - wall_began
        cpu_s = time.process_time() - cpu_began
        busy_s = sum(worker.call(SimulatedSupervisor.busy_s).result() for worker in workers)
        print(
            f"  {loop.__name__}: {count / wall_s:.0f} jobs/s, {CANDIDATES * count / wall_s:.0f} results/s, "
            f"{1e3 * cpu_s / count:.1f} ms of CPU a job, devices {busy_s / DEVICES / wall_s:.1%} busy"
        )


def main():
    with ray_session(None, DEVICES):
        from tunery.cluster.ray_pool import RayPool  # only now: Ray reads its settings on import

        wanted = Wanted(gpu=[["simulated"]], cpu=[], automatic=False)
        with closing(RayPool(wanted, tunery.MeasureSettings(), actor_class=SimulatedActor)) as pool:
            workers = []
            while len(workers) < DEVICES:
                workers += pool.arrivals()
                time.sleep(0.1)
            compare_loops(pool, workers, job_s=0.0, count=30_000)
            compare_loops(pool, workers, job_s=0.1, count=4_800)


if __name__ == "__main__":
    main()

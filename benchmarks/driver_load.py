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
from tunery.options.tuning import TuneOptions
from tunery.providers import Candidate
from tunery.providers.info import ProviderInfo
from tunery.runtime import Device
from tunery.store.runs import recorded_run
from tunery.store.store import Store
from tunery.tuning.dispatch import Measuring
from tunery.tuning.summary import TuneSummary, Work

DEVICES, CANDIDATES = 16, 50
PROFILE = ProviderInfo(
    "simulated", Device("simulated", "simulated", "amd", "none", 1, "none_1", True), 1, {}, "synthetic", ()
)


class SimulatedDevice:
    def version(self):
        return tunery.__version__

    def create(self, *_):
        self.job_s, self.busy_s, self.device = 0.0, 0.0, threading.Lock()
        self.timed = tuple(
            Timed(
                Candidate("E", f"Solver{n % 7}", f"{n},16,4"), tuple(random.random() for _ in range(10)), 0, 1e-7, 1e-4
            )
            for n in range(CANDIDATES)
        )
        return {"simulated": PROFILE}

    def call(self, method, *arguments):
        if method == "set":
            busy_s, self.job_s, self.busy_s = self.busy_s, arguments[0], 0.0
            return busy_s
        if method == "run":
            with self.device:
                time.sleep(self.job_s)
                self.busy_s += self.job_s
            return RaceResult(self.timed)
        return None


def bare_loop(_, workers, jobs):
    left = list(jobs)
    running = {worker.call("run", left.pop()): worker for worker in workers}
    while running:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            worker = running.pop(future)
            if left:
                running[worker.call("run", left.pop())] = worker


def driver(pool, workers, jobs):
    work, memory = Work(PROFILE, jobs, 0), {}
    with (
        tempfile.TemporaryDirectory() as folder,
        recorded_run(store := Store(folder, create=True), "tune", [], {}) as run,
    ):

        def progress(done, total):
            if (tenth := 10 * done // total) not in memory:
                memory[tenth] = psutil.Process().memory_info().rss >> 20

        summary = TuneSummary(Workload("simulated"), [work], run)
        Measuring(TuneOptions(), summary, lambda _: work, store).run(pool, workers, time.monotonic(), progress)
        assert store.query("SELECT count(*) FROM results")[0][0].as_py() == CANDIDATES * len(jobs)
    print(f"  the driver's memory in MiB after each tenth: {list(memory.values())}")


def main():
    with ray_session(None, DEVICES):
        from tunery.cluster.ray_pool import RayPool, RayWorker

        RayWorker.actor_class = SimulatedDevice
        with closing(RayPool(Wanted([["simulated"]], [], False), tunery.MeasureSettings())) as pool:
            workers = []
            while len(workers) < DEVICES:
                workers += pool.arrivals()
                time.sleep(0.1)
            for job_s, count in ((0.0, 30_000), (0.1, 4_800)):
                problems = (tunery.convolution(n=n + 1, c=8, k=8, image=(8, 8), filter=3) for n in range(count))
                jobs = [Job("simulated", problem, None) for problem in problems]
                print(f"{count} jobs of {job_s} s")
                for way in (bare_loop, driver):
                    wait([worker.call("set", job_s) for worker in workers])
                    began, cpu_s = time.perf_counter(), time.process_time()
                    way(pool, workers, jobs)
                    wall_s, cpu_s = time.perf_counter() - began, time.process_time() - cpu_s
                    busy = sum(worker.call("set", 0).result() for worker in workers) / DEVICES / wall_s
                    print(
                        f"  {way.__name__}: {count / wall_s:.0f} jobs/s, {CANDIDATES * count / wall_s:.0f} results/s, "
                        f"{1e3 * cpu_s / count:.1f} ms of CPU a job, devices {busy:.1%} busy"
                    )


if __name__ == "__main__":
    main()

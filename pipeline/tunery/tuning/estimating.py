"""What a plan will cost, judged from a sample of its jobs."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from tunery.cluster.workers import Worker
from tunery.measure.census import Census
from tunery.measure.jobs import Job
from tunery.measure.supervisor import Supervisor
from tunery.problems.costs import cost_of
from tunery.providers.info import ProviderInfo

_MAX_SAMPLED = 24
# No further job is sampled after this long.
_SAMPLING_S = 15.0
# The first compile also pays for starting the compiler, so a median of three is taken.
_TIMED_COMPILES = 3


class _Pace(NamedTuple):
    """What one candidate takes to load, check and time, averaged over losers and finalists."""

    fixed_s: float
    s_per_cost: float
    """For each unit of `cost_of`."""


# Fitted to runs of whole models on an H200, and on two cores of an EPYC.
_GPU_PACE = _Pace(fixed_s=0.006, s_per_cost=3.5e-14)
_CPU_PACE = _Pace(fixed_s=0.07, s_per_cost=2.5e-10)


@dataclass(frozen=True)
class Estimate:
    """What the jobs of one provider on one GPU model will cost."""

    candidates: int
    """Of all jobs. Those that only a library's own search finds are not among them."""
    sampled: int
    """How many jobs had their candidates counted. The others are taken to be like those."""
    devices: int
    """How many devices share the jobs."""
    seconds: float
    """The wall time of measuring, roughly."""
    search_seconds: float
    """The most that the library's own searches can add to it."""


def _sample(jobs: Sequence[Job], worker: Worker) -> list[Census]:
    """In a random order, so that a sample that is cut short is still a fair one."""
    stop_at = time.monotonic() + _SAMPLING_S
    sample: list[Census] = []
    for job in random.Random(0).sample(jobs, min(len(jobs), _MAX_SAMPLED)):
        timed = sum(census.compile_s is not None for census in sample)
        sample.append(worker.call(Supervisor.census, job, timed < _TIMED_COMPILES).result())
        if time.monotonic() > stop_at:
            break
    return sample


def estimate(jobs: Sequence[Job], info: ProviderInfo, worker: Worker, devices: int, search_s: float) -> Estimate:
    """`worker` is one of the devices. `search_s` is the limit for one of the library's own searches."""
    if not jobs:
        return Estimate(candidates=0, sampled=0, devices=devices, seconds=0.0, search_seconds=0.0)
    sample = _sample(jobs, worker)
    is_cpu = info.device.vendor == "cpu"
    pace = _CPU_PACE if is_cpu else _GPU_PACE
    one_of_each_s = sum(pace.fixed_s + pace.s_per_cost * cost_of(job.problem) for job in jobs)
    racing_s = one_of_each_s * fmean(census.tried for census in sample)

    compile_times = [census.compile_s for census in sample if census.compile_s is not None]
    compiling_s = len(jobs) * fmean(census.compiled for census in sample) * median(compile_times or [0.0])
    # A GPU races while the host compiles.
    total_s = racing_s + compiling_s if is_cpu else max(racing_s, compiling_s)
    searching_s = len(jobs) * fmean(census.searches for census in sample) * search_s
    return Estimate(
        candidates=round(len(jobs) * fmean(census.listed for census in sample)),
        sampled=len(sample),
        devices=devices,
        seconds=total_s / devices,
        search_seconds=searching_s / devices,
    )

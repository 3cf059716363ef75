"""The owner of one device. It runs no provider code itself, and so outlives every crash and hang."""

import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import psutil

from tunery.errors import MachineFault, TuneryError, Unavailable
from tunery.measure.agent import FLUSHED, Agent
from tunery.measure.census import Census, take_census
from tunery.measure.child import START_S, Variables
from tunery.measure.children import Children, thread_limit
from tunery.measure.compiled_kernels import Collected, collect_kernels
from tunery.measure.confirming import Confirmed, confirmed_candidates
from tunery.measure.job_runner import JobRunner
from tunery.measure.jobs import Job, JobKey, Postponed, RaceResult
from tunery.options.measuring import MeasureSettings
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Setup, Status, provider_class
from tunery.providers.info import ProviderInfo
from tunery.runtime import Probe
from tunery.support.files import need_room, sha256
from tunery.support.janitor import Janitor

# A library's installed files are sent in parts of this size, because compiled kernels can take gigabytes.
_PART_BYTES = 32 << 20
# The first child to run the probe may have been corrupted by a candidate, so a new one tries too.
_PROBE_ATTEMPTS = 2

Tiers = Sequence[Sequence[str]]
"""Groups of providers' names, in order of preference. The first group that has an available provider is used."""


def _share_of_cores(neighbours: int) -> int:
    return max(1, len(psutil.Process().cpu_affinity()) // neighbours)


@dataclass(frozen=True)
class Startup:
    """The providers that a supervisor has tried to start, by name."""

    available: dict[str, ProviderInfo] = field(default_factory=dict)
    why_unavailable: dict[str, str] = field(default_factory=dict)


class Supervisor:
    """Runs jobs on one device, one at a time, with the providers that it has started.

    Children die with the thread that started them, so one lasting thread must make all calls. Only `give_away` and
    `close` may come from another.
    """

    def __init__(
        self,
        settings: MeasureSettings,
        variables: Variables | None = None,
        neighbours: int = 1,
        transcript: Path | None = None,
    ) -> None:
        """Every child gets `variables`. `neighbours` is the number of supervisors that share this machine's cores.

        The children's output is added to the file `transcript`.
        """
        self._transcript = transcript
        self._settings = settings
        self._cores = _share_of_cores(neighbours)
        self._janitor = Janitor()
        self._scratch = self._janitor.folder
        self._variables = thread_limit(self._cores)  # else children would inherit Ray's limit of one thread
        if variables is not None:
            self._variables.update(variables)
        self._variables.update(self._janitor.mark)
        self._children: dict[str, Children] = {}
        self._profiles: dict[str, ProviderInfo] = {}
        self._job_runners: dict[JobKey, JobRunner] = {}
        """Of the running job, and of those that are prepared ahead."""
        self._just_postponed: set[JobKey] = set()
        """The next job may have been sent before the driver heard of this, and then does not have it as upcoming."""

    def start(self, provider: str) -> ProviderInfo:
        """Load a provider on this device. Raises Unavailable, which says why it cannot be used."""
        setup = Setup(Path(tempfile.mkdtemp(dir=self._scratch)), self._settings.options)
        try:
            on_host = not provider_class(provider).needs_gpu
            self._children[provider] = Children(
                provider, setup, self._variables, self._cores, on_host, self._transcript
            )
            info = self._children[provider].start()
            if not self._settings.allows(info.device):
                raise Unavailable(f"{info.device.name} is not one of the devices {', '.join(self._settings.devices)}")
        except (TuneryError, CandidateError) as error:
            if provider in self._children:
                self._children.pop(provider).close()
            raise Unavailable(str(error)) from error
        if self._settings.flush_cache and not info.brings_data:
            info = replace(info, method=info.method + FLUSHED)
        self._profiles[provider] = info
        return info

    def start_first(self, tiers: Tiers) -> Startup:
        """Start each tier of providers in turn, until one has a provider that is available."""
        startup = Startup()
        for tier in tiers:
            for provider in tier:
                try:
                    startup.available[provider] = self.start(provider)
                except Unavailable as error:
                    startup.why_unavailable[provider] = str(error)
            if startup.available:
                break
        return startup

    def share_cores(self, neighbours: int) -> None:
        """For when the number of supervisors on this machine is learnt after the start, but before the first job."""
        self._cores = _share_of_cores(neighbours)
        for children in self._children.values():
            children.use_cores(self._cores)

    def _installed_file(self, provider: str, index: int) -> Path:
        return Path(self._profiles[provider].installed_files[index])

    def installed_digest(self, provider: str, index: int) -> str:
        """The SHA-256 of one of the provider's `installed_files`."""
        return sha256(self._installed_file(provider, index))

    def installed_part(self, provider: str, index: int, offset: int) -> bytes:
        """Some bytes of one of the provider's `installed_files`. Empty at the file's end."""
        with self._installed_file(provider, index).open("rb") as file:
            file.seek(offset)
            return file.read(_PART_BYTES)

    def default(self, provider: str, problem: Problem) -> Candidate | None:
        """What the library picks for the problem. Raises CandidateError if it cannot be asked."""
        children = self._children[provider]
        timeout_s = self._settings.timeout_s
        variables = children.shared({}).ask(Agent.environment, "default", timeout_s=timeout_s)
        return children.shared(variables).ask(Agent.default, problem, timeout_s=timeout_s)

    def census(self, job: Job, times_compiling: bool) -> Census:
        """Count the job's candidates, and launch none."""
        info = self._profiles[job.provider]
        return take_census(job, info, self._children[job.provider], self._settings, times_compiling)

    def confirm(self, job: Job, count: int) -> list[Confirmed]:
        """The first few of the job's predicted candidates that apply. None is launched."""
        return list(islice(confirmed_candidates(job, self._children[job.provider], self._settings), count))

    def compiled_kernels(self, provider: str, problem: Problem, candidates: Sequence[Candidate]) -> list[Collected]:
        """The kernels that the library compiles for each candidate, or why it has not given them."""
        return collect_kernels(problem, candidates, self._children[provider], self._settings.timeout_s)

    def probe(self) -> Probe | None:
        """Run a known kernel to test the device. None if it has no probe, or one cannot be set up.

        Raises MachineFault if the disk is full.
        """
        need_room(self._scratch)
        children = next(iter(self._children.values()))  # any provider's will do, as they share the device
        fault = ""
        for _ in range(_PROBE_ATTEMPTS):
            try:
                return children.shared({}).ask(Agent.probe, timeout_s=START_S)
            except CandidateError as error:
                if error.status in (Status.OUT_OF_MEMORY, Status.COMPILE_ERROR):
                    return None
                children.shared({}).kill()
                fault = f"the probe kernel failed: {error}"
        return Probe(time_ms=math.inf, allowed_slowdown=1.0, fault=fault)

    def run(self, job: Job, upcoming: Sequence[Job] = ()) -> RaceResult:
        """Run a job, and meanwhile prepare `upcoming`, the jobs that this device will probably get next.

        Raises Postponed if the job must wait, and one of those need not.
        """
        started = time.monotonic()
        expected_jobs = [job, *upcoming]
        kept = {expected.key for expected in expected_jobs} | self._just_postponed
        self._just_postponed = set()
        for key in self._job_runners.keys() - kept:
            self._job_runners.pop(key).discard()
        for name, lines in job.databases.items():
            job.write_database(self._children[job.provider].setup.databases / name, lines)
        # Where the CPU is the device, work on spare cores would disturb the timings.
        on_gpu = [expected for expected in expected_jobs if self._profiles[expected.provider].device.vendor != "cpu"]
        for expected in on_gpu:
            self._runner_for(expected).look_ahead()
        others = [self._runner_for(expected) for expected in on_gpu if expected is not job]
        runner = self._runner_for(job)
        try:
            return runner.run(job, started, has_other_work=lambda: any(other.has_device_work for other in others))
        except Postponed:
            self._just_postponed = {job.key}
            raise
        finally:
            if not self._just_postponed:
                del self._job_runners[job.key]
                runner.discard()

    def _runner_for(self, job: Job) -> JobRunner:
        if job.key not in self._job_runners:
            info = self._profiles[job.provider]
            self._job_runners[job.key] = JobRunner(job, info, self._children[job.provider], self._settings)
        return self._job_runners[job.key]

    def try_run(self, job: Job, upcoming: Sequence[Job]) -> RaceResult | Postponed | MachineFault:
        """`run` for a scheduler, which takes an exception to mean that the supervisor is lost.

        So a fault of the machine that the supervisor outlives, such as a full disk, is returned. So is Postponed.
        """
        try:
            return self.run(job, upcoming)
        except Postponed:
            return Postponed()
        except (MachineFault, OSError) as fault:
            self._discard_jobs()
            return MachineFault(str(fault))

    def try_probe(self) -> Probe | MachineFault | None:
        """`probe` for a scheduler. It returns a fault of the machine, as `try_run` does."""
        try:
            return self.probe()
        except (MachineFault, OSError) as fault:
            self._discard_jobs()
            return MachineFault(str(fault))

    def _discard_jobs(self) -> None:
        """What was prepared ahead may have met the same fault, and its jobs go to other devices."""
        while self._job_runners:
            _, runner = self._job_runners.popitem()
            runner.discard()

    def give_away(self, key: JobKey) -> Job | None:
        """A part of the running job for an idle device, if enough of it is left."""
        runner = self._job_runners.get(key)
        if runner is None:
            return None
        return runner.give_away()

    def close(self) -> None:
        for children in self._children.values():
            children.close()
        self._janitor.close()

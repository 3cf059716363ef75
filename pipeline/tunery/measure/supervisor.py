"""The owner of one device. It runs no provider code itself, and so outlives every crash and hang."""

import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from tunery.errors import MachineFault, TuneryError, Unavailable
from tunery.measure.child import START_S
from tunery.measure.children import THREAD_VARIABLES, Children, Environment
from tunery.measure.job_runner import JobRunner
from tunery.measure.jobs import Job, RaceResult
from tunery.options.measuring import MeasureSettings
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Setup, Status, provider_class
from tunery.providers.info import ProviderInfo
from tunery.runtime import Probe
from tunery.support.files import need_room, sha256
from tunery.support.janitor import Janitor

# Compiled kernels can take gigabytes.
_PART_BYTES = 32 << 20


class Supervisor:
    def __init__(self, settings: MeasureSettings, environment: Environment | None = None, neighbours: int = 1) -> None:
        """`neighbours` is the number of supervisors that share this machine's cores."""
        self._settings = settings
        self._cores = max(1, len(psutil.Process().cpu_affinity()) // neighbours)
        # Ray gives its workers one thread.
        self._environment = dict.fromkeys(THREAD_VARIABLES, str(self._cores)) | dict(environment or {})
        self._janitor = Janitor()
        self._scratch = self._janitor.folder
        self._environment |= self._janitor.mark
        self._children: dict[str, Children] = {}
        self._profiles: dict[str, ProviderInfo] = {}
        self._trials: dict[object, JobRunner] = {}

    def start(self, provider: str) -> ProviderInfo | str:
        """The provider's profile on this device, or why it is unavailable."""
        setup = Setup(Path(tempfile.mkdtemp(dir=self._scratch)), self._settings.options)
        try:
            on_host = not provider_class(provider).needs_gpu
            self._children[provider] = Children(provider, setup, self._environment, self._cores, on_host)
            profile = self._children[provider].start()
            if not self._settings.allows(profile.device):
                raise Unavailable(
                    f"{profile.device.name} is not one of the devices {', '.join(self._settings.devices)}"
                )
            self._profiles[provider] = replace(profile, method=profile.method + "+flushed" * self._settings.flush_cache)
        except (TuneryError, CandidateError) as error:
            if children := self._children.pop(provider, None):
                children.close()
            return str(error)
        return self._profiles[provider]

    def start_first(self, tiers: Sequence[Sequence[str]]) -> dict[str, ProviderInfo | str]:
        """Start each tier of providers in turn, until one has a provider that is available."""
        found: dict[str, ProviderInfo | str] = {}
        for tier in tiers:
            if not self._profiles:
                found |= {provider: self.start(provider) for provider in tier}
        return found

    def installed_digest(self, provider: str, index: int) -> str:
        return sha256(Path(self._profiles[provider].installed_files[index]))

    def installed_part(self, provider: str, index: int, offset: int) -> bytes:
        """Empty at the file's end."""
        with Path(self._profiles[provider].installed_files[index]).open("rb") as file:
            file.seek(offset)
            return file.read(_PART_BYTES)

    def default(self, provider: str, problem: Problem) -> Candidate | str | None:
        """What the library picks for the problem, or why it could not be asked."""
        children, timeout_s = self._children[provider], self._settings.timeout_s
        try:
            (environment,) = children.shared({}).call("environments", "default", [None], timeout_s=timeout_s)
            picked: Candidate | None = children.shared(environment).call("default", problem, timeout_s=timeout_s)
        except CandidateError as error:
            return str(error)
        return picked

    def _trial(self, job: Job) -> JobRunner:
        if job.key not in self._trials:
            self._trials[job.key] = JobRunner(
                job, self._profiles[job.provider], self._children[job.provider], self._settings
            )
        return self._trials[job.key]

    def probe(self) -> Probe | None:
        """Raises MachineFault. None if the device has no probe, or one cannot be set up."""
        need_room(self._scratch)
        children, fault = next(iter(self._children.values())), ""
        for _ in range(2):  # the first process may have been spoilt by a candidate
            try:
                probe: Probe | None = children.shared({}).call("probe", timeout_s=START_S)
                return probe
            except CandidateError as error:
                if error.status in (Status.OUT_OF_MEMORY, Status.COMPILE_ERROR):
                    return None
                children.shared({}).kill()
                fault = f"the probe kernel failed: {error}"
        return Probe(math.inf, 1.0, fault)

    def give_away(self, key: object) -> Job | None:
        """A part of the running job. It is called from another thread than `run`."""
        trial = self._trials.get(key)
        return trial.give_away() if trial else None

    def answer(self, method: str, *arguments: object) -> Any:
        """Call a method for a scheduler. A fault of the machine that this process outlives is returned."""
        try:
            return getattr(self, method)(*arguments)
        except (MachineFault, OSError) as fault:
            if method not in ("run", "probe"):
                raise
            while self._trials:
                self._trials.popitem()[1].discard()
            return MachineFault(str(fault))

    def run(self, job: Job, upcoming: Sequence[Job] = ()) -> RaceResult:
        """`upcoming` are the jobs that this device will probably get next."""
        started = time.monotonic()
        for key in self._trials.keys() - {own.key for own in (job, *upcoming)}:
            self._trials.pop(key).discard()
        for name, lines in job.databases.items():
            job.write_database(self._children[job.provider].setup.databases / name, lines)
        for own in (job, *upcoming):
            if self._profiles[own.provider].device.vendor != "cpu":  # there, spare cores are the device
                self._trial(own).look_ahead()
        try:
            return self._trial(job).run(job, started)
        finally:
            self._trials.pop(job.key, None)

    def close(self) -> None:
        for children in self._children.values():
            children.close()
        self._janitor.close()

"""The owner of one device. It runs no provider code itself, and so outlives every crash and hang."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import psutil

from tunery.errors import TuneryError
from tunery.formats.miopen.records import write_user_db
from tunery.measure.children import THREAD_VARIABLES, Children, Environment
from tunery.measure.jobs import Job, MeasureSettings, Profile, RaceResult
from tunery.measure.trial import Trial
from tunery.problems.problem import Problem
from tunery.providers import Candidate, CandidateError, Setup


class Supervisor:
    def __init__(self, settings: MeasureSettings, environment: Environment | None = None, neighbours: int = 1) -> None:
        """`neighbours` is the number of supervisors that share this machine's cores."""
        self._settings = settings
        self._cores = max(1, len(psutil.Process().cpu_affinity()) // neighbours)
        # Ray gives its workers one thread.
        self._environment = dict.fromkeys(THREAD_VARIABLES, str(self._cores)) | dict(environment or {})
        self._scratch = Path(tempfile.mkdtemp(prefix="tunery-"))
        self._children: dict[str, Children] = {}
        self._profiles: dict[str, Profile] = {}

    def start(self, provider: str) -> Profile | str:
        """The provider's profile on this device, or why it is unavailable."""
        setup = Setup(Path(tempfile.mkdtemp(dir=self._scratch)), self._settings.options)
        # One core is left for the process that feeds the device.
        children = self._children[provider] = Children(provider, setup, self._environment, max(1, self._cores - 1))
        try:
            self._profiles[provider] = children.start()
        except (TuneryError, CandidateError) as error:
            self._children.pop(provider).close()
            return str(error)
        return self._profiles[provider]

    def start_first(self, tiers: Sequence[Sequence[str]]) -> dict[str, Profile | str]:
        """Start each tier of providers in turn, until one has a provider that is available."""
        found: dict[str, Profile | str] = {}
        for tier in tiers:
            if not self._profiles:
                found |= {provider: self.start(provider) for provider in tier}
        return found

    def installed_file(self, provider: str, index: int) -> bytes:
        return Path(self._profiles[provider].installed_files[index]).read_bytes()

    def default(self, provider: str, problem: Problem) -> Candidate | str | None:
        """What the library picks for the problem, or why it could not be asked."""
        children, timeout_s = self._children[provider], self._settings.timeout_s
        try:
            (environment,) = children.shared({}).call("environments", "default", [None], timeout_s=timeout_s)
            picked: Candidate | None = children.shared(environment).call("default", problem, timeout_s=timeout_s)
        except CandidateError as error:
            return str(error)
        return picked

    def run(self, job: Job) -> RaceResult:
        for name, lines in job.databases.items():
            write_user_db(self._children[job.provider].setup.databases / name, lines)
        return Trial(job, self._profiles[job.provider], self._children[job.provider], self._settings).run()

    def close(self) -> None:
        for children in self._children.values():
            children.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

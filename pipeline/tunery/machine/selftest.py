"""A whole small job on this machine, and a bundle of what it showed."""

import json
import os
import platform
import shutil
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from tunery import __version__
from tunery.errors import TuneryError
from tunery.machine.checkup import doctor
from tunery.options.measuring import MeasureSettings
from tunery.options.places import DEFAULT_BUNDLE
from tunery.options.publishing import PublishOptions
from tunery.problems.conv import convolution
from tunery.providers.info import ProviderInfo
from tunery.publishing.verification import verify
from tunery.release.folders import loaded_folders
from tunery.release.opening import open_release
from tunery.store.store import sql
from tunery.support.files import StrPath
from tunery.tuning.api import tune
from tunery.tuning.summary import TuneSummary

_PROBLEMS = (
    convolution(n=16, c=64, k=64, image=(28, 28), filter=1),
    convolution(n=16, c=64, k=128, image=(28, 28), filter=3, pad=1, dtype="fp16", layout="NHWC", direction="data"),
    convolution(n=16, c=32, k=64, image=(28, 28), filter=3, pad=1, stride=2, direction="weights"),
)
# With these limits the three problems, the slowest step and reading back fit into five minutes.
_BUDGET_PER_PROBLEM_S = 70.0
_SEARCH_S = 4.0
_STEP_TIMEOUT_S = 25.0
# The bundle is for sending to others, so it holds only the environment variables that start like this.
_SHARED_VARIABLES = ("MIOPEN_", "HIPDNN_", "HIP_", "ROCM_", "ROCR_", "HSA_", "CUDA_", "CUDNN_", "LD_LIBRARY_PATH")


@dataclass
class SelfTest:
    """The outcome of `self_test`."""

    bundle: Path
    """A zip file of what the test saw, to send with a bug report."""
    faults: list[str] = field(default_factory=list)
    """Empty if it passed."""


def _tune_problems(folder: Path, providers: str | Sequence[str], settings: MeasureSettings) -> TuneSummary:
    """One run for each problem, so that each has its share of the time. The last run's release holds them all."""
    for problem in _PROBLEMS:
        summary = tune(
            problem,
            store=folder / "store",
            out=folder / "releases",
            workload=problem.op,
            providers=providers,
            use_ray=False,
            budget_s=_BUDGET_PER_PROBLEM_S,
            measure=settings,
            publish=PublishOptions(allow_unverified=not settings.verify, use_base=False),
        )
    return summary


def _release_faults(path: Path, providers: Sequence[str], settings: MeasureSettings) -> list[str]:
    release = open_release(path)
    published = {report["provider"] for report in release.manifest["folders"]}
    faults = []
    for provider in providers:
        for problem in _PROBLEMS:
            if provider not in published or not release.select(problem, provider=provider):
                faults.append(f"{provider} has no winner for {problem.op}")
    can_ask_library = any(loaded_folders(path, release.manifest, record) for record in release.manifest["folders"])
    return faults + verify(path, live=can_ask_library, settings=settings)


def _find_faults(folder: Path, providers: str | Sequence[str], settings: MeasureSettings) -> list[str]:
    options = {"miopen_iterations": "8", **settings.options}
    quick_settings = replace(settings, search_s=_SEARCH_S, timeout_s=_STEP_TIMEOUT_S, options=options)
    summary = _tune_problems(folder, providers, quick_settings)
    rows = sql("SELECT * EXCLUDE (samples_ms) FROM results", store=folder / "store").to_pylist()
    (folder / "results.json").write_text(json.dumps(rows, indent=1, default=str))
    if summary.release is None:
        return [str(summary.refusal)]
    tuned_providers = [work.profile.provider for work in summary.work]
    return _release_faults(summary.release, tuned_providers, quick_settings)


def _write_report(path: Path, faults: Sequence[str], found: Mapping[str, ProviderInfo | str]) -> None:
    report = {
        "faults": faults,
        "tunery": __version__,
        "python": platform.python_version(),
        "system": platform.platform(),
        "environment": {name: value for name, value in os.environ.items() if name.startswith(_SHARED_VARIABLES)},
        "providers": {name: info if isinstance(info, str) else asdict(info) for name, info in found.items()},
    }
    path.write_text(json.dumps(report, indent=1))


def self_test(
    providers: str | Sequence[str] = (), settings: MeasureSettings | None = None, bundle: StrPath = DEFAULT_BUNDLE
) -> SelfTest:
    """Search, check, publish and read back three problems. The zip file `bundle` is written however that ends."""
    if settings is None:
        settings = MeasureSettings()
    found = doctor(providers, settings)
    with tempfile.TemporaryDirectory(prefix="tunery-") as scratch:
        folder = Path(scratch)
        try:
            faults = _find_faults(folder, providers, settings)
        except (TuneryError, OSError) as error:
            faults = [str(error)]
            (folder / "traceback.txt").write_text(traceback.format_exc())
        _write_report(folder / "report.json", faults, found)
        shutil.rmtree(folder / "store" / "files", ignore_errors=True)  # the installed databases, which are large
        archive = shutil.make_archive(os.fspath(bundle).removesuffix(".zip"), "zip", folder)
    return SelfTest(Path(archive), faults)

"""A whole small job on this machine, and a bundle of what it showed."""

import json
import os
import platform
import shutil
import tempfile
import traceback
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from tunery import __version__
from tunery.errors import TuneryError
from tunery.machine.checkup import doctor
from tunery.options.measuring import MeasureSettings
from tunery.options.publishing import PublishOptions
from tunery.problems.conv import convolution
from tunery.publishing.verification import verify
from tunery.release.opening import open_release
from tunery.store.store import sql
from tunery.support.files import StrPath
from tunery.tuning.api import tune

_PROBLEMS = (
    convolution(n=16, c=64, k=64, image=(28, 28), filter=1),
    convolution(n=16, c=64, k=128, image=(28, 28), filter=3, pad=1, dtype="fp16", layout="NHWC", direction="data"),
    convolution(n=16, c=32, k=64, image=(28, 28), filter=3, pad=1, stride=2, direction="weights"),
)
# Three of these, the slowest step and reading back fit into five minutes.
_BUDGET_S, _SEARCH_S, _STEP_S = 70.0, 4.0, 25.0
# The bundle is for sending to others, so it holds no other variables.
_SETTINGS = ("MIOPEN_", "HIPDNN_", "HIP_", "ROCM_", "ROCR_", "HSA_", "CUDA_", "CUDNN_", "LD_LIBRARY_PATH")


@dataclass
class SelfTest:
    bundle: Path
    faults: list[str] = field(default_factory=list)
    """None, if it passed."""


def _run(folder: Path, providers: Sequence[str], settings: MeasureSettings) -> list[str]:
    store, options = folder / "store", {"miopen_iterations": "8", **settings.options}
    quick = replace(settings, search_s=_SEARCH_S, timeout_s=_STEP_S, options=options)
    for problem in _PROBLEMS:  # one at a time, so that each has its share of the time
        summary = tune(
            problem,
            store=store,
            out=folder / "releases",
            workload=problem.op,
            providers=providers,
            use_ray=False,
            budget_s=_BUDGET_S,
            measure=quick,
            publish=PublishOptions(allow_unverified=not settings.verify, use_base=False),
        )
    rows = sql("SELECT * EXCLUDE (samples_ms) FROM results", store=store).to_pylist()
    (folder / "results.json").write_text(json.dumps(rows, indent=1, default=str))
    if not summary.release:
        return [str(summary.refusal)]
    release, names = open_release(summary.release), [work.profile.provider for work in summary.work]
    published = [report["provider"] for report in release.manifest["folders"]]
    faults = [
        f"{name} has no winner for {problem.op}"
        for name in names
        for problem in _PROBLEMS
        if name not in published or not release.select(problem, provider=name)
    ]
    return faults + verify(summary.release, live=bool({"miopen", "hipdnn"} & set(published)), settings=quick)


def self_test(
    providers: Sequence[str] = (), settings: MeasureSettings | None = None, bundle: StrPath = "tunery-self-test.zip"
) -> SelfTest:
    """Search, check, publish and read back three problems. The bundle is written however that ends."""
    settings = settings or MeasureSettings()
    with tempfile.TemporaryDirectory(prefix="tunery-") as name:
        folder = Path(name)
        found = doctor(providers, settings)
        try:
            faults = _run(folder, providers, settings)
        except (TuneryError, OSError) as error:
            faults = [str(error)]
            (folder / "traceback.txt").write_text(traceback.format_exc())
        report = {
            "faults": faults,
            "tunery": __version__,
            "python": platform.python_version(),
            "system": platform.platform(),
            "environment": {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)},
            "providers": {name: own if isinstance(own, str) else asdict(own) for name, own in found.items()},
        }
        (folder / "report.json").write_text(json.dumps(report, indent=1))
        shutil.rmtree(folder / "store" / "files", ignore_errors=True)  # the installed databases, which are large
        archive = shutil.make_archive(os.fspath(bundle).removesuffix(".zip"), "zip", folder)
    return SelfTest(Path(archive), faults)

"""The import paths of version 0.2, which keep working. This is the only place that knows them."""

import importlib
import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# Each module of 0.2 that has moved or was split, and the modules that now hold its names. All are within `tunery`.
MOVED: dict[str, tuple[str, ...]] = {
    "application": ("capturing.application",),
    "capturing": ("capturing.session", "consumers.collector", "options.places"),
    "cluster.recorder": ("tuning.recorder",),
    "cluster.scheduler": ("cluster.outcomes",),
    "collectors": ("consumers.miopen.log_filter", "capturing.redirected_logs"),
    "diagnosis": ("machine.checkup",),
    "errors": ("support.diagnostics",),
    "files": ("support.files.reading", "support.files.listing", "support.files.writing"),
    "formats.hipdnn.compaction": ("consumers.hipdnn.rule_losses", "options.publishing", "consumers.hipdnn.compaction"),
    "formats.hipdnn.schema": ("formats.hipdnn.values", "formats.hipdnn.fields"),
    "formats.hipdnn.synthesis": ("consumers.hipdnn.synthesis",),
    "formats.miopen.keys": ("consumers.notation",),
    "formats.miopen.merge": ("inputs.workload", "consumers.miopen.merging"),
    "formats.miopen.names": ("formats.miopen.system_folder",),
    "inspection": ("store.lost_rows", "report.inspection"),
    "janitor": ("support.janitor",),
    "measure.bench": ("measure.device_buffers", "measure.checking.checker"),
    "measure.case": ("measure.problem_data",),
    "measure.child": ("release.running",),
    "measure.children": ("deploying.environment",),
    "measure.jobs": ("providers.interface", "options.measuring", "providers.info"),
    "measure.race": ("measure.candidate_runner",),
    "measure.sharing": ("measure.work_stealing",),
    "measure.track": ("measure.candidate_runner", "release.running"),
    "measure.trial": ("measure.job_runner",),
    "measuring": ("tuning.dispatch",),
    "ops.pointwise": ("ops.pointwise_settings",),
    "planning": ("tuning.planning", "tuning.shared_keys", "tuning.hints"),
    "precompiling": ("machine.precompiling",),
    "problems.captures": ("inputs.captures",),
    "problems.datasets": ("inputs.datasets",),
    "problems.describe": ("inputs.listing", "consumers.hipdnn.graphs"),
    "problems.inputs": ("inputs.reading",),
    "problems.problem": ("problems.arguments", "problems.soundness"),
    "problems.workload": ("inputs.workload",),
    "publishing.base": ("consumers.miopen.base_files",),
    "publishing.environment": ("deploying.environment", "consumers.miopen.variables"),
    "publishing.history": ("release.history",),
    "publishing.layout": ("release.layout", "release.manifest"),
    "publishing.lookups": ("consumers.collector", "consumers.miopen.lookups"),
    "publishing.miopen_files": ("consumers.miopen.writing",),
    "publishing.options": ("options.places", "options.publishing"),
    "publishing.overrides": ("consumers.hipdnn",),
    "publishing.perf_choice": ("consumers.miopen.parameter_choice",),
    "publishing.plans": ("release.plans", "publishing.plan_rows"),
    "publishing.preview": ("tuning.following",),
    "publishing.publisher": ("publishing.api",),
    "publishing.release": ("release.running", "release.opening"),
    "publishing.selection": ("store.lost_rows",),
    "publishing.shipping": ("deploying.shipping",),
    "quantities": ("support.quantities",),
    "runtime": ("support.names",),
    "selftest": ("machine.selftest",),
    "signals": ("support.signals",),
    "store.catalog": ("support.locks",),
    "store.importer": ("measure.work_stealing",),
    "store.rows": ("store.problem_rows", "problems.costs", "store.problem_texts"),
    "store.schema": ("support.clock",),
    "store.withdrawal": ("store.withdrawal",),
    "tuning": ("tuning.run",),
}

# Names that have changed, by their module of 0.2.
RENAMED: dict[tuple[str, str], str] = {
    ("measure.bench", "Bench"): "DeviceBuffers",
    ("measure.case", "Case"): "ProblemData",
    ("measure.case", "write_case"): "write_problem_data",
    ("measure.jobs", "Profile"): "ProviderInfo",
    ("measure.track", "Track"): "CandidateRunner",
    ("measure.trial", "Trial"): "JobRunner",
    ("store.withdrawal", "bench_races"): "quarantine_races",
}


def _moved_name(old_module: str, name: str) -> object:
    """The `__getattr__` of an old module."""
    if not name.startswith("_"):
        new_name = RENAMED.get((old_module, name), name)
        for home in MOVED[old_module]:
            names = vars(importlib.import_module(f"tunery.{home}"))
            if new_name in names:
                return names[new_name]
    raise AttributeError(f"module 'tunery.{old_module}' has no attribute {name!r}")


def _forward_missing_names(module: ModuleType) -> None:
    vars(module)["__getattr__"] = partial(_moved_name, module.__name__.removeprefix("tunery."))


class _SplitModuleLoader(SourceFileLoader):
    """Loads a module that still exists, but has lost some of its names to others."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _forward_missing_names(module)


class _GoneModuleLoader(SourceFileLoader):
    """Stands in for a module that no longer exists."""

    def exec_module(self, module: ModuleType) -> None:
        _forward_missing_names(module)


class _Finder:
    """Tells Python's import system how to load the modules of `MOVED`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "tunery" or module not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return ModuleSpec(name, _GoneModuleLoader(name, __file__))
        spec.loader = _SplitModuleLoader(name, spec.origin)
        return spec


def install() -> None:
    """Make the old paths importable."""
    sys.meta_path.insert(0, _Finder())

"""Tune DNN problems and publish the winners. docs/python.md describes the names here."""

import importlib
from typing import TYPE_CHECKING, Any

from tunery import _moved

__version__ = "0.3.0"

_moved.install()

# Imported on first use, so that a child process or a parser loads neither DuckDB nor Arrow.
_HOMES = {
    "errors": "InputError Refused TuneryError Unavailable",
    "capturing.session": "capture",
    "cluster.node": "run_node",
    "comparing.differences": "diff",
    "comparing.gate": "Regression",
    "machine.checkup": "doctor solvers",
    "options.publishing": "LossBounds PublishOptions Thresholds",
    "formats.hipdnn.policy": "explain",
    "consumers.miopen.merging": "merge",
    "formats.miopen.names": "MiopenTarget",
    "report.inspection": "show",
    "options.measuring": "MeasureSettings",
    "machine.precompiling": "compile_kernels",
    "problems.builders": "attention fused layer_norm matmul",
    "problems.conv": "convolution",
    "inputs.reading": "parse_problem read_problems",
    "problems.problem": "Problem",
    "deploying.environment": "release_environment",
    "release.history": "releases rollback",
    "publishing.publisher": "publish",
    "release.opening": "open_release",
    "deploying.shipping": "pack push",
    "publishing.verification": "verify",
    "report.page": "write_report",
    "machine.selftest": "self_test",
    "store.combining": "combine",
    "store.importer": "import_files",
    "store.store": "open_store sql",
    "store.withdrawal": "withdraw",
    "tuning": "tune",
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

"""Tune DNN problems and publish the winners. docs/python.md describes the names here."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Imported on first use, so that a child process or a parser loads neither DuckDB nor Arrow.
_HOMES = {
    "errors": "InputError Refused TuneryError Unavailable",
    "capturing": "capture",
    "cluster.node": "run_node",
    "comparing.differences": "diff",
    "comparing.gate": "Regression",
    "diagnosis": "doctor solvers",
    "formats.hipdnn.compaction": "LossBounds",
    "formats.hipdnn.policy": "explain",
    "formats.miopen.merge": "merge",
    "formats.miopen.names": "MiopenTarget",
    "inspection": "show",
    "measure.jobs": "MeasureSettings",
    "precompiling": "compile_kernels",
    "problems.builders": "attention fused layer_norm matmul",
    "problems.conv": "convolution",
    "problems.inputs": "parse_problem read_problems",
    "problems.problem": "Problem",
    "publishing.environment": "release_environment",
    "publishing.history": "releases rollback",
    "publishing.options": "PublishOptions Thresholds",
    "publishing.publisher": "publish",
    "publishing.release": "open_release",
    "publishing.shipping": "pack push",
    "publishing.verification": "verify",
    "report.page": "write_report",
    "selftest": "self_test",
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

"""Tune DNN problems and publish the winners. docs/python.md describes the names here."""

from functools import partial
from typing import TYPE_CHECKING

from tunery import _moved
from tunery.support import lazy

# Each name is imported on first use, so that a child process or a parser loads neither DuckDB nor Arrow. Both type
# checkers and `lazy` learn from these statements where it is. To offer a name, add it here and to `__all__`.
if TYPE_CHECKING:
    from tunery.applying.applied import Applied, apply
    from tunery.applying.proving import Proof, prove
    from tunery.applying.running import run
    from tunery.capturing.session import Capture, capture
    from tunery.cluster.node import run_node
    from tunery.comparing.differences import Diff, Difference, Winner, diff
    from tunery.comparing.gate import Regression
    from tunery.consumers.collector import Captured, Lookup
    from tunery.consumers.miopen.merging import MergePolicy, MergeSummary, merge
    from tunery.deploying.environment import Environment, release_environment
    from tunery.deploying.shipping import pack, push
    from tunery.errors import InputError, Refused, TuneryError, Unavailable
    from tunery.formats.hipdnn.policy import Decision, explain
    from tunery.formats.miopen.names import MiopenTarget
    from tunery.inputs.models.api import read_module
    from tunery.inputs.reading import Input, parse_problem, read_problems
    from tunery.inputs.workload import Entry, Workload
    from tunery.machine.bugs.packing import BugReport, bug_report
    from tunery.machine.bugs.suspects import Suspect, suspects
    from tunery.machine.checkup import doctor, solvers
    from tunery.machine.precompiling import CompileSummary, compile_kernels
    from tunery.machine.selftest import SelfTest, self_test
    from tunery.options.applying import ApplyOptions
    from tunery.options.measuring import MeasureSettings, RaceRules
    from tunery.options.publishing import LossBounds, PublishKeywords, PublishOptions, Thresholds
    from tunery.options.tuning import TuneKeywords, TuneOptions
    from tunery.problems.builders import attention, fused, layer_norm, matmul
    from tunery.problems.conv import convolution
    from tunery.problems.gemm.problems import gemm
    from tunery.problems.graph import Graph, Node, Tensor
    from tunery.problems.problem import Problem
    from tunery.providers import Solver
    from tunery.providers.info import ProviderInfo
    from tunery.publishing.api import publish
    from tunery.publishing.verification import verify
    from tunery.release.history import Listed, releases, rollback
    from tunery.release.manifest import Manifest
    from tunery.release.opening import Plan, Ranked, Release, open_release
    from tunery.release.running import LoadedPlan
    from tunery.report.inspection import ShownCandidate, ShownRace, show
    from tunery.report.page import write_report
    from tunery.runtime import Device
    from tunery.selecting.learning import Learned, learn
    from tunery.selecting.predicting import Prediction, predict
    from tunery.selecting.selector import Guess, Losses, Score
    from tunery.store.combining import combine
    from tunery.store.importer import ImportSummary, import_files
    from tunery.store.repairing import RepairSummary, repair
    from tunery.store.status import DeviceStatus, JobStatus, status
    from tunery.store.store import Store, open_store, sql
    from tunery.store.withdrawal import withdraw
    from tunery.support.files import StrPath
    from tunery.tuning.api import tune
    from tunery.tuning.covering import Covered, CoverSummary, cover
    from tunery.tuning.estimating import Estimate
    from tunery.tuning.rechecking import RecheckSummary, recheck
    from tunery.tuning.run import Progress
    from tunery.tuning.staleness import Upgraded
    from tunery.tuning.summary import TuneSummary, Work
    from tunery.tuning.upgrading import UpgradeSummary, upgrade
else:
    __getattr__ = partial(lazy.public_name, __name__)
    __dir__ = partial(lazy.all_names, __name__)

__version__ = "0.3.0"
__all__ = [
    "Applied",
    "ApplyOptions",
    "BugReport",
    "Capture",
    "Captured",
    "CompileSummary",
    "CoverSummary",
    "Covered",
    "Decision",
    "Device",
    "DeviceStatus",
    "Diff",
    "Difference",
    "Entry",
    "Environment",
    "Estimate",
    "Graph",
    "Guess",
    "ImportSummary",
    "Input",
    "InputError",
    "JobStatus",
    "Learned",
    "Listed",
    "LoadedPlan",
    "Lookup",
    "LossBounds",
    "Losses",
    "Manifest",
    "MeasureSettings",
    "MergePolicy",
    "MergeSummary",
    "MiopenTarget",
    "Node",
    "Plan",
    "Prediction",
    "Problem",
    "Progress",
    "Proof",
    "ProviderInfo",
    "PublishKeywords",
    "PublishOptions",
    "RaceRules",
    "Ranked",
    "RecheckSummary",
    "Refused",
    "Regression",
    "Release",
    "RepairSummary",
    "Score",
    "SelfTest",
    "ShownCandidate",
    "ShownRace",
    "Solver",
    "Store",
    "StrPath",
    "Suspect",
    "Tensor",
    "Thresholds",
    "TuneKeywords",
    "TuneOptions",
    "TuneSummary",
    "TuneryError",
    "Unavailable",
    "UpgradeSummary",
    "Upgraded",
    "Winner",
    "Work",
    "Workload",
    "apply",
    "attention",
    "bug_report",
    "capture",
    "combine",
    "compile_kernels",
    "convolution",
    "cover",
    "diff",
    "doctor",
    "explain",
    "fused",
    "gemm",
    "import_files",
    "layer_norm",
    "learn",
    "matmul",
    "merge",
    "open_release",
    "open_store",
    "pack",
    "parse_problem",
    "predict",
    "prove",
    "publish",
    "push",
    "read_module",
    "read_problems",
    "recheck",
    "release_environment",
    "releases",
    "repair",
    "rollback",
    "run",
    "run_node",
    "self_test",
    "show",
    "solvers",
    "sql",
    "status",
    "suspects",
    "tune",
    "upgrade",
    "verify",
    "withdraw",
    "write_report",
]

_moved.install()

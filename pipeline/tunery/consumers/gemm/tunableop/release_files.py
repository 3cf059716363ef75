"""A folder's results files, as PyTorch would read them."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from importlib import metadata
from pathlib import Path

from tunery.consumers import Loading, Pick, PublishedPlan
from tunery.consumers.gemm.release_files import GemmFiles, pick_of
from tunery.consumers.gemm.tunableop.writing import DEVICES_OPTION
from tunery.errors import InputError
from tunery.formats.gemm.solutions import CUBLASLT, DEFAULT, PYTORCH_CUBLASLT_WORKSPACE, PYTORCH_HIPBLASLT_WORKSPACE
from tunery.formats.gemm.tunableop_files import RESULTS_NAME, library_solutions
from tunery.formats.gemm.tunableop_keys import Key, solver_and_params
from tunery.formats.gemm.validators import Validators
from tunery.problems.gemm.problems import gemm_of
from tunery.problems.problem import Problem


def only_default(validators: Validators) -> str:
    return f"PyTorch {validators.pytorch} on CUDA can load no solution but {DEFAULT}, so it gains nothing before 2.14"


def _installed_pytorch(loading: Loading) -> str | None:
    """The version of the one that bundles the library, or else of the one beside Tunery."""
    library = Path(loading.installed.facts.get("library_path", "") if loading.installed else "")
    found = metadata.distributions(name="torch", path=[*map(str, library.parents[:4]), *sys.path])
    return next((distribution.version.partition("+")[0] for distribution in found), None)


class ResultsFiles(GemmFiles):
    """The results files of one folder, which are all alike. It has none if the application's PyTorch is not known."""

    @cached_property
    def _validators(self) -> Validators:
        return Validators(self.folder.report.get("validators", {}))

    @cached_property
    def _solutions(self) -> Mapping[Key, str]:
        ordinals = range(self.folder.report.get("devices", 0))
        texts = {(self.folder.path / (RESULTS_NAME % ordinal)).read_bytes() for ordinal in ordinals}
        if len(texts) > 1:
            raise InputError("TunableOp's files differ between devices")
        return library_solutions(texts.pop().decode(errors="replace"), self._validators.values) if texts else {}

    def look_up(self, problem: Problem) -> Pick | None:
        call = gemm_of(problem)
        key = self._validators.key_of(call) if call and self._validators.loads_solutions else None
        if key is None or key not in self._solutions:
            return None
        return pick_of(*solver_and_params(self._solutions[key]))

    def expected(self, plan: PublishedPlan) -> Pick | None:
        if plan.listed and plan.problem_id in self.left_to_default:
            return Pick(DEFAULT, "")
        return super().expected(plan)

    def faults(self, plan: PublishedPlan) -> Iterable[str]:
        """A problem whose default is wrong has nothing listed, but may share the row `Default` with another."""
        if not plan.listed and self.look_up(plan.read_problem()) == Pick(DEFAULT, ""):
            return []
        return super().faults(plan)

    def record_keys(self) -> Mapping[str, Iterable[str]]:
        return {"TunableOp rows": self.unpredicted(map(str, self._solutions))}

    @property
    def is_loaded(self) -> bool:
        """On CUDA there is no other file, so `env` says why there is none."""
        return bool(self._validators.values) or self.folder.provider == CUBLASLT

    @property
    def can_be_asked(self) -> bool:
        """It is PyTorch that picks, and not the provider's library."""
        return False

    def _workspace_variables(self) -> dict[str, str]:
        """A solution that lacks its workspace is not launched, and PyTorch leaves the output unwritten."""
        name = f"{self.folder.provider.upper()}_WORKSPACE_SIZE"
        is_cuda = self.folder.provider == CUBLASLT
        limit = PYTORCH_CUBLASLT_WORKSPACE if is_cuda else PYTORCH_HIPBLASLT_WORKSPACE
        if os.environ.get(name, "").isdecimal():
            limit = 1024 * int(os.environ[name]) - (0 if is_cuda else 1)
        needed = self.folder.report["workspace_bytes"]
        return {name: str(math.ceil((needed + (0 if is_cuda else 1)) / 1024))} if needed > max(0, limit) else {}

    def variables(self, writable_folder: Callable[[], Path]) -> Mapping[str, str]:
        if not self._validators.loads_solutions:
            return {}
        return {
            "PYTORCH_TUNABLEOP_ENABLED": "1",
            "PYTORCH_TUNABLEOP_TUNING": "0",  # it would write into the release
            "PYTORCH_TUNABLEOP_RECORD_UNTUNED": "0",  # it would keep the file from being read
            "PYTORCH_TUNABLEOP_FILENAME": str(self.folder.path / RESULTS_NAME),
            **self._workspace_variables(),
        }

    def _difference(self, loading: Loading) -> str | None:
        """What the file is for, and what is here instead."""
        if loading.installed is None or not self._validators.loads_solutions:
            return None
        pytorch = _installed_pytorch(loading)
        if pytorch and not pytorch.startswith(self._validators.pytorch):
            return f"PyTorch {self._validators.pytorch} and not {pytorch}"
        return self._validators.difference_from(self.folder.provider, loading.installed.facts)

    def is_ignored(self, loading: Loading) -> bool:
        return not self._validators.loads_solutions or self._difference(loading) is not None

    def warnings(self, loading: Loading) -> Iterator[str]:
        report = self.folder.report
        if not self._validators.values:
            yield f"there is no file for TunableOp, since {report.get('why_not', 'none was imported')}"
        elif not self._validators.loads_solutions:
            yield only_default(self._validators)
        elif difference := self._difference(loading):
            yield f"PyTorch will ignore TunableOp's file: it is for {difference}"
        elif loading.installed and loading.installed.device_count > report["devices"]:
            remedy = f"publish with --consumer-option {DEVICES_OPTION}={loading.installed.device_count}"
            yield f"TunableOp has files for only {report['devices']} of this machine's devices; {remedy}"
        switch = f"PYTORCH_TUNABLEOP_{self.folder.provider.upper()}_ENABLED"
        if loading.variables and os.environ.get(switch) == "0":
            yield f"{switch}=0 is set, so PyTorch does not know the solutions of TunableOp's file; unset it"

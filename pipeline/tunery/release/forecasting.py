"""What a folder of a release keeps in memory, to answer for unseen problems without reading a file."""

from functools import cached_property
from pathlib import Path

from tunery.errors import InputError
from tunery.problems.problem import Problem
from tunery.release.layout import selector_path
from tunery.release.manifest import Manifest
from tunery.release.plans import plans_table
from tunery.selecting.files import read_selector
from tunery.selecting.selector import Selector
from tunery.support.files import sha256


class Forecaster:
    """One provider's selector on one device, and the problems that need none."""

    def __init__(self, root: Path, manifest: Manifest, device: str, provider: str) -> None:
        table = plans_table(root / device, columns=["problem_id"], provider=provider)
        self._problem_ids = frozenset(table["problem_id"].unique().to_pylist())
        self._path = selector_path(root / device, provider)
        self._checksum = manifest["checksums"].get(self._path.relative_to(root).as_posix())

    def holds(self, problem: Problem) -> bool:
        return problem.id in self._problem_ids

    @cached_property
    def selector(self) -> Selector | None:
        """Raises InputError if it has been changed."""
        if self._checksum is None:
            return None
        if not self._path.is_file() or sha256(self._path) != self._checksum:
            raise InputError(f"{self._path} is not as it was published")
        return read_selector(self._path)

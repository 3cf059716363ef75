"""What a provider reports about itself on one device."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tunery.providers.candidates import Solver
from tunery.providers.interface import Provider
from tunery.runtime import Device
from tunery.runtime.machine import Machine

# Empty, an absolute path, or a shared library.
_FILE_NAME = re.compile(r"|/.*|.+\.so(\.[0-9]+)*", re.DOTALL)


def _is_location(name: str, value: object) -> bool:
    """Whether a fact only says where a file lies, as `library_path` does. A switch such as `fastpath` does not."""
    return name.endswith("path") and _FILE_NAME.fullmatch(str(value)) is not None


def build_facts(facts: Mapping[str, str]) -> dict[str, str]:
    """The facts that make the build id. Where a library lies does not change what it does."""
    return {name: value for name, value in facts.items() if not _is_location(name, value)}


class Target(NamedTuple):
    """What results must share to be ranked together. Workers that share a target can do each other's jobs for it."""

    device: str
    provider: str
    build: str
    method: str

    @property
    def parameters(self) -> dict[str, object]:
        """For a query with `$device`, `$provider`, `$build` and `$method`."""
        return self._asdict()


@dataclass(frozen=True)
class ProviderInfo:
    """A provider as one worker has it: its device, its build, its solvers and its traits."""

    provider: str
    device: Device
    device_count: int
    facts: Mapping[str, str]
    """What `Provider.build` returned."""
    method: str
    """How times are taken. Results of different methods are never ranked against each other."""
    solvers: tuple[Solver, ...]
    installed_files: tuple[str, ...] = ()
    searches: bool = False
    follows: str | None = None
    has_tf32_keys: bool = True
    consumers: tuple[str, ...] | None = None
    runners_up: int = Provider.runners_up
    makes_data: bool = False
    """Its device can make the test data of some problems."""
    sweeps: bool = False
    brings_data: bool = False
    variant: str = ""
    machine: Machine = field(default_factory=Machine)
    gives_kernels: bool = False
    """It overrides `Provider.compiled_kernels`."""

    @property
    def build_facts(self) -> dict[str, str]:
        """Those of `facts` that make the build id."""
        return build_facts(self.facts)

    @cached_property
    def build(self) -> str:
        """The build id: a hash of `build_facts`."""
        text = json.dumps(self.build_facts, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    @property
    def target(self) -> Target:
        return Target(self.device.name, self.provider, self.build, self.method)

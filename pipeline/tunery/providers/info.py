"""What a provider reports about itself on one device."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tunery.providers import Solver
from tunery.runtime import Device


@dataclass(frozen=True)
class ProviderInfo:
    """A provider as one worker has it."""

    provider: str
    device: Device
    device_count: int
    facts: Mapping[str, str]
    """What `Provider.build` said."""
    method: str
    solvers: tuple[Solver, ...]
    installed_files: tuple[str, ...] = ()
    searches: bool = False
    follows: str | None = None
    has_tf32_keys: bool = True
    consumers: tuple[str, ...] | None = None

    @property
    def build_facts(self) -> dict[str, str]:
        """Those that make the build. Where a library lies does not change what it does."""
        return {name: value for name, value in self.facts.items() if not name.endswith("path")}

    @cached_property
    def build(self) -> str:
        return hashlib.sha256(json.dumps(self.build_facts, sort_keys=True).encode()).hexdigest()[:12]

    @property
    def target(self) -> tuple[str, str, str, str]:
        """Workers with equal targets can do each other's jobs."""
        return self.device.name, self.provider, self.build, self.method

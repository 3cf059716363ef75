"""How candidates are checked and timed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatch

from tunery.errors import InputError
from tunery.runtime import Device


@dataclass(frozen=True)
class RaceRules:
    first_heats: int = 2
    """Nobody is dropped on one sample."""
    max_heats: int = 12
    max_finalists: int = 4
    min_final_rounds: int = 5
    max_final_rounds: int = 25
    stage_ms: float = 1500.0
    """Device time after which the heats, or the final, go no further than their minimum."""
    screen_loss: float = 0.25
    """A candidate whose first samples are this much slower than the best so far never enters the heats."""
    clear_loss: float = 0.25
    """With few samples nothing is known of the noise, so a loser must be this much slower, over their count."""
    sigmas: float = 3.0
    """Many candidates are compared many times, so a difference must stand well out of the noise."""
    min_gain: float = 0.01
    """A smaller difference is a tie, however certain it is."""


@dataclass(frozen=True)
class MeasureSettings:
    timeout_s: float = 120.0
    """For one step of one candidate: compiling, checking, or one sample."""
    search_s: float = 60.0
    """For a library's own search of one solver's parameters."""
    verify: bool = True
    allow_tf32: bool = True
    flush_cache: bool = False
    """Before each sample. It is part of the timing method."""
    max_candidates: int = 4096
    """Of a larger space, a guided search tries this many."""
    solvers: tuple[str, ...] = ()
    """Only these, and the default; or all."""
    options: Mapping[str, str] = field(default_factory=dict)
    """For the providers."""
    rules: RaceRules = field(default_factory=RaceRules)
    devices: tuple[str, ...] = ()
    """Only devices whose name or architecture matches one of these patterns, such as `gfx94*`; or all."""

    def __post_init__(self) -> None:
        if not (self.timeout_s > 0 and self.search_s > 0):
            raise InputError("time limits must be more than zero")
        if self.max_candidates < 1:
            raise InputError("at least one candidate must be allowed")

    def allows(self, device: Device) -> bool:
        names = device.name, device.arch, device.db_name
        return not self.devices or any(fnmatch(name.lower(), own.lower()) for own in self.devices for name in names)

    @property
    def scope(self) -> str:
        """How these settings narrow a race. One of another scope does not count as done."""
        words = []
        if not self.verify:
            words.append("no-verify")
        if not self.allow_tf32:
            words.append("no-tf32")
        if self.max_candidates > MeasureSettings.max_candidates:
            words.append(f"up-to={self.max_candidates}")
        if self.max_candidates < MeasureSettings.max_candidates:
            words.append(f"max-candidates={self.max_candidates}")
        return " ".join([*words, *sorted(self.solvers)])

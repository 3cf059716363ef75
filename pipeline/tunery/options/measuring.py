"""How candidates are checked and timed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from typing import TYPE_CHECKING, Annotated

from tunery.errors import InputError
from tunery.support.declarations import Option, check_options, documented
from tunery.support.value_types import (
    COUNT,
    NAMED_VALUES,
    NAMES,
    NUMBER,
    POSITIVE_COUNT,
    POSITIVE_SECONDS,
    SHARE,
    SWITCH,
    Group,
    ListOf,
    Text,
)

if TYPE_CHECKING:  # the runtime imports NumPy
    from tunery.runtime import Device


@documented
@dataclass(frozen=True)
class RaceRules:
    """When a race drops a candidate, and when it ends.

    In each heat, every candidate that is left is timed once and the clear losers are dropped. The best few then run
    the rounds of a final.
    """

    first_heats: Annotated[int, Option("Heats before any is dropped, so that none goes on one sample.", COUNT)] = 2
    max_heats: Annotated[int, Option("The most heats before the final.", COUNT)] = 12
    max_finalists: Annotated[int, Option("The most candidates in the final.", COUNT)] = 4
    min_final_rounds: Annotated[int, Option("The fewest rounds of the final.", COUNT)] = 5
    max_final_rounds: Annotated[int, Option("The most rounds of the final.", COUNT)] = 25
    stage_ms: Annotated[
        float,
        Option("Device time after which the heats, or the final, go no further than their minimum.", NUMBER),
    ] = 1500.0
    screen_loss: Annotated[
        float,
        Option("A candidate whose first samples are this much slower than the best so far enters no heat.", SHARE),
    ] = 0.25
    clear_loss: Annotated[
        float,
        Option(
            "A few samples say little about the noise, so a loser must also be slower by this share divided by the "
            "number of samples.",
            SHARE,
        ),
    ] = 0.25
    sigmas: Annotated[
        float,
        Option(
            "A difference must be this many times its noise. The bar is high, because many candidates are compared "
            "many times.",
            NUMBER,
        ),
    ] = 3.0
    min_gain: Annotated[float, Option("A smaller difference is a tie, however certain it is.", SHARE)] = 0.01

    def __post_init__(self) -> None:
        check_options(self)


@documented
@dataclass(frozen=True)
class MeasureSettings:
    """Which candidates are raced on which devices, and how they are checked and timed."""

    timeout_s: Annotated[
        float,
        Option(
            "The time limit for one step of one candidate: compiling, checking, or one sample.",
            POSITIVE_SECONDS,
            flag="--timeout",
            key="timeout",
        ),
    ] = 120.0
    search_s: Annotated[
        float,
        Option(
            "The time limit for a library's own search of one solver's parameters.",
            POSITIVE_SECONDS,
            flag="--search-time",
            key="search_time",
        ),
    ] = 60.0
    verify: Annotated[
        bool,
        Option("Do not check outputs. Such results are marked.", SWITCH, flag="--no-verify", key="verify"),
    ] = True
    allow_tf32: Annotated[
        bool,
        Option("Skip candidates that compute FP32 in TF32.", SWITCH, flag="--no-tf32", key="tf32"),
    ] = True
    flush_cache: Annotated[
        bool,
        Option(
            "Empty the device's cache before each sample. This is another timing method, with results of its own.",
            SWITCH,
            flag="--flush-cache",
            key="flush_cache",
        ),
    ] = False
    max_candidates: Annotated[
        int,
        Option(
            "Where there are more candidates than this, a guided search tries this many.",
            POSITIVE_COUNT,
            flag="--max-candidates",
            key="max_candidates",
        ),
    ] = 4096
    solvers: Annotated[
        str | Sequence[str],
        Option("Race only these solvers and the default one.", NAMES, flag="--solver", key="solvers"),
    ] = ()
    options: Annotated[
        Mapping[str, str],
        Option("A setting for a provider.", NAMED_VALUES, flag="--option", key="options"),
    ] = field(default_factory=dict)
    rules: Annotated[
        RaceRules,
        Option("When a race drops a candidate, and when it ends.", Group(RaceRules)),
    ] = field(default_factory=RaceRules)
    devices: Annotated[
        str | Sequence[str],
        Option(
            "Use only devices whose name or architecture matches one of these patterns, such as gfx94*.",
            ListOf(Text("PATTERN")),
            flag="--device",
            key="devices",
        ),
    ] = ()

    allow_16_bit_sums: Annotated[
        bool,
        Option(
            "Skip candidates that round to FP16 or BF16 on the way, as in their partial sums.",
            SWITCH,
            flag="--no-16-bit-sums",
            key="sums_in_16_bits",
        ),
    ] = True
    exhaustive: Annotated[
        bool,
        Option("Check and time hopeless candidates too.", SWITCH, flag="--exhaustive", key="exhaustive"),
    ] = False
    quick: Annotated[
        bool,
        Option("Race only the default and a selector's top few.", SWITCH, flag="--quick", key="quick"),
    ] = False
    top: Annotated[
        int,
        Option("How many predicted candidates a quick race has.", POSITIVE_COUNT, flag="--top", key="top"),
    ] = 8

    def __post_init__(self) -> None:
        check_options(self)
        if self.quick and self.exhaustive:
            raise InputError("quick (--quick) and exhaustive (--exhaustive) contradict each other")

    def allows(self, device: "Device") -> bool:
        """Whether `devices` lets this device be used."""
        if not self.devices:
            return True
        for name in (device.name, device.arch, device.db_name):
            if any(fnmatch(name.lower(), pattern.lower()) for pattern in self.devices):
                return True
        return False

    def scope_for(self, *, searches: bool, variant: str = "") -> str:
        """The settings that limit a race, as the store records them. The arguments are as the provider has them.

        The macro `is_narrowed` of the store's views reads this text, and so does planning.
        """
        words = []
        if not self.verify:
            words.append("no-verify")
        if not self.allow_tf32:
            words.append("no-tf32")
        if not self.allow_16_bit_sums:
            words.append("no-16-bit-sums")
        if self.max_candidates > MeasureSettings.max_candidates:
            words.append(f"up-to={self.max_candidates}")
        if self.max_candidates < MeasureSettings.max_candidates:
            words.append(f"max-candidates={self.max_candidates}")
        if searches and self.search_s > MeasureSettings.search_s:
            words.append(f"search-up-to={self.search_s}")
        if searches and self.search_s < MeasureSettings.search_s:
            words.append(f"search-time={self.search_s}")
        if self.quick:
            words.append(f"top={self.top}")
        if variant:
            words.append(f"with={variant}")
        return " ".join([*words, *sorted(self.solvers)])

    @property
    def scope(self) -> str:
        """That of a provider which lists its candidates."""
        return self.scope_for(searches=False)

    def is_narrowed(self, *, searches: bool) -> bool:
        """Whether a race leaves out candidates that it would have under the default settings."""
        is_search_short = searches and self.search_s < MeasureSettings.search_s
        has_few_candidates = bool(self.solvers) or self.max_candidates < MeasureSettings.max_candidates
        return is_search_short or has_few_candidates or self.quick

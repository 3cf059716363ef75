"""Providers: the plug-ins that run candidates on a device."""

from tunery.providers.candidates import Candidate, CandidateError, Solver, Status
from tunery.providers.info import ProviderInfo
from tunery.providers.interface import LOOK_AHEAD, CompiledKernel, Kernel, Provider, Purpose, SearchPlan, Setup
from tunery.providers.registry import ENTRY_POINT_GROUP, provider_class, provider_names
from tunery.providers.reproducing import Reproducer
from tunery.providers.trials import Trial, Verdict

__all__ = [
    "ENTRY_POINT_GROUP",
    "LOOK_AHEAD",
    "Candidate",
    "CandidateError",
    "CompiledKernel",
    "Kernel",
    "Provider",
    "ProviderInfo",
    "Purpose",
    "Reproducer",
    "SearchPlan",
    "Setup",
    "Solver",
    "Status",
    "Trial",
    "Verdict",
    "provider_class",
    "provider_names",
]

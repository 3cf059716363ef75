"""Providers: the plug-ins that run candidates on a device."""

from tunery.providers.candidates import Candidate, CandidateError, Solver, Status
from tunery.providers.info import ProviderInfo
from tunery.providers.interface import LOOK_AHEAD, Kernel, Provider, Purpose, Setup
from tunery.providers.registry import ENTRY_POINT_GROUP, provider_class, provider_names

__all__ = [
    "ENTRY_POINT_GROUP",
    "LOOK_AHEAD",
    "Candidate",
    "CandidateError",
    "Kernel",
    "Provider",
    "ProviderInfo",
    "Purpose",
    "Setup",
    "Solver",
    "Status",
    "provider_class",
    "provider_names",
]

"""What this machine can run."""

from collections.abc import Sequence
from contextlib import closing

from tunery.cluster.workers import LocalWorker, available, reasons
from tunery.errors import InputError, Unavailable, log
from tunery.options.measuring import MeasureSettings
from tunery.providers import Solver, provider_class, provider_names
from tunery.providers.info import ProviderInfo
from tunery.support.value_types import Group, checked_as, one_or_more


def doctor(
    providers: str | Sequence[str] = (), settings: MeasureSettings | None = None
) -> dict[str, ProviderInfo | str]:
    """Each provider's device and build, or a sentence on why it is unavailable. By default, of all installed ones."""
    providers = one_or_more("providers", providers)
    if settings is None:
        settings = MeasureSettings()
    checked_as("settings", Group(MeasureSettings), settings)
    for name in providers:
        provider_class(name)  # refuses an unknown name before a process is started
    with closing(LocalWorker(settings, [providers or provider_names()])) as worker:
        return worker.found


def solvers(
    providers: str | Sequence[str] = (), names: str | Sequence[str] = (), settings: MeasureSettings | None = None
) -> dict[str, list[Solver]]:
    """The solvers of each available provider: all, or those in `names`. A provider that is named must be available."""
    providers = one_or_more("providers", providers)
    names = one_or_more("names", names)
    found = doctor(providers, settings)
    if providers and reasons(found):
        raise Unavailable(f"unavailable here: {reasons(found)}")

    tables = {}
    unknown = set(names)
    for provider, info in available(found).items():
        if not info.solvers:
            log.warning("%s names its solvers only for a given problem; `tunery show` lists a tuned one's", provider)
        tables[provider] = [solver for solver in info.solvers if not names or solver.name in names]
        unknown -= {solver.name for solver in info.solvers}
    if unknown:
        raise InputError(f"no solver is called {', '.join(sorted(unknown))}")
    return tables

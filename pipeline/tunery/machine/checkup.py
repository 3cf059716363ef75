"""What this machine can run."""

from collections.abc import Sequence
from contextlib import closing

from tunery.cluster.workers import LocalWorker, available, reasons
from tunery.errors import InputError, Unavailable
from tunery.options.measuring import MeasureSettings
from tunery.providers import Solver, provider_class, provider_names
from tunery.providers.info import ProviderInfo


def doctor(providers: Sequence[str] = (), settings: MeasureSettings | None = None) -> dict[str, ProviderInfo | str]:
    """Each installed provider's device and build, or why it is unavailable."""
    for name in providers:
        provider_class(name)
    with closing(LocalWorker(settings or MeasureSettings(), [providers or provider_names()])) as worker:
        return worker.found


def solvers(
    providers: Sequence[str] = (), names: Sequence[str] = (), settings: MeasureSettings | None = None
) -> dict[str, list[Solver]]:
    """The solvers of each available provider: all, or those named."""
    found = doctor(providers, settings)
    if providers and reasons(found):
        raise Unavailable(f"unavailable here: {reasons(found)}")
    tables = {name: [s for s in p.solvers if not names or s.name in names] for name, p in available(found).items()}
    if unknown := set(names) - {solver.name for table in tables.values() for solver in table}:
        raise InputError(f"no solver is called {', '.join(sorted(unknown))}")
    return tables

"""The function `tunery.apply`."""

import atexit
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Self

from tunery.applying.winners import Kind, Offer, read_offers
from tunery.deploying.mixed_fleet import fitting_release
from tunery.errors import log
from tunery.inputs.models.settings import import_extra
from tunery.inputs.workload import Workload
from tunery.options.applying import ApplyOptions
from tunery.options.measuring import MeasureSettings
from tunery.support.files import StrPath

NOTHING_TO_RUN = "Tunery stands aside, as the release has no measured winners of cuDNN or cuBLASLt for PyTorch to run"

# PyTorch's operators are intercepted for as long as these live.
_in_force: set["Applied"] = set()


class Applied:
    """A release that is in force in this process, until `remove` or the end of a `with` block."""

    def __init__(self, offers: Sequence[Offer], provider_options: Mapping[str, str]) -> None:
        from tunery.applying.dispatching import Dispatcher, can_intercept
        from tunery.applying.routes import Counts

        self._counts = Counts()
        self._dispatchers = ExitStack()
        self.notes = [offer.verdict for offer in offers] or [NOTHING_TO_RUN]
        """For each kind of operator and GPU model, a sentence on whether winners are run, and why."""
        self.is_active = False
        """Whether any operator is intercepted."""
        for kind in Kind:
            paying = [offer for offer in offers if offer.kind is kind and offer.pays]
            if paying and can_intercept(kind):
                self._dispatchers.callback(Dispatcher(paying, provider_options, self._counts).close)
                self.is_active = True
            elif paying:
                self.notes.append(f"Tunery stands aside for {kind}: a capture or another release intercepts them")
                log.warning("%s", self.notes[-1])
        _in_force.add(self)

    @property
    def launched(self) -> int:
        """How often a winner has run. A replay of a CUDA graph is not seen."""
        return self._counts.launched

    @property
    def fallbacks(self) -> dict[str, int]:
        """How often PyTorch has run an intercepted problem itself, by the reason."""
        return {str(reason): count for reason, count in self._counts.fallbacks.most_common()}

    @property
    def missing(self) -> Workload:
        """The problems that were called and that the release lacks, to pass to `tune`."""
        return Workload("missing", self._counts.missing.items())

    def summary(self) -> str:
        """The counts, as a sentence."""
        reasons = "".join(f"\n  {count}: {reason}" for reason, count in self.fallbacks.items())
        return f"{self.launched} calls ran winners, and {sum(self.fallbacks.values())} fell back to PyTorch{reasons}"

    def remove(self) -> None:
        """Give all calls back to PyTorch. No other thread may be running a model meanwhile."""
        self._dispatchers.close()
        self.is_active = False
        _in_force.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def _applied(release: StrPath, options: ApplyOptions) -> Applied:
    import_extra("torch", "applying a release")
    root = fitting_release(release, MeasureSettings(options=options.options))
    return Applied(read_offers(root, options), options.options)


def apply(release: StrPath, options: ApplyOptions | None = None) -> Applied:
    """Make PyTorch run a release's winners for convolutions and matrix products, in all threads of this process.

    Raises Refused if the release is not as it was published.

    Args:
        release: A release, or the folder that it is current in.
        options: Which winners are used.
    """
    applied = _applied(release, options or ApplyOptions())
    for note in applied.notes:
        (log.info if applied.is_active else log.warning)("%s", note)
    return applied


def apply_until_exit(release: str, options: ApplyOptions) -> None:
    """For a process under `tunery run`, which has given the notes already."""
    applied = _applied(release, options)

    def report() -> None:
        if applied.launched or applied.fallbacks:
            print(f"tunery: in process {os.getpid()}, {applied.summary()}", file=sys.stderr)

    atexit.register(report)

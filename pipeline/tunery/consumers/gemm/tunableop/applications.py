"""Finding the validators that a folder's file must have: those of the application's PyTorch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tunery.consumers import Diagnostics, Draft
from tunery.consumers.gemm.tunableop import NAME
from tunery.errors import InputError
from tunery.formats.gemm.tunableop_files import TunableOpFile, read_tunableop
from tunery.formats.gemm.validators import PYTORCH, Validators
from tunery.support.files import source

VALIDATORS_OPTION = "tunableop_validators"

_HOW_TO_TELL = f"tune a capture of it, or give --consumer-option {VALIDATORS_OPTION}=RESULTS.csv"


class Found(NamedTuple):
    """Validators, or else why there are none."""

    validators: Validators | None
    why_not: str = ""


def _given(name: str) -> Validators:
    with source(name) as file:
        values = read_tunableop(file, Diagnostics(is_silent=True)).validators
    if PYTORCH not in values:
        raise InputError(f"{name}: {VALIDATORS_OPTION} needs a results file, with the line Validator,{PYTORCH},...")
    return Validators(values)


def _known(draft: Draft, imported: Sequence[TunableOpFile]) -> Iterator[Validators]:
    """The user's word comes first, then the latest input, and then the latest import."""
    if name := draft.options.consumer_options.get(VALIDATORS_OPTION):
        yield _given(name)
        return
    yield from (Validators(one.facts) for one in draft.applications if one.consumer == NAME)
    yield from (Validators(file.validators) for file in reversed(imported))


def application_validators(draft: Draft, imported: Sequence[TunableOpFile]) -> Found:
    """Only those of a PyTorch that runs on the measured library and GPU. In another, indices mean other solutions."""
    if not draft.facts:
        return Found(Validators(imported[-1].validators) if imported else None)
    differences = []
    for validators in _known(draft, imported):
        difference = validators.difference_from(draft.provider, draft.facts)
        if difference is None:
            return Found(validators)
        differences.append(f"PyTorch {validators.pytorch} has {difference}")
    if differences:
        return Found(None, f"{differences[0]}, which was measured (--from-python measures an application's library)")
    return Found(None, f"the application's PyTorch is not known; {_HOW_TO_TELL}")

"""An engine's knobs as a candidate's parameters, which set one knob and are written `name,value`."""

from collections.abc import Sequence
from contextlib import ExitStack

from tunery_kernels.hipdnn import backend as api
from tunery_kernels.hipdnn.backend import Backend, DescriptorType, ElementType

# Of a knob with more values, such as a workspace limit in bytes, only the lowest and the highest are tried.
_MAX_KNOB_VALUES = 4


def _allowed_values(backend: Backend, knob: int) -> Sequence[int]:
    """In ascending order. A knob either lists them, or gives a range."""
    listed = backend.get_all(knob, api.KNOB_VALID)
    minimum = backend.get_all(knob, api.KNOB_MINIMUM)
    maximum = backend.get_all(knob, api.KNOB_MAXIMUM)
    if listed or not minimum or not maximum:
        return sorted(listed)
    step = max([1, *backend.get_all(knob, api.KNOB_STEP)])
    return range(minimum[0], maximum[0] + 1, step)


def _values_to_try(allowed: Sequence[int]) -> Sequence[int]:
    has_too_many = bool(allowed[_MAX_KNOB_VALUES:])  # `len` overflows on a range of all 64-bit values
    if has_too_many:
        return [allowed[0], allowed[-1]]
    return allowed


def other_settings(backend: Backend, owner: ExitStack, engine: int) -> list[str]:
    """Parameters that each set one of the engine's integer knobs to another value than its default."""
    knob_count = backend.count(engine, api.ENGINE_KNOBS)
    settings = []
    for knob in backend.get_descriptors(owner, engine, api.ENGINE_KNOBS, knob_count):
        if backend.get(knob, api.KNOB_TYPE) != [ElementType.INT64]:
            continue
        name = bytes(backend.get_all(knob, api.KNOB_NAME)).rstrip(b"\0").decode()
        for value in _values_to_try(_allowed_values(backend, knob)):
            if backend.get(knob, api.KNOB_DEFAULT) != [value]:
                settings.append(f"{name},{value}")
    return settings


def knob_choices(backend: Backend, owner: ExitStack, params: str) -> list[int]:
    """The descriptors that an engine config takes for these parameters: one, or none for the defaults."""
    name, _, value = params.rpartition(",")
    if not name:
        return []
    choice: dict[api.Attribute, Sequence[int]] = {api.CHOICE_KNOB: name.encode(), api.CHOICE_VALUE: [int(value)]}
    return [backend.make(owner, DescriptorType.KNOB_CHOICE, choice)]

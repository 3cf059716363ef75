"""A user's kernel: its source, its parameter space and its reference."""

import base64
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from tunery.errors import InputError
from tunery.formats.miopen.records import why_unwritable
from tunery.ops.custom import CUSTOM
from tunery.problems.graph import Attribute, Graph, Node, packed_tensor
from tunery.problems.problem import Problem
from tunery.support.files import StrPath

if TYPE_CHECKING:
    from tunery.tuning.summary import TuneSummary

MAX_COMBINATIONS = 1_000_000
Point = SimpleNamespace
"""One value of each parameter, as attributes."""
Buffers = Mapping[str, tuple[Sequence[int], str]]
"""Dims and data type, by name."""


@dataclass(frozen=True, kw_only=True)
class TunableKernel:
    source: StrPath
    """A file for hiprtc or NVRTC. Each parameter reaches it as a macro."""
    name: str
    """Of the `extern "C"` kernel."""
    inputs: Buffers
    outputs: Buffers
    arguments: Sequence[str | np.generic]
    """In the kernel's order: the names of buffers, and NumPy scalars."""
    space: Mapping[str, Sequence[int | float | str]]
    """The first combination that meets the constraints is the default."""
    grid: Callable[[Point], Sequence[int]]
    block: Callable[[Point], Sequence[int]]
    reference: Callable[..., Any]
    """Takes the inputs by name, in double precision. Returns the output, or the outputs by name."""
    constraints: Sequence[Callable[[Point], object]] = ()
    shared_bytes: Callable[[Point], int] = lambda point: 0
    terms: int = 1
    """How many terms are added up for one output element. The tolerance and the inputs' scale follow it."""
    input_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """For inputs that must not be centred on zero."""
    text: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", Path(self.source).read_text(encoding="utf-8-sig"))
        buffers = self.inputs.keys() | self.outputs.keys()
        if not (self.inputs and self.outputs) or len(buffers) < len(self.inputs) + len(self.outputs):
            raise InputError("a kernel needs inputs and outputs, and a buffer cannot be both")
        for argument in self.arguments:
            if not isinstance(argument, np.generic) and argument not in buffers:
                raise InputError(
                    f"the argument {argument!r} is neither a buffer's name nor a scalar such as np.int32(8)"
                )
        if (combinations := prod(map(len, self.space.values()))) > MAX_COMBINATIONS:
            raise InputError(f"the space has {combinations:,} combinations, and the limit is {MAX_COMBINATIONS:,}")
        texts = [str(value) for values in self.space.values() for value in values]
        if any("," in text or why_unwritable(self.name, text) for text in texts):
            raise InputError("a parameter's value must be printable ASCII without , or ;")
        if next(self.param_sets(), None) is None:
            raise InputError("no combination of parameters meets the constraints")

    def param_sets(self) -> Iterator[str]:
        for values in product(*self.space.values()):
            point = Point(**dict(zip(self.space, values, strict=True)))
            if all(constraint(point) for constraint in self.constraints):
                yield ",".join(map(str, values))

    def point(self, params: str) -> Point:
        pairs = zip(self.space.items(), params.split(","), strict=False)
        return Point(**{name: next(value for value in values if str(value) == word) for (name, values), word in pairs})

    @cached_property
    def problem(self) -> Problem:
        """Another source, space or argument makes another problem, which is measured anew."""
        buffers = {**self.inputs, **self.outputs}
        uids = {name: uid for uid, name in enumerate(buffers, 1)}
        tensors = tuple(packed_tensor(uids[name], name, dtype, tuple(dims)) for name, (dims, dtype) in buffers.items())
        content = repr((self.text, dict(self.space), list(self.param_sets()), list(self.arguments)))
        attributes: dict[str, Attribute] = {"kernel": self.name, "terms": self.terms}
        attributes["digest"] = hashlib.sha256(content.encode()).hexdigest()[:16]
        for name, (low, high) in self.input_ranges.items():
            attributes |= {f"low_{name}": float(low), f"high_{name}": float(high)}
        roles = [{name: uids[name] for name in own} for own in (self.inputs, self.outputs)]
        return Problem.of(Graph(tensors, (Node(CUSTOM, roles[0], roles[1], attributes),), self.name))

    @property
    def options(self) -> dict[str, str]:
        """The provider's options, which carry the whole declaration to workers that have none of its files."""
        return {"kernel": base64.b64encode(cloudpickle.dumps(self)).decode()}

    def tune(self, **options: Any) -> "TuneSummary":
        """Takes the keywords of `tunery.tune`."""
        from tunery.options.measuring import MeasureSettings
        from tunery.tuning.api import tune

        settings = options.pop("measure", MeasureSettings())
        settings = replace(settings, options={**settings.options, **self.options})
        options = {"providers": ["custom"], "workload": self.name, **options}
        return tune(self.problem, measure=settings, **options)

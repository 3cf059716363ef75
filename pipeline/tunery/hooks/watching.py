"""Watching the operators of PyTorch that are problems, for a capture."""

from collections.abc import Sequence
from typing import Any

from tunery.hooks.counting import CallCounter
from tunery.hooks.describing import allows_tf32, described_call, signature
from tunery.hooks.intercepting import Handler, intercept, is_free, overloads_of

_libraries: list[Any] = []


def watch(folder: str, names: Sequence[str], logged_on_rocm: Sequence[str]) -> None:
    """Count the calls of some operators. ROCm's libraries log some themselves, and know better what they are given."""
    import torch

    counter = CallCounter(folder)

    def handler_for(operator: Any) -> Handler:
        is_logged = torch.version.hip is not None and operator.overloadpacket.__name__ in logged_on_rocm

        def count(keys: Any, args: Any, kwargs: Any) -> None:
            if not (is_logged and args[0].is_cuda):
                state = torch.is_grad_enabled(), allows_tf32("cublas")
                key = operator, state, signature(args), tuple(kwargs), signature(kwargs.values())
                counter.count(key, lambda: described_call(operator, args, kwargs))

        return count

    _libraries.append(intercept(filter(is_free, overloads_of(names)), handler_for))

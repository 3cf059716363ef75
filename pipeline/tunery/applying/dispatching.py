"""Intercepting PyTorch's operators, and finding each call's route."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from tunery.applying.convolutions import conv_route
from tunery.applying.launching import DeviceWinners, Fallback
from tunery.applying.products import product_route
from tunery.applying.routes import Arguments, Counts, Detour, Route
from tunery.applying.winners import Kind, Offer
from tunery.errors import InputError
from tunery.formats.pytorch.calls import Call
from tunery.hooks.describing import allows_tf32, described_call, signature
from tunery.hooks.intercepting import Handler, intercept, is_free

_ATEN = torch.ops.aten
# Compiled code calls the forms with `out`.
_OPERATORS = {
    Kind.CONVOLUTIONS: [_ATEN.convolution.default, _ATEN.convolution_backward.default],
    Kind.PRODUCTS: [
        overload
        for packet in (_ATEN.mm, _ATEN.addmm, _ATEN._addmm_activation, _ATEN.bmm, _ATEN.baddbmm, _ATEN._scaled_mm)
        for overload in (packet.default, packet.out)
    ],
}
_ROUTES = {Kind.CONVOLUTIONS: conv_route, Kind.PRODUCTS: product_route}
# Of one operator. An application whose shapes never repeat must not fill its memory with them.
_MAX_ROUTES = 1 << 14


def can_intercept(kind: Kind) -> bool:
    return all(map(is_free, _OPERATORS[kind]))


class Dispatcher:
    """Takes the calls of one kind of operator, until it is closed."""

    def __init__(self, offers: Sequence[Offer], options: Mapping[str, str], counts: Counts) -> None:
        """`offers` are of one kind."""
        self._offers = offers
        self._kind = offers[0].kind
        self._options = options
        self._counts = counts
        self._by_device: dict[Any, DeviceWinners] = {}
        self._library = intercept(_OPERATORS[self._kind], self._handler_for)

    def _handler_for(self, operator: Any) -> Handler:
        names = [parameter.name for parameter in operator._schema.arguments]
        routes: dict[Any, Route] = {}
        heeds_tf32 = self._kind is Kind.PRODUCTS

        def redispatch(keys: Any, arguments: Arguments) -> Any:
            return operator.redispatch(keys, *arguments.values())

        def handle(keys: Any, args: Any, kwargs: Any) -> Any:
            arguments = dict(zip(names, args, strict=False), **kwargs)
            is_tf32 = heeds_tf32 and args[0].dtype is torch.float32 and allows_tf32("cublas")
            key = signature(arguments.values()), tuple(kwargs), is_tf32
            route = routes.get(key)
            if route is None:
                if args[0].is_cuda and torch.cuda.is_current_stream_capturing():  # nothing can be loaded now
                    self._counts.fallbacks[Fallback.IN_GRAPH] += 1
                    return None
                if len(routes) == _MAX_ROUTES:
                    routes.clear()
                route = routes[key] = self._new_route(Call.of(described_call(operator, args, kwargs)), arguments)
            return route.run(arguments, partial(redispatch, keys))

        return handle

    def _new_route(self, call: Call, arguments: Arguments) -> Route:
        device = next(iter(arguments.values())).device
        if device not in self._by_device:
            self._by_device[device] = DeviceWinners(self._offers, device, self._options)
        try:
            return _ROUTES[self._kind](call, arguments, self._by_device[device].winner_of, self._counts)
        except (InputError, LookupError):
            return Detour(Fallback.UNSUITED, self._counts)

    def close(self) -> None:
        self._library._destroy()

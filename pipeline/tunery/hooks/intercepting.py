"""Standing between PyTorch's dispatcher and its kernels.

The dispatch key BackendSelect is on every call's way, and is free for all operators that take a tensor. It comes after
autocast, autograd and the tracing of `torch.compile`, on every device and in every thread.
"""

from collections.abc import Callable, Iterable
from typing import Any

Handler = Callable[[Any, Any, Any], Any]
"""Gets the dispatch keys, the arguments and the keywords. It gives the result, or None to leave the call to PyTorch."""

# The dispatch keys of tensors that have no strides or no values.
_NOT_DENSE = ("Sparse", "Nested", "Quantized", "Mkldnn", "Meta")


def _kernel(operator: Any, handler: Handler) -> Callable[..., Any]:
    import torch

    dispatch_keys = torch._C.DispatchKey
    not_dense = {key for name, key in dispatch_keys.__members__.items() if name.startswith(_NOT_DENSE)}
    own_key = dispatch_keys.BackendSelect
    tracing_key = dispatch_keys.PythonDispatcher  # it would hide that `torch.compile` traces with Meta tensors

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        keys = keys.remove(own_key)
        is_dense = keys.remove(tracing_key).highestPriorityTypeId() not in not_dense
        result = handler(keys, args, kwargs) if is_dense else None
        return operator.redispatch(keys, *args, **kwargs) if result is None else result

    return kernel


def is_free(operator: Any) -> bool:
    import torch

    return not torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "BackendSelect")


def overloads_of(names: Iterable[str]) -> list[Any]:
    """Those that this PyTorch's dispatcher has for some operators of ATen."""
    import torch

    packets = [getattr(torch.ops.aten, name) for name in names if hasattr(torch.ops.aten, name)]
    overloads = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    return [overload for overload in overloads if torch._C._dispatch_has_kernel(overload.name())]


def intercept(operators: Iterable[Any], handler_for: Callable[[Any], Handler]) -> Any:
    """Returns the `torch.library.Library`. The operators are intercepted for as long as that lives."""
    import torch

    library = torch.library.Library("aten", "IMPL")
    for operator in operators:
        kernel = torch._disable_dynamo(_kernel(operator, handler_for(operator)))  # or `torch.compile` would trace it
        library.impl(operator, kernel, "BackendSelect", with_keyset=True)
    return library

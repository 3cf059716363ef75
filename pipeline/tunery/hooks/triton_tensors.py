"""Describing the tensors that a Triton kernel is given, so that a worker can make others like them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# For the values of one call that cannot be made up.
MAX_VALUE_BYTES = 64 << 20
# All that Triton asks of an address.
ALIGNMENT = 16
_MAX_SAMPLED = 1 << 20
# Added to a score, anything below this masks it.
_MASKING = -1e3


class NotCaptured(Exception):
    """Says what kind of call cannot be tuned. It completes "a call that"."""


def named_tensors(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Also those within tuples, which are named as `pair.0`, and within Triton's wrappers and descriptors."""
    import torch

    for name, value in arguments.items():
        if isinstance(value, torch.Tensor):
            yield name, value
        elif isinstance(value, tuple):
            yield from named_tensors({f"{name}.{number}": item for number, item in enumerate(value)})
        elif isinstance(getattr(value, "base", None), torch.Tensor):
            yield name, value.base


def span_of(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Elements from the first to the last, gaps included."""
    return 0 if 0 in shape else 1 + sum((size - 1) * strides[axis] for axis, size in enumerate(shape))


def _span_bytes(tensor: Any) -> int:
    return int(span_of(tensor.shape, tensor.stride()) * tensor.element_size())


def places(tensors: Sequence[Any]) -> list[tuple[int, int]]:
    """For each, the number of a buffer and its offset there. Those that overlap share one, and all keep alignment."""
    found = {}
    first = start = end = 0
    for number, tensor in sorted(enumerate(tensors), key=lambda pair: pair[1].data_ptr()):
        address = tensor.data_ptr()
        if address >= end:
            first = number
            start = address - address % ALIGNMENT
        end = max(end, address + _span_bytes(tensor))
        found[number] = first, address - start
    return [found[number] for number in range(len(tensors))]


def _sample_of(tensor: Any) -> Any:
    while tensor.numel() > _MAX_SAMPLED:
        longest = tensor.shape.index(max(tensor.shape))
        tensor = tensor[(slice(None),) * longest + (slice(None, None, 2),)]
    return tensor


def _is_mask(values: Any) -> bool:
    """Zeros, beside ones or beside scores that vanish in a softmax."""
    others = values[values != 0]
    return 0 < len(others) < values.numel() and bool((others == 1).all() or (others < _MASKING).all())


def _float_recipe(tensor: Any) -> dict[str, Any]:
    values = _sample_of(tensor).float()
    if _is_mask(values):
        return {"kind": "kept"}
    statistics = [float(number) for number in (values.mean(), values.std(correction=0), values.min(), values.max())]
    if not all(map(math.isfinite, statistics)):  # as in an output that has not been written yet
        statistics = [0.0, 1.0, -4.0, 4.0]
    return {"kind": "normal", "statistics": statistics}


def _large_integer_recipe(tensor: Any) -> dict[str, Any]:
    """Indices and masks use little of their type's range, and quantised weights most of it."""
    import torch

    if tensor.dtype is torch.bool:
        return {"kind": "kept"}
    values = _sample_of(tensor).double()
    limits = torch.iinfo(tensor.dtype)
    if values.max() - values.min() > (limits.max - limits.min) / 2:
        return {"kind": "bits"}
    return {"kind": "kept"}


def _recipe(tensor: Any, room_bytes: int) -> dict[str, Any]:
    if tensor.numel() == 0:
        return {"kind": "zeros"}
    if tensor.is_floating_point():
        return _float_recipe(tensor)
    if not _stored_bytes(tensor).any():
        return {"kind": "zeros"}
    return {"kind": "kept"} if _span_bytes(tensor) <= room_bytes else _large_integer_recipe(tensor)


def _stored_bytes(tensor: Any) -> Any:
    import torch

    return tensor.as_strided([span_of(tensor.shape, tensor.stride())], [1]).view(torch.uint8)


def described_tensors(named: Sequence[tuple[str, Any]]) -> tuple[list[dict[str, Any]], dict[str, bytes]]:
    """An outline and a recipe for each, and by name the bytes of those whose values are kept."""
    found = places([tensor for _, tensor in named])
    described = {}
    values = {}
    room_bytes = MAX_VALUE_BYTES
    for number, (name, given) in sorted(enumerate(named), key=lambda pair: _span_bytes(pair[1][1])):
        tensor = given.detach()
        recipe = _recipe(tensor, room_bytes)
        if recipe["kind"] == "kept":
            room_bytes -= _span_bytes(tensor)
            if room_bytes < 0:
                raise NotCaptured(f"has over {MAX_VALUE_BYTES >> 20} MiB of indices and masks, with {name}")
            values[name] = _stored_bytes(tensor).cpu().numpy().tobytes()
        described[number] = {
            "name": name,
            "dtype": str(tensor.dtype),
            "item_bytes": tensor.element_size(),
            "shape": list(tensor.shape),
            "strides": list(tensor.stride()),
            "buffer": found[number][0],
            "offset": found[number][1],
            "storage_bytes": tensor.untyped_storage().nbytes(),
            "recipe": recipe,
        }
    return [described[number] for number in range(len(named))], values

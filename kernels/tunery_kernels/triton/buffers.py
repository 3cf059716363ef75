"""A captured call's tensors on the device, with test data like the application's."""

from collections.abc import Collection, Iterable
from typing import Any

import torch

from tunery.hooks.triton_tensors import span_of
from tunery.runtime import POISON
from tunery_kernels.triton.archive import Archive, TensorOutline, torch_type

# Poisoned bytes on both sides of each buffer, which a kernel must leave alone.
_GUARD_BYTES = 1 << 16
_DRAWN_AT_ONCE = 1 << 26


def _span_bytes(outline: TensorOutline) -> int:
    return span_of(outline["shape"], outline["strides"]) * outline["item_bytes"]


def _span(buffer: Any, outline: TensorOutline) -> Any:
    start = _GUARD_BYTES + outline["offset"]
    return buffer[start : start + _span_bytes(outline)]


def _view(buffer: Any, outline: TensorOutline) -> Any:
    elements = _span(buffer, outline).view(torch_type(outline["dtype"]))
    return elements.as_strided(outline["shape"], outline["strides"])


def _distinct_bytes(buffer: Any, outline: TensorOutline) -> Any:
    """A tensor's elements as bytes along a last axis, without the repeats of a broadcast."""
    item_bytes = outline["item_bytes"]
    shape = [
        size if stride else min(1, size) for size, stride in zip(outline["shape"], outline["strides"], strict=True)
    ]
    return _span(buffer, outline).as_strided(
        [*shape, item_bytes], [*(item_bytes * one for one in outline["strides"]), 1]
    )


def _draw(elements: Any, statistics: Iterable[float], random: Any) -> None:
    """Normal within the application's range. A constant varies round its value, so zeros stay zeros."""
    mean, deviation, low, high = statistics
    if low == high:
        deviation = abs(mean) / 4
        low, high = mean - 2 * deviation, mean + 2 * deviation
    for part in elements.split(_DRAWN_AT_ONCE):
        values = torch.randn(len(part), generator=random, device=part.device)
        limit = torch.finfo(part.dtype).max
        part.copy_(values.mul_(deviation).add_(mean).clamp_(max(low, -limit), min(high, limit)))


class Buffers:
    """The memory that a kernel works on, and a copy of what it holds before each launch."""

    def __init__(self, archive: Archive, device: str, seed: int) -> None:
        self._outlines = {outline["name"]: outline for outline in archive.tensors}
        sizes: dict[int, int] = {}
        for outline in archive.tensors:
            end = outline["offset"] + _span_bytes(outline)
            sizes[outline["buffer"]] = max(end, sizes.get(outline["buffer"], 0))
        self._initial = {
            number: torch.full([size + 2 * _GUARD_BYTES], POISON, dtype=torch.uint8, device=device)
            for number, size in sizes.items()
        }
        random = torch.Generator(device).manual_seed(seed)
        # Where tensors overlap, real values go over those that are drawn.
        for outline in sorted(archive.tensors, key=lambda outline: outline["recipe"]["kind"] == "kept"):
            self._fill(outline, archive, random)
        for name in self._outlines.keys() & archive.reset_to_zero:
            _distinct_bytes(self._initial[self._outlines[name]["buffer"]], self._outlines[name]).zero_()
        self._live = {number: buffer.clone() for number, buffer in self._initial.items()}
        self.tensors = {name: _view(self._live[one["buffer"]], one) for name, one in self._outlines.items()}
        """What the kernel is given, by name."""

    def _fill(self, outline: TensorOutline, archive: Archive, random: Any) -> None:
        span = _span(self._initial[outline["buffer"]], outline)
        recipe = outline["recipe"]
        if recipe["kind"] == "kept":
            span.copy_(torch.frombuffer(bytearray(archive.values(outline)), dtype=torch.uint8))
        elif recipe["kind"] == "normal":
            _draw(span.view(torch_type(outline["dtype"])), recipe["statistics"], random)
        elif recipe["kind"] == "bits":
            span.random_(generator=random)
        else:
            span.zero_()

    def _pair(self, name: str) -> tuple[Any, Any]:
        outline = self._outlines[name]
        number = outline["buffer"]
        return _distinct_bytes(self._live[number], outline), _distinct_bytes(self._initial[number], outline)

    def initial(self, name: str) -> Any:
        return _view(self._initial[self._outlines[name]["buffer"]], self._outlines[name])

    def changed(self) -> list[str]:
        """The tensors that no longer hold what they did."""
        return [name for name in self._outlines if not torch.equal(*self._pair(name))]

    def restore(self, names: Collection[str]) -> None:
        for name in names:
            outline = self._outlines[name]
            live, initial = self._pair(name)
            if live.numel() == _span_bytes(outline):  # with no gaps, one plain copy is much quicker
                live, initial = (_span(buffers[outline["buffer"]], outline) for buffers in (self._live, self._initial))
            live.copy_(initial)

    def restore_all(self) -> None:
        for number, buffer in self._live.items():
            buffer.copy_(self._initial[number])

    def touched(self) -> str | None:
        """The name of a tensor whose buffer has changed anywhere, its gaps and guards included."""
        for number, buffer in self._live.items():
            if not torch.equal(buffer, self._initial[number]):
                return next(name for name, outline in self._outlines.items() if outline["buffer"] == number)
        return None

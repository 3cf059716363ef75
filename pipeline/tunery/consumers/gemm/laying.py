"""Laying measured rows over those of imported files."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Protocol, TypeVar


class _Keyed(Protocol):
    @property
    def key(self) -> Hashable: ...


RowT = TypeVar("RowT", bound=_Keyed)


def laid_over(layers: Iterable[Sequence[RowT]]) -> list[RowT]:
    """A later layer's rows replace all that earlier ones have under their keys. Rows keep their order."""
    rows: list[RowT] = []
    for layer in layers:
        keys = {row.key for row in layer}
        rows = [*(row for row in rows if row.key not in keys), *layer]
    return rows

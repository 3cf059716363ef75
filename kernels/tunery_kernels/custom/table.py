"""The table of a kernel's configs by shape, as JSON and as a C header."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from tunery.errors import InputError
from tunery.support.files import StrPath, write_lines

Shape = Mapping[str, int]
"""Sizes by name."""

_FORMAT = 1


def shape_text(shape: Shape) -> str:
    return " ".join(f"{name}={size}" for name, size in shape.items())


@dataclass(frozen=True)
class TableEntry:
    """How to launch the kernel on one shape."""

    sizes: Shape
    config: int
    """An index into the table's `configs`."""
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int
    time_ms: float
    loss: float
    """The share by which it is slower than this shape's winner."""


@dataclass(frozen=True, kw_only=True)
class ConfigTable:
    """A few configs that serve all shapes of a sweep on one GPU model."""

    kernel: str
    device: str
    arch: str
    build: str
    synthetic: bool
    """Its times are made up, and say nothing of a GPU."""
    max_loss: float
    is_fewest: bool
    """False if a table with fewer configs may exist."""
    configs: Sequence[Mapping[str, int | float | str]]
    """The value of each parameter."""
    entries: Sequence[TableEntry]
    """In the order of their sizes."""
    missing: Sequence[Shape]
    """Shapes on which no config has passed the check."""

    def write(self, stem: StrPath) -> None:
        """Write `STEM.json` and `STEM.h`. The header's names begin with the stem's last part. Raises InputError."""
        prefix = Path(stem).name
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
            raise InputError(f"{stem}: give a name that C can use and no suffix, such as gemm_table")
        if not self.entries:
            raise InputError(f"{stem}: no config has passed the check on any shape; the store's results say why")
        text = json.dumps({"format": _FORMAT, **asdict(self)}, indent=1, default=np.generic.item)
        write_lines(Path(stem).with_suffix(".json"), [text])
        write_lines(Path(stem).with_suffix(".h"), _header_lines(self, prefix))


def _joined(values: Iterable[object]) -> str:
    """On one line, as the body of a macro must be."""
    return " ".join(", ".join(map(str, values)).splitlines())


def _comment(text: str) -> str:
    return f"/* {text.replace('*/', '* /')} */"


def _entry_line(entry: TableEntry) -> str:
    sizes, grid, block = (f"{{{_joined(values)}}}" for values in (entry.sizes.values(), entry.grid, entry.block))
    return f"    {{{sizes}, {entry.config}, {grid}, {block}, {entry.shared_bytes}}},"


def _header_lines(table: ConfigTable, prefix: str) -> Iterator[str]:
    macro = prefix.upper()
    names = list(table.entries[0].sizes)
    yield _comment(f"The configs of {table.kernel} on {table.device} ({table.arch}), written by Tunery.")
    yield _comment(f"Each shape is within {100 * table.max_loss:g}% of the fastest config that was found for it.")
    if table.synthetic:
        yield _comment("The times behind this table are synthetic, and say nothing of a GPU.")
    yield f"#ifndef {macro}_H"
    yield f"#define {macro}_H"
    yield ""
    yield f"#define {macro}_CONFIG_COUNT {len(table.configs)}"
    yield _comment(f"X({_joined(['config', *table.configs[0]])})")
    yield f"#define {macro}_CONFIGS(X) \\"
    calls = [f"    X({_joined([number, *config.values()])})" for number, config in enumerate(table.configs)]
    yield " \\\n".join(calls)
    yield ""
    yield "typedef struct {"
    yield f"    long long sizes[{len(names)}]; {_comment(_joined(names))}"
    yield "    int config;"
    yield "    unsigned grid[3], block[3], shared_bytes;"
    yield f"}} {prefix}_entry;"
    yield ""
    yield f"static const {prefix}_entry {prefix}_entries[] = {{"
    yield from map(_entry_line, table.entries)
    yield "};"
    yield _FINDER.format(
        prefix=prefix,
        parameters=_joined(f"long long size_{name}_" for name in names),
        sizes=_joined(f"size_{name}_" for name in names),
        last_axis=len(names) - 1,
        count=len(table.entries),
    )
    yield "#endif"


_FINDER = """
/* Null for a shape that was not tuned, since no config has been checked on it. */
static inline const {prefix}_entry* {prefix}_find({parameters}) {{
    const long long sizes[] = {{{sizes}}};
    int low = 0, high = {count};
    while (low < high) {{
        const int middle = (low + high) / 2;
        const {prefix}_entry* entry = &{prefix}_entries[middle];
        int axis = 0;
        while (axis < {last_axis} && entry->sizes[axis] == sizes[axis]) axis++;
        if (entry->sizes[axis] == sizes[axis]) return entry;
        if (entry->sizes[axis] < sizes[axis]) low = middle + 1;
        else high = middle;
    }}
    return 0;
}}
"""

"""A selector as a file: NumPy's `.npz`, with arrays of numbers and one JSON header. Loading it runs no code."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter

from tunery.errors import InputError
from tunery.runtime import Array
from tunery.selecting.forest import Forest
from tunery.selecting.regions import Region
from tunery.selecting.selector import KindModel, KnownSolver, Origin, Score, Selector
from tunery.selecting.sketches import SKETCH_VERSION

_FORMAT = [1, SKETCH_VERSION]
_HEADER = "header"

Arrays = TypeVar("Arrays", Forest, Region)


def _arrays_of(holder: Forest | Region, prefix: str) -> dict[str, Array]:
    return {f"{prefix}.{field.name}": getattr(holder, field.name) for field in fields(holder)}


def _from_arrays(kind: type[Arrays], arrays: Mapping[str, Array], prefix: str) -> Arrays:
    return kind(*(arrays[f"{prefix}.{field.name}"] for field in fields(kind)))


def selector_bytes(selector: Selector) -> bytes:
    arrays: dict[str, Any] = {}
    kinds = {}
    for number, (kind, model) in enumerate(selector.kinds.items()):
        kinds[kind] = {"solvers": model.solvers, "traits": model.traits, "params": model.params}
        arrays |= _arrays_of(model.presence, f"{number}.presence") | _arrays_of(model.speed, f"{number}.speed")
        for index, region in enumerate(model.regions):
            arrays |= _arrays_of(region, f"{number}.{index}")
    header = {
        "format": _FORMAT,
        "origin": asdict(selector.origin),
        "held_out": selector.held_out and asdict(selector.held_out),
        "calibration": selector.calibration,
        "kinds": kinds,
    }
    arrays[_HEADER] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def _kind_model(header: Mapping[str, Any], arrays: Mapping[str, Array], number: int) -> KindModel:
    return KindModel(
        solvers=list(map(KnownSolver._make, header["solvers"])),
        presence=_from_arrays(Forest, arrays, f"{number}.presence"),
        speed=_from_arrays(Forest, arrays, f"{number}.speed"),
        traits=list(map(tuple, header["traits"])),
        regions=[_from_arrays(Region, arrays, f"{number}.{index}") for index in range(len(header["traits"]))],
        params=header["params"],
    )


def read_selector(path: Path) -> Selector:
    """Raises InputError."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(arrays[_HEADER].tobytes())
            if header["format"] != _FORMAT:
                raise ValueError("another version of Tunery has learned it")
            return Selector(
                origin=Origin(**header["origin"]),
                kinds={kind: _kind_model(one, arrays, at) for at, (kind, one) in enumerate(header["kinds"].items())},
                held_out=header["held_out"] and TypeAdapter(Score).validate_python(header["held_out"]),
                calibration=tuple(header["calibration"]),
            )
    except (OSError, EOFError, ValueError, LookupError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"the selector {path} cannot be read: {error}; `tunery learn` makes a new one") from None

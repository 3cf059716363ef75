"""Engine ids, which are hashes of names."""

import re
from collections.abc import Iterable
from functools import lru_cache

MIOPEN_ENGINE = "MIOPEN_ENGINE"
_DETERMINISTIC = "MIOPEN_ENGINE_DETERMINISTIC"
_FNV_START, _FNV_PRIME, _MASK = 0xCBF29CE484222325, 0x100000001B3, 2**64 - 1


def signed(bits: int) -> int:
    return bits - 2**64 if bits >= 2**63 else bits


def hash_name(name: str) -> int:
    """The id of an engine or a policy: 64-bit FNV-1a, signed."""
    bits = _FNV_START
    for byte in name.encode(errors="surrogateescape"):
        bits = (bits ^ byte) * _FNV_PRIME & _MASK
    return signed(bits) if name else 0


@lru_cache(maxsize=1024)
def engine_id(name: str) -> int:
    """Resolve an `engine_name`: a hexadecimal or signed decimal id, or else a name."""
    if hexadecimal := re.fullmatch("0[xX]0*([0-9a-fA-F]{1,16})", name):
        return signed(int(hexadecimal[1], 16))
    decimal = re.fullmatch("([+-]?)0*([0-9]{1,19})", name)
    if decimal and -(2**63) <= (number := int(decimal[1] + decimal[2])) < 2**63:
        return number
    return hash_name(name)


def id_as_name(number: int) -> str:
    """How hipDNN prints an engine whose name it does not know."""
    return f"0x{number & _MASK:016X}"


def static_order(engines: Iterable[str]) -> list[str]:
    """The order that applies when the Config policy declines."""
    return sorted(engines, key=lambda name: {MIOPEN_ENGINE: 0, _DETERMINISTIC: 2}.get(name, 1))

"""Engine ids, which are hashes of names, and the order in which hipDNN tries engines when nothing else decides."""

import re
from collections.abc import Iterable
from functools import lru_cache

MIOPEN_ENGINE = "MIOPEN_ENGINE"
_DETERMINISTIC_ENGINE = "MIOPEN_ENGINE_DETERMINISTIC"

_FNV_OFFSET_BASIS = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3
_LOW_64_BITS = 2**64 - 1

_HEXADECIMAL_ID = re.compile("0[xX]0*(?P<digits>[0-9a-fA-F]{1,16})")
_DECIMAL_ID = re.compile("(?P<sign>[+-]?)0*(?P<digits>[0-9]{1,19})")


def signed(bits: int) -> int:
    """An unsigned 64-bit number, read as a signed one."""
    return bits - 2**64 if bits >= 2**63 else bits


def hash_name(name: str) -> int:
    """The id of an engine or a policy: 64-bit FNV-1a, signed. The empty name has id 0."""
    if not name:
        return 0
    bits = _FNV_OFFSET_BASIS
    for byte in name.encode(errors="surrogateescape"):
        bits = ((bits ^ byte) * _FNV_PRIME) & _LOW_64_BITS
    return signed(bits)


@lru_cache(maxsize=1024)
def engine_id(name: str) -> int:
    """Resolve a rule's `engine_name`: a hexadecimal or signed decimal id that fits 64 bits, or else a name."""
    if hexadecimal := _HEXADECIMAL_ID.fullmatch(name):
        return signed(int(hexadecimal["digits"], 16))
    if decimal := _DECIMAL_ID.fullmatch(name):
        number = int(decimal["sign"] + decimal["digits"])
        if -(2**63) <= number < 2**63:
            return number
    return hash_name(name)


def id_as_name(number: int) -> str:
    """How hipDNN prints an engine whose name it does not know."""
    return f"0x{number & _LOW_64_BITS:016X}"


def static_order(engines: Iterable[str]) -> list[str]:
    """The order that applies when the Config policy declines.

    MIOpen's engine comes first and its deterministic one last. The others keep their order.
    """
    places = {MIOPEN_ENGINE: 0, _DETERMINISTIC_ENGINE: 2}
    return sorted(engines, key=lambda name: places.get(name, 1))

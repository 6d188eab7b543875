"""Threefry-2x32-20 (Salmon et al., 2011), written once so that every device gives the same bits."""

from __future__ import annotations

from typing import Any

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def threefry(key0: Any, key1: Any, counter0: Any, counter1: Any) -> Any:
    """The first output word, for any type whose operators act on unsigned 32-bit words."""
    keys = (key0, key1, key0 ^ key1 ^ _KEY_PARITY)
    left, right = counter0 + key0, counter1 + key1
    for block in range(1, 6):
        for distance in _ROTATIONS[(block - 1) % 2]:
            left = left + right
            right = ((right << distance) | (right >> (32 - distance))) ^ left
        left, right = left + keys[block % 3], right + (keys[(block + 1) % 3] + block)
    return left

"""The checksums that `save` adds to a safetensors file's metadata, since the format has none.

Other tools keep the metadata when they add, drop or edit tensors. So `save` also seals its header
with a tab, which JSON ignores and which does not survive being written again. In a sealed file,
every difference is damage. In another, only one that is confined to half of a tensor is: damage is
local, while an edit such as a cast or a merge changes a tensor throughout.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO, TypeAlias

from numpy.typing import NDArray

from lazy.files.mapping import Arrays, MappedFile, failed_checksum
from lazy.files.outgoing import Outgoing

_KEY = "lazy.crc32.v2"  # For each tensor, those of its dtype and shape, and of its two halves.
_FIRST_KEY = "lazy.crc32.v1"  # The first release had one for each tensor, and no seal.
_UNSEALED, _SEALED = f'"{_KEY}":" '.encode(), f'"{_KEY}":\t"'.encode()

Checksums: TypeAlias = tuple[int, ...]
LONGEST = (0xFFFFFFFF,) * 3  # As text.


def written(array: Outgoing, file: BinaryIO) -> Checksums:
    """Writes an array, and gives its checksums."""
    halves, middle = [0, 0], file.tell() + array.nbytes // 2

    def write(chunk: memoryview) -> None:
        cut = max(0, middle - file.tell())
        halves[:] = zlib.crc32(chunk[:cut], halves[0]), zlib.crc32(chunk[cut:], halves[1])
        file.write(chunk)

    array.send(write)
    return _of_type(array), *halves


def metadata_for(checksums: Mapping[str, Checksums]) -> dict[str, str]:
    """Its text starts with a space, which makes room for the seal."""
    return {_KEY: " " + json.dumps(checksums)}


def sealed(header: bytes) -> bytes:
    return header.replace(_UNSEALED, _SEALED, 1)


def verified(
    arrays: Arrays,
    starts: Mapping[str, int],
    metadata: Mapping[str, str],
    header: bytes,
    mapped: MappedFile,
) -> Arrays:
    """The arrays in the order in which they were saved, and then those that were added."""
    if (key := _KEY if _KEY in metadata else _FIRST_KEY) not in metadata:
        return arrays
    saved, is_sealed = _parsed(metadata[key]), _SEALED in header
    added, dropped = arrays.keys() - saved.keys(), saved.keys() - arrays.keys()
    # With no seal to go by, a renamed tensor looks like a damaged name.
    may_be_renamed = key == _FIRST_KEY and added and (dropped or not saved)
    if may_be_renamed or (is_sealed and (added or dropped)):
        raise failed_checksum(min(added or dropped))
    kept = {name: arrays[name] for name in saved if name in arrays}
    for name, array in kept.items():
        start, middle, kind = starts[name], array.nbytes // 2, _of_type(array)
        if key == _FIRST_KEY:
            is_damaged = saved[name] != mapped.crc32(start, array.nbytes, kind)
        else:
            halves = (
                mapped.crc32(start, middle),
                mapped.crc32(start + middle, array.nbytes - middle),
            )
            same_type, *same = (a == b for a, b in zip(saved[name], (kind, *halves), strict=True))
            is_damaged = (
                not (same_type and all(same)) if is_sealed else same_type and sum(same) == 1
            )
        if is_damaged:
            raise failed_checksum(name)
    return kept | arrays


def _parsed(checksums: str) -> dict[str, Any]:
    try:
        parsed = json.loads(checksums)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError("its checksums are damaged")
    return parsed


def _of_type(array: NDArray[Any] | Outgoing) -> int:
    return zlib.crc32(f"{array.dtype.name}{list(array.shape)}".encode())

"""Safetensors files. The library writes and validates them, but would copy what it loads."""

from __future__ import annotations

import json
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from lazy.devices.shortage import retried
from lazy.files.mapping import Arrays, MappedFile, failed_checksum
from lazy.graph import dtypes

_DTYPES = {
    "BOOL": dtypes.bool_,
    "BF16": dtypes.bfloat16,
    **{
        f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype
        for dtype in (dtypes.ALL - {dtypes.bool_, dtypes.bfloat16}) | {dtypes.complex64}
    },
}
_METADATA = "__metadata__"
# The format has no checksums of its own. The number is the version of these.
_CHECKSUMS = "lazy.crc32.v1"
_LENGTH_BYTES = 8


def write(path: Path, arrays: Arrays) -> None:
    if _METADATA in arrays:
        raise ValueError(f"safetensors reserves the name {_METADATA!r}")
    for name, array in arrays.items():
        if array.dtype not in _DTYPES.values():
            raise TypeError(f"{name!r} is {array.dtype}, which safetensors cannot hold; use .npz")
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    checksums = {
        name: zlib.crc32(array.reshape(-1).view(np.uint8).data, _crc32_of_type(array))
        for name, array in arrays.items()
    }
    try:
        # Hugging Face's loaders want to be told that the layouts are PyTorch's.
        save_file(arrays, path, {"format": "pt", _CHECKSUMS: json.dumps(checksums)})
    except SafetensorError as error:
        raise OSError(None, str(error)) from None


def read(file: BinaryIO, verify: bool) -> Arrays:
    retried(_validate, file.name)
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    entries = json.loads(file.read(length))
    metadata = entries.pop(_METADATA, None) or {}
    mapped, arrays, starts = MappedFile(file), {}, {}
    for name, entry in entries.items():
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"{name!r} has the dtype {entry['dtype']}, which is not supported")
        starts[name] = _LENGTH_BYTES + length + entry["data_offsets"][0]
        arrays[name] = mapped.array(starts[name], tuple(entry["shape"]), _DTYPES[entry["dtype"]])
    if not verify or _CHECKSUMS not in metadata:
        return arrays

    checksums = _parsed(metadata[_CHECKSUMS])
    for name in [*arrays, *checksums]:
        array = arrays.get(name)
        if array is None or checksums.get(name) != mapped.crc32(
            starts[name], array.nbytes, _crc32_of_type(array)
        ):
            raise failed_checksum(name)
    return {name: arrays[name] for name in checksums}


def _validate(path: str) -> None:
    try:
        with safe_open(path, "numpy"):
            pass
    except SafetensorError as error:
        raise ValueError(f"it is cut off, damaged or not safetensors ({error})") from None


def _parsed(checksums: str) -> dict[str, Any]:
    try:
        return dict(json.loads(checksums))
    except (ValueError, TypeError, RecursionError):
        raise ValueError("its checksums are damaged") from None


def _crc32_of_type(array: NDArray[Any]) -> int:
    return zlib.crc32(f"{array.dtype.name}{list(array.shape)}".encode())

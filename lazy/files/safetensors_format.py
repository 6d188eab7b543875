"""Safetensors files. The library validates them, but needs in memory what it reads or writes."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from lazy.devices.shortage import retried
from lazy.files import safetensors_checksums as checksums
from lazy.files.mapping import Contents, MappedFile
from lazy.graph import dtypes
from lazy.graph.dtypes import DType

FLOAT8: dict[str, DType] = {
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
_DTYPES = {
    "BOOL": dtypes.bool_,
    "BF16": dtypes.bfloat16,
    **FLOAT8,
    **{
        f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype
        for dtype in (dtypes.ALL - {dtypes.bool_, dtypes.bfloat16}) | {dtypes.complex64}
    },
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items() if name not in FLOAT8}
_METADATA = "__metadata__"
_LENGTH_BYTES = 8


def write(path: Path, arrays: Contents) -> None:
    """The header comes first, but is written last, when the checksums are known."""
    if _METADATA in arrays:
        raise ValueError(f"safetensors reserves the name {_METADATA!r}")
    for name, array in arrays.items():
        if (kind := getattr(array, "dtype", "bytes")) not in _NAMES:
            raise TypeError(f"{name!r} is {kind}, which safetensors cannot hold; use .npz")
    entries, end = {}, 0
    # With the widest elements first, all are aligned.
    for name, array in sorted(arrays.items(), key=lambda each: -each[1].dtype.itemsize):
        offsets = [end, end := end + array.nbytes]
        entries[name] = {
            "dtype": _NAMES[array.dtype],
            "shape": array.shape,
            "data_offsets": offsets,
        }
    length = len(_header_text(entries, dict.fromkeys(arrays, checksums.LONGEST)))
    length += -length % _LENGTH_BYTES
    with path.open("wb") as file:
        file.seek(_LENGTH_BYTES + length)
        found = {name: checksums.written(arrays[name], file) for name in entries}
        text = _header_text(entries, {name: found[name] for name in arrays})
        file.seek(0)
        file.write(length.to_bytes(_LENGTH_BYTES, "little") + text.ljust(length))


def _header_text(entries: dict[str, Any], sums: dict[str, checksums.Checksums]) -> bytes:
    # Hugging Face's loaders want to be told that the layouts are PyTorch's.
    header = {_METADATA: {"format": "pt", **checksums.metadata_for(sums)}, **entries}
    return checksums.sealed(json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode())


def read(mapped: MappedFile, verify: bool) -> Contents:
    retried(_validate, mapped.file.name)
    # From the open file: by now a save may have given its name to another.
    header = _header(mapped.file)
    entries = json.loads(header[_LENGTH_BYTES:])
    metadata = entries.pop(_METADATA, None) or {}
    arrays, starts = {}, {}
    for name, entry in entries.items():
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"{name!r} has the dtype {entry['dtype']}, which is not supported")
        starts[name] = len(header) + entry["data_offsets"][0]
        arrays[name] = mapped.array(starts[name], tuple(entry["shape"]), _DTYPES[entry["dtype"]])
    return checksums.verified(arrays, starts, metadata, header, mapped) if verify else arrays


def _header(file: BinaryIO) -> bytes:
    length = file.read(_LENGTH_BYTES)
    return length + file.read(int.from_bytes(length, "little"))


def _validate(path: str) -> None:
    try:
        with safe_open(path, "numpy"):
            pass
    except SafetensorError as error:
        raise ValueError(f"it is cut off, damaged or not safetensors ({error})") from None

"""Saves and loads tensors, in the format that the file's name asks for."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lazy.devices import watched_files
from lazy.devices.shortage import retried
from lazy.files import npy_format, npz_format, safetensors_format, shards
from lazy.files.atomic import replacing
from lazy.files.damage import naming_damage, require_contents
from lazy.files.mapping import Contents, MappedFile
from lazy.files.outgoing import outgoing
from lazy.files.renaming import open_replaceable
from lazy.files.unpacking import copied
from lazy.functions.creation import asarray
from lazy.functions.picking import take
from lazy.graph import build, dtypes
from lazy.tensor import Tensor, TensorLike

PathLike: TypeAlias = str | os.PathLike[str]

_FORMATS = {".safetensors": safetensors_format, ".npz": npz_format, ".npy": npy_format}


def save(path: PathLike, tensors: Mapping[str, TensorLike] | TensorLike) -> None:
    """Computes named tensors and writes them to a `.safetensors` or `.npz` file, or one to `.npy`.

    Tensors that do not fit in memory are computed and written in turn, and stay pending.
    If the save fails or is interrupted, an earlier file of that name stays whole.
    """
    path = Path(path)
    if (file_format := _format_of(path)) is npy_format:
        if isinstance(tensors, Mapping):
            raise TypeError("an .npy file holds one tensor; a dict needs .npz or .safetensors")
        tensors = {npy_format.NAME: tensors}
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save takes a dict of named tensors, not a {type(tensors).__name__}")
    entries = {name: _entry(name, value) for name, value in tensors.items()}
    nodes = {name: each._node for name, each in entries.items() if isinstance(each, Tensor)}
    with replacing(path) as draft:
        entries.update(zip(nodes, outgoing([*nodes.values()], draft.parent), strict=True))
        retried(file_format.write, draft, entries)


def load(path: PathLike, *, verify: bool = True) -> Any:
    """The named tensors of a `.safetensors` or `.npz` file, or the one tensor of an `.npy` file.

    The path may also be a model's folder, or the index of its shards. The tensors lie in the file,
    and take no memory until used. If it has checksums, it is streamed through once to check them,
    unless `verify` is false.
    """
    if shards.is_model(path := Path(path)):
        found = shards.shards_of(path)
        parts = {file: load(file, verify=verify) for file in found.files}
        with naming_damage(path):
            return shards.joined(found, parts)
    with opened(path, verify) as contents:
        loaded = {name: as_loaded(each) for name, each in contents.items()}
    return loaded[npy_format.NAME] if _format_of(path) is npy_format else loaded


@contextlib.contextmanager
def opened(path: Path, verify: bool) -> Iterator[Contents]:
    """What a file holds. Tensors that are made of its arrays inside the block watch the file."""
    read = _format_of(path).read
    with open(path, "rb", opener=open_replaceable) as file, naming_damage(path):
        require_contents(file)
        mapped = MappedFile(file)
        contents = read(mapped, verify)
        yield contents | copied(contents, mapped.watched, everything=watched_files.are_too_many())
        mapped.watched.outwait_last_write()
        mapped.watched.require_unchanged()


def as_loaded(value: Any) -> Any:
    """A tensor on an array's own memory. What no tensor can hold stays as it is."""
    if isinstance(value, np.ndarray) and value.dtype in safetensors_format.FLOAT8.values():
        return _widened(value)
    if not isinstance(value, np.ndarray) or not npy_format.is_numeric(value.dtype):
        return value
    if value.flags.c_contiguous:
        return asarray(value, copy=False)
    # Kernels read Fortran order in place as a transposition.
    stored = asarray(value.T, copy=False)._node
    return Tensor._of(build.permute(stored, list(reversed(range(value.ndim)))))


def _widened(array: NDArray[Any]) -> Tensor:
    """Pending, so that it too takes no memory until used. Every 8-bit float is a bfloat16."""
    with np.errstate(invalid="ignore"):
        values = np.arange(256, dtype=np.uint8).view(array.dtype).astype(dtypes.float32)
    return take(asarray(values, dtypes.bfloat16), asarray(array.view(np.uint8), copy=False))


def _format_of(path: Path) -> ModuleType:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"{path} must end in .safetensors or .npz, or in .npy for one tensor")
    return _FORMATS[path.suffix.lower()]


def _entry(name: object, value: Any) -> Any:
    """A tensor, or what `load` gives for an npz's other members."""
    if not isinstance(name, str):
        raise TypeError(f"the names of tensors must be strings, not {name!r}")
    is_array = type(value) in (np.ndarray, np.memmap, np.recarray)
    is_other = is_array and not (npy_format.is_numeric(value.dtype) or value.dtype.hasobject)
    if isinstance(value, bytes) or is_other:
        return value
    try:
        return asarray(value, copy=False if is_array and value.dtype.isnative else None)
    except (TypeError, ValueError) as error:
        raise TypeError(f"cannot save {name!r}, a {type(value).__name__}: {error}") from None

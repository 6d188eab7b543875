"""Saves and loads dicts of named tensors, in the format that the file's name asks for."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

import numpy as np

from lazy.devices.shortage import retried
from lazy.files import npz_format, safetensors_format
from lazy.files.atomic import replacing
from lazy.files.damage import naming_damage
from lazy.files.mapping import Arrays
from lazy.functions.creation import asarray
from lazy.scheduler.realize import realize
from lazy.tensor import Tensor, TensorLike

PathLike: TypeAlias = str | os.PathLike[str]

_FORMATS = {".safetensors": safetensors_format, ".npz": npz_format}
_GIT_LFS_POINTER = b"version https://git-lfs"


def save(path: PathLike, tensors: Mapping[str, TensorLike]) -> None:
    """Computes the tensors and writes them to a `.safetensors` or `.npz` file.

    If the save fails or is interrupted, an earlier file of that name stays whole.
    """
    path = Path(path)
    write = _format_of(path).write
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save takes a dict of named tensors, not a {type(tensors).__name__}")
    named = {name: _as_tensor(name, value) for name, value in tensors.items()}
    realize([tensor._node for tensor in named.values()])
    with replacing(path) as draft:
        retried(write, draft, {name: tensor.numpy(copy=False) for name, tensor in named.items()})


def load(path: PathLike, *, verify: bool = True) -> dict[str, Tensor]:
    """The tensors of a `.safetensors` or `.npz` file, on its pages: they take no memory until used.

    If the file has checksums, it is streamed through once to check them, unless `verify` is false.
    """
    arrays = read_arrays(Path(path), verify)
    with naming_damage(path):
        return {name: borrowed(array) for name, array in arrays.items()}


def read_arrays(path: Path, verify: bool) -> Arrays:
    read = _format_of(path).read
    with path.open("rb") as file, naming_damage(path):
        if not (opening := file.peek(len(_GIT_LFS_POINTER))):
            raise ValueError("it is empty")
        if opening.startswith(_GIT_LFS_POINTER):
            raise ValueError("it is a Git LFS pointer; `git lfs pull` fetches the real file")
        arrays: Arrays = read(file, verify)
    return arrays


def _format_of(path: Path) -> ModuleType:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"{path} must end in {' or '.join(_FORMATS)}")
    return _FORMATS[path.suffix.lower()]


def _as_tensor(name: object, value: TensorLike) -> Tensor:
    if not isinstance(name, str):
        raise TypeError(f"the names of tensors must be strings, not {name!r}")
    try:
        return borrowed(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"cannot save {name!r}, a {type(value).__name__}: {error}") from None


def borrowed(value: TensorLike) -> Tensor:
    can_borrow = isinstance(value, np.ndarray) and value.dtype.isnative
    return asarray(value, copy=False if can_borrow else None)

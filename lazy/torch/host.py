"""Carries dtypes and elements between plain PyTorch tensors, NumPy and nodes."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node
from lazy.scheduler.requests.donation import Donated
from lazy.semantics.conversion import from_host, to_host
from lazy.torch.layouts import StridedLayout, unrepeated

DTYPES: dict[Any, DType] = {getattr(torch, each.name): each for each in dtypes.ALL | dtypes.COMPLEX}
TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}

# By address and layout, so that a mask which every layer reads is held once.
_snapshots: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()


def layout_of(tensor: torch.Tensor) -> StridedLayout:
    return StridedLayout(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


def can_hold(tensor: torch.Tensor) -> bool:
    """Whether the engine has a form for it."""
    is_ordinary = tensor.layout is torch.strided and not tensor.is_nested
    return bool(is_ordinary and tensor.is_cpu and tensor.dtype in DTYPES)


def as_array(plain: torch.Tensor) -> NDArray[Any]:
    """NumPy's view of a plain tensor."""
    plain = plain.detach().resolve_conj().resolve_neg()
    bits = plain.view(torch.int16) if plain.dtype is torch.bfloat16 else plain
    # Unlike `numpy()`, this leaves the storage resizable.
    array: NDArray[Any] = np.from_dlpack(bits).view(DTYPES[plain.dtype])
    return array


def as_plain(array: NDArray[Any]) -> torch.Tensor:
    """A contiguous tensor, on the array's own memory if it can be. That may be read-only."""
    if not array.size:
        return torch.empty(array.shape, dtype=TORCH_DTYPES[array.dtype], device="cpu")
    memory = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return torch.from_dlpack(memory).view(TORCH_DTYPES[array.dtype]).view(array.shape)


def snapshot(plain: torch.Tensor) -> Node:
    """The present value of a plain tensor that an op reads."""
    dtype, layout = DTYPES[plain.dtype], layout_of(plain)
    if plain._is_zerotensor():
        return build.number(0, layout.shape, dtype)
    if not layout.shape:
        return build.number(plain.item(), (), dtype)
    array = as_array(plain)[*map(slice, unrepeated(layout).shape)]
    key = plain.data_ptr(), layout, dtype
    if (node := _snapshots.get(key)) is None or not has_value(node, array):
        node = _snapshots[key] = from_host(array, copy=True)
    return build.broadcast(node, layout.shape)


def has_value(node: Node, array: NDArray[Any]) -> bool:
    """A version counter would miss writes through NumPy and `.data`, so the bits are compared."""
    if isinstance(node.buffer, Donated):
        return False
    bits = np.dtype(f"u{array.itemsize}" if array.itemsize <= 8 else "V16")
    return np.array_equal(to_host(node).view(bits), array.view(bits))

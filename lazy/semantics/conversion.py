"""Turns arrays, nested lists and numbers into nodes, and realized nodes into arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lazy.devices.host import ArrayBuffer, snapshot
from lazy.devices.shortage import retried
from lazy.devices.watched_files import watch
from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.scheduler.lock import lock
from lazy.scheduler.reading import files_of, reading
from lazy.scheduler.realize import realize
from lazy.scheduler.requests import limits
from lazy.semantics.promotion import default_float

T = TypeVar("T")

_PYTHONS_OWN = (list, tuple, range, int, float, complex)
_NUMBERS = {bool, int, float, complex, np.float64, np.complex128}


def from_host(
    obj: Any,
    dtype: DType | None = None,
    copy: bool | None = None,
    python_floats: DType | None = None,
) -> Node:
    """A realized node with a snapshot of the object, or with its memory if that may be borrowed.

    Python's floats, of which NumPy's float64 scalar is one, are weak.
    """
    if isinstance(obj, _PYTHONS_OWN):
        if copy is False:
            raise ValueError(f"copy=False needs an array to borrow, not a {type(obj).__name__}")
        array, own_dtype = retried(_from_python, obj, dtype, python_floats)
    else:
        array = retried(_from_array_like, obj)
        own_dtype = dtypes.strong(dtypes.as_dtype(array.dtype))
    dtype = own_dtype if dtype is None else dtype
    dtypes.require_lossless_kind(own_dtype, dtype)

    node = Node(Op.DATA, (), array.shape, dtype)
    can_borrow = array.dtype == dtype
    if copy is False and not can_borrow:
        raise ValueError(f"copy=False cannot convert {array.dtype} to {dtype}")
    file = watch(obj) if (is_map := _is_read_only_map(obj)) else None  # Buffers find it by address.
    if copy is False or (copy is None and can_borrow and is_map):
        node.store(ArrayBuffer(array, "cpu", viewed=obj))
        return node
    if can_borrow and not file:
        node.buffer = snapshot(array, dtypes.strong(dtype))
    else:
        with np.errstate(all="ignore"), reading([file] if file else ()):
            node.buffer = snapshot(array, dtypes.strong(dtype))
    limits.count_stored(array.size * dtype.itemsize)
    return node


def from_host_in_order(obj: Any, dtype: DType | None, copy: bool | None) -> Node:
    """The same, except that kernels read a transposed memory map in place, through a view."""
    if _is_read_only_map(obj) and not obj.flags.c_contiguous and not copy:
        order = np.argsort(obj.strides)[::-1]
        if (stored := obj.transpose(order)).flags.c_contiguous:
            return build.permute(from_host(stored, dtype, copy), np.argsort(order).tolist())
    return from_host(obj, dtype, copy)


def to_host(node: Node) -> NDArray[Any]:
    """A read-only view of a realized node."""
    assert node.buffer is not None
    with lock, reading(files_of([node])):  # A download uses the device.
        view = retried(node.buffer.view, node.shape).view()
    view.flags.writeable = False
    return view


def realized(node: Node) -> NDArray[Any]:
    """Computes a node now, for work whose shape depends on its values."""
    realize([node])
    return read(node, np.ndarray.copy) if files_of([node]) else to_host(node)


def read(node: Node, function: Callable[[NDArray[Any]], T]) -> T:
    """A function of a realized node's elements. It raises if they lie in a file that changes."""
    with reading(files_of([node])):
        return retried(function, to_host(node))


def _from_array_like(obj: Any) -> NDArray[Any]:
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(obj, masked.MaskedArray):
        raise TypeError("a masked array would lose its mask; pass array.filled(value) instead")
    if type(obj) is not np.ndarray and str(getattr(obj, "dtype", "")) == "torch.bfloat16":
        return np.asarray(obj.float()).astype(dtypes.bfloat16)  # PyTorch cannot tell NumPy of it.
    return _of_numbers(np.asarray(obj))


def _of_numbers(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind in "SUT":
        raise TypeError("a tensor holds numbers, not strings")
    if array.dtype.kind == "O":
        strangers = (each for each in array.flat if not isinstance(each, int | float))
        kind = type(next(strangers, array.flat[0] if array.size else object())).__name__
        raise TypeError(f"a tensor holds numbers of one dtype, not Python objects such as {kind}")
    return array


def _from_python(
    obj: Any, wanted: DType | None, python_floats: DType | None
) -> tuple[NDArray[Any], DType]:
    """Nested numbers as an array, and their natural dtype. Arrays among them keep theirs."""
    others = _not_python_numbers(obj if type(obj) is list else [obj])
    typed = {_from_array_like(each).dtype for each in others}
    try:
        array = np.asarray(obj)
    except ValueError:
        raise ValueError("the nested lists are ragged: their lengths differ") from None
    # Integers are converted directly, since large ones would come through floats or objects.
    if array.dtype.kind == "O" or (wanted in dtypes.INTEGERS and array.dtype.kind != "c"):
        array = np.asarray(obj, dtypes.int64 if wanted is None else wanted)
    dtype = dtypes.strong(dtypes.as_dtype(array.dtype))
    if dtypes.real_of(dtype) == dtypes.float64 and not typed & {dtypes.float64, dtypes.complex128}:
        dtype = dtypes.promote(dtypes.weak(dtype), python_floats or default_float())
    return array, dtype


def _not_python_numbers(nested: Any) -> Iterator[Any]:
    kinds = set(map(type, nested)) - _NUMBERS
    for each in nested if kinds else ():
        if isinstance(each, list | tuple):
            yield from _not_python_numbers(each)
        elif type(each) in kinds and (hasattr(each, "dtype") or not isinstance(each, int | float)):
            yield each


def _is_read_only_map(obj: Any) -> bool:
    return isinstance(obj, np.memmap) and obj.mode == "r"

"""Turns arrays, nested lists and numbers into nodes, and realized nodes into arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.devices.host import ArrayBuffer, snapshot
from lazy.devices.registry import HOST_DEVICES, canonical, device_named
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.scheduler import lifetime, replicas
from lazy.scheduler.realize import lock

_DLPACK_CUDA_TYPES = (2, 13)  # Ordinary and managed memory.


def from_host(
    obj: Any,
    dtype: DType | None = None,
    copy: bool | None = None,
    python_floats: DType = dtypes.float32,
) -> Node:
    """A realized node with a snapshot of the object, or with its memory if that may be borrowed."""
    if type(obj).__name__ == "MaskedArray":
        raise TypeError("a masked array would lose its mask; pass array.filled(value) instead")
    if isinstance(obj, list | tuple | int | float) and not isinstance(obj, np.generic):
        if copy is False:
            raise ValueError(f"copy=False needs an array to borrow, not a {type(obj).__name__}")
        array = np.asarray(obj, dtype if dtype in dtypes.INTEGERS else None)
        if dtype is None and array.dtype == dtypes.float64 and not _holds_float64(obj):
            dtype = python_floats
    else:
        array = np.asarray(obj)
    own_dtype = dtypes.as_dtype(array.dtype)
    dtype = own_dtype if dtype is None else dtype

    node = Node(Op.DATA, (), array.shape, dtype)
    can_borrow = array.dtype == dtype
    if copy is False and not can_borrow:
        raise ValueError(f"copy=False cannot convert {array.dtype} to {dtype}")
    if copy is False or (copy is None and can_borrow and _is_read_only_map(obj)):
        node.store(ArrayBuffer(array, "cpu", viewed=obj))
    else:
        with np.errstate(all="ignore"):
            node.store(snapshot(array, dtype))
    lifetime.count_stored(node)
    return node


def to_host(node: Node) -> NDArray[Any]:
    """A read-only view of a realized node."""
    assert node.buffer is not None
    with lock:  # A download uses the device.
        view = node.buffer.view(node.shape).view()
    view.flags.writeable = False
    return view


def exported(node: Node) -> Any:
    """A realized node's own memory, as an object that speaks DLPack."""
    buffer = node.buffer
    assert buffer is not None
    if hasattr(buffer, "export"):
        replicas.forget(buffer)
        return buffer.export(node.shape)
    # A repeated constant, or memory that DLPack cannot name, moves to plain host memory first.
    if buffer.location not in HOST_DEVICES or not buffer.view(node.shape).flags.writeable:
        node.buffer = buffer = snapshot(to_host(node), node.dtype)
    replicas.forget(buffer)
    return buffer.view(node.shape)


def from_foreign(obj: Any) -> Node:
    """A realized node that borrows the memory of another library's array."""
    kind, index = obj.__dlpack_device__()
    if kind not in _DLPACK_CUDA_TYPES:
        return from_host(np.from_dlpack(obj), copy=False)
    gpu: Any = device_named(canonical(f"cuda:{index}"))
    with lock:
        buffer, shape, dtype = gpu.adopt(obj)
    node = Node(Op.DATA, (), shape, dtype)
    node.store(buffer)
    return node


def _holds_float64(obj: Any) -> bool:
    """Whether any of the nested numbers is one of NumPy's float64s, which keep their dtype."""
    if not isinstance(obj, list | tuple):
        return getattr(obj, "dtype", None) == "float64"
    return not set(map(type, obj)) <= {bool, int, float} and any(map(_holds_float64, obj))


def _is_read_only_map(obj: Any) -> bool:
    return isinstance(obj, np.memmap) and obj.mode == "r"

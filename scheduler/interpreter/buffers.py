"""Takes values out of buffers in main memory, and puts results into buffers of their own."""

from __future__ import annotations

from math import prod
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from lazy.devices.host import ArrayBuffer, OwnedBuffer, PooledBuffer
from lazy.devices.usage import LEAST_MAPPED_BYTES
from lazy.graph.dtypes import DType, strong
from lazy.graph.node import Buffer, Node, Shape

# Copying a smaller input costs less than finding out whether anything else can reach it.
LEAST_WRITTEN_BYTES = 256 << 10


def value_of(node: Node) -> Any:
    """A realized node's elements, for as long as it keeps its buffer. None unless in memory."""
    buffer = node.buffer
    if type(buffer) is PooledBuffer:
        return buffer.peek(node.shape)
    return buffer.view(node.shape) if isinstance(buffer, ArrayBuffer) else None


def new_array(shape: Shape, dtype: DType) -> NDArray[Any]:
    """A large one is pooled. The C allocator's page faults would take as long as the work."""
    if (size := prod(shape)) * dtype.itemsize < LEAST_MAPPED_BYTES:
        return np.empty(shape, dtype)
    return PooledBuffer(size, strong(dtype), "numpy").view(shape)


def copy_of(value: Any) -> NDArray[Any]:
    copy = new_array(value.shape, value.dtype)
    copy[...] = value
    return copy


def owner_of(value: Any) -> Any:
    """The array that a view is of. NumPy skips the views in between."""
    return value.base if type(value.base) is np.ndarray else value


def buffer_of(node: Node, value: Any) -> Buffer:
    """A buffer that has just a result's elements, in C order. A new array is not copied."""
    shape, dtype = node.shape, strong(node.dtype)
    if value.shape == shape and value.nbytes < LEAST_MAPPED_BYTES:
        is_new = value.base is None and type(value) is np.ndarray and value.dtype is dtype
        return OwnedBuffer(
            value if is_new and value.flags.carray else np.array(value, dtype, order="C")
        )
    if (nbytes := node.nbytes) < LEAST_MAPPED_BYTES:
        return OwnedBuffer(np.full(shape, value, dtype))
    buffer = owner_of(value).base
    is_pooled = type(buffer) is PooledBuffer and value.flags.carray and buffer.dtype == dtype
    if not (is_pooled and value.nbytes == buffer.nbytes == nbytes):
        buffer = PooledBuffer(node.size, dtype, "numpy")
        buffer.peek(shape)[...] = value
    return cast(Buffer, buffer)

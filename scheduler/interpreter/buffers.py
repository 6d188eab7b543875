"""Takes values out of buffers in main memory, and puts results into buffers of their own."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.devices.host import ArrayBuffer, OwnedBuffer, PooledBuffer
from lazy.graph.dtypes import DType, strong
from lazy.graph.node import Buffer, Node, Shape
from lazy.scheduler.requests.limits import LEAST_DONATED_BYTES


def value_of(node: Node) -> Any:
    """A realized node's elements, for as long as it keeps its buffer. None unless in memory."""
    buffer = node.buffer
    if type(buffer) is PooledBuffer:
        return buffer.peek(node.shape)
    return buffer.view(node.shape) if isinstance(buffer, ArrayBuffer) else None


def new_array(shape: Shape, dtype: DType) -> NDArray[Any]:
    """A large one is pooled. The C allocator's page faults would take as long as the work."""
    if (size := prod(shape)) * dtype.itemsize < LEAST_DONATED_BYTES:
        return np.empty(shape, dtype)
    return PooledBuffer(size, strong(dtype), "numpy").view(shape)


def copy_of(value: Any) -> NDArray[Any]:
    copy = new_array(value.shape, value.dtype)
    copy[...] = value
    return copy


def buffer_of(node: Node, value: Any) -> Buffer:
    """A copy of a result. A large one comes from the pool, so that it can be donated in turn."""
    shape, dtype = node.shape, strong(node.dtype)
    if value.shape == shape and value.nbytes < LEAST_DONATED_BYTES:
        return OwnedBuffer(np.array(value, dtype, order="C"))
    if node.nbytes < LEAST_DONATED_BYTES:
        return OwnedBuffer(np.full(shape, value, dtype))
    buffer = PooledBuffer(node.size, dtype, "numpy")
    buffer.peek(node.shape)[...] = value
    return buffer

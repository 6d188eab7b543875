"""Takes values out of buffers in main memory, and puts results into buffers of their own."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazy.devices.host import ArrayBuffer, OwnedBuffer, PooledBuffer
from lazy.graph.dtypes import strong
from lazy.graph.node import Buffer, Node
from lazy.scheduler.requests.limits import LEAST_DONATED_BYTES


def value_of(node: Node) -> Any:
    """A realized node's elements, for as long as it keeps its buffer. None unless in memory."""
    buffer = node.buffer
    if type(buffer) is PooledBuffer:
        return buffer.peek(node.shape)
    return buffer.view(node.shape) if isinstance(buffer, ArrayBuffer) else None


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

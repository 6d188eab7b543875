"""Computes the tensors that are being saved, and hands their bytes over a chunk at a time."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lazy.devices.host import SURELY_AVAILABLE_BYTES, HostDevice
from lazy.devices.streaming import keep_up
from lazy.devices.system_memory import SHARE_OF_AVAILABLE
from lazy.files.mapping import CHUNK_BYTES
from lazy.graph import build
from lazy.graph.calls import ArrayType
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Shape
from lazy.scheduler.memory.budget import budget_for, memory_budget
from lazy.scheduler.realize import realize
from lazy.scheduler.requests.transactions import pending_transactions
from lazy.semantics.conversion import read

Sink: TypeAlias = Callable[[memoryview], object]

_KEPT_SHARE = 1 / 2  # Of the room. Pending tensors that take more are written and not kept.


class Outgoing(NamedTuple):
    """A tensor on its way to a file. It need not be computed before its turn."""

    shape: Shape
    dtype: DType
    send: Callable[[Sink], None]  # Gives the sink its bytes in C order.

    @property
    def nbytes(self) -> int:
        return ArrayType(self.shape, self.dtype).nbytes


def outgoing(nodes: Sequence[Node], folder: Path) -> list[Outgoing]:
    """Realizes the nodes if they fit. What is too large for memory passes through the folder."""
    changes = {node for each in pending_transactions() for node in each.outputs}
    realize([node for node in nodes if node in changes])  # A step is stored, or else undone.
    pending = {node for node in nodes if node.buffer is None}
    needed, memory = sum(node.nbytes for node in pending), HostDevice.memory
    limit, spill_dir = (pending and budget_for(pending)) or (None, "")
    if not limit and needed > SURELY_AVAILABLE_BYTES:
        room = SHARE_OF_AVAILABLE * (memory.obtainable_bytes() or 0)
        limit = memory.held_bytes() + int(room) if 0 < _KEPT_SHARE * room < needed else None

    def compute(targets: Sequence[Node]) -> None:
        spilling = limit and memory_budget(limit, spill_dir=spill_dir or folder)
        with spilling or contextlib.nullcontext():
            realize(targets)

    def send(node: Node, sink: Sink) -> None:
        if node.buffer is None:  # A copy is computed, so that its memory is free again at once.
            own, node = node, build.copy(build.detach(node))
            node.device, node.origin = own.device, own.origin
            compute([node])
        with memory_budget(limit) if limit else contextlib.nullcontext():
            read(node, functools.partial(_in_chunks, sink))

    if not limit or needed <= _KEPT_SHARE * (limit - memory.held_bytes()):
        compute(nodes)
    return [Outgoing(node.shape, node.dtype, functools.partial(send, node)) for node in nodes]


def _in_chunks(sink: Sink, array: NDArray[Any]) -> None:
    elements = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, step := CHUNK_BYTES // array.itemsize):
        sink(elements[start : start + step].view(np.uint8).data)
        keep_up()

"""The shortest way for a request: a short graph of small arrays is evaluated on the spot.

No plan could be faster, and nothing about it is worth remembering. Whatever needs more care is
left, untouched, to the ordinary way: errors, budgets, gradients, files and large arrays.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from numpy.linalg import LinAlgError

from lazy.devices.host import ArrayBuffer, PooledBuffer
from lazy.graph.calls import Signature
from lazy.graph.node import Node
from lazy.graph.ops import CONSTANTS, WRITES
from lazy.scheduler.interpreter.buffers import buffer_of
from lazy.scheduler.interpreter.costs import (
    BREAK_EVEN_SECONDS,
    RATES,
    SECONDS_PER_BYTE,
    UNEVEN,
)
from lazy.scheduler.interpreter.steps import STEPS, Values, ignore_float_errors, number
from lazy.scheduler.memory.budget import budget_for
from lazy.scheduler.observers import is_logged, is_observed, log_interpreted
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.requests import backward_passes, limits, transactions
from lazy.scheduler.requests.limits import LEAST_DONATED_BYTES
from lazy.scheduler.requests.results import IndexFault, note_computed

MOST_NODES = 256


class _NotSmall(Exception):
    pass


def computed(targets: Sequence[Node], most_nodes: int) -> bool:
    """Realizes the targets if their graph is small, and else changes nothing.

    It needs the scheduler's lock, and a context of its own.
    """
    if transactions.may_be_pending() or backward_passes.may_be_pending() or is_observed.get():
        return False
    if ambient_device() or budget_for(targets):
        return False
    ignore_float_errors()
    walk = _Walk(most_nodes)
    try:
        for node in targets:
            if node.buffer is None:
                if node.tracking:
                    return False
                walk.seconds += prod(node.shape) * node.dtype.itemsize * SECONDS_PER_BYTE
                walk.evaluate(node)
    except (_NotSmall, IndexFault, LinAlgError, MemoryError, RecursionError):
        return False

    if is_logged():
        log_interpreted(targets[-1].origin)
    if walk.has_past:
        targets = [*targets, *_companions(walk.work)]
    note_computed(walk.work)
    for node in targets:
        if node.buffer is None:
            buffer = buffer_of(node, walk.values[node])
            node.buffer, node.inputs, node.was_computed = node.buffer or buffer, (), True
            limits.count_stored(buffer.nbytes)
    return True


class _Walk:
    """Evaluates nodes as it finds them, for as long as the work is small."""

    __slots__ = ("has_past", "seconds", "spare_nodes", "values", "work")

    def __init__(self, most_nodes: int) -> None:
        self.values: Values = {}
        self.work: list[Node] = []
        self.has_past = False  # Whether it repeats work, or reads an array that no tensor holds.
        self.seconds = 0.0  # NumPy's own.
        self.spare_nodes = most_nodes

    def evaluate(self, node: Node) -> None:
        op, values = node.op, self.values
        if rate := RATES.get(op):
            self.seconds += prod(node.shape) * node.dtype.itemsize * rate
        elif rate is None:
            self.seconds += _UNEVEN[op](node)
        self.spare_nodes -= 1
        if node.device or self.spare_nodes < 0 or self.seconds > BREAK_EVEN_SECONDS:
            raise _NotSmall
        if node.was_computed:
            self.has_past = True
        for source in node.inputs:
            if source in values:
                continue
            if (buffer := source.buffer) is None:
                if source.op in CONSTANTS and not source.device:
                    values[source] = number(source.params, source.dtype)
                else:
                    self.evaluate(source)
                continue
            if type(buffer) is PooledBuffer:
                values[source] = buffer.peek(source.shape)
            elif isinstance(buffer, ArrayBuffer) and not buffer.file:
                values[source] = buffer.view(source.shape)
            else:
                raise _NotSmall
            if not source.handles:
                self.has_past = True
                if buffer.nbytes >= LEAST_DONATED_BYTES:  # The ordinary way may be able to free it.
                    raise _NotSmall
        values[node] = STEPS[op](node, values)
        self.work.append(node)


def _copying_seconds(write: Node) -> float:
    return UNEVEN[write.op](write) + write.nbytes * SECONDS_PER_BYTE


_UNEVEN = UNEVEN | dict.fromkeys(WRITES, _copying_seconds)  # Nothing is written in place here.


def _companions(work: Sequence[Node]) -> list[Node]:
    """The values that are stored too, so that a loop neither keeps its past nor repeats it.

    They are the held ones, and those at the edge of the work that has now been done twice.
    """
    chosen = [node for node in work if node.handles]
    for node in work:
        if not node.was_computed:
            chosen += [source for source in node.inputs if source.was_computed]
    return [
        node
        for node in chosen
        if node.inputs and not node.tracking and type(node.params) is not Signature
        if node.nbytes < LEAST_DONATED_BYTES
    ]

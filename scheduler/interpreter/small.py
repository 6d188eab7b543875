"""The short way for a request: a graph that is quick to evaluate is evaluated on the spot.

No plan could be faster, and nothing about it is worth remembering. Whatever needs more care is
left to the ordinary way: errors, budgets, gradients, files and large work.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from math import inf, prod
from typing import cast

from numpy.linalg import LinAlgError

from lazy.devices.host import ArrayBuffer, PooledBuffer
from lazy.devices.usage import LEAST_MAPPED_BYTES
from lazy.graph.calls import Signature
from lazy.graph.node import Node, Shape
from lazy.graph.ops import CONSTANTS, WRITES
from lazy.scheduler.atomic import at_once
from lazy.scheduler.interpreter.buffers import LEAST_WRITTEN_BYTES, buffer_of, value_of
from lazy.scheduler.interpreter.costs import (
    BREAK_EVEN_SECONDS,
    RATES,
    SECONDS_PER_BYTE,
    UNEVEN,
    WIDTHS,
)
from lazy.scheduler.interpreter.steps import (
    POOLING_STEPS,
    STEPS,
    UFUNCS,
    Values,
    assignment_of,
    ignore_float_errors,
    number,
)
from lazy.scheduler.memory.budget import budget_for
from lazy.scheduler.observers import is_logged, is_observed, log_interpreted
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.requests import backward_passes, limits, transactions
from lazy.scheduler.requests.limits import LEAST_DONATED_BYTES
from lazy.scheduler.requests.references import references_to
from lazy.scheduler.requests.results import IndexFault, note_computed

MOST_NODES = 256
# In a loop, the ordinary way also seeks companions and inputs to donate: 0.3 ms on Zen 3.
_LOOP_BREAK_EVEN_SECONDS = 400e-6
# Only the ordinary way computes the other tensors that keep an array alive. So a request takes it
# once this way has read so many bytes that no tensor holds.
_MOST_STRANDED_BYTES = 8 << 20
_LEAST_POOLING_SECONDS = LEAST_MAPPED_BYTES * SECONDS_PER_BYTE
_TINY_ELEMENTS = 128  # A ufunc takes less time over so many than weighing it does.
_serial_of = operator.attrgetter("serial")


class _NotSmall(Exception):
    pass


class _Stranded:
    nbytes = 0


_stranded = _Stranded()


def computed(targets: Sequence[Node], most_nodes: int) -> bool:
    """Realizes the targets if their graph is small. Else it has stored at most some writes.

    It needs the scheduler's lock, and a context of its own.
    """
    if transactions.may_be_pending() or backward_passes.may_be_pending() or is_observed.get():
        return False
    if ambient_device() or budget_for(targets):
        return False
    ignore_float_errors()
    try:
        walk = _Walk(targets, most_nodes)
        if walk.writes:
            _write_in_place(walk, targets)
        values = _evaluated(walk.work, walk.values, walk.seconds)
    except (_NotSmall, IndexFault, LinAlgError, MemoryError, RecursionError):
        return False
    if is_logged():
        log_interpreted(targets[-1].origin)
    _store([*targets, *_companions(walk.work)] if walk.is_loop else targets, values)
    note_computed(walk.work)
    return True


class _Walk:
    """Lists the work behind some nodes in order, or raises once it proves not to be small."""

    __slots__ = ("is_loop", "seconds", "spare", "stranded", "tiny", "values", "work", "writes")

    def __init__(self, targets: Sequence[Node], most_nodes: int) -> None:
        self.values: Values = {}  # Those of inputs and constants, and None for the work.
        self.work: list[Node] = []
        self.is_loop = False  # Whether it repeats work, or reads a past that no tensor holds.
        self.seconds = 0.0  # NumPy's own.
        self.spare = most_nodes
        self.tiny: Shape | None = None  # The latest shape that is not worth weighing again.
        self.stranded = self.writes = 0  # Bytes, and how many writes must be in place.
        for node in targets:
            if node.buffer is None and node not in self.values:
                if node.tracking:
                    raise _NotSmall
                if not (node.op in WRITES and _is_in_place(node)):
                    self.seconds += prod(node.shape) * node.dtype.itemsize * SECONDS_PER_BYTE
                self._visit(node)
        if self.seconds > BREAK_EVEN_SECONDS and not self.is_loop:
            raise _NotSmall
        if self.stranded > 0:
            _stranded.nbytes += self.stranded
            if _stranded.nbytes > _MOST_STRANDED_BYTES:
                _stranded.nbytes = 0
                raise _NotSmall

    def _visit(self, node: Node) -> None:
        self.spare = spare = self.spare - 1
        if spare < 0 or node.device:
            raise _NotSmall
        if node.shape is not self.tiny or node.was_computed or node.op not in UFUNCS:
            self._weigh(node)
        values = self.values
        values[node] = None
        for source in node.inputs:
            if source in values:
                continue
            if (buffer := source.buffer) is None:
                if source.op in CONSTANTS and not source.device:
                    values[source] = number(source.params, source.dtype)
                else:
                    self._visit(source)
                continue
            if type(buffer) is PooledBuffer:
                values[source] = buffer.peek(source.shape)
            elif isinstance(buffer, ArrayBuffer) and not buffer.file:
                values[source] = buffer.view(source.shape)
            else:
                raise _NotSmall
            if not source.handles:
                if buffer.nbytes >= LEAST_DONATED_BYTES:
                    self.is_loop = True
                    self.stranded += buffer.nbytes
                elif source.was_computed:
                    self.is_loop = True
        self.work.append(node)

    def _weigh(self, node: Node) -> None:
        if rate := RATES.get(op := node.op):
            if (size := prod(node.shape)) <= _TINY_ELEMENTS:
                self.tiny = node.shape
            self.seconds += size * WIDTHS[node.dtype.char] * rate
        elif rate is None:
            self.seconds += UNEVEN[op](node)
            if op in WRITES:
                self._note_write(node)
        if self.seconds > _LOOP_BREAK_EVEN_SECONDS:
            raise _NotSmall
        if node.was_computed:
            self.is_loop = True

    def _note_write(self, node: Node) -> None:
        if not _is_in_place(node):
            self.seconds += node.nbytes * SECONDS_PER_BYTE
            return
        self.writes += 1
        if node.inputs[0].buffer:
            self.stranded -= node.nbytes  # The write takes it over.


def _is_in_place(write: Node) -> bool:
    """Whether a write is to a large array that is likely to be dead."""
    base = write.inputs[0]
    if write.nbytes < LEAST_WRITTEN_BYTES or write.tracking or base.handles:
        return False
    return type(base.buffer) is PooledBuffer if base.buffer else base.op in WRITES


def _write_in_place(walk: _Walk, targets: Sequence[Node]) -> None:
    """Stores each large write in turn, and leaves the walk with the work after the last.

    First it stores what later work needs of the earlier. The rest dies, and with it every
    reference to the old array, unless something outside still needs that.
    """
    work, values = walk.work, walk.values
    work.sort(key=_serial_of)  # An array's readers then come before its next write.
    if any(source.serial > node.serial for node in work for source in node.inputs):
        raise _NotSmall
    values.clear()
    while places := [n for n, each in enumerate(work) if each.op in WRITES and _is_in_place(each)]:
        _store_needed(work[: places[0]], work[places[0] :], targets)
        del work[: places[0]]
        _commit(work.pop(0))
    values.update(_inputs_of(work))


def _store_needed(earlier: Sequence[Node], later: Sequence[Node], targets: Sequence[Node]) -> None:
    read = {source for node in later for source in node.inputs}.union(targets)
    needed = [node for node in earlier if node in read or node.handles]
    if not all(map(_can_be_stored, needed)):
        raise _NotSmall
    _store(needed, _evaluated(earlier, _inputs_of(earlier), inf))


def _commit(write: Node) -> None:
    """Changes the base and gives its buffer to the write, in one step that nothing interrupts."""
    key, new = assignment_of(write, _inputs_of([write]))
    base = write.inputs[0]
    buffer = cast(PooledBuffer, base.buffer)
    if type(buffer) is not PooledBuffer or references_to(base) > 1 or references_to(buffer) > 1:
        raise _NotSmall
    changes = [(setattr, write, "buffer", buffer), (setattr, write, "inputs", ())]
    at_once([(operator.setitem, buffer.peek(write.shape), key, new), *changes])
    write.was_computed = True


def _inputs_of(work: Iterable[Node]) -> Values:
    """The values of the realized nodes and the constants that some work reads."""
    return {
        source: value_of(source) if source.buffer else number(source.params, source.dtype)
        for node in work
        for source in node.inputs
        if source.buffer or source.op in CONSTANTS
    }


def _evaluated(work: Iterable[Node], values: Values, seconds: float) -> Values:
    steps = STEPS if seconds < _LEAST_POOLING_SECONDS else POOLING_STEPS
    for node in work:
        values[node] = steps[node.op](node, values)
    return values


def _store(nodes: Iterable[Node], values: Values) -> None:
    for node in nodes:
        if node.buffer is None:
            buffer = buffer_of(node, values[node])
            node.buffer, node.inputs, node.was_computed = node.buffer or buffer, (), True
            limits.count_stored(buffer.nbytes)


def _can_be_stored(node: Node) -> bool:
    """A view or a broadcast may be far larger than the work, and a call's results are no array."""
    is_quick = node.nbytes * SECONDS_PER_BYTE <= _LOOP_BREAK_EVEN_SECONDS
    return is_quick and not node.tracking and type(node.params) is not Signature


def _companions(work: Sequence[Node]) -> list[Node]:
    """The values that are stored too, so that a loop neither keeps its past nor repeats it.

    They are the held ones, and those at the edge of the work that has now been done twice.
    """
    chosen = [node for node in work if node.handles]
    for node in work:
        if not node.was_computed:
            for source in node.inputs:
                if source.was_computed and source.buffer is None:
                    chosen.append(source)
    return [node for node in chosen if node.inputs and _can_be_stored(node)]

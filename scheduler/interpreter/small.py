"""The shortest way for a request: a short graph of small arrays is evaluated on the spot.

No plan could be faster, and nothing about it is worth remembering. Whatever needs more care is
left, untouched, to the ordinary way: errors, budgets, gradients, files and large arrays.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from numpy.linalg import LinAlgError

from lazy.devices.host import ArrayBuffer, OwnedBuffer, PooledBuffer
from lazy.graph.calls import Signature, routine_of
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node
from lazy.graph.ops import CONSTANTS, Op
from lazy.scheduler.interpreter.buffers import buffer_of
from lazy.scheduler.interpreter.steps import STEPS, Values, ignore_float_errors, number
from lazy.scheduler.memory.budget import budget_for
from lazy.scheduler.observers import is_logged, is_observed, log_interpreted
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.requests import backward_passes, limits, transactions
from lazy.scheduler.requests.limits import LEAST_DONATED_BYTES
from lazy.scheduler.requests.results import FREE, IndexFault

MOST_NODES = 256
# Of all ops together. NumPy gets through so many in about the time that finding a plan takes.
_MOST_ELEMENTS = 1 << 17
_RESHAPE = Op.RESHAPE
_WEIGHTLESS = FREE - {_RESHAPE}  # A reshape may have to copy.
_READING_ALL = frozenset({Op.REDUCE, Op.MATMUL, Op.CALL, Op.RESHAPE, Op.CHECKED})
_PRODUCTS_PER_ELEMENT = 16  # Those that BLAS does while a ufunc does one element.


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
    graph = _SmallGraph(most_nodes)
    values = graph.values
    try:
        for node in targets:
            if node.buffer is None and node not in values:
                if node.tracking or prod(node.shape) > _MOST_ELEMENTS:
                    return False
                graph.visit(node)
        ignore_float_errors()
        for node in graph.work:
            values[node] = STEPS[node.op](node, values)
    except (_NotSmall, IndexFault, LinAlgError, MemoryError, RecursionError):
        return False

    if is_logged():
        log_interpreted(targets[-1].origin)
    if graph.has_past:
        targets = [*targets, *_companions(graph.work)]
    for node in graph.costly:
        node.was_computed = True
    for node in targets:
        if node.buffer is None:
            buffer = buffer_of(node, values[node])
            node.buffer, node.inputs, node.was_computed = node.buffer or buffer, (), True
            limits.count_stored(buffer.nbytes)
    return True


class _SmallGraph:
    """Lists pending work in order, for as long as it is small."""

    __slots__ = ("_elements", "_nodes", "costly", "has_past", "values", "work")

    def __init__(self, most_nodes: int) -> None:
        self.values: Values = {}  # Those of the inputs, and None for the work.
        self.work: list[Node] = []
        self.costly: list[Node] = []  # The work that is neither a view nor a constant.
        self.has_past = False  # Whether it repeats work, or reads an array that no tensor holds.
        self._nodes, self._elements = most_nodes, _MOST_ELEMENTS  # Those still to spare.

    def visit(self, node: Node) -> None:
        op, inputs, values = node.op, node.inputs, self.values
        if op not in _WEIGHTLESS:
            self._elements -= _elements_of(node) if op in _READING_ALL else prod(node.shape)
            if node.was_computed:
                self.has_past = True
            if inputs and op is not _RESHAPE:
                self.costly.append(node)
        self._nodes -= 1
        if node.device or self._nodes < 0 or self._elements < 0:
            raise _NotSmall
        values[node] = None
        for source in inputs:
            if source in values:
                continue
            if source.buffer is not None:
                self._read(source)
            elif source.op in CONSTANTS and not source.device:
                values[source] = number(source.params, source.dtype)
            else:
                self.visit(source)
        self.work.append(node)

    def _read(self, node: Node) -> None:
        buffer = node.buffer
        if type(buffer) is OwnedBuffer or (type(buffer) is ArrayBuffer and not buffer.file):
            self.values[node] = buffer.view(node.shape)
        elif type(buffer) is PooledBuffer:
            self.values[node] = buffer.peek(node.shape)
        else:
            raise _NotSmall
        if not node.handles:
            self.has_past = True
            if buffer.nbytes >= LEAST_DONATED_BYTES:  # The ordinary way may be able to free it.
                raise _NotSmall


def _elements_of(node: Node) -> int:
    """For an op that may read more than it writes."""
    if node.op is Op.MATMUL:
        products = prod(node.shape) * node.inputs[0].shape[-1] // _PRODUCTS_PER_ELEMENT
        return products + max(prod(each.shape) for each in (node, *node.inputs))
    if node.op is not Op.CALL:
        return max(prod(node.shape), prod(node.inputs[0].shape))
    if not isinstance(routine_of(node.params), ArrayRoutine):
        raise _NotSmall
    return sum(prod(each.shape) for each in (node, *node.inputs))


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

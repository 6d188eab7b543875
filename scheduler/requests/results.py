"""Gives nodes the buffers that a plan or the interpreter has computed for them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING

from lazy.graph.node import Buffer, Node
from lazy.graph.ops import MARKERS, VIEWS
from lazy.graph.threads import ContextVar
from lazy.scheduler.requests import activations, limits
from lazy.scheduler.requests.backward_passes import forget_computed_gradients

if TYPE_CHECKING:
    from lazy.scheduler.requests.batches import Batch

FREE = MARKERS | VIEWS  # Repeating these is no work.

# Set for a request that a signal's handler makes in the middle of another. It only adds buffers to
# nodes, so whatever the interrupted request has found out about the graph still holds.
is_nested = ContextVar("is_nested", default=False)
_unshed: list[Node] = []  # Those that such a request has realized.


class IndexFault(IndexError):
    """An index that turned out to be out of range. `node` checked it, or is the loop that did."""

    def __init__(self, message: str, node: Node, error: type[Exception]) -> None:
        super().__init__(message)
        self.node, self.error = node, error


def store_batch(
    batch: Batch, buffers: Sequence[Buffer], graph: Sequence[Node], inputs: Sequence[Node]
) -> None:
    """Stores a batch's outputs, and finishes the transactions and backward passes among them."""
    note_computed(graph)
    store_results(batch.outputs, buffers, batch.saved)
    if not is_nested.get():
        forget_computed_gradients(graph)
        if batch.saved:
            activations.remember(batch.saved, inputs)
    for transaction in batch.transactions:
        transaction.finish()


def store_results(
    outputs: Sequence[Node], buffers: Sequence[Buffer], keeping_history: Container[Node] = ()
) -> None:
    nbytes = 0
    for node, buffer in zip(outputs, buffers, strict=True):
        node.buffer, node.was_computed = node.buffer or buffer, True
        nbytes += buffer.nbytes
        if node.inputs and node not in keeping_history:
            if is_nested.get():
                _unshed.append(node)
            else:
                node.shed_history()
    limits.count_stored(nbytes)


def note_computed(graph: Iterable[Node]) -> None:
    """Marks the work of a plan, so that a later one can tell if it repeats any."""
    for node in graph:
        if node.inputs and node.op not in FREE:
            node.was_computed = True


def shed_deferred() -> None:
    """Lets go of the history of what handlers have realized, unless this is one of them."""
    while _unshed and not is_nested.get():
        _unshed.pop().shed_history()

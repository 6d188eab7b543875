"""Assigns to training state so that the new values are computed, or undone, with the step."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lazy.graph import build
from lazy.graph.node import Node
from lazy.handle import assign_together, next_nodes
from lazy.scheduler.autodiff.backward import in_body, mapping
from lazy.scheduler.lock import lock
from lazy.scheduler.realize import finish
from lazy.scheduler.requests.transactions import Transaction, Write, pending_transactions
from lazy.tensor import Tensor


def _commit(transaction: Transaction, values: Mapping[Tensor, Tensor], *others: Any) -> None:
    nodes = next_nodes(
        (each, build.cast(value._node, each.dtype)) for each, value in values.items()
    )
    with lock:  # Another thread may be computing the transaction, or saving the state.
        transaction.commit(nodes, *others)


def assign_step(
    values: Mapping[Tensor, Tensor], writes: Sequence[Write], losses: Sequence[Node]
) -> None:
    """Takes an optimizer's step, along with what forward passes have done to buffers."""
    if in_body.get():
        raise TypeError(
            "an optimizer cannot step in the body of a loop or a branch; "
            "pass the weights as a carry, and update them by grad"
        )
    _commit(Transaction(), values, writes, losses, _forward.pending())


def assign_after_step(stepped: Iterable[Tensor], values: Mapping[Tensor, Tensor]) -> None:
    """Assigns values that follow from an optimizer's step: with it, or now if it is computed."""
    own = {each._transaction for each in stepped}
    steps = [each for each in pending_transactions() if each in own and not each.captured]
    _commit(transaction := steps[-1] if steps else Transaction(), values)
    if not steps:
        finish([transaction])


class _Forward(threading.local):
    """What this thread's forward passes have changed since its last step."""

    transaction: weakref.ref[Transaction] | None = None

    def pending(self) -> Transaction | None:
        transaction = self.transaction and self.transaction()
        return transaction if transaction and transaction.changes else None


_forward = _Forward()


def assign_in_forward(values: Mapping[Tensor, Tensor]) -> None:
    """Assigns to buffers. The next step computes them, or a request that shares their graph."""
    if mapping.get():
        raise TypeError(
            "a buffer cannot change inside vmap; call eval() first, or use a norm without "
            "running statistics"
        )
    if in_body.get():  # The loop carries the buffers, and assigns their last values.
        return assign_together((x, build.cast(new._node, x.dtype)) for x, new in values.items())
    transaction = _forward.pending() or Transaction(is_step=False)
    _forward.transaction = weakref.ref(transaction)
    _commit(transaction, values)


def refuse_replacement(module: object, name: str, buffer: Tensor) -> None:
    """A body is called once, so a buffer that it replaces would change once for all the turns."""
    if in_body.get():
        setattr(module, name, buffer)
        raise TypeError(
            f"the buffer {name} cannot be replaced in the body of a loop or a branch; "
            f"write to it in place: self.{name}[...] = value"
        )


def can_join_step(buffer: Tensor, before: Node) -> bool:
    """Whether a plain assignment has left work pending that no gradient flows through."""
    if in_body.get():
        return False
    node, transaction = buffer._node, _forward.pending()
    is_pending = node is not before and node.buffer is None and not node.tracking
    is_known = transaction is not None and node in transaction.changes
    return is_pending and not is_known and (node.shape, node.dtype) == (before.shape, before.dtype)


def adopt_in_forward(buffer: Tensor, before: Node) -> None:
    """Treats a plain assignment to a buffer as if `assign_in_forward` had made it."""
    value = buffer.copy()
    buffer._point_at(before)
    assign_in_forward({buffer: value})

"""The ways in which a node comes to be computed: on request, with a step, or past a limit."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from typing import Any, TypeVar

from lazy.devices.registry import HOST_DEVICES, device_named
from lazy.graph.collector import with_collector_paused
from lazy.graph.node import Node
from lazy.graph.threads import ContextVar
from lazy.scheduler.atomic import needing_graphs
from lazy.scheduler.interpreter import small
from lazy.scheduler.lock import lock
from lazy.scheduler.memory.budget import BudgetError
from lazy.scheduler.requests.results import is_nested
from lazy.scheduler.requests.transactions import Transaction

T = TypeVar("T")

# Set while gradients or a step are built: one that realized itself would repeat what they share.
building_together = needing_graphs(ContextVar("building_together", default=False))
# Set while `jit` traces. It collects the transactions that would otherwise have been computed.
traced_transactions: ContextVar[list[Transaction] | None] = ContextVar(
    "traced_transactions", default=None
)
# Also set while `jit` traces, since a call that asks for data cannot be replayed.
before_read: ContextVar[Callable[[], None] | None] = ContextVar("before_read", default=None)
_is_inside = ContextVar("is_inside", default=False)


def realize(targets: Sequence[Node]) -> None:
    """Answers the user's request for data."""
    if (notify := before_read.get()) is not None:
        notify()
    for node in targets:
        if node.buffer is None:
            if not realized_if_small(targets):
                in_turn(_attempts().answer, targets)
            return


def realized_if_small(targets: Sequence[Node], most_nodes: int = small.MOST_NODES) -> bool:
    """Realizes the targets if their graph is short and small, and cannot fail.

    Else it has done a bounded amount of work, and changed no value. Constants count as no nodes.
    """
    if _is_inside.get():
        return False
    with lock:
        return copy_context().run(_entered_small, targets, most_nodes)


def _entered_small(targets: Sequence[Node], most_nodes: int) -> bool:
    _is_inside.set(True)
    return small.computed(targets, most_nodes)


def wait_for(targets: Sequence[Node]) -> None:
    """A GPU's results exist as soon as they are queued; this returns when they are computed."""
    for node in targets:
        if node.buffer and node.buffer.location not in HOST_DEVICES:
            with lock:
                device_named(node.buffer.location).wait()


def finish(transactions: Iterable[Transaction | None]) -> None:
    """Computes those that are pending."""
    for transaction in dict.fromkeys(transactions):
        if transaction and transaction.is_pending:
            if (deferred := traced_transactions.get()) is None:
                in_turn(_attempts().answer, transaction.outputs)
            else:
                deferred.append(transaction)


def keep_within_limits() -> None:
    if not (building_together.get() or _is_inside.get()):
        in_turn(_attempts().keep_within_limits)


def compute_unasked(node: Node) -> None:
    """Computes a node if that raises no error and has no effect."""
    if not _is_inside.get():
        in_turn(_attempts().compute_if_harmless, node)


def in_turn(function: Callable[..., T], *arguments: Any) -> T:
    """Calls into the scheduler, in a context of its own, so an interruption leaves nothing set."""
    with lock:
        return copy_context().run(_entered, function, *arguments)


def _entered(function: Callable[..., T], *arguments: Any) -> T:
    if _is_inside.get():
        is_nested.set(True)
    _is_inside.set(True)
    try:
        return function(*arguments)
    except BudgetError as refusal:
        # Its frames hold nodes, which would keep a retry in the handler from reusing their memory.
        refusal.__context__ = None
        raise refusal.with_traceback(None) from refusal.__cause__


@functools.cache
@with_collector_paused
def _attempts() -> Any:
    """The planner and all behind it take as long to import as NumPy, so they wait until used."""
    return importlib.import_module("lazy.scheduler.attempts")

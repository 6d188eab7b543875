"""Finds what to compute when pending work has passed its limits, or a budget is about to refuse."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lazy.graph.node import Node
from lazy.graph.traversal import ancestry, needed
from lazy.scheduler.autodiff import history
from lazy.scheduler.requests import frontier, limits
from lazy.scheduler.requests.backward_passes import pending_passes
from lazy.scheduler.requests.frontier import keeps_history
from lazy.scheduler.requests.groups import (
    computable,
    grouped,
    stored_for,
    stranded_among,
)
from lazy.scheduler.requests.transactions import pending_transactions

# Computing must free this many times what it stores, so a formula on large operands stays fused.
_LEAST_GAIN = 2


def pending_nodes() -> int:
    outputs = [node for each in pending_transactions() for node in each.outputs]
    return sum(node.buffer is None for node in needed([*frontier.held_and_pending(), *outputs]))


def freeable_bytes() -> int:
    """The most that computing held tensors and releasing their history could free."""
    history = ancestry(frontier.held_nodes())
    return sum(node.nbytes for node in history if node.buffer and not node.handles)


def release_lost_history(*, is_short: bool = False) -> None:
    """Releases the history of held tensors that no `backward()` will go through."""
    history.shed_released_history(live := list(filter(keeps_history, frontier.held_nodes())))
    history.release_stale_history(live, 0 if is_short else limits.stranded_bytes())


def whole_frontier() -> Iterator[list[Node]]:
    """Requests that compute every pending transaction, and then every held tensor that can be."""
    for transaction in pending_transactions():
        if computable(transaction.outputs, set(), set())[0]:
            yield transaction.outputs
    yield from _requests(computable(frontier.held_and_pending(), set(), set())[0])


def stranding(least_bytes: float, asked: Sequence[Node] = ()) -> list[list[Node]]:
    """Requests that free stranded arrays, if those take more than so many bytes.

    Steps and backward passes are left alone, since at most one of each is pending. So is the work
    of what is being `asked` for.
    """
    held = frontier.held_and_pending()
    roots = [*asked, *filter(keeps_history, held)]
    roots += [node for each in pending_passes() for node in each.outputs()]
    busy = {node for node in needed(roots) if node.buffer is None and node.inputs}
    busy.update(*(each.graph for each in pending_transactions()))
    held, graph = computable(held, set(), busy)
    gain = _LEAST_GAIN if least_bytes else 1
    groups = grouped(held, (), stranded_among(graph))
    groups = [each for each in groups if each.freed_bytes >= gain * each.stored_bytes]
    if sum(each.freed_bytes for each in groups) <= least_bytes:
        return []
    return _requests([node for each in groups for node in each.members])


def _requests(held: Sequence[Node]) -> list[list[Node]]:
    """One for each group that shares work. Like groups then share a plan."""
    requests = []
    for group in grouped(held, (), {}):
        most = limits.storable_bytes([source for node in group.work for source in node.inputs])
        requests.append([node for node in map(stored_for, group.members) if node.nbytes <= most])
    return requests

"""The rule for which held tensors a plan computes along with what was asked of it.

It computes one if that lets go of as many bytes as it stores, spares repeating work again,
or if the plan makes it anyway and it is a loop's state or a small product.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence, Set

from lazy.graph.calls import Signature
from lazy.graph.node import Node
from lazy.graph.ops import MARKERS, PRODUCTS, VIEWS, Op
from lazy.graph.primitives.writes import behind_rearranging, is_small_write
from lazy.graph.traversal import downstream, needed
from lazy.scheduler.autodiff.history import shed_released_history
from lazy.scheduler.requests import frontier, limits
from lazy.scheduler.requests.frontier import keeps_history
from lazy.scheduler.requests.groups import (
    HeldGroup,
    computable,
    grouped,
    stored_for,
    stranded_among,
)

# A group that only reads a plan's results is not worth a plan of another shape for less.
_LEAST_STRANDED_BYTES = 64 << 10
# Of a group that is too large to store, members that together take this share of what it keeps
# alive are still computed: an accuracy outlives the logits beside it. A group may store as much
# more than it frees: a pivot does not keep its matrix from being computed.
_SMALL_SHARE = 1 / 8
# A held product that is this many times smaller than an operand is kept, as it costs little room.
_SUMMARY_RATIO = 64
# Every step of training walks a running total again, so it is computed once it is this long.
_LONGEST_TOTAL = 128
# What a look walks and leaves pending is paid off before the next, at so many nodes for each that
# later requests have. So small requests beside a large frontier cost only their sum.
_LOOKS_PER_NODE, _FREE_LOOKS = 4, 256
# Repeating a plan of so many nodes costs more than storing a few of its values.
_DEEP_NODES = 200


class _Debt:
    nodes = 0


def companions(
    graph: Sequence[Node], stored: Sequence[Node], busy: Set[Node] | None = None
) -> list[Node]:
    """The held tensors to compute with a plan's graph, after which the `stored` nodes are realized.

    `busy` is given for a plan of training. It is the work of later steps, which must wait.
    """
    if busy is not None:
        return _by_their_gains(graph, stored, busy)
    if len(graph) >= _DEEP_NODES and (found := _by_products(graph, stored)):
        return found
    kept = _kept_by_a_loop(graph, stored)
    for node in graph:
        if not node.handles if node.buffer else node.was_computed:
            return kept + _by_their_gains(graph, [*stored, *kept], None)
    return kept  # It strands no array, and repeats no work.


def _kept_by_a_loop(graph: Sequence[Node], stored: Sequence[Node]) -> list[Node]:
    """The held tensors that the plan makes anyway, and that a loop's next turn is likely to read.

    A state is known by its line, which also made one of the plan's inputs. So a test of convergence
    does not have to be asked twice before the grid is stored.
    """
    held = [node for node in graph if node.handles and node.buffer is None and node.inputs]
    if not (held := [node for node in held if not node.tracking]):
        return []
    kept = list(filter(_is_summary, held))
    made = {(node.origin, node.shape) for node in graph if node.buffer and node.was_computed}
    states = {(node.origin, node.shape): node for node in held}  # The newest of each line.
    kept += [stored_for(node) for line, node in states.items() if line in made]
    given = set(stored)
    kept = [node for node in dict.fromkeys(kept) if node.buffer is None and node not in given]
    return kept if kept and sum([n.nbytes for n in kept]) <= limits.room_for_extras() else []


def _is_summary(node: Node) -> bool:
    """Whether a node is a product that is far smaller than what it reads, as `a @ v` is."""
    product = behind_rearranging(node)
    if product.op is not Op.MATMUL or product.buffer:
        return False
    return node.size * _SUMMARY_RATIO <= max(source.size for source in product.inputs)


def _by_their_gains(
    graph: Sequence[Node], stored: Sequence[Node], busy: Set[Node] | None
) -> list[Node]:
    _Debt.nodes -= _LOOKS_PER_NODE * len(graph)
    given, is_glance = set(stored), _Debt.nodes > _FREE_LOOKS
    if not is_glance:
        held = frontier.held_and_pending()
    elif busy is None:  # A loop's state is in the graph, where it costs nothing to find.
        held = [node for node in graph if node.handles and node.buffer is None and node.inputs]
    else:  # Training looks at the tensors new enough to read an array that it strands.
        since = min((n.serial for n in graph if n.buffer and not n.handles), default=0)
        held, is_glance = frontier.held_and_pending(since), bool(since)
    if not (held := [node for node in held if node not in given]):
        return []
    planned, most = set(graph), limits.storable_bytes(graph)
    if busy is not None:
        busy = (busy | _awaiting_backward(held, planned, busy)) - planned
    # What later steps read of this plan's work, such as a recurrent state, they would repeat.
    read = {source for node in busy or () for source in node.inputs if source.buffer is None}
    arrays = [node for node in graph if node in read and type(node.params) is not Signature]
    chosen = [n for n in arrays if n not in given and stored_for(n).nbytes <= most]
    given.update(chosen)
    held, behind = computable(held, given, busy or frozenset(), planned)
    chosen += _sparing_repeats(held, behind, planned, given, most)
    given.update(chosen)
    stranded = stranded_among(planned.union(behind), set(stored))
    for group in grouped([node for node in held if node not in given], given, stranded):
        if _concerns(group, planned) or (busy is not None and _is_long_total(group)):
            chosen += _letting_go(group, given)
    if not is_glance:
        _Debt.nodes = frontier.size() + len(behind)
        if chosen and busy is None:
            _Debt.nodes -= len(chosen) + len(needed(chosen, set(stored)))
    return [node for node in map(stored_for, chosen) if node.buffer is None and node.inputs]


def _by_products(graph: Sequence[Node], stored: Sequence[Node]) -> list[Node]:
    """All the held tensors, if a deep plan makes each on its way and they take little room.

    A language model's cache is such. Left pending, it would have the next request repeat the model.
    """
    if frontier.size() > _LOOKS_PER_NODE * len(graph):
        return []
    given = set(stored)
    held = [node for node in frontier.held_and_pending() if node not in given]
    if not held or any(map(keeps_history, held)) or not set(held).issubset(graph):
        return []
    chosen = [node for node in map(stored_for, held) if node.buffer is None and node.inputs]
    read = sum([node.buffer.nbytes for node in graph if node.buffer])
    room = min(_SMALL_SHARE * read, limits.room_for_extras())
    return chosen if sum([node.nbytes for node in chosen]) <= room else []


def _awaiting_backward(held: Sequence[Node], planned: Set[Node], busy: Set[Node]) -> set[Node]:
    """The work of forward passes whose backward pass is yet to come, and will share it."""
    live = [node for node in held if keeps_history(node) and not (node in planned or node in busy)]
    shed_released_history(live)
    graph = needed(filter(keeps_history, live), planned)
    return {node for node in graph if node.buffer is None and node.inputs}


def _sparing_repeats(
    held: Sequence[Node], behind: Sequence[Node], planned: Set[Node], given: Set[Node], most: float
) -> list[Node]:
    """Those that need work which an earlier plan did, and which this one does again."""
    work = [node for node in behind if node.buffer is None and node not in given]
    if not (repeated := {node for node in work if node.was_computed and node in planned}):
        return []
    # An array that is being filled a part at a time is meant to be stored, however large.
    storable = [
        node
        for node in held
        if stored_for(node).nbytes <= most or is_small_write(behind_rearranging(node))
    ]
    repeating = downstream(work, repeated)
    inside = [node for node in storable if node in planned and node in repeating]
    # Once those are stored, the others may have nothing left to repeat.
    cut = set(inside)
    repeating = downstream([node for node in work if node not in cut], repeated - cut)
    chosen = inside + [node for node in storable if node in repeating]
    sizes = itertools.accumulate(stored_for(node).nbytes for node in reversed(chosen))
    room = limits.room_for_extras()
    return [node for node, total in zip(reversed(chosen), sizes, strict=True) if total <= room][
        ::-1
    ]


def _concerns(group: HeldGroup, planned: Set[Node]) -> bool:
    """Whether a group shares anything with the plan, or was left behind by an earlier one."""
    if any(node.was_computed or node in planned for node in group.work):
        return True
    if any(node.buffer and node in planned for node in group.stranded):
        return True
    reads = (source for node in group.work for source in node.inputs if source.buffer is None)
    return group.freed_bytes >= _LEAST_STRANDED_BYTES and not planned.isdisjoint(reads)


def _is_long_total(group: HeldGroup) -> bool:
    """Products and library calls are work of their own, which no step should take on."""
    is_long = len(group.work) > _LONGEST_TOTAL
    return is_long and not any(node.op in (*PRODUCTS, Op.CALL) for node in group.work)


def _letting_go(group: HeldGroup, given: Set[Node]) -> list[Node]:
    freed = group.freed_bytes
    # Copying views out of an array saves no work, so that must really free something.
    is_copy = all(node.op in VIEWS or node.op in MARKERS for node in group.work)
    members = [node for node in group.members if not keeps_history(node)]
    # The other members keep what is behind them even once they are computed.
    kept = needed(filter(keeps_history, group.members), given)
    stored = sum(node.nbytes for node in set(map(stored_for, members)))
    gained = freed - sum(group.stranded.get(n, 0) for n in kept)
    if stored * (2 if is_copy else 1 - _SMALL_SHARE) <= gained:
        return members
    members.sort(key=lambda node: stored_for(node).nbytes)
    sizes = itertools.accumulate(stored_for(node).nbytes for node in members)
    return [
        node for node, total in zip(members, sizes, strict=True) if total <= _SMALL_SHARE * freed
    ]

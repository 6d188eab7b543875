"""The limits on pending work in the whole process, and when to check them."""

from __future__ import annotations

import math
from collections.abc import Iterable

from lazy.graph.node import Clock, Node
from lazy.scheduler.memory.budget import budget_for
from lazy.scheduler.requests import frontier

MOST_PENDING_NODES = 20_000
LONG_LOOP_OPS = 4_000  # A check computes the turns of a loop that has built this many operations.
MOST_STRANDED_BYTES = 512 << 20
# A smaller input is not worth a plan of its own, unless a transaction is about to replace it.
LEAST_DONATED_BYTES = 64 << 10
_STRANDED_SHARE, _EXTRAS_SHARE = 1 / 8, 1 / 4  # Of a budget.
# Larger than this and than all it reads, a value is probably a broadcast on its way to a reduction.
_SURELY_STORABLE_BYTES = 128 << 20
_LARGE_NODES = 1000
_BYTES_PER_LOOK = 16 << 10  # Reading the budget would slow down each small request.


class _NextCheck:
    """No limit is passed by more than what has been built and stored since the last check."""

    __slots__ = ("new_bytes", "tick")

    def __init__(self) -> None:
        self.tick, self.new_bytes = MOST_PENDING_NODES, 0


next_check = _NextCheck()


def count_stored(nbytes: int) -> None:
    before = next_check.new_bytes
    next_check.new_bytes = after = before + nbytes
    if after // _BYTES_PER_LOOK > before // _BYTES_PER_LOOK and after > stranded_bytes() / 2:
        next_check.tick = 0


def put_off_check() -> None:
    """If nothing is pending after a large request, the next has the whole limit before it."""
    later = Clock.ticks + MOST_PENDING_NODES
    if next_check.tick and later - next_check.tick > _LARGE_NODES and not frontier.has_any():
        next_check.tick = later


def stranded_bytes() -> float:
    """The most that pending work alone may keep alive."""
    budget = budget_for(())
    return min(MOST_STRANDED_BYTES, _STRANDED_SHARE * budget.limit if budget else math.inf)


def room_for_extras() -> float:
    """What a plan may store unasked, where that frees nothing."""
    budget = budget_for(())
    return _EXTRAS_SHARE * budget.limit if budget else math.inf


def storable_bytes(graph: Iterable[Node]) -> float:
    """The size of the largest value of a graph that may be stored unasked."""
    least = min(_SURELY_STORABLE_BYTES, room_for_extras())
    return max([least, *(node.nbytes for node in graph if node.buffer is not None)])

"""Lets a loop that keeps stopping run its middling ops at once too.

A loop *stops* where it reads a value, or takes a slice of a new size. Either needs a request of
its own, and on Zen 3 a turn that has one takes about as long to build and schedule as NumPy takes
for a million elements. With less work than that between stops, no plan can win. So such a loop
gets an allowance of elements, which each stop tops up and each large op spends.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from lazy.graph.node import Clock, Node, Origin
from lazy.graph.ops import WRITES
from lazy.graph.traversal import needed
from lazy.handle.heat import ELEMENTS_PER_DEGREE, SMALL_ELEMENTS, floor
from lazy.source import user_line

_ELEMENTS_PER_STOP, _MOST_ELEMENTS = 1 << 20, 1 << 23
_LONGEST_TURN_SECONDS = 0.6e-3  # The same, in NumPy's time.
_LEAST_STOPS, _MOST_NODES_BETWEEN = 8, 512  # On one line, before the allowance is granted.
_MOST_LINES, _MOST_SIZES = 1024, 64


class _Allowance:
    __slots__ = ("elements", "level", "stops")

    def __init__(self) -> None:
        self.elements = 0  # Once it has run out, no stop tops it up.
        self.stops = 0  # Since it was last settled. Reading a scalar has time only to count.
        self.level = 0  # The floor then, whose rise is the work that went to the graph.

    def spends(self, elements: int) -> bool:
        """Whether it covers an op of that size."""
        if self.elements:
            topped = min(self.elements + self.stops * _ELEMENTS_PER_STOP, _MOST_ELEMENTS)
            deferred = (floor.level - self.level) * ELEMENTS_PER_DEGREE
            self.elements = max(0, topped - deferred - elements)
            self.stops, self.level = 0, floor.level
        return self.elements > 0

    def grant(self) -> None:
        self.elements, self.stops, self.level = _MOST_ELEMENTS, 0, floor.level


allowance = _Allowance()


class _Streak(NamedTuple):
    """The stops that a line has made in a row, with the clock at the first and at the latest."""

    stops: int
    first: int
    latest: int


_Streaks: TypeAlias = dict[Origin | None, _Streak]
_reads: _Streaks = {}
_slices: _Streaks = {}
recent_sizes: set[int] = set()  # Of recent large slices.


def _streak_begun(streaks: _Streaks, line: Origin | None) -> int | None:
    """Counts a stop. If that completes a streak, it gives the clock at which that began."""
    now, streak = Clock.ticks, streaks.pop(line, None)
    if streak is None or now - streak.latest > _MOST_NODES_BETWEEN:
        streak = _Streak(0, now, now)
    if streak.stops + 1 == _LEAST_STOPS:
        return streak.first
    if len(streaks) >= _MOST_LINES:
        streaks.clear()
    streaks[line] = _Streak(streak.stops + 1, streak.first, now)
    return None


def _is_carried(array: Node, begun: int) -> bool:
    """Whether it is a loop's state or constant, and not new data for each call."""
    return array.was_computed or array.serial < begun


def stop_to_read(node: Node) -> list[Node]:
    """Counts the read of a pending scalar. If it earns an allowance, gives the turn's graph."""
    if node.tracking or (begun := _streak_begun(_reads, node.origin)) is None:
        return []
    from lazy.scheduler.interpreter.survey import surveyed

    graph = needed([node])
    survey = None if any(each.tracking for each in graph) else surveyed(graph, [node])
    if not survey or survey.seconds > _LONGEST_TURN_SECONDS:
        return []
    is_large = any(each.size > SMALL_ELEMENTS for each in survey.work + survey.inputs)
    return graph if is_large and any(_is_carried(each, begun) for each in survey.inputs) else []


def _is_new_size(size: int) -> bool:
    """For a large slice."""
    if size in recent_sizes:
        return False
    if len(recent_sizes) >= _MOST_SIZES:
        recent_sizes.clear()
    recent_sizes.add(size)
    return True


def stop_to_slice(array: Node, size: int) -> bool:
    """Counts a large slice, and says whether that earns an allowance."""
    if not _is_new_size(size) or array.tracking or 2 * size > _ELEMENTS_PER_STOP:
        return False
    begun = _streak_begun(_slices, user_line(2))
    if begun is None or not (array.op in WRITES or _is_carried(array, begun)):
        return False
    return not any(each.tracking for each in needed([array]))  # A model's cache is left to plans.


def stop_to_view(size: int) -> None:
    """The same for a slice of an array that is immediate already, as its elements can make it."""
    if not _is_new_size(size):
        return
    allowance.stops += 1
    is_fit = not allowance.elements and 2 * size <= _ELEMENTS_PER_STOP
    if is_fit and _streak_begun(_slices, user_line(2)) is not None:
        allowance.grant()

"""The loop IR of a segment reduction: the one loop whose ends are known only when it runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lazy.fusion.ir.index import Index
from lazy.fusion.ir.kernels import Expr, Reduce
from lazy.fusion.ir.terms import Atom, Loop, Term


@dataclass(eq=False)
class Cursor(Atom):
    """The row that a segment's loop is at, among `size`.

    Bodies use it and never the loop's counter, so no pass splits or vectorises that loop.
    """

    counter: Index
    start: Expr
    size: int

    def __post_init__(self) -> None:
        self.low, self.high = 0, self.size - 1


@dataclass(eq=False)
class SegmentReduce(Reduce):
    """Combines `body` with the cursor in `range(start, stop)`.

    The extent of its one loop is only a typical length, for costs.
    """

    cursor: Index
    start: Expr
    stop: Expr
    is_short: bool  # Whether it takes at most `LONGEST_SERIAL_SUM` steps.

    @property
    def place_loops(self) -> frozenset[Loop]:
        """The loops that decide which segment it is."""
        return self.start.loops | self.stop.loops

    def free_loops(self) -> frozenset[Loop]:
        return super().free_loops() | self.place_loops

    def rebuilt(self, new: Mapping[Term, Any]) -> SegmentReduce:
        parts = (new.get(each, each) for each in (self.body, self.cursor, self.start, self.stop))
        return SegmentReduce(self.combine, self.over, *parts, self.is_short)  # type: ignore[call-arg]


def shared_loops_of(reduction: Reduce) -> object:
    """Equal for the reductions that can run in one loop."""
    if isinstance(reduction, SegmentReduce):
        return reduction.over, reduction.cursor, reduction.start, reduction.stop, reduction.is_short
    return reduction.over

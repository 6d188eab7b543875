"""Cuts segments that may be long into short ones, which threads can share."""

from __future__ import annotations

from lazy.fusion.limits import Limits
from lazy.graph import build
from lazy.graph.node import Node, apply
from lazy.graph.ops import Op
from lazy.graph.primitives.indexing import LONGEST_SERIAL_SUM
from lazy.graph.primitives.segments import segments
from lazy.graph.sizes import typical

_BLOCK = LONGEST_SERIAL_SUM
_LEAST_SHARED_ELEMENTS = 1 << 16  # Less work is not worth a second thread.


def split_segments(node: Node, limits: Limits) -> Node | None:
    """A segment is its rows before a block's edge, whole blocks, and its rows after the last."""
    (x, starts, stops), (combine, is_short) = node.inputs, node.params
    is_serial = typical(starts.size) < limits.parallel_rows
    is_worth_it = limits.splits_segments or (
        is_serial and typical(x.size) >= _LEAST_SHARED_ELEMENTS
    )
    if is_short or not is_worth_it:
        return None
    count = x.shape[0] // _BLOCK
    blocks = build.reshape(build.part(x, 0, 0, count * _BLOCK), (count, _BLOCK, *x.shape[1:]))
    totals = build.reshape(build.reduce(combine, blocks, [1]), (count, *x.shape[1:]))
    first = apply(Op.FLOOR_DIVIDE, starts - 1, _BLOCK) + 1
    last = apply(Op.FLOOR_DIVIDE, stops, _BLOCK)
    head_stops = apply(Op.MINIMUM, first * _BLOCK, stops)
    tail_starts = apply(Op.MAXIMUM, last * _BLOCK, head_stops)
    head = segments(combine, x, starts, head_stops, is_short=True)
    middle = segments(combine, totals, apply(Op.MINIMUM, first, last), last)
    tail = segments(combine, x, tail_starts, stops, is_short=True)
    return apply(combine, apply(combine, head, middle), tail)

"""Generates the loop of a segment reduction. Vector lanes, if any, all lie in one segment."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lazy.devices.cpu.codegen.access import ArrayAccess
from lazy.devices.cpu.codegen.scope import Scope
from lazy.devices.cpu.codegen.totals import Totals
from lazy.devices.cpu.llvm.values import F32, F64, I8, I64, Value, lesser
from lazy.fusion.ir.kernels import Load, Reduce, Role
from lazy.fusion.ir.segments import SegmentReduce
from lazy.fusion.ir.terms import Term, walk
from lazy.graph import dtypes
from lazy.graph.ops import Op
from lazy.graph.primitives.indexing import LONGEST_SERIAL_SUM

# Measured on Zen 5, where fetching gathered rows early as well gained nothing.
_UNROLLED_ROWS, _MOST_UNROLLED_TERMS = 8, 24
_BYTES_AHEAD = 2048


def segment_totals(
    reductions: Sequence[Reduce],
    scope: Scope,
    memory: ArrayAccess,
    define: Callable[[Sequence[Term], Scope], None],
) -> list[Value]:
    """The reductions of one segment."""
    first, function = reductions[0], scope.function
    assert isinstance(first, SegmentReduce)
    bodies, lanes = [each.body for each in reductions], list(map(scope.lanes_of, reductions))
    start, stop = (scope.values[end].to(I64) for end in (first.start, first.stop))
    define(bodies, scope)
    inside = walk(bodies, scope.values.__contains__)
    is_light = len(inside) <= _MOST_UNROLLED_TERMS and Reduce not in map(type, inside)
    is_unrolled = scope.form.facts[first].is_usually_long and is_light and max(lanes) == 1
    streams = [
        term.array
        for term in inside
        if isinstance(term, Load) and term.offset is first.cursor and term.array.role is Role.INPUT
    ]

    def fetch_ahead_of(row: Value) -> None:
        for array in streams:
            distance = row * array.dtype.itemsize + _BYTES_AHEAD
            function.prefetch(function.address(memory.pointers[array], I8, distance))

    def terms_at(row: Value) -> list[Value]:
        inner = scope.entering(first.over[0], row)
        inner.values.update(dict.fromkeys(first.cursor.atoms, row))
        define(bodies, inner)
        return [inner.values[body] for body in bodies]

    def add_rows(totals: Totals, start: Value, stop: Value) -> None:
        if is_unrolled:  # With a second total, since one would wait for each addition in turn.
            others = Totals(function, reductions, lanes)
            with function.loop(start, stop - (_UNROLLED_ROWS - 1), _UNROLLED_ROWS) as row:
                fetch_ahead_of(row)
                for step in range(_UNROLLED_ROWS):
                    (totals, others)[step % 2].add(terms_at(row + step))
            totals.add(others.get())
            start = stop - ((stop - lesser(start, stop)) & (_UNROLLED_ROWS - 1))
        fetch_ahead_of(start)
        with function.loop(start, stop) as row:
            totals.add(terms_at(row))

    totals = Totals(function, reductions, lanes)
    drifting = [n for n, each in enumerate(reductions) if _drifts(each)]
    if first.is_short or not drifting:
        add_rows(totals, start, stop)
        return totals.get()

    # The sums of float32 are added a block at a time to totals in float64.
    wide = {n: function.variable(function.constant(F64.times(lanes[n]), 0)) for n in drifting}
    with function.loop(start, stop, LONGEST_SERIAL_SUM) as block:
        add_rows(totals, block, lesser(block + LONGEST_SERIAL_SUM, stop))
        for n, total in wide.items():
            total.set(total.get() + totals.taken(n).to(F64))
    return [wide[n].get().to(F32) if n in wide else each for n, each in enumerate(totals.get())]


def _drifts(reduction: Reduce) -> bool:
    return reduction.combine is Op.ADD and reduction.dtype == dtypes.float32

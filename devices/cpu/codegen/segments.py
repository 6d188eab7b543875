"""Generates the loop of a segment reduction. Vector lanes, if any, all lie in one segment."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lazy.devices.cpu.codegen.scope import Scope
from lazy.devices.cpu.codegen.totals import Totals
from lazy.devices.cpu.llvm.values import F32, F64, I64, Value, lesser
from lazy.fusion.ir.kernels import Reduce
from lazy.fusion.ir.segments import SegmentReduce
from lazy.fusion.ir.terms import Term
from lazy.graph import dtypes
from lazy.graph.ops import Op
from lazy.graph.primitives.indexing import LONGEST_SERIAL_SUM


def segment_totals(
    reductions: Sequence[Reduce], scope: Scope, define: Callable[[Sequence[Term], Scope], None]
) -> list[Value]:
    """The reductions of one segment, each in the order of its rows."""
    first, function = reductions[0], scope.function
    assert isinstance(first, SegmentReduce)
    bodies, lanes = [each.body for each in reductions], list(map(scope.lanes_of, reductions))
    start, stop = (scope.values[end].to(I64) for end in (first.start, first.stop))
    define(bodies, scope)

    def add_rows(totals: Totals, start: Value, stop: Value) -> None:
        with function.loop(start, stop) as row:
            inner = scope.entering(first.over[0], row)
            inner.values.update(dict.fromkeys(first.cursor.atoms, row))
            define(bodies, inner)
            totals.add([inner.values[body] for body in bodies])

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

"""Writes a row's loops: its stages and reductions, with each value as far out as it can be."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from lazy.devices.gpu.teams import shared_loops
from lazy.devices.gpu.values import ThreadScope, Values, whole
from lazy.fusion.ir.hoisting import waves
from lazy.fusion.ir.kernels import Reduce, Role, Store, trips
from lazy.fusion.ir.segments import SegmentReduce, shared_loops_of
from lazy.fusion.ir.terms import Loop, Term
from lazy.graph import dtypes
from lazy.graph.ops import Op, identity_of
from lazy.graph.primitives.indexing import LONGEST_SERIAL_SUM

# A float sum adds at most about this many terms before passing its total to the level above.
SUM_BLOCK = 32


class Loops:
    """Emits a kernel's loops and reductions for a team of threads.

    Until a team divides a loop among its members, all of them take the same path.

    So that is where reductions may use barriers. Inside a divided loop each thread is alone.
    """

    def __init__(self, values: Values, member: str = "", live: str = "") -> None:
        """`member` is the thread's number in its team, and `live` says that its row exists."""
        self._values, self._code = values, values.code
        self._member, self._live = member, live

    def define(self, roots: Sequence[Term], scope: ThreadScope) -> None:
        """Computes every term under the roots that the loops opened so far determine."""
        for wave in waves(roots, scope.names, scope.bound):
            together = defaultdict(list)
            for reduction in wave.reductions:
                together[shared_loops_of(reduction)].append(reduction)
            for reductions in together.values():
                self._reduce(reductions, scope)
            self._values.define(wave.values, scope)

    def stage(self, loops: tuple[Loop, ...], stores: Sequence[Store], scope: ThreadScope) -> None:
        self.define(stores, scope)
        if not loops:
            self._store(stores, scope)
            return
        taken, sharers = self._outermost(loops, stores, scope)
        code, count = self._code, trips(taken)
        start = self._member if sharers > 1 else code.number(0)
        with code.loop(start, code.number(count), sharers, -(-count // sharers)) as counter:
            self.stage(loops[len(taken) :], stores, self._inside(taken, counter, sharers, scope))

    def _outermost(
        self, loops: tuple[Loop, ...], roots: Sequence[Term], scope: ThreadScope
    ) -> tuple[tuple[Loop, ...], int]:
        """The loops to open next, as one, and how many threads divide its steps."""
        if scope.team > 1 and shared_loops(loops, roots, scope.team) == len(loops):
            return loops, scope.team
        return loops[:1], 1

    def _inside(
        self, loops: tuple[Loop, ...], counter: str, sharers: int, scope: ThreadScope
    ) -> ThreadScope:
        inner = self._values.entering(whole(loops), counter, scope)
        return replace(inner, team=scope.team // sharers)

    def _store(self, stores: Sequence[Store], scope: ThreadScope) -> None:
        code = self._code
        leader = [f"{self._member} == {code.number(0)}"] if scope.team > 1 else []
        for role, conditions in (Role.SCRATCH, leader), (Role.OUTPUT, [*leader, self._live]):
            if chosen := [store for store in stores if store.array.role is role]:
                condition = " && ".join(filter(None, conditions))
                with code.when(condition) if condition else contextlib.nullcontext():
                    self._values.store(chosen, replace(scope, names=dict(scope.names)))

    def _reduce(self, reductions: Sequence[Reduce], scope: ThreadScope) -> None:
        code = self._code
        if isinstance(first := reductions[0], SegmentReduce):
            totals, partial = self._segment_totals(reductions, first, scope), scope.team > 1
        else:
            totals, partial = self._totals(reductions, first.over, scope)
        for each, total in zip(reductions, totals, strict=True):
            if partial:
                total = code.dialect.team_total(code, each.combine, total, each.dtype, scope.team)
            scope.names[each] = total

    def _segment_totals(
        self, reductions: Sequence[Reduce], segment: SegmentReduce, scope: ThreadScope
    ) -> list[str]:
        """Each member's part of the reductions of one short segment."""
        code, bodies = self._code, [each.body for each in reductions]
        self.define(bodies, scope)
        start, stop = (
            code.cast(scope.names[end], end.dtype, code.index)
            for end in (segment.start, segment.stop)
        )
        start = f"{start} + {self._member}" if scope.team > 1 else start
        totals = [code.variable(each.dtype, self._identity(each)) for each in reductions]
        with code.loop(start, stop, scope.team, -(-LONGEST_SERIAL_SUM // scope.team)) as row:
            inner = self._inside(segment.over, row, scope.team, scope)
            inner.names.update(dict.fromkeys(segment.cursor.atoms, row))
            self.define(bodies, inner)
            for each, total in zip(reductions, totals, strict=True):
                term = inner.names[each.body]
                code.assign(total, code.apply(each.combine, each.dtype, total, term))
        return totals

    def _totals(
        self, reductions: Sequence[Reduce], loops: tuple[Loop, ...], scope: ThreadScope
    ) -> tuple[list[str], bool]:
        """The reductions over the remaining loops, and whether they are one member's part."""
        bodies = [each.body for each in reductions]
        self.define(bodies, scope)
        if not loops:
            return [scope.names[body] for body in bodies], False
        taken, sharers = self._outermost(loops, bodies, scope)
        code, count = self._code, trips(taken)

        def over(start: str, stop: str, span: int, most_trips: int) -> tuple[list[str], bool]:
            """Totals a range in blocks of `span`, so that rounding errors grow as its logarithm."""
            totals = [code.variable(each.dtype, self._identity(each)) for each in reductions]
            with code.loop(start, stop, span, most_trips) as counter:
                if span == sharers:
                    inner = self._inside(taken, counter, sharers, scope)
                    values, partial = self._totals(reductions, loops[len(taken) :], inner)
                else:
                    end = code.let(code.index, f"{counter} + {code.number(span)}")
                    end = code.apply(Op.MINIMUM, code.index, end, stop)
                    values, partial = over(counter, end, span // SUM_BLOCK, SUM_BLOCK)
                for each, total, value in zip(reductions, totals, values, strict=True):
                    code.assign(total, code.apply(each.combine, each.dtype, total, value))
            return totals, partial or sharers > 1

        span = sharers
        rounds = any(each.combine is Op.ADD and each.dtype in dtypes.FLOATS for each in reductions)
        while rounds and count > 2 * SUM_BLOCK * span:
            span *= SUM_BLOCK
        start = self._member if sharers > 1 else code.number(0)
        return over(start, code.number(count), span, -(-count // span))

    def _identity(self, reduction: Reduce) -> str:
        dtype = reduction.dtype
        return self._code.dialect.constant(identity_of(reduction.combine, dtype), dtype)

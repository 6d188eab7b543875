"""Generates a kernel's task: its loops, with each value computed as far out as it can be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lazy.devices.cpu import elementwise, formats
from lazy.devices.cpu.access import Memory
from lazy.devices.cpu.function import Function
from lazy.devices.cpu.schedule import Nest, Schedule, Vector
from lazy.devices.cpu.scope import Scope, index_type
from lazy.devices.cpu.target import Target
from lazy.devices.cpu.threads import task_function
from lazy.devices.cpu.values import BOOL, I32, I64, Operand, Type, Value, greater, lesser, select
from lazy.fusion.hoisting import waves
from lazy.fusion.index import Quotient, Remainder
from lazy.fusion.ir import (
    Apply,
    Argument,
    Clamped,
    Constant,
    InRange,
    Load,
    Position,
    Reduce,
    Store,
)
from lazy.fusion.terms import Loop, Term
from lazy.graph import dtypes
from lazy.graph.node import decode
from lazy.graph.ops import Op, identity_of

# A float sum adds at most about this many terms before passing its total to the level above.
_SUM_BLOCK = 32


def generate(schedule: Schedule, target: Target) -> Function:
    return _Generator(schedule, target).function


class _Generator:
    def __init__(self, schedule: Schedule, target: Target) -> None:
        kernel = schedule.kernel
        self.kernel, self.schedule, self.target = kernel, schedule, target
        self.function = task_function()
        self.memory = Memory(self.function, schedule, target)
        _, task, tasks, _ = self.function.parameters

        scope = Scope(self.function)
        if kernel.domain:
            self._define(kernel.stores, scope)
        first, last = (n * schedule.pieces // tasks for n in (task, task + 1))
        with self.function.loop(first, last) as piece:
            for row in self._rows(piece, scope):
                for stage in kernel.stages:
                    loops = stage.serial + self._ordered(stage.parallel, stage, row)
                    staged = replace(row, prefetched=schedule.streams.prefetched[stage])
                    self._stage(loops, stage.stores, self._vector(stage, row), staged)
        if schedule.streams.bypassing:
            self.function.do("fence seq_cst")

    def _rows(self, piece: Value, scope: Scope) -> Iterator[Scope]:
        vector, chunk = self.schedule.across_rows, self.schedule.chunk
        if vector:
            chunks = -(-vector.loop.extent // chunk)
            if self.schedule.in_strips:
                others = self.schedule.pieces // chunks
                start, piece = piece // others * chunk, piece % others
            else:
                start, piece = piece % chunks * chunk, piece // chunks
        for loop in reversed(self.kernel.domain):
            if not vector or loop is not vector.loop:
                scope, piece = scope.entering(loop, piece % loop.extent), piece // loop.extent
        if not vector:
            yield scope
            return
        self._define(self.kernel.stores, scope)
        stop = lesser(start + chunk, vector.loop.extent)
        yield from self._steps(vector.loop, vector, scope, start, stop)
        if vector.loop.extent % vector.lanes:
            with self.function.when(stop.equals(vector.loop.extent)):
                yield from self._tail(vector.loop, vector, scope)

    def _stage(
        self, loops: Sequence[Loop], stores: Sequence[Store], vector: Vector | None, scope: Scope
    ) -> None:
        self._define(stores, scope)
        if not loops:
            for store in stores:
                self.memory.store(store, scope)
            return
        loop = loops[0]
        for inner in self._steps(loop, vector, scope, 0, loop.extent):
            self._stage(loops[1:], stores, vector, inner)
        for inner in self._tail(loop, vector, scope):
            self._stage(loops[1:], stores, vector, inner)

    def _vector(self, nest: Nest, scope: Scope) -> Vector | None:
        return None if scope.vector else self.schedule.inner.get(nest)

    def _ordered(self, loops: Sequence[Loop], nest: Nest, scope: Scope) -> tuple[Loop, ...]:
        """The vector loop goes innermost."""
        vector = self._vector(nest, scope)
        return tuple(sorted(loops, key=lambda loop: bool(vector and loop is vector.loop)))

    def _steps(
        self, loop: Loop, vector: Vector | None, scope: Scope, start: Operand, stop: Operand
    ) -> Iterator[Scope]:
        """Opens a loop over the whole steps in a range, and yields the scope of its body."""
        width = _width(loop, vector)
        if width <= loop.extent:
            with self.function.loop(start, stop - (width - 1), width) as counter:
                inner = scope.entering(loop, counter)
                yield inner if width == 1 else replace(inner, vector=vector)

    def _tail(self, loop: Loop, vector: Vector | None, scope: Scope) -> Iterator[Scope]:
        """Yields the scope of a last, masked step, if the loop needs one."""
        width = _width(loop, vector)
        if left := loop.extent % width:
            inner = scope.entering(loop, self.function.constant(I64, loop.extent - left))
            yield replace(
                inner, vector=vector, mask=self.function.constants(I32, range(width)) < left
            )

    def _define(self, roots: Sequence[Term], scope: Scope) -> None:
        """Computes every term under the roots that the loops opened so far determine."""
        for wave in waves(roots, scope.values, scope.bound):
            together = defaultdict(list)
            for reduction in wave.reductions:
                together[reduction.over, self._vector(reduction, scope)].append(reduction)
            for reductions in together.values():
                self._reduce(reductions, scope)
            for term in wave.values:
                scope.values[term] = self._compute(term, scope)

    def _compute(self, term: Term, scope: Scope) -> Value:
        match term:
            case Apply(op, operands, dtype):
                values = [scope.values[operand] for operand in operands]
                if op is Op.CAST:
                    return formats.rounded(formats.convert(values[0], dtype), dtype, self.target)
                return formats.rounded(elementwise.CODE[op](*values), dtype, self.target)
            case Load():
                return self.memory.load(term, scope)
            case Constant(bits, dtype):
                return self.function.constant(
                    formats.register_type(dtype), decode(bits, dtype).item()
                )
            case Argument(slot, dtype):
                slot += len(self.kernel.inputs) + len(self.kernel.outputs)
                block = self.function.parameters[0]
                stored = self.function.argument(block, slot, formats.memory_type(dtype))
                return formats.unpack(stored, dtype, self.target)
            case Position(index, dtype):
                return scope.index_value(index, formats.register_type(dtype))
            case Clamped(value, low, high):
                return lesser(greater(scope.values[value].to(I64), low), high)
            case InRange(index, size):
                if index.low >= 0 and index.high < size:
                    return self.function.constant(BOOL, 1)
                return (
                    _unsigned(scope.index_value(index, index_type(index.low, index.high, size)))
                    < size
                )
        assert isinstance(term, Quotient | Remainder)
        # Shifted by whole periods until it is never negative, a truncating division floors.
        periods = min(0, term.dividend.low // term.divisor)
        dividend = term.dividend - periods * term.divisor
        element = index_type(dividend.high, term.divisor, periods)
        shifted = _unsigned(scope.index_value(dividend, element))
        if isinstance(term, Remainder):
            return (shifted % term.divisor).to(element)
        return (shifted // term.divisor).to(element) + periods

    def _reduce(self, reductions: Sequence[Reduce], scope: Scope) -> None:
        first = reductions[0]
        vector = self._vector(first, scope)
        totals = self._totals(reductions, self._ordered(first.over, first, scope), vector, scope)
        for reduction, total in zip(reductions, totals, strict=True):
            while vector and (half := total.type.lanes // 2):
                halves = (total.shuffle(range(start, start + half)) for start in (0, half))
                total = elementwise.CODE[reduction.combine](*halves)
            scope.values[reduction] = total

    def _totals(
        self,
        reductions: Sequence[Reduce],
        loops: Sequence[Loop],
        vector: Vector | None,
        scope: Scope,
    ) -> list[Value]:
        """The reductions over the remaining loops, lane by lane."""
        self._define([reduction.body for reduction in reductions], scope)
        if not loops:
            return [scope.values[reduction.body] for reduction in reductions]
        loop, function = loops[0], self.function
        identities = [
            function.constant(
                formats.register_type(each.dtype).times(
                    vector.lanes if vector else scope.lanes_of(each)
                ),
                identity_of(each.combine, each.dtype),
            )
            for each in reductions
        ]

        def combined(totals: Sequence[Value], values: Sequence[Value]) -> list[Value]:
            triples = zip(reductions, totals, values, strict=True)
            return [elementwise.CODE[each.combine](total, value) for each, total, value in triples]

        def over(start: Operand, stop: Operand, span: int) -> list[Value]:
            """Totals a range in blocks of `span`, so that rounding errors grow as its logarithm."""
            accumulators = [function.variable(identity) for identity in identities]

            def add(values: Sequence[Value]) -> None:
                totals = combined([each.get() for each in accumulators], values)
                for accumulator, total in zip(accumulators, totals, strict=True):
                    accumulator.set(total)

            if span == width:
                for inner in self._steps(loop, vector, scope, start, stop):
                    add(self._totals(reductions, loops[1:], vector, inner))
            else:
                with function.loop(start, stop, span) as block:
                    add(over(block, lesser(block + span, stop), span // _SUM_BLOCK))
            return [accumulator.get() for accumulator in accumulators]

        span = width = _width(loop, vector)
        rounds = any(each.combine is Op.ADD and each.dtype in dtypes.FLOATS for each in reductions)
        while rounds and loop.extent > 2 * _SUM_BLOCK * span:
            span *= _SUM_BLOCK
        totals = over(0, loop.extent, span)
        for inner in self._tail(loop, vector, scope):
            assert inner.mask is not None
            pairs = zip(self._totals(reductions, (), vector, inner), identities, strict=True)
            totals = combined(totals, [select(inner.mask, value, rest) for value, rest in pairs])
        return totals


def _width(loop: Loop, vector: Vector | None) -> int:
    return vector.lanes if vector and loop is vector.loop else 1


def _unsigned(value: Value) -> Value:
    return value.to(Type("u", value.type.bits))

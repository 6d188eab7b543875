"""Generates a kernel's task: its loops, with each value computed as far out as it can be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lazy.devices.cpu.codegen import formats
from lazy.devices.cpu.codegen.access import ArrayAccess
from lazy.devices.cpu.codegen.compute import computed
from lazy.devices.cpu.codegen.lookahead import fetch_rows_ahead
from lazy.devices.cpu.codegen.loops import last_steps, row_steps, runs, whole_steps
from lazy.devices.cpu.codegen.scope import Scope
from lazy.devices.cpu.codegen.segments import segment_totals
from lazy.devices.cpu.codegen.totals import Totals, folded
from lazy.devices.cpu.codegen.transposes import transposing_steps
from lazy.devices.cpu.llvm.values import BOOL, I64, Operand, Value, lesser
from lazy.devices.cpu.runtime.tasks import task_function
from lazy.devices.cpu.schedule.costs import carried_loads
from lazy.devices.cpu.schedule.forms import BRIEF, SUM_BLOCK, Form, Variant
from lazy.devices.cpu.schedule.records import Nest, Vector
from lazy.devices.cpu.target import Target
from lazy.fusion.ir.hoisting import waves
from lazy.fusion.ir.kernels import (
    Apply,
    Load,
    Reduce,
    Role,
    Store,
)
from lazy.fusion.ir.segments import SegmentReduce, shared_loops_of
from lazy.fusion.ir.terms import Loop, Term, walk

_MOST_LIGHT_OPS = 3
_CROWDING_TOTALS = 4  # In registers. A spilled total has cost a third of the speed on Zen 3.


def generate(form: Form, variant: Variant, target: Target) -> str:
    """The LLVM IR. No size may be taken from the kernel's terms: the key would not cover it."""
    return str(_Generator(form, variant, target).function)


class _Generator:
    def __init__(self, form: Form, variant: Variant, target: Target) -> None:
        self.schedule, self.function = form.schedule, (function := task_function())
        self.kernel = kernel = form.schedule.kernel
        first = len(kernel.inputs) + len(kernel.outputs) + len(kernel.arguments)
        slots = range(first, first + len(variant.words))
        words = [function.argument(function.parameters[0], slot, I64) for slot in slots]
        pairs = zip(form.sizes, variant.slots, strict=True)
        sizes = [size if at is None else words[at] for size, at in pairs]
        start = Scope(function, form, sizes, variant.multiples)
        if loop := self.schedule.narrowed:
            ends = (function.argument(function.parameters[0], slots.stop + n, I64) for n in (0, 1))
            start.narrowed[loop] = next(ends), next(ends)
        self.memory = ArrayAccess(start, target)
        for row in self._rows(start):
            for stage in kernel.stages:
                carried = {
                    load: self.function.variable(self._nothing(load, row))
                    for load in carried_loads(stage)
                }
                loops = stage.serial + self._ordered(stage.parallel, stage, row)
                scope = replace(row, prefetched=form.prefetched[stage], carried=carried)
                self._stage(loops, stage.stores, self._vector(stage, row), scope)
        if form.bypassing:
            self.function.do("fence seq_cst")

    def _nothing(self, load: Load, scope: Scope) -> Value:
        type_ = formats.register_type(load.dtype).times(scope.lanes_of(load))
        return self.function.constant(type_, 0)

    def _rows(self, scope: Scope) -> Iterator[Scope]:
        schedule, stores = self.schedule, self.kernel.stores
        if self.kernel.domain:
            self._define(stores, scope)
        for outer, start, stop in runs(schedule, scope):
            if not schedule.across_rows:
                yield outer
                continue
            self._define(stores, outer)
            for step in row_steps(schedule, outer, start, stop):
                if partner := schedule.partner:
                    self._define(stores, step)
                    extent = step.extent(partner)
                    yield from transposing_steps(self.memory, stores, partner, step, 0, extent)
                else:
                    yield step

    def _stage(
        self, loops: Sequence[Loop], stores: Sequence[Store], vector: Vector | None, scope: Scope
    ) -> None:
        self._define(stores, scope)
        if not loops:
            for store in stores:
                self.memory.store(store, scope)
            for variable in scope.carried.values():
                variable.set(scope.values[stores[0].value])
            return
        loop = loops[0]
        along = vector if vector and vector.loop is loop else None
        for inner in self._steps(stores, loop, along, scope, *scope.range_of(loop)):
            if vector and (*loops[1:],) == (vector.loop,) and not self.kernel.domain:
                fetch_rows_ahead(stores, loop, vector, inner, self.memory, self._define)
            self._stage(loops[1:], stores, vector, inner)
        for inner in last_steps(along, scope, *scope.range_of(loop)) if along else ():
            self._stage(loops[1:], stores, vector, inner)

    def _vector(self, nest: Nest, scope: Scope) -> Vector | None:
        return None if scope.vector else self.schedule.inner.get(nest)

    def _ordered(self, loops: Sequence[Loop], nest: Nest, scope: Scope) -> tuple[Loop, ...]:
        """The loops in nesting order, with the vector loop innermost."""
        vector = self._vector(nest, scope)
        return tuple(sorted(loops, key=lambda loop: bool(vector and loop is vector.loop)))

    def _steps(
        self,
        roots: Sequence[Term],
        loop: Loop,
        along: Vector | None,
        scope: Scope,
        start: Operand,
        stop: Operand,
    ) -> Iterator[Scope]:
        if along:
            return whole_steps(roots, along, scope, start, stop)
        return transposing_steps(self.memory, roots, loop, scope, start, stop)

    def _define(self, roots: Sequence[Term], scope: Scope) -> None:
        """Computes every term under the roots that the loops opened so far determine."""
        for wave in waves(roots, scope.values, scope.bound):
            together = defaultdict(list)
            for reduction in wave.reductions:
                vector = self._vector(reduction, scope)
                is_alone = vector and _is_better_alone(reduction, wave.reductions, vector, scope)
                key = reduction if is_alone else (shared_loops_of(reduction), vector)
                together[key].append(reduction)
            for reductions in together.values():
                self._reduce(reductions, scope)
            for term in wave.values:
                scope.values[term] = computed(term, scope, self.memory)

    def _value_of(self, term: Term, scope: Scope) -> Value:
        self._define([term], scope)
        return scope.values[term]

    def _reduce(self, reductions: Sequence[Reduce], scope: Scope) -> None:
        first = reductions[0]
        if isinstance(first, SegmentReduce):
            found = segment_totals(reductions, scope, self.memory, self._define)
            scope.values.update(zip(reductions, found, strict=True))
            return
        vector = self._vector(first, scope)
        totals = self._totals(reductions, self._ordered(first.over, first, scope), vector, scope)
        for reduction, total in zip(reductions, totals, strict=True):
            scope.values[reduction] = folded(reduction, total) if vector else total

    def _totals(
        self,
        reductions: Sequence[Reduce],
        loops: Sequence[Loop],
        vector: Vector | None,
        scope: Scope,
        running: Totals | None = None,
    ) -> list[Value]:
        """The reductions over the remaining loops, lane by lane. A brief loop adds to `running`."""
        self._define([reduction.body for reduction in reductions], scope)
        if not loops:
            return [scope.values[reduction.body] for reduction in reductions]
        loop, function = loops[0], self.function
        along = vector if vector and vector.loop is loop else None
        width, bodies = along.lanes if along else 1, [each.body for each in reductions]
        first, extent = scope.range_of(loop)

        lanes = [vector.lanes if vector else scope.lanes_of(each) for each in reductions]

        def add_step(totals: Totals, inner: Scope) -> None:
            if loops[1:] and _levels(reductions, loops[1], scope) == BRIEF:
                self._totals(reductions, loops[1:], vector, inner, totals)
            elif loops[1:]:
                totals.add(self._totals(reductions, loops[1:], vector, inner))
            else:
                unknown = walk(bodies, inner.values.__contains__)
                self._define([each for each in unknown if isinstance(each, Reduce)], inner)
                # Each body is added before the next is begun, or their values would be spilled.
                totals.add_bodies(lambda term: self._value_of(term, inner))

        def over(start: Operand, stop: Operand, span: int) -> Totals:
            """Totals a range in blocks of `span`, so that rounding errors grow as its logarithm."""
            totals = running or Totals(function, reductions, lanes)
            if span == width and not loops[1:] and _waits_on_its_total(bodies, scope):
                others = Totals(function, reductions, lanes)
                with function.loop(start, stop - 1, 2) as even:
                    add_step(totals, scope.entering(loop, even))
                    add_step(others, scope.entering(loop, even + 1))
                if isinstance(extent, Value) or extent % 2:
                    last = function.constant(I64, -1) + stop
                    with function.when(((last - start) & 1).equals(0)):
                        add_step(totals, scope.entering(loop, last))
                totals.add(others.get())
            elif span == width:
                for inner in self._steps(bodies, loop, along, scope, start, stop):
                    add_step(totals, inner)
            else:
                with function.loop(start, stop, span) as block:
                    totals.add(over(block, lesser(block + span, stop), span // SUM_BLOCK).get())
            return totals

        totals = over(first, extent, width * SUM_BLOCK ** max(0, _levels(reductions, loop, scope)))
        for inner in last_steps(along, scope, first, extent) if along else ():
            assert along and inner.vector
            last, mask = self._totals(reductions, (), vector, inner), inner.mask
            mask = function.constant(BOOL.times(inner.vector.lanes), 1) if mask is None else mask
            totals.add_masked(last, mask, along.register_lanes)
        return totals.get()


def _levels(reductions: Sequence[Reduce], loop: Loop, scope: Scope) -> int:
    return int(max(scope.form.facts[each][loop.depth] for each in reductions))


def _is_better_alone(
    reduction: Reduce, wave: Sequence[Reduce], vector: Vector, scope: Scope
) -> bool:
    """Whether its totals would crowd the others' out of the registers, and it shares no work."""
    if len(wave) == 1 or vector.lanes < _CROWDING_TOTALS * vector.register_lanes:
        return False
    others = walk([each for each in wave if each is not reduction], scope.values.__contains__)
    return not any(
        isinstance(term, Apply | Reduce) or (isinstance(term, Load) and term.loops & scope.bound)
        for term in set(walk([reduction], scope.values.__contains__)).intersection(others)
    )


def _waits_on_its_total(bodies: Sequence[Term], scope: Scope) -> bool:
    """Whether one light reduction, of vectors in scratch, would go faster with a second total."""
    terms = walk(bodies, scope.values.__contains__)
    vectors = [term for term in terms if isinstance(term, Load) and scope.lanes_of(term) > 1]
    return (
        len(bodies) == 1
        and {load.array.role for load in vectors} == {Role.SCRATCH}
        and not any(isinstance(term, Reduce) for term in terms)
        and sum(isinstance(term, Apply) for term in terms) <= _MOST_LIGHT_OPS
    )

"""Opens a kernel's loops. Each function yields the scope of every copy of the loop's body."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from lazy.devices.cpu.codegen.guards import with_and_without_masks
from lazy.devices.cpu.codegen.scope import Scope
from lazy.devices.cpu.llvm.function import Function
from lazy.devices.cpu.llvm.values import I32, I64, Operand, Value, lesser
from lazy.devices.cpu.schedule.records import KernelSchedule, Vector
from lazy.fusion.ir.terms import Loop, Term


def runs(schedule: KernelSchedule, scope: Scope) -> Iterator[tuple[Scope, Value, Value]]:
    """Walks a task's range of positions.

    Yields the outer loops' scope, and the task's range of the vector loop.
    """
    function, outer = scope.function, schedule.outer
    _, first, stop, _ = function.parameters
    if schedule.across_rows and not outer:
        yield scope, first, stop
        return
    position = function.variable(first)
    pitch = scope.extent(schedule.across_rows.loop) if schedule.across_rows else 1
    if not schedule.starts_anywhere:
        pitch += -pitch & (schedule.grain - 1)
    with function.repeat_while(lambda: position.get() < stop):
        row, start = _split(position.get(), pitch)
        end = lesser(start + stop - position.get(), pitch) if pitch != 1 else start + 1
        position.set(position.get() + end - start)
        for loop in reversed(outer):
            row, counter = (row, row) if loop is outer[0] else _split(row, scope.extent(loop))
            scope = scope.entering(loop, counter)
        yield scope, start, end


def row_steps(schedule: KernelSchedule, scope: Scope, start: Value, stop: Value) -> Iterator[Scope]:
    """The steps of the vector loop over rows, in one run."""
    vector, stores = schedule.across_rows, schedule.kernel.stores
    assert vector
    if schedule.starts_anywhere or not schedule.outer:
        yield from whole_steps(stores, vector, scope, start, stop)
        yield from last_steps(vector, scope, start, stop)
        return
    extent = scope.extent(vector.loop)
    yield from whole_steps(stores, vector, scope, start, lesser(stop, extent))
    if isinstance(extent, Value) or extent % vector.lanes:
        with scope.function.when(stop > extent):
            yield from last_steps(vector, scope, 0, extent)


def whole_steps(
    roots: Sequence[Term], vector: Vector, scope: Scope, start: Operand, stop: Operand
) -> Iterator[Scope]:
    if isinstance(stop, Value) or vector.lanes <= stop:
        with _counting(scope.function, start, stop, vector.lanes) as counter:
            step = replace(scope.entering(vector.loop, counter), vector=vector)
            yield from with_and_without_masks(roots, step)


def _counting(
    function: Function, start: Operand, stop: Operand, lanes: int
) -> AbstractContextManager[Value]:
    """None of the passes that LLVM is given would remove a loop of one step."""
    if isinstance(start, int) and isinstance(stop, int) and (stop - start) // lanes == 1:
        return nullcontext(function.constant(I64, start))
    return function.loop(start, stop - (lanes - 1), lanes)


def last_steps(vector: Vector, scope: Scope, start: Operand, stop: Operand) -> Iterator[Scope]:
    """The vector loop's tail: one masked step or, if its length is not known, narrow ones."""
    function = scope.function
    if isinstance(stop, Value):
        narrow, place = vector.narrowed(), scope.form.facts[vector.loop]
        is_whole = stop is scope.sizes[place] and isinstance(start, int)
        multiple = scope.multiples.get(place, 1) if is_whole else 1
        if multiple % vector.lanes == 0:
            return
        with function.loop(stop - ((stop - start) & (vector.lanes - 1)), stop, narrow.lanes) as at:
            mask = function.constants(I32, range(narrow.lanes)) < (stop - at).to(I32)
            inner = replace(scope.entering(vector.loop, at), vector=narrow)
            yield replace(inner, mask=mask) if multiple % narrow.lanes else inner
    elif left := int(stop) % vector.lanes:
        inner = scope.entering(vector.loop, function.constant(I64, stop - left))
        narrow = vector._replace(lanes=max(2, 1 << (left - 1).bit_length()))
        mask = function.constants(I32, range(narrow.lanes)) < left
        yield replace(inner, vector=narrow, mask=mask, active=left)


def single_steps(loop: Loop, scope: Scope, start: Operand, stop: Operand) -> Iterator[Scope]:
    with scope.function.loop(start, stop) as counter:
        yield scope.entering(loop, counter)


def _split(number: Value, radix: int | Value) -> tuple[Value, Value]:
    unsigned, divisor = number.unsigned(), number.like(radix).unsigned()
    return (unsigned // divisor).to(I64), (unsigned % divisor).to(I64)

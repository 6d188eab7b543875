"""Turns scattered lanes into whole vectors, where an inner loop runs along each lane's memory.

The inner loop is cut into strips. Before a strip, the squares that it will read are loaded and
transposed into a buffer on the stack; what it writes goes the other way afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lazy.devices.cpu.codegen import formats
from lazy.devices.cpu.codegen.access import ArrayAccess
from lazy.devices.cpu.codegen.loops import single_steps
from lazy.devices.cpu.codegen.scope import Scope
from lazy.devices.cpu.llvm import shuffles
from lazy.devices.cpu.llvm.values import Operand, Value, lesser, select
from lazy.devices.cpu.schedule.costs import MOST_INTERLEAVED, is_transposable
from lazy.fusion.ir.kernels import Load, Store
from lazy.fusion.ir.terms import Loop, Term, walk

_STRIP = 16  # A cache line of float32, which is then finished with before it can be evicted.
_STRIPS_AHEAD, _SHORT_ROW_BYTES = 4, 4096  # Measured on Zen 5.


def transposing_steps(
    memory: ArrayAccess,
    roots: Sequence[Term],
    loop: Loop,
    scope: Scope,
    start: Operand,
    stop: Operand,
) -> Iterator[Scope]:
    """Opens a loop that is not the vector loop. It starts at a multiple of the strip."""
    accesses = _transposable(roots, loop, scope)
    if not accesses:
        yield from single_steps(loop, scope, start, stop)
        return
    assert scope.vector
    function, lanes = scope.function, scope.vector.lanes
    buffers = {
        each: function.stack_array(formats.memory_type(each.array.dtype), _STRIP * lanes)
        for each in accesses
    }
    with function.loop(start, stop, _STRIP) as first:
        end, corner = lesser(first + _STRIP, stop), scope.entering(loop, first)
        for access in accesses:
            if isinstance(access, Load):
                _move_strip(memory, access, buffers[access], corner, loop, end - first)
        for inner in single_steps(loop, scope, first, end):
            place = (inner.values[loop] - first) * lanes
            buffered = {
                each: function.address(buffer, formats.memory_type(each.array.dtype), place)
                for each, buffer in buffers.items()
            }
            yield replace(inner, buffered={**scope.buffered, **buffered})
        for access in accesses:
            if isinstance(access, Store):
                _move_strip(memory, access, buffers[access], corner, loop, end - first)


def _transposable(roots: Sequence[Term], loop: Loop, scope: Scope) -> list[Load | Store]:
    """The accesses that can be transposed through a buffer.

    A buffer must not come between a store and a load of the same array.
    """
    if scope.vector is None or scope.mask is not None:
        return []
    terms = walk(roots, scope.values.__contains__)
    accesses = [t for t in terms if isinstance(t, Load | Store) and t not in scope.carried]
    loaded = {each.array for each in accesses if isinstance(each, Load)}
    stored = {each.array for each in accesses if isinstance(each, Store)}
    return [
        each
        for each in accesses
        if each.loops <= scope.bound | {loop}
        and each.array not in loaded & stored
        and is_transposable(each, scope.vector.loop, loop)
    ]


def _move_strip(
    memory: ArrayAccess,
    access: Load | Store,
    buffer: Value,
    corner: Scope,
    loop: Loop,
    count: Value,
) -> None:
    assert corner.vector
    function, lanes, side = corner.function, corner.vector.lanes, corner.vector.narrowed().lanes
    side, element = min(side, _STRIP), formats.memory_type(access.array.dtype)
    vector, offsets = element.times(side), corner.offsets(corner.form.facts[access].offset)
    # The hardware cannot follow so many rows. Short ones end too soon to fetch ahead along them.
    step = offsets.base.like(offsets.step)
    is_short = abs(step) * access.array.dtype.itemsize < _SHORT_ROW_BYTES
    ahead = select(is_short, step * lanes, _STRIPS_AHEAD * _STRIP)

    def move(lane: Value, column: Value | int, width: int) -> None:
        """Moves `width` columns of `side` lanes."""
        offset = offsets.base + lane * offsets.step + column
        top = function.address(memory.pointers[access.array], element, offset)
        rows = [function.address(top, element, row * offsets.step) for row in range(side)]
        left = function.address(buffer, element, lane + column * lanes)
        columns = [function.address(left, element, number * lanes) for number in range(width)]
        is_dense = offsets.step == width and width <= MOST_INTERLEAVED
        for row in () if is_dense else rows:
            function.prefetch(function.address(row, element, ahead), level=2)
        if isinstance(access, Store):
            values = [function.load(vector, address) for address in columns]
            if is_dense:
                function.store(shuffles.interleaved(values), top)
                return
            square = shuffles.transposed(values + values[:1] * (side - width))
            for value, address in zip(square, rows, strict=True):
                function.store_first(width, value, address)
            return
        if is_dense:
            run = function.load(element.times(side * width), top)
            values = [run.shuffle(range(number, side * width, width)) for number in range(width)]
        else:
            values = shuffles.transposed([function.load_first(width, vector, at) for at in rows])
        for value, address in zip(values, columns, strict=False):
            function.store(value, address)

    extent = corner.extent(loop)
    with function.loop(0, lanes, side) as lane:
        if isinstance(extent, Value) or extent >= side:
            with function.loop(0, count - (side - 1), side) as column:
                move(lane, column, side)
        if isinstance(extent, Value):
            with function.loop(count & -side, count) as column:
                move(lane, column, 1)
        elif width := extent % side:
            with function.when((count & (side - 1)).differs(0)):
                move(lane, count - width, width)

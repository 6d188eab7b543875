"""Solves small systems in native code, so that a script need not return to Python for them."""

from __future__ import annotations

import math
from collections.abc import Callable

from lazy.devices.cpu.llvm import compiler
from lazy.devices.cpu.llvm.function import Function
from lazy.devices.cpu.llvm.values import BOOL, F32, F64, I64, POINTER, Type, Value, select
from lazy.devices.cpu.runtime.table import FixedPasses, Pass, Patch
from lazy.devices.cpu.runtime.tasks import task_function
from lazy.fusion.ir.kernels import Call
from lazy.graph import dtypes

# Up to here the work fits the stack and L2, and has no need of LAPACK's blocks.
_MOST_SIDE = 64
_LANES = 8
_ELEMENTS = {dtypes.float32: F32, dtypes.float64: F64}


def solver_for(call: Call) -> FixedPasses | None:
    """The launcher of a routine that `solves`, if its matrices are small and real."""
    if not call.routine.solves:
        return None
    (((*batch, side, columns), dtype),) = call.outputs
    if max(side, columns) > _MOST_SIDE or dtype not in _ELEMENTS:
        return None
    routine = compiler.lasting_routine(compiler.Source.of(_solving, _ELEMENTS[dtype]))
    arrays = len(call.inputs)
    patches = [Patch(0, 0), Patch(2, arrays), *[Patch(1, 1)] * (arrays - 1)]
    words = [0, 0, 0, side, columns]
    return FixedPasses(routine, [Pass(routine.address, 1, math.prod(batch), 1, words, patches)])


def _solving(element: Type) -> Function:
    """Its words are `a`, `b` or zero for the identity, the result, and the result's shape."""
    function = task_function()
    words, first, stop, _ = function.parameters
    a, b, x = (function.argument(words, n, POINTER) for n in range(3))
    side, columns = (function.argument(words, n, I64) for n in (3, 4))
    has_b = function.argument(words, 1, I64).differs(0)
    system = _Augmented(function, side, columns)

    def at(array: Value, offset: Value) -> Value:
        return function.address(array, element, offset)

    with function.loop(first, stop) as matrix:
        with function.loop(0, side) as i:
            row = matrix * side + i
            system.clear(i)
            with function.loop(0, side) as j:
                function.store(
                    function.load(element, at(a, row * side + j)).to(F64), system.at(i, j)
                )
            with function.when(has_b), function.loop(0, columns) as j:
                value = function.load(element, at(b, row * columns + j)).to(F64)
                function.store(value, system.at(i, system.right + j))
            with function.when(~has_b):
                function.store(function.constant(F64, 1), system.at(i, system.right + i))
        is_singular = system.solve()
        with function.loop(0, side) as i, function.loop(0, columns) as j:
            value = select(is_singular, math.nan, system.get(i, system.right + j))
            function.store(value.to(element), at(x, (matrix * side + i) * columns + j))
    return function


class _Augmented:
    """A matrix beside its right sides, each padded to whole vectors. Like NumPy's, in float64."""

    def __init__(self, function: Function, side: Value, columns: Value) -> None:
        self._function, self._side = function, side
        self.right = (side + _LANES - 1) & -_LANES
        self._width = self.right + ((columns + _LANES - 1) & -_LANES)
        self._start = function.stack_array(F64, 2 * _MOST_SIDE**2)

    def at(self, row: Value, column: Value) -> Value:
        return self._function.address(self._start, F64, row * self._width + column)

    def get(self, row: Value, column: Value) -> Value:
        return self._function.load(F64, self.at(row, column))

    def clear(self, row: Value) -> None:
        self._update(row, row.like(0), lambda _: self._function.constant(F64.times(_LANES), 0))

    def solve(self) -> Value:
        """Gauss's method with partial pivoting. Gives whether a pivot was zero."""
        function, side = self._function, self._side
        is_singular = function.variable(function.constant(BOOL, 0))
        with function.loop(0, side) as k:
            self._raise_pivot(k)
            pivot = self.get(k, k)
            is_singular.set(is_singular.get() | pivot.equals(0))
            with function.loop(k + 1, side) as i:
                self._subtract(i, k, self.get(i, k) / pivot, k & -_LANES)
        with function.loop(0, side) as count:
            k = side - 1 - count
            pivot = self.get(k, k)
            self._update(k, self.right, lambda column: self._vector(k, column) / pivot)
            with function.loop(0, k) as i:
                self._subtract(i, k, self.get(i, k), self.right)
        return is_singular.get()

    def _raise_pivot(self, k: Value) -> None:
        function = self._function
        best, largest = function.variable(k), function.variable(abs(self.get(k, k)))
        with function.loop(k + 1, self._side) as i:
            size = abs(self.get(i, k))
            best.set(select(size > largest.get(), i, best.get()))
            largest.set(select(size > largest.get(), size, largest.get()))
        with function.loop(k & -_LANES, self._width, _LANES) as column:
            upper, lower = self._vector(k, column), self._vector(best.get(), column)
            function.store(upper, self.at(best.get(), column))
            function.store(lower, self.at(k, column))

    def _subtract(self, row: Value, other: Value, factor: Value, start: Value) -> None:
        self._update(row, start, lambda n: self._vector(row, n) - self._vector(other, n) * factor)

    def _update(self, row: Value, start: Value, new: Callable[[Value], Value]) -> None:
        with self._function.loop(start, self._width, _LANES) as column:
            self._function.store(new(column), self.at(row, column))

    def _vector(self, row: Value, column: Value) -> Value:
        return self._function.load(F64.times(_LANES), self.at(row, column))
